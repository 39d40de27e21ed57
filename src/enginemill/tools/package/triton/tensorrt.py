"""Serving a plan on Triton's TensorRT backend. Neither TensorRT nor a GPU is needed to write it."""

import shlex
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from enginemill.backends.manifest import Manifest
from enginemill.core.signature import TensorSpec
from enginemill.tools.package.triton.serving import Serving
from enginemill.tools.package.triton.tensors import (
    Tensor,
    described,
    refuse_scalars,
    verified_sizes,
)

_BACKEND = "tensorrt"
_TYPES = ("BOOL", "BF16", "FP16", "FP32", "INT8", "INT32", "INT64", "UINT8")


def serving(engine: Path, manifest: Manifest) -> Serving:
    signature, profiles = manifest.signature, manifest.profiles
    shape_tensors = _shape_tensors(manifest)
    inputs = [
        replace(
            _described(spec, verified_sizes(spec, profiles)),
            is_shape_tensor=spec.name in shape_tensors,
        )
        for spec in signature.inputs
    ]
    outputs = [_described(spec, spec.shape) for spec in signature.outputs]
    refuse_scalars([*inputs, *outputs], _BACKEND)
    portable = manifest.settings["tensorrt"]["version_compatible"]
    # A version-compatible plan holds its plugins.
    plugins = [] if portable else manifest.details.get("plugins", [])

    def write_files(folder: Path) -> None:
        for name in manifest.files:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(engine / name, folder / name)

    return Serving(
        backend=_BACKEND,
        inputs=inputs,
        outputs=outputs,
        write_files=write_files,
        notes=_notes(manifest),
        kind="KIND_GPU",
        # With none listed, Triton uses only the first.
        profiles=list(map(str, range(len(profiles)))) if len(profiles) > 1 else (),
        plugins=plugins,
        server_options=["--backend-config=tensorrt,version-compatible=true"] if portable else (),
    )


def _described(spec: TensorSpec, sizes: Iterable[object] | None) -> Tensor:
    # TensorRT has no doubles, and its parser makes them floats.
    spec = replace(spec, dtype="float32") if spec.dtype == "float64" else spec
    return described(spec, sizes, _BACKEND, _TYPES)


def _shape_tensors(manifest: Manifest) -> list[str]:
    """Triton refuses a mark that differs from TensorRT's, and `shape_values` may name other inputs.

    The trtexec command records what TensorRT found: it has a shape tensor's values for its shape.
    """
    words = shlex.split(manifest.details["trtexec"])
    least = next((word for word in words if word.startswith("--minShapes=")), "")
    listed = f",{least.partition('=')[2]},"
    return [
        name
        for name, ends in manifest.profiles[0].values.items()
        if f",{name}:{'x'.join(map(str, ends.min))}," in listed
    ]


def _notes(manifest: Manifest) -> list[str]:
    built, settings = manifest.environment, manifest.settings["tensorrt"]
    capability = f"compute capability {built.capabilities['compute_capability']}"
    gpu = {
        "none": f"the GPU that built it ({built.device}, {capability})",
        "same_compute_capability": f"a GPU of {capability}",
        "ampere_plus": "an Ampere or later GPU",
    }[settings["hardware_compatibility"]]
    release = built.versions["tensorrt"]
    later = " or later, up to the next major release" if settings["version_compatible"] else ""
    notes = [
        f"The plan needs {built.capabilities['platform']}, {gpu}, and a Triton that has "
        f"TensorRT {release}{later}."
    ]
    if settings["cuda_graphs"]:
        notes.append(
            "Latency was measured with CUDA graphs where they could be used. Triton uses them only "
            "if you add `optimization { cuda { graphs: true } }` to config.pbtxt."
        )
    if not settings["version_compatible"] and "--dynamicPlugins=" in manifest.details["trtexec"]:
        notes.append(
            "Triton only opens plugin libraries, and one of these does not register its plugins "
            "when opened. Add REGISTER_TENSORRT_PLUGIN to it, or build with "
            "build.tensorrt.version_compatible=true, which puts the plugins into the plan."
        )
    specs = (*manifest.signature.inputs, *manifest.signature.outputs)
    if any(spec.dtype == "float64" for spec in specs):
        notes.append("TensorRT has no FP64, so clients send and receive those tensors as FP32.")
    return notes
