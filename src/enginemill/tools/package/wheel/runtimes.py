"""For each backend: the module that loads its engines in a wheel, and what pip must install."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from enginemill.backends.manifest import Manifest

# JetPack 6 comes with 1.21, and the system's other packages are compiled for that.
_NUMPY = "numpy>=1.21"
_ONNX_RUNTIME = (
    'onnxruntime>=1.31,<2; python_version >= "3.11"',
    # The last release for 3.10. It has the faults that our own floor avoids, so `python -m` must
    # find them: LayerNormalization is wrong far from zero, and some INT8 graphs do not load.
    'onnxruntime>=1.23.2,<2; python_version < "3.11"',
)
NEWEST_FOR_PYTHON_310 = {"IR version": 11, "opset": 23}
"""What ONNX Runtime 1.23 reads."""
_OLDER_ON_310 = (
    "On Python 3.10 it runs on ONNX Runtime 1.23, which has faults that later releases mend, so "
    "check it there."
)
_BUILDS_ITS_PLAN = "It holds the graph, and builds the plan with the TensorRT that first loads it."
_PYCUDA = "pycuda>=2024.1"


@dataclass(frozen=True)
class Runtime:
    loader: str
    """A module with the functions `check(manifest)` and `open_runner(folder, manifest)`."""
    requires: Sequence[str]
    extras: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A GPU's libraries. Which are right depends on the machine, and JetPack has its own."""
    note: str | None = None
    """What whoever installs the wheel should know."""


def runtime_for(manifest: Manifest) -> Runtime:
    backend, built_with = manifest.backend, manifest.environment.versions
    if backend == "onnxruntime":
        loader = "enginemill.backends.onnxruntime_runner"
        return Runtime(loader, [_NUMPY, *_ONNX_RUNTIME], note=_OLDER_ON_310)
    if backend == "openvino":
        return Runtime("enginemill.backends.openvino.runner", [_NUMPY, "openvino>=2026.4"])
    beyond_numpy = any(
        "bfloat" in s.dtype or "float8" in s.dtype for s in manifest.signature.outputs
    )
    requires = [_NUMPY, *["ml-dtypes>=0.5"] * beyond_numpy]
    if backend == "tensorrt-rtx":
        libraries = [f"tensorrt-rtx-cu13=={built_with[backend]}", _PYCUDA, "cuda-bindings>=13"]
        return Runtime("enginemill.backends.tensorrt.rtx_loading", requires, {"rtx-gpu": libraries})
    if backend == "emulated":
        loader, releases = "enginemill.tools.package.wheel.shipped.plan_cache", ">=10.3,<12"
    else:
        loader, built = "enginemill.backends.tensorrt.loading", built_with[backend]
        later = f">={built},<{int(built.partition('.')[0]) + 2}"
        releases = later if manifest.settings["tensorrt"]["version_compatible"] else f"=={built}.*"
    extras = {
        "jetson": [_PYCUDA],
        "gpu": [f"tensorrt{releases}", _PYCUDA, "cuda-bindings>=12.9"],
        "gpu-cu12": [f"tensorrt-cu12{releases}", _PYCUDA, "cuda-bindings>=12.9,<13"],
    }
    return Runtime(loader, requires, extras, _BUILDS_ITS_PLAN if backend == "emulated" else None)
