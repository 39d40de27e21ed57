"""Engines that were built here but cannot run here, whose accuracy emulation predicts."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from enginemill.backends.emulated import EmulatedRunner, write_emulation
from enginemill.backends.engine import load
from enginemill.backends.loaded import Engine
from enginemill.backends.manifest import Manifest
from enginemill.backends.registry import get_backend
from enginemill.core.errors import InputError
from enginemill.core.storage import check_hashes
from enginemill.graph.io.weights import model_sha256


def not_run_note(engine: Path) -> str | None:
    """What to say of an engine that this machine can build but not run. None for any other."""
    manifest = Manifest.read(engine)
    obstacle = get_backend(manifest.backend).obstacle(manifest)
    return obstacle and f"Built, accuracy predicted, not run. {obstacle}"


@contextmanager
def load_or_emulate(engine: Path, graph: Path) -> Iterator[Engine]:
    """The engine or, where it has a `not_run_note`, an emulation of the graph that it came from."""
    if not_run_note(engine) is None:
        with load(engine) as loaded:
            yield loaded
        return
    from enginemill.graph.io.files import load_model

    manifest = Manifest.read(engine)
    check_hashes(engine, manifest.files)
    if model_sha256(graph) != manifest.graph_sha256:
        raise InputError(f"{engine} was not built from {graph}. Build it again.")
    with tempfile.TemporaryDirectory(prefix="enginemill-") as scratch:
        emulation = write_emulation(load_model(graph), Path(scratch))
        with Engine(manifest, EmulatedRunner(emulation, manifest.settings["threads"])) as emulated:
            yield emulated
