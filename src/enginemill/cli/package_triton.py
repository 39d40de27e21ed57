"""`enginemill package --format triton`."""

import argparse

from enginemill.tools.package.provenance import Provenance
from enginemill.tools.package.shipment import Shipment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for --format triton")
    group.add_argument(
        "--batching",
        choices=("auto", "on", "off"),
        default="auto",
        help="whether Triton merges requests: auto tests that the rows of a batch are independent, "
        "and on takes your word for it (default: auto)",
    )
    group.add_argument(
        "--replace-config",
        action="store_true",
        help="replace an edited config.pbtxt that does not fit this engine, keeping a backup",
    )


def write(arguments: argparse.Namespace, shipment: Shipment, provenance: Provenance) -> str:
    # Here, so that --help and the other format do not wait for ONNX.
    from enginemill.tools.package.triton.model import write_model

    return write_model(
        shipment,
        provenance,
        arguments.out,
        shipment.layout.name if arguments.name is None else arguments.name,
        batching=arguments.batching,
        replace_config=arguments.replace_config,
    )
