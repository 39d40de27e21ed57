"""`enginemill package`: an engine as a Triton model repository or as a wheel."""

import argparse
import importlib
import logging
import sys
from pathlib import Path

from enginemill.core.errors import InputError
from enginemill.core.text import printable_lines
from enginemill.project.release import commit_of, refuse_stale
from enginemill.report.verdict import verdict
from enginemill.tools.package.provenance import provenance_of
from enginemill.tools.package.shipment import read_shipment

_log = logging.getLogger(__name__)
# Each is a module of this package with `add_arguments(parser)`, for the options of its own, and
# `write(arguments, shipment, provenance) -> str`, which gives what to tell the user.
_FORMATS = {"triton": "package_triton", "wheel": "package_wheel"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "engine", type=Path, metavar="ENGINE_DIR", help="artifacts/<model>/<variant>/engine"
    )
    parser.add_argument("--format", required=True, choices=_FORMATS)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--name", help="of the Triton model or the wheel (default: the model's)")
    parser.add_argument(
        "--allow-missed",
        action="store_true",
        help="package an engine that missed its budget, or that was never compared",
    )
    for module in _FORMATS.values():
        importlib.import_module(f"enginemill.cli.{module}").add_arguments(parser)


def _refuse_other_options(arguments: argparse.Namespace) -> None:
    for name, module in _FORMATS.items():
        own = argparse.ArgumentParser()
        importlib.import_module(f"enginemill.cli.{module}").add_arguments(own)
        for key, default in vars(own.parse_args([])).items():
            if name != arguments.format and getattr(arguments, key) != default:
                raise InputError(f"--{key.replace('_', '-')} is only for --format {name}.")


def run(arguments: argparse.Namespace) -> int:
    _refuse_other_options(arguments)
    if arguments.out.exists() and not arguments.out.is_dir():
        raise InputError(f"{arguments.out} is a file. Name a folder for the package.")
    shipment = read_shipment(arguments.engine)
    refuse_stale(shipment.layout)
    if not shipment.passed and not arguments.allow_missed:
        said = verdict([shipment.result])
        refusal = "Nothing was packaged. To package it all the same, add --allow-missed."
        lines = [said.headline, *(said.problems or said.notes), refusal]
        print(printable_lines("\n".join(lines)), file=sys.stderr)
        return 1
    provenance = provenance_of(shipment, *commit_of(shipment.layout))
    module = importlib.import_module(f"enginemill.cli.{_FORMATS[arguments.format]}")
    written = module.write(arguments, shipment, provenance)
    print(printable_lines("\n".join([*provenance.lines(), "", written])))
    if provenance.uncommitted:
        _log.warning(
            "This engine's metrics are not committed, so the package's commit may not lead back "
            "to it. For a release, commit first and package again."
        )
    return 0
