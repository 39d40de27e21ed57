"""The graph that TensorRT would get, run on a CPU to predict its accuracy. It gives no timings."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginemill.backends import cpu
from enginemill.backends.manifest import EMULATED_DEVICE, Environment, Manifest
from enginemill.backends.protocol import Backend, BuildRequest, LayerRun, Runner, missing_values
from enginemill.backends.tensorrt.target import tensorrt_target
from enginemill.backends.tensorrt.trtexec import trtexec_command
from enginemill.core.schemes import Scheme
from enginemill.core.settings.build import BuildSettings
from enginemill.core.signature import Array, Arrays
from enginemill.lowering.target import Target

if TYPE_CHECKING:
    import onnx_ir as ir

_GRAPH = "emulation.onnx"


def write_emulation(model: "ir.Model", folder: Path) -> Path:
    """Save the model as a CPU must run it to round as a GPU does. This changes the model."""
    from enginemill.execution.half import emulate_half
    from enginemill.graph.io.files import save_model

    emulate_half(model)
    save_model(model, folder / _GRAPH)
    return folder / _GRAPH


class EmulatedRunner(Runner):
    def __init__(self, graph: Path, threads: int) -> None:
        from enginemill.execution.session import CpuSession

        self._session = CpuSession(graph, threads, as_written=True)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        return self._session.run(inputs)

    def timer(self, inputs: Arrays) -> None:
        return None

    def layers(self, inputs: Arrays) -> list[LayerRun]:
        """None: which layers TensorRT would fuse, and in what precision, only a build shows."""
        return []

    def close(self) -> None:
        del self._session


class EmulatedBackend(Backend):
    name = "emulated"

    def environment(self, settings: BuildSettings) -> Environment:
        return Environment(EMULATED_DEVICE, {"onnxruntime": version("onnxruntime")}, {})

    def target(self, scheme: Scheme) -> Target:
        return tensorrt_target(self.name, scheme)

    def build(self, request: BuildRequest, folder: Path) -> Mapping[str, Any]:
        from enginemill.backends.tensorrt.preflight.check import check_preflight
        from enginemill.graph.analysis.shape_tensors import shape_tensor_inputs
        from enginemill.graph.io.files import load_model

        cpu.refuse_plugins(request, self.name)
        model = load_model(request.graph)
        release = request.settings.tensorrt.version
        warnings = check_preflight(model, release, profiles=request.profiles)
        shape_tensors = shape_tensor_inputs(model)
        for name in shape_tensors:
            if any(name not in profile.values for profile in request.profiles):
                raise missing_values(name)
        emulation = write_emulation(model, folder)
        del model
        EmulatedRunner(emulation, request.settings.threads).close()
        # The graph has no plugin operators, so the libraries need not exist on this machine.
        tensorrt = replace(request.settings.tensorrt, plugins=[])
        real = replace(request, settings=replace(request.settings, tensorrt=tensorrt))
        return {
            "preflight": {"tensorrt": release, "warnings": list(map(asdict, warnings))},
            "trtexec": trtexec_command(real, shape_tensors, registered=()),
        }

    def check(self, manifest: Manifest) -> None:
        """Any CPU can run it."""

    def open(self, folder: Path, manifest: Manifest) -> EmulatedRunner:
        return EmulatedRunner(folder / _GRAPH, manifest.settings["threads"])
