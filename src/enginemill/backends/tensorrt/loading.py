"""Finding the GPU and the TensorRT for a plan, and opening the plan. It imports without them."""

import importlib
import platform
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from enginemill.backends.manifest import Environment, Manifest
from enginemill.backends.protocol import Runner
from enginemill.backends.tensorrt.compatibility import check_compatible
from enginemill.backends.tensorrt.prerequisites import gpu_for_engine, usable_gpu
from enginemill.backends.tensorrt.products import MAINLINE, Product, choose
from enginemill.core.errors import BackendUnavailableError, InputError
from enginemill.core.settings.tensorrt import parse_release

if TYPE_CHECKING:
    from enginemill.backends.tensorrt.device import Device

PLAN = "model.plan"


def check(manifest: Manifest, instead: str = "") -> None:
    check_compatible(manifest, environment_of(device_for(manifest, instead)))


def open_runner(folder: Path, manifest: Manifest) -> Runner:
    return open_plan(device_for(manifest), folder / PLAN, manifest)


def open_plan(device: "Device", plan: Path, manifest: Manifest) -> Runner:
    from enginemill.backends.tensorrt.runner import MainlineLoader, TensorRTRunner

    return TensorRTRunner(device, plan, manifest, MainlineLoader())


def host_platform() -> str:
    return f"{platform.system()} {platform.machine()}"


def usable_device(
    index: int, instead: str = "", find: Callable[[Product, int], "Device"] = usable_gpu
) -> "Device":
    """The gate to every module that imports TensorRT or PyCUDA.

    `instead` is the advice for a machine that cannot use TensorRT.
    """
    try:
        device = find(MAINLINE, index)
        release = parse_release(_version())
    except InputError as error:
        raise type(error)(f"TensorRT cannot be used here. {error} {instead}".strip()) from error
    oldest = 7.5 if release >= (10, 5) else 7.0
    if float(device.compute_capability) < oldest:
        raise BackendUnavailableError(
            f"{device.name} has compute capability {device.compute_capability}, and TensorRT "
            f"{_version()} needs {oldest} or later. Use a newer GPU, or backend=onnxruntime."
        )
    choose(MAINLINE)
    return device


def _version() -> str:
    try:
        version: str = importlib.import_module(MAINLINE.module).__version__
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(
            f"TensorRT cannot be imported ({error}). Install it with `uv sync --extra gpu`, or "
            "with `--extra gpu-cu12` if `nvidia-smi` shows CUDA 12."
        ) from error
    return version


def device_for(manifest: Manifest, instead: str = "") -> "Device":
    return usable_device(manifest.settings["tensorrt"]["device"], instead, gpu_for_engine)


def environment_of(device: "Device") -> Environment:
    from enginemill.backends.tensorrt.device import versions

    return Environment(
        device=device.name,
        versions={"tensorrt": _version(), **versions()},
        capabilities={
            "compute_capability": device.compute_capability,
            "platform": host_platform(),
        },
    )
