"""The trtexec command that builds the same graph, the same way, on another machine."""

import os
import shlex
from collections.abc import Collection
from pathlib import Path

from enginemill.backends.protocol import BuildRequest

_HARDWARE = {"ampere_plus": "ampere+", "same_compute_capability": "sameComputeCapability"}
# trtexec reads a cache only under its own version and algorithm. Under any other header it would
# calibrate again, on random numbers. Its banner gives the version as a header spells it.
_OWN_HEADER = (
    "version=$(trtexec --help | grep -m1 -o 'TensorRT v[0-9]*' | cut -d v -f 2) && "
    'test -n "$version" && sed "1s/.*/TRT-$version-EntropyCalibration2/" {} > trtexec.cache && '
)


def trtexec_command(
    request: BuildRequest, shape_tensors: Collection[str], registered: Collection[Path]
) -> str:
    """To run in the folder that holds the graph, with any plugins built there for that machine.

    `registered` are the plugin libraries that do not register themselves as they load.
    """
    settings, preparation = request.settings.tensorrt, ""
    words = ["trtexec", f"--onnx={request.graph.name}", "--saveEngine=model.plan"]
    if request.native_cache is None:
        # TensorRT 10 needs the flag, and in 11 it is always on.
        words.append("--stronglyTyped")
    else:
        cache = Path(os.path.relpath(request.native_cache, request.graph.parent))
        preparation = _OWN_HEADER.format(shlex.quote(cache.as_posix()))
        words += ["--fp16", "--int8", "--calib=trtexec.cache"]
    if not settings.tf32:
        words.append("--noTF32")
    words += _shape_flags(request, shape_tensors)
    words.append(f"--builderOptimizationLevel={settings.optimization_level}")
    if settings.workspace_mib is not None:
        words.append(f"--memPoolSize=workspace:{settings.workspace_mib}")
    if settings.hardware_compatibility in _HARDWARE:
        words.append(f"--hardwareCompatibilityLevel={_HARDWARE[settings.hardware_compatibility]}")
    libraries = {f"./{path.name}": path in registered for path in settings.plugin_paths()}
    for library, dynamic in libraries.items():
        words.append(f"--{'dynamic' if dynamic else 'static'}Plugins={library}")
    if settings.version_compatible:
        words += ["--versionCompatible", *(f"--setPluginsToSerialize={name}" for name in libraries)]
    return preparation + shlex.join([*words, "--profilingVerbosity=detailed", "--skipInference"])


def _shape_flags(request: BuildRequest, shape_tensors: Collection[str]) -> list[str]:
    # trtexec refuses shapes for a static model, and takes a shape tensor's values as its shape.
    names = [
        spec.name
        for spec in request.signature.inputs
        if spec.name in shape_tensors or not all(isinstance(n, int) for n in spec.shape or ())
    ]
    flags = []
    for index, profile in enumerate(request.profiles if names else ()):
        if len(request.profiles) > 1:
            flags.append(f"--profile={index}")
        for end in ("min", "opt", "max"):
            specs = []
            for name in names:
                ends = (profile.values if name in shape_tensors else profile.shapes)[name]
                specs.append(f"{name}:{'x'.join(map(str, getattr(ends, end)))}")
            flags.append(f"--{end}Shapes={','.join(specs)}")
    return flags
