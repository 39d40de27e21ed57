"""Loading a plan of TensorRT for RTX, and keeping the kernels that are compiled for it."""

import hashlib
import importlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginemill.backends.manifest import Manifest
from enginemill.backends.protocol import Runner
from enginemill.backends.tensorrt.cache_folder import cache_folder
from enginemill.backends.tensorrt.loading import PLAN
from enginemill.backends.tensorrt.prerequisites import gpu_for_engine
from enginemill.backends.tensorrt.products import RTX, choose
from enginemill.core.errors import BackendUnavailableError, InputError
from enginemill.core.storage import atomic_file

if TYPE_CHECKING:
    from enginemill.backends.tensorrt.device import Device

_log = logging.getLogger(__name__)
_INVALID = {
    "VERSION_MISMATCH": "it is from another version of TensorRT for RTX",
    "UNSUPPORTED_CC": "it was not built for this GPU's compute capability",
    "OLD_CUDA_DRIVER": "the NVIDIA driver is too old",
    "OLD_CUDA_RUNTIME": "the CUDA runtime is too old",
    "INSUFFICIENT_GPU_MEMORY": "the GPU has too little memory",
    "MALFORMED_ENGINE": "it is malformed",
    "CUDA_ERROR": "CUDA is not installed correctly",
}


def obstacle(manifest: Manifest) -> str | None:
    try:
        _gpu_for(manifest)
    except InputError as error:
        return str(error)
    return None


def check(manifest: Manifest) -> None:
    if reason := obstacle(manifest):
        raise BackendUnavailableError(f"This engine needs an RTX GPU to run. {reason}")
    built, here = manifest.environment.versions["tensorrt-rtx"], import_rtx().__version__
    if built != here:
        raise InputError(
            f"The engine was built by TensorRT for RTX {built}, and {here} is installed. "
            f"Build it again with `dvc repro`, or install {built}."
        )


def open_runner(folder: Path, manifest: Manifest) -> Runner:
    device = _gpu_for(manifest)
    choose(RTX)
    from enginemill.backends.tensorrt.runner import TensorRTRunner

    loader = _Loader(_runtime_cache_path(manifest, device))
    return TensorRTRunner(device, folder / PLAN, manifest, loader)


class _Loader:
    """Checks a plan before it is deserialized, and keeps the kernels that are compiled for it."""

    def __init__(self, cache_path: Path) -> None:
        self._cache_path = cache_path
        self._config: Any = None
        self._cache: Any = None

    def validate(self, runtime: Any, plan: bytes) -> None:
        trt = import_rtx()
        validity, diagnostics = runtime.get_engine_validity(plan[: runtime.engine_header_size])
        if validity == trt.EngineValidity.SUBOPTIMAL:
            _log.warning("The plan was not built for this very GPU, and may run slowly on it.")
        elif validity != trt.EngineValidity.VALID:
            flags = trt.EngineInvalidityDiagnostics.__members__
            causes = [text for name, text in _INVALID.items() if int(flags[name]) & diagnostics]
            raise InputError(
                f"TensorRT for RTX cannot run this plan here: {' and '.join(causes) or 'invalid'}. "
                "Mend that, or build the engine again on this machine."
            )

    def create_context(self, engine: Any) -> Any:
        if self._config is None:
            self._configure(engine)
        return engine.create_execution_context(self._config)

    def _configure(self, engine: Any) -> None:
        from enginemill.backends.tensorrt.failures import attempt, require

        config = self._config = require("configure its runtime", engine.create_runtime_config)
        # Lazily, a new shape would start on a stand-in kernel and change kernels some runs later.
        # Timings would mix the two, and a CUDA graph would keep the slow one for good.
        eager = import_rtx().DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        cache = self._cache = require("create a runtime cache", config.create_runtime_cache)
        path = self._cache_path
        if path.is_file() and not attempt(cache.deserialize, path.read_bytes()):
            _log.info("%s is damaged or out of date, so the kernels are compiled again.", path)
        require("use a runtime cache", config.set_runtime_cache, cache)

    def close(self) -> None:
        from enginemill.backends.tensorrt.failures import attempt

        if (kernels := attempt(self._cache.serialize)) is not None:
            try:
                with atomic_file(self._cache_path) as partial:
                    partial.write_bytes(kernels)
            except OSError as error:
                _log.warning("The compiled kernels were not kept for the next load: %s", error)
        self._config = self._cache = None


def import_rtx() -> Any:
    try:
        return importlib.import_module(RTX.module)
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(
            f"The tensorrt-rtx backend needs NVIDIA's TensorRT for RTX ({error}). It comes under "
            "NVIDIA's own licence, so it is installed only on request: `uv sync --extra rtx`, or "
            "`uv run --extra rtx ...`."
        ) from error


def covered(device: "Device", targets: list[str]) -> "Device":
    if device.compute_capability not in targets:
        raise InputError(
            f"{device.name} has compute capability {device.compute_capability}, and the plan is "
            f"for {', '.join(targets)}. Change build.tensorrt.compute_capabilities, or use "
            "backend=tensorrt."
        )
    return device


def _gpu_for(manifest: Manifest) -> "Device":
    device = gpu_for_engine(RTX, manifest.settings["tensorrt"]["device"])
    return covered(device, manifest.details["compute_capabilities"])


def _runtime_cache_path(manifest: Manifest, device: "Device") -> Path:
    """Kernels suit one GPU and driver, so they are kept apart from the versioned engine."""
    key = hashlib.sha256(f"{manifest.files[PLAN]} {device.name}".encode()).hexdigest()[:32]
    return cache_folder() / "tensorrt-rtx" / f"{key}.cache"
