"""One case through the pipeline's own calibrate, convert, build, compare and timing steps."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import to_builtins

from enginemill.backends.engine import build_engine
from enginemill.backends.loaded import Engine
from enginemill.backends.prediction import load_or_emulate, not_run_note
from enginemill.backends.protocol import BuildRequest
from enginemill.backends.registry import get_backend
from enginemill.calibration.statistics import gather_statistics
from enginemill.core.errors import InputError
from enginemill.core.records import significant
from enginemill.core.schemes import Scheme
from enginemill.core.settings.benchmark import BenchmarkSettings
from enginemill.core.settings.budget import BudgetSettings
from enginemill.core.settings.build import BuildSettings
from enginemill.core.shapes.profile import Profile, ShapeRange
from enginemill.core.signature import Batch
from enginemill.data.samples import Samples, write_samples
from enginemill.evaluation.comparison import Comparison
from enginemill.evaluation.timing import measure, summarize
from enginemill.execution.as_written import session_as_written
from enginemill.graph.analysis.interface import model_signature
from enginemill.graph.io.files import load_model, save_model
from enginemill.tools.opbench.case import Case
from enginemill.tools.opbench.converting import convert_case
from enginemill.tools.opbench.graphs import OperatorGraph
from enginemill.tools.opbench.onnx_cases import onnx_graph
from enginemill.tools.opbench.paddle.translate import paddle_graph
from enginemill.tools.opbench.work import byte_count, operation_count

_TIMING = BenchmarkSettings(warmup_s=0.05, duration_s=0.2)
_log = logging.getLogger(__name__)

Result = dict[str, Any]


@dataclass(frozen=True)
class Options:
    schemes: Sequence[Scheme]
    backend: str = "auto"
    build: BuildSettings = field(default_factory=BuildSettings)
    budget: BudgetSettings = field(default_factory=BudgetSettings)


def case_graph(case: Case, folder: Path) -> OperatorGraph:
    return (paddle_graph if case.is_paddle else onnx_graph)(case, folder)


def bench_case(case: Case, folder: Path, options: Options) -> Iterator[Result]:
    """A result for each precision. What cannot be built or run has an `error` in place of figures.

    `folder` is where the case's data files are.
    """
    heading = {"case": case.name, "op_type": case.op_type.text()}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            bench = _Bench(case, case_graph(case, folder), options, Path(scratch))
        except InputError as error:
            yield heading | {"precision": None, "passed": False, "error": _placed(case, error)}
            return
        for scheme in options.schemes:
            try:
                outcome = bench.run(scheme)
            except InputError as error:
                outcome = {"passed": False, "error": _placed(case, error, f"at {scheme.name}, ")}
            yield heading | {"precision": scheme.name} | outcome


def _placed(case: Case, error: InputError, context: str = "") -> str:
    file = case.source.where.rsplit(":", 2)[0]
    return str(error if str(error).startswith(file) else case.source.error(f"{context}{error}"))


class _Bench:
    def __init__(self, case: Case, graph: OperatorGraph, options: Options, scratch: Path) -> None:
        self._case, self._graph, self._scratch = case, graph, scratch
        self._budget = options.budget
        name, self._build = _placement(case, options)
        self._backend = get_backend(name)
        device = self._backend.environment(self._build).device
        if options.backend != "auto" and case.device_id is not None and case.device_id >= 0:
            _log.info(
                "%r asks for CUDA device %d, and runs on %s.", case.name, case.device_id, device
            )
        self._signature = model_signature(graph.model)
        self._profile = Profile(
            {name: _fixed(array.shape) for name, array in graph.inputs.items()},
            {name: _fixed(graph.inputs[name].ravel().tolist()) for name in graph.shape_tensors},
        )
        self._model = scratch / "model.onnx"
        save_model(graph.model, self._model)
        self._reference = session_as_written(self._model).run(graph.inputs)

    @cached_property
    def _calibration_data(self) -> tuple[Samples, Path]:
        folder, statistics = self._scratch / "samples", self._scratch / "statistics"
        write_samples([Batch(self._graph.inputs)], folder, profiles=[self._profile], synthetic=True)
        samples = Samples(folder)
        gather_statistics(self._model, samples, statistics)
        return samples, statistics

    def run(self, scheme: Scheme) -> Result:
        folder, target = self._scratch / scheme.name, self._backend.target(scheme)
        graph, data = folder / "graph.onnx", self._calibration_data if scheme.reduced else None
        conversion = convert_case(self._model, data, target, graph)
        if self._case.print_debug_string:
            self._print_debug(scheme, graph)
        request = BuildRequest(graph, scheme, self._signature, [self._profile], self._build)
        manifest = build_engine(self._backend, request, folder / "engine")
        nodes = conversion.nodes
        with load_or_emulate(folder / "engine", graph) as engine:
            result: Result = {
                "backend": manifest.backend,
                "device": manifest.environment.device,
                "converted": not scheme.reduced or scheme.number_type.name in nodes.values(),
                "kept": conversion.kept,
                **self._check(engine, scheme),
                "flops": operation_count(self._graph.model),
                "bytes": byte_count(self._graph.model, self._graph.inputs, self._reference, nodes),
            }
            result |= self._time(engine, result["flops"], result["bytes"])
            kernels = engine.runner.layers(self._graph.inputs)
        result["ran_in"] = sorted({kernel.precision for kernel in kernels} - {"reformat", "other"})
        if not_run_note(folder / "engine"):
            result["predicted"] = True
        if self._case.profile:
            result["profile"] = list(map(asdict, kernels))
        return result

    def _check(self, engine: Engine, scheme: Scheme) -> Result:
        comparison = Comparison(self._budget, scheme)
        comparison.add(Batch(self._graph.inputs), self._reference, engine.run(self._graph.inputs))
        judgement = comparison.judge()
        return {
            "passed": judgement.passed,
            "failures": judgement.failures,
            **to_builtins(judgement.figures),
        }

    def _time(self, engine: Engine, flops: int, moved_bytes: int) -> Result:
        timer, repeat = engine.runner.timer(self._graph.inputs), self._case.repeat
        if timer is None:
            return {}
        settings = _TIMING if repeat is None else replace(_TIMING, min_runs=repeat, max_runs=repeat)
        timings = measure(timer, settings)
        summary = to_builtins(summarize(timings))
        del summary["throughput_per_s"]
        nanoseconds = summary.get("compute_ms", summary["latency_ms"])["p50"] * 1e6
        return {
            "runs": len(timings),
            **summary,
            "gflops_per_s": significant(flops / nanoseconds) if flops and nanoseconds else None,
            "gb_per_s": significant(moved_bytes / nanoseconds) if nanoseconds else None,
        }

    def _print_debug(self, scheme: Scheme, graph: Path) -> None:
        lines = [f"{self._case.name!r} at {scheme.name}:"]
        for name, array in {**self._graph.inputs, **self._reference}.items():
            first = np.array2string(array.ravel()[:6], precision=4)
            lines.append(f"  {name!r} {array.dtype} {list(array.shape)} starts {first}")
        for node in load_model(graph).graph:
            reads, writes = ([v and v.name for v in side] for side in (node.inputs, node.outputs))
            attributes = {name: found.value for name, found in node.attributes.items()}
            lines.append(f"  {writes} = {node.op_type} {reads} {attributes or ''}".rstrip())
        _log.info("%s", "\n".join(lines))


def _placement(case: Case, options: Options) -> tuple[str, BuildSettings]:
    """The backend and build settings for the case's device. A backend that was named wins."""
    if case.device_id is None:
        return options.backend, options.build
    on_gpu, build = case.device_id >= 0, options.build
    if on_gpu:
        build = replace(build, tensorrt=replace(build.tensorrt, device=case.device_id))
    usual = "tensorrt" if on_gpu else "onnxruntime"
    return usual if options.backend == "auto" else options.backend, build


def _fixed(numbers: Sequence[int]) -> ShapeRange:
    return ShapeRange(tuple(numbers), tuple(numbers), tuple(numbers))
