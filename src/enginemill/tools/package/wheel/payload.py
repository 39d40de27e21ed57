"""The engine as a wheel holds it: its own files or, for `emulated`, the graph for TensorRT."""

import logging
from dataclasses import replace
from pathlib import Path

from enginemill.backends.manifest import Manifest
from enginemill.backends.tensorrt.preflight.check import preflight
from enginemill.core.settings.tensorrt import OLDEST_RELEASE
from enginemill.core.storage import file_sha256
from enginemill.graph.io.files import load_model
from enginemill.graph.io.weights import model_files
from enginemill.tools.package.pulled import graph_of
from enginemill.tools.package.shipment import Shipment
from enginemill.tools.package.wheel.runtimes import NEWEST_FOR_PYTHON_310

_log = logging.getLogger(__name__)
# A plan that is built where it runs need suit no other machine, and the graph has no plugins.
_BUILT_IN_PLACE = {
    "version_compatible": False,
    "hardware_compatibility": "none",
    "compute_capabilities": [],
    "plugins": [],
}


def engine_files(shipment: Shipment) -> tuple[Manifest, dict[str, Path]]:
    """The manifest to ship, and the files that it lists."""
    manifest = shipment.manifest
    if manifest.backend != "emulated":
        return manifest, {name: shipment.layout.engine / name for name in manifest.files}
    graph = graph_of(shipment)
    _warn_of_jetpack_6(graph, manifest)
    files = {path.name: path for path in model_files(graph)}
    settings = {**manifest.settings, "tensorrt": manifest.settings["tensorrt"] | _BUILT_IN_PLACE}
    shipped = replace(
        manifest,
        settings=settings,
        files={name: file_sha256(path) for name, path in files.items()},
        size_bytes=sum(path.stat().st_size for path in files.values()),
        details={**manifest.details, "graph": graph.name, "plugins": []},
    )
    return shipped, files


def _warn_of_jetpack_6(graph: Path, manifest: Manifest) -> None:
    """The engine passed preflight for build.tensorrt.version, which may be a later release."""
    oldest = "{}.{}".format(*OLDEST_RELEASE)
    findings = preflight(load_model(graph), oldest, profiles=manifest.profiles)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        _log.warning(
            "TensorRT %s, which JetPack 6 has, would reject this graph, so the wheel needs a later "
            "one. The first of %d errors: %s",
            oldest,
            len(errors),
            errors[0],
        )


def oldest_python(shipment: Shipment) -> str:
    """3.10, unless no ONNX Runtime for that Python reads the engine's graph."""
    manifest = shipment.manifest
    if manifest.backend == "onnxruntime":
        model = load_model(shipment.layout.engine / manifest.details["graph"])
        found = {"IR version": model.ir_version, "opset": model.opset_imports[""]}
        for what, newest in NEWEST_FOR_PYTHON_310.items():
            if found[what] > newest:
                _log.warning(
                    "This wheel needs Python 3.11 or later: its graph has ONNX %s %d, and the last "
                    "ONNX Runtime for Python 3.10 stops at %d.",
                    what,
                    found[what],
                    newest,
                )
                return "3.11"
    return "3.10"
