"""`enginemill package --format wheel`."""

import argparse
import shlex

from enginemill.report import cells
from enginemill.tools.package.provenance import Provenance
from enginemill.tools.package.shipment import Shipment
from enginemill.tools.package.wheel.naming import module_name, parse_version

_FOR_EXTRA = {
    "jetson": "on a Jetson",
    "gpu": "with CUDA 13",
    "gpu-cu12": "with CUDA 12",
    "rtx-gpu": "with an RTX GPU",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for --format wheel")
    group.add_argument(
        "--wheel-version",
        metavar="VERSION",
        help="such as 1.2.0 (default: 0+<precision>.<hash of the wheel's contents>)",
    )
    group.add_argument(
        "--real-samples",
        action="store_true",
        help="bundle a few batches of your evaluation data, in place of synthetic samples",
    )


def write(arguments: argparse.Namespace, shipment: Shipment, provenance: Provenance) -> str:
    from enginemill.tools.package.wheel.assembly import write_wheel
    from enginemill.tools.package.wheel.metadata import usage

    name = module_name(provenance.model, arguments.name)
    version = None if arguments.wheel_version is None else parse_version(arguments.wheel_version)
    wheel = write_wheel(
        shipment, provenance, arguments.out, name, version, real_samples=arguments.real_samples
    )
    lines = [f"Wrote {wheel.path} ({cells.size(wheel.path.stat().st_size)})", wheel.samples]
    if wheel.runtime.note:
        lines.append(wheel.runtime.note)
    path = wheel.path
    installs = {f" {_FOR_EXTRA[extra]}": f"{path}[{extra}]" for extra in wheel.runtime.extras}
    for where, target in (installs or {"": str(path)}).items():
        lines.append(f"Install it{where}: pip install {shlex.quote(target)}")
    return "\n".join([*lines, *usage(name, shipment.manifest.signature)])
