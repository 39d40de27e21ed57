"""An engine folder: building one, and loading one to run."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from enginemill.backends.loaded import Engine
from enginemill.backends.manifest import CHOSEN_BY, Manifest
from enginemill.backends.protocol import Backend, BuildRequest
from enginemill.backends.registry import get_backend
from enginemill.core.storage import atomic_folder, check_hashes, folder_hashes
from enginemill.graph.io.weights import model_sha256


def build_engine(
    backend: Backend,
    request: BuildRequest,
    folder: Path,
    check: Callable[[Backend, BuildRequest, Path], None] | None = None,
) -> Manifest:
    """An engine for which `check` raises is never put in the folder."""
    environment = backend.environment(request.settings)
    backend.check_scheme(request.scheme, request.settings, environment)
    versions = {**environment.versions, "enginemill": version("enginemill")}
    with atomic_folder(folder) as partial:
        details = backend.build(request, partial)
        if request.chosen_by:
            details = {**details, CHOSEN_BY: request.chosen_by}
        files = folder_hashes(partial)
        Manifest(
            backend=backend.name,
            precision=request.scheme.name,
            environment=replace(environment, versions=versions),
            signature=request.signature,
            profiles=tuple(request.profiles),
            settings=asdict(request.settings),
            graph_sha256=model_sha256(request.graph),
            files=files,
            size_bytes=sum((partial / name).stat().st_size for name in files),
            details=details,
        ).write(partial)
        if check:
            check(backend, request, partial)
    return Manifest.read(folder)


def check_engine(folder: Path) -> Manifest:
    """Raise InputError unless the engine is whole and this machine can load it."""
    manifest = Manifest.read(folder)
    check_hashes(folder, manifest.files)
    get_backend(manifest.backend).check(manifest)
    return manifest


def load(engine_dir: str | os.PathLike[str]) -> Engine:
    """Load an engine folder, refusing one that is damaged or does not fit this machine."""
    folder = Path(engine_dir).resolve()
    manifest = check_engine(folder)
    return Engine(manifest, get_backend(manifest.backend).open(folder, manifest))
