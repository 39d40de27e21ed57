"""The tensorrt-rtx backend: where TensorRT for RTX builds differently from TensorRT.

It builds with no GPU, for a set of compute capabilities, and compiles the kernels on the GPU that
loads the plan. Parsing, profiles, errors, loading and running are the other modules' work.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginemill.backends.manifest import NO_DEVICE, Environment, Manifest
from enginemill.backends.protocol import Backend, BuildRequest, Runner
from enginemill.backends.tensorrt.backend import plugin_hashes
from enginemill.backends.tensorrt.gpus import needs, require_gpu, runs_on
from enginemill.backends.tensorrt.loading import PLAN, host_platform
from enginemill.backends.tensorrt.prerequisites import usable_gpu
from enginemill.backends.tensorrt.products import RTX, choose
from enginemill.backends.tensorrt.rtx_loading import (
    check,
    covered,
    import_rtx,
    obstacle,
    open_runner,
)
from enginemill.backends.tensorrt.target import tensorrt_target
from enginemill.core.errors import InputError, name_list
from enginemill.core.schemes import Scheme
from enginemill.core.settings.build import BuildSettings
from enginemill.core.settings.tensorrt import TensorRTSettings, parse_capability
from enginemill.core.signature import Batch
from enginemill.lowering.target import Target

if TYPE_CHECKING:
    import onnx_ir as ir


# TensorRT has these, most of them as plugins of its own, so preflight passes them.
_LACKING = ("DFT", "DeformConv", "NonMaxSuppression", "NonZero", "RoiAlign")


class RtxBackend(Backend):
    name = "tensorrt-rtx"

    def environment(self, settings: BuildSettings) -> Environment:
        _refuse_mainline_settings(settings.tensorrt)
        versions = {self.name: import_rtx().__version__}
        targets = _targets(settings.tensorrt)
        capabilities = {"platform": host_platform(), "plugins": plugin_hashes(settings.tensorrt)}
        try:
            device = covered(usable_gpu(RTX, settings.tensorrt.device), targets)
        except InputError:
            return Environment(NO_DEVICE, versions, capabilities)
        from enginemill.backends.tensorrt import device as cuda

        at_hand = {"compute_capability": device.compute_capability}
        return Environment(device.name, versions | cuda.versions(), capabilities | at_hand)

    def target(self, scheme: Scheme) -> Target:
        return tensorrt_target(self.name, scheme)

    def check_scheme(self, scheme: Scheme, settings: BuildSettings, found: Environment) -> None:
        self.target(scheme)
        asked = map(parse_capability, settings.tensorrt.compute_capabilities)
        if older := [entry for entry in asked if not runs_on(scheme, entry)]:
            raise InputError(
                f"{needs(scheme)}, and build.tensorrt.compute_capabilities has {name_list(older)}. "
                "Remove that, or use another precision."
            )
        if capability := found.capabilities.get("compute_capability"):
            elsewhere = "name the GPUs to build for in build.tensorrt.compute_capabilities"
            require_gpu(scheme, found.device, capability, elsewhere)

    def calibrate(
        self, request: BuildRequest, batches: Iterable[Batch], method: str, cache: Path
    ) -> None:
        raise _no_calibrators()

    def build(self, request: BuildRequest, folder: Path) -> Mapping[str, Any]:
        if request.native_cache is not None:
            raise _no_calibrators()
        settings, trt = request.settings.tensorrt, import_rtx()
        warnings = _preflight(request) if settings.preflight else []
        choose(RTX)
        from enginemill.backends.tensorrt.builder import Build
        from enginemill.backends.tensorrt.failures import require
        from enginemill.backends.tensorrt.plugins import copy_plugins

        # Nothing is timed during such a build, so there are no timings to keep.
        build = Build(replace(request, timing_cache=None), strongly_typed=True)
        targets = [entry for entry in _targets(settings) if runs_on(request.scheme, entry)]
        build.config.num_compute_capabilities = len(targets)
        for index, target in enumerate(targets):
            member = trt.ComputeCapability.__members__[f"SM{target.replace('.', '')}"]
            require(f"target {target}", build.config.set_compute_capability, member, index)
        fix = (
            "This is TensorRT for RTX, which lacks some of what TensorRT has, and on some GPUs "
            "more than on others. Check build.tensorrt.compute_capabilities, change any node "
            "that it names or keep that in FP32 with keep_float, or use backend=tensorrt."
        )
        (folder / PLAN).write_bytes(build.run(fix))
        return {
            "compute_capabilities": targets,
            "plugins": copy_plugins(settings.plugin_paths(), folder),
            "preflight": {"tensorrt": settings.version, "warnings": warnings},
        }

    def obstacle(self, manifest: Manifest) -> str | None:
        return obstacle(manifest)

    def check(self, manifest: Manifest) -> None:
        check(manifest)

    def open(self, folder: Path, manifest: Manifest) -> Runner:
        return open_runner(folder, manifest)


def _targets(settings: TensorRTSettings) -> list[str]:
    """The compute capabilities to build for: by default, all on offer from Ampere on."""
    members = import_rtx().ComputeCapability.__members__
    offered = [parse_capability(name) for name in members if name.startswith("SM")]
    asked = [parse_capability(entry) for entry in settings.compute_capabilities]
    if unknown := [entry for entry in asked if entry not in offered]:
        raise InputError(
            f"build.tensorrt.compute_capabilities has {name_list(unknown)}. TensorRT for RTX "
            f"builds for {name_list(offered, 20)}; other GPUs need backend=tensorrt."
        )
    return sorted(set(asked or (entry for entry in offered if float(entry) >= 8)), key=float)


def _refuse_mainline_settings(settings: TensorRTSettings) -> None:
    if settings.version_compatible or settings.hardware_compatibility != "none":
        raise InputError(
            "TensorRT for RTX has neither build.tensorrt.version_compatible nor "
            "hardware_compatibility. Unset them: build.tensorrt.compute_capabilities says which "
            "GPUs load its plans."
        )


def _no_calibrators() -> InputError:
    return InputError(
        "calibration.mode=native needs TensorRT 10, and TensorRT for RTX has no calibrators. Use "
        "calibration.mode=explicit, with calibration.cache=PATH to keep an old cache's scales."
    )


def _preflight(request: BuildRequest) -> list[dict[str, str]]:
    """TensorRT's rules, and then what this product lacks besides. Returns the warnings."""
    from enginemill.backends.tensorrt.preflight.check import check_preflight
    from enginemill.graph.io.files import load_model

    model = load_model(request.graph)
    warnings = check_preflight(
        model, request.settings.tensorrt.version, allow_plugins=True, profiles=request.profiles
    )
    nodes = model.graph.all_nodes()
    lacking = [f"'{node.name}' ({what})" for node in nodes if (what := _lacks(node))]
    if lacking:
        raise InputError(
            f"TensorRT for RTX lacks the operator of {', '.join(lacking[:8])}. Use "
            "backend=tensorrt, which has it, or end the model before that node with model.outputs."
        )
    return list(map(asdict, warnings))


def _lacks(node: "ir.Node") -> str | None:
    reduction = node.attributes.get_string("reduction", "none")
    if node.op_type == "ScatterElements" and reduction != "none":
        return f"ScatterElements with reduction={reduction}"
    return node.op_type if node.op_type in _LACKING else None
