"""`enginemill package --format triton`."""

import argparse

from enginemill.tools.package.provenance import Provenance
from enginemill.tools.package.shipment import Shipment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def write(arguments: argparse.Namespace, shipment: Shipment, provenance: Provenance) -> str:
    raise NotImplementedError
