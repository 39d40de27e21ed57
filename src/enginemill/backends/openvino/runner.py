"""Loading and running an OpenVINO engine."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from enginemill.backends import cpu
from enginemill.backends.manifest import Manifest
from enginemill.backends.openvino import bf16
from enginemill.backends.openvino.library import explained, import_openvino, installed_version
from enginemill.backends.openvino.tuning import MODEL, tuned_model
from enginemill.backends.protocol import LayerRun, Runner, Timing
from enginemill.core.schemes import Scheme
from enginemill.core.signature import Array, Arrays, Signature

_PROFILED_RUNS = 5
_PRECISIONS = {"u8": "int8", "i8": "int8", "f16": "fp16", "bf16": "bf16", "f32": "fp32"}
_REFORMATS = {"Convert", "FakeQuantize", "Reorder", "Transpose"}


def is_bf16(scheme: Scheme) -> bool:
    return scheme.float_type.name == "bf16"


class OpenVinoRunner(Runner):
    """Runs take turns: a request holds one run's inputs and outputs."""

    def __init__(
        self, model: Path, signature: Signature, threads: int, *, as_bf16: bool = False
    ) -> None:
        self._model, self._signature, self._threads = model, signature, threads
        self._as_bf16 = as_bf16
        self._request = self._compile(profiled=False)
        self._lock = threading.Lock()

    def _compile(self, profiled: bool) -> Any:
        ov = import_openvino()
        properties = {
            # Left alone, OpenVINO computes in BF16 or FP16 wherever the CPU can. A model
            # file has no way to say otherwise. What the graph has in BF16 stays so.
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self._threads,
            "PERF_COUNT": profiled,
        }
        with explained("compile the graph"):
            model = tuned_model(self._model)
            compiled = ov.Core().compile_model(model, "CPU", properties)
            if self._as_bf16:
                bf16.check_kernels(model, compiled)
            return compiled.create_infer_request()

    def _infer(self, request: Any, inputs: Arrays) -> Any:
        # By position, because OpenVINO merges the names of tensors that it finds equal.
        arrays = [inputs[spec.name] for spec in self._signature.inputs]
        with self._lock:
            # Inputs are copied. Where the optimized graph passes one straight to an output, a
            # later run would write into the array that an earlier one was given.
            return request.infer(arrays, share_inputs=False, share_outputs=False)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        with explained("run on these inputs"):
            results = self._infer(self._request, inputs)
        return {spec.name: results[index] for index, spec in enumerate(self._signature.outputs)}

    def timer(self, inputs: Arrays) -> Callable[[], Timing]:
        self.run(inputs)
        return cpu.wall_timer(lambda: self._infer(self._request, inputs))

    def layers(self, inputs: Arrays) -> list[LayerRun]:
        request = self._compile(profiled=True)
        for _ in range(_PROFILED_RUNS):
            self._infer(request, inputs)
        times = {
            entry.node_name: entry.real_time.total_seconds() for entry in request.profiling_info
        }
        layers = []
        for node in request.get_compiled_model().get_runtime_model().get_ordered_ops():
            facts, name = node.get_rt_info(), node.get_friendly_name()
            kind = facts["layerType"].astype(str)
            if kind not in ("Const", "Input", "Output"):
                precision = _PRECISIONS.get(facts["runtimePrecision"].astype(str), "other")
                precision = "reformat" if kind in _REFORMATS else precision
                if kind == "FullyConnected" and node.get_input_element_type(1).bitwidth == 4:
                    precision = "int4"
                layers.append(LayerRun(name, kind, precision, times.get(name, 0) * 1000))
        return layers

    def close(self) -> None:
        del self._request


def check(manifest: Manifest) -> None:
    installed_version()
    cpu.check_weight_bits(manifest)
    if is_bf16(manifest.scheme):
        bf16.require_instructions(import_openvino().Core())


def open_runner(folder: Path, manifest: Manifest) -> OpenVinoRunner:
    threads, as_bf16 = manifest.settings["threads"], is_bf16(manifest.scheme)
    return OpenVinoRunner(folder / MODEL, manifest.signature, threads, as_bf16=as_bf16)
