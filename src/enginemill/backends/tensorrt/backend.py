"""The backend's interface. It imports without TensorRT, and says what is missing when used."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginemill.backends.manifest import Environment, Manifest
from enginemill.backends.protocol import Backend, BuildRequest, Runner
from enginemill.backends.tensorrt.gpus import needs, require_gpu, runs_on
from enginemill.backends.tensorrt.loading import (
    PLAN,
    check,
    environment_of,
    open_runner,
    usable_device,
)
from enginemill.backends.tensorrt.target import tensorrt_target
from enginemill.backends.tensorrt.trtexec import trtexec_command
from enginemill.core.errors import InputError
from enginemill.core.schemes import Scheme
from enginemill.core.settings.build import BuildSettings
from enginemill.core.settings.tensorrt import TensorRTSettings
from enginemill.core.signature import Batch
from enginemill.core.storage import atomic_file, file_sha256
from enginemill.lowering.target import Target

if TYPE_CHECKING:
    from enginemill.backends.tensorrt.device import Device

_INSTEAD = (
    "With no GPU, backend=tensorrt-rtx builds plans, backend=emulated predicts their accuracy, "
    "and backend=onnxruntime builds for the CPU."
)


class TensorRTBackend(Backend):
    name = "tensorrt"

    def environment(self, settings: BuildSettings) -> Environment:
        if settings.tensorrt.compute_capabilities:
            raise InputError(
                "build.tensorrt.compute_capabilities is for backend=tensorrt-rtx. TensorRT builds "
                "for the GPU at hand: unset it, and see build.tensorrt.hardware_compatibility."
            )
        found = environment_of(usable_device(settings.tensorrt.device, _INSTEAD))
        plugins = plugin_hashes(settings.tensorrt)
        return replace(found, capabilities={**found.capabilities, "plugins": plugins})

    def target(self, scheme: Scheme) -> Target:
        return tensorrt_target(self.name, scheme)

    def check_scheme(self, scheme: Scheme, settings: BuildSettings, found: Environment) -> None:
        self.target(scheme)
        if settings.tensorrt.hardware_compatibility == "ampere_plus" and not runs_on(scheme, "8.0"):
            raise InputError(
                f"{needs(scheme)}, so build.tensorrt.hardware_compatibility cannot be ampere_plus. "
                "Use same_compute_capability, or another precision."
            )
        elsewhere = "backend=emulated, which predicts its accuracy"
        require_gpu(scheme, found.device, found.capabilities["compute_capability"], elsewhere)

    def calibrate(
        self, request: BuildRequest, batches: Iterable[Batch], method: str, cache: Path
    ) -> None:
        with _prepare(request, native=True).active():
            from enginemill.backends.tensorrt import native

            content = native.calibrate(request, batches, method)
        with atomic_file(cache) as partial:
            partial.write_bytes(content)

    def build(self, request: BuildRequest, folder: Path) -> Mapping[str, Any]:
        with _prepare(request, native=request.native_cache is not None).active():
            from enginemill.backends.tensorrt.builder import Build
            from enginemill.backends.tensorrt.plugins import copy_plugins, needs_registering

            if request.native_cache is None:
                build = Build(request, strongly_typed=True)
            else:
                from enginemill.backends.tensorrt.native import quantized_build

                build = quantized_build(request, request.native_cache)
            (folder / PLAN).write_bytes(build.run())
            shape_tensors = [tensor.name for tensor in build.inputs if tensor.is_shape_tensor]
            del build
        plugins = request.settings.tensorrt.plugin_paths()
        registered = list(filter(needs_registering, plugins))
        return {
            "strongly_typed": request.native_cache is None,
            "plugins": copy_plugins(plugins, folder),
            "trtexec": trtexec_command(request, shape_tensors, registered),
        }

    def check(self, manifest: Manifest) -> None:
        check(manifest, _INSTEAD)

    def open(self, folder: Path, manifest: Manifest) -> Runner:
        return open_runner(folder, manifest)


def plugin_hashes(settings: TensorRTSettings) -> dict[str, str]:
    return {path.name: file_sha256(path) for path in settings.plugin_paths()}


def _prepare(request: BuildRequest, *, native: bool) -> "Device":
    """Refuse what this TensorRT cannot build, before it spends minutes finding out."""
    settings = request.settings.tensorrt
    device = usable_device(settings.device, _INSTEAD)
    from enginemill.backends.tensorrt import capabilities

    if native:
        capabilities.require_calibrators()
    if settings.preflight:
        from enginemill.backends.tensorrt.preflight.check import check_preflight
        from enginemill.graph.io.files import load_model

        check_preflight(
            load_model(request.graph),
            capabilities.VERSION,
            allow_plugins=True,
            profiles=request.profiles,
        )
    return device
