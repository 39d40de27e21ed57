"""What the CPU backends share: the processor's name, and whether its INT8 kernels saturate."""

import os
import platform
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from enginemill.backends.manifest import Environment, Manifest
from enginemill.backends.protocol import BuildRequest, Timing
from enginemill.core.errors import InputError, name_list
from enginemill.core.schemes import Scheme
from enginemill.lowering.target import Target

RUNTIMES = {"onnxruntime": "ONNX Runtime", "emulated": "ONNX Runtime", "openvino": "OpenVINO"}
"""What runs the engines of each CPU backend."""


@cache
def _cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first = path.read_text().split("\n\n")[0] if path.exists() else ""
    fields = (line.partition(":") for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def processor_name() -> str:
    return _cpuinfo().get("model name") or platform.processor() or platform.machine()


def lacks_vnni() -> bool:
    """Whether this is an x86 CPU that is not known to have instructions for INT8 dot products."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    flags = set(_cpuinfo().get("flags", "").split())
    return x86 and (_capped_below_vnni() or not {"avx512_vnni", "avx_vnni"} & flags)


def _capped_below_vnni() -> bool:
    """Whether oneDNN, which holds OpenVINO's kernels, is told to do without those instructions."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return cap.upper() in ("SSE41", "AVX", "AVX2", "AVX512_CORE")


def safe_weight_bits() -> int:
    """7 without VNNI, where two 8-bit products are summed in 16 bits and saturate."""
    return 7 if lacks_vnni() else 8


def target(scheme: Scheme) -> Target:
    if not scheme.quantized:
        return Target(scheme)
    if scheme.weights_only:
        return Target(scheme, fp16_remainder=False, signed_scales=True)
    return Target(scheme, fp16_remainder=False, unsigned=True, weight_bits=safe_weight_bits())


def environment(runtime: str, version: str) -> Environment:
    return Environment(processor_name(), {runtime: version}, {"weight_bits": safe_weight_bits()})


def check_weight_bits(manifest: Manifest) -> None:
    built = manifest.environment.capabilities["weight_bits"]
    integer = manifest.scheme.integer or manifest.details.get("integer_kernels")
    if integer and built > safe_weight_bits():
        raise InputError(
            f"This engine has 8-bit weights, for {manifest.environment.device}. This CPU lacks "
            "VNNI, so its INT8 kernels would saturate and give wrong results. Build it again here."
        )


def refuse_plugins(request: BuildRequest, backend: str) -> None:
    if request.signature.plugins:
        raise InputError(
            f"The model uses the plugin operators {name_list(request.signature.plugins)}, which "
            f"the {backend} backend cannot run. Use backend=tensorrt on a machine with a GPU."
        )


def wall_timer(run: Callable[[], object]) -> Callable[[], Timing]:
    def timed() -> Timing:
        start = time.perf_counter()
        run()
        return Timing((time.perf_counter() - start) * 1000)

    return timed
