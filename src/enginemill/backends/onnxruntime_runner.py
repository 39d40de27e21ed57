"""Loading and running an ONNX Runtime engine."""

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from enginemill.backends import cpu
from enginemill.backends.manifest import Manifest
from enginemill.backends.protocol import LayerRun, Runner, Timing
from enginemill.core.errors import InputError
from enginemill.core.signature import Array, Arrays

_PROFILED_RUNS = 5
_REFORMATS = {
    "Cast",
    "DequantizeLinear",
    "QuantizeLinear",
    "ReorderInput",
    "ReorderOutput",
    "Transpose",
}
_PRECISIONS = {"uint8": "int8", "int8": "int8", "float16": "fp16", "float": "fp32"}


class OnnxRuntimeRunner(Runner):
    def __init__(self, graph: Path, threads: int, four_bits: Collection[str] = ()) -> None:
        from enginemill.execution.session import CpuSession

        self._graph, self._threads, self._four_bits = graph, threads, four_bits
        self._session = CpuSession(graph, threads)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        return self._session.run(inputs)

    def timer(self, inputs: Arrays) -> Callable[[], Timing]:
        self.run(inputs)
        session = self._session.session
        return cpu.wall_timer(lambda: session.run(None, inputs))

    def layers(self, inputs: Arrays) -> list[LayerRun]:
        from enginemill.execution.session import CpuSession

        with tempfile.TemporaryDirectory() as scratch:
            profiled = CpuSession(self._graph, self._threads, profile=Path(scratch, "profile"))
            for _ in range(_PROFILED_RUNS):
                profiled.run(inputs)
            try:
                profile = Path(profiled.session.end_profiling()).read_bytes()
                events = json.loads(profile, strict=False)
            except ValueError as error:
                raise InputError(
                    f"ONNX Runtime could not write its profile in {scratch}. Is the disk full?"
                ) from error
        runs = defaultdict(list)
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                runs[event["name"].removesuffix("_kernel_time")].append(event)
        return [_layer_run(name, events, name in self._four_bits) for name, events in runs.items()]

    def close(self) -> None:
        del self._session


def _layer_run(name: str, events: list[dict[str, Any]], four_bits: bool) -> LayerRun:
    details = events[0]["args"]
    kind = details["op_name"]
    types = [dtype for tensor in details["input_type_shape"] for dtype in tensor]
    precision = next((_PRECISIONS[dtype] for dtype in types if dtype in _PRECISIONS), "other")
    # This kernel takes 8 bits too, and the profile leaves out its weights.
    precision = "int4" if kind == "MatMulNBits" and four_bits else precision
    # A node in a loop body runs many times in one run.
    microseconds = statistics.median(event["dur"] for event in events) * len(events)
    time_ms = microseconds / _PROFILED_RUNS / 1000
    return LayerRun(name, kind, "reformat" if kind in _REFORMATS else precision, time_ms)


def check(manifest: Manifest) -> None:
    cpu.check_weight_bits(manifest)


def open_runner(folder: Path, manifest: Manifest) -> OnnxRuntimeRunner:
    graph, four_bits = folder / manifest.details["graph"], manifest.details.get("int4_layers")
    return OnnxRuntimeRunner(graph, manifest.settings["threads"], four_bits or ())
