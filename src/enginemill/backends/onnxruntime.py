"""ONNX Runtime on any CPU. The engine is the graph, optimized for the CPU that loads it."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from enginemill.backends import cpu
from enginemill.backends.integer_kernels import integer_kernels
from enginemill.backends.manifest import Environment, Manifest
from enginemill.backends.onnxruntime_runner import OnnxRuntimeRunner, check, open_runner
from enginemill.backends.protocol import Backend, BuildRequest, Runner
from enginemill.backends.support import require_scheme
from enginemill.core.schemes import Scheme
from enginemill.core.settings.build import BuildSettings
from enginemill.core.signature import Signature
from enginemill.graph.io.weights import copy_model
from enginemill.lowering.target import Target

_TYPES = ("fp32", "fp16", "int8", "int4")


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def environment(self, settings: BuildSettings) -> Environment:
        return cpu.environment(self.name, version("onnxruntime"))

    def target(self, scheme: Scheme) -> Target:
        require_scheme(self.name, scheme, _TYPES)
        return replace(cpu.target(scheme), quantize_outputs=scheme.integer)

    def build(self, request: BuildRequest, folder: Path) -> Mapping[str, Any]:
        from enginemill.backends.biased_matmul import write_biased_matmuls
        from enginemill.backends.matmul_nbits import write_matmul_nbits
        from enginemill.graph.io.files import load_model, save_model

        cpu.refuse_plugins(request, self.name)
        graph = copy_model(request.graph, folder)
        model = load_model(graph)
        four_bits = write_matmul_nbits(model)
        if write_biased_matmuls(model) or four_bits:
            save_model(model, graph)
        details = {"graph": graph.name, **integer_kernels(model)}
        del model
        OnnxRuntimeRunner(graph, request.settings.threads).close()
        return details | ({"int4_layers": four_bits} if four_bits else {})

    def check(self, manifest: Manifest) -> None:
        check(manifest)

    def open_graph(self, graph: Path, signature: Signature, threads: int, scratch: str) -> Runner:
        return OnnxRuntimeRunner(graph, threads)

    def open(self, folder: Path, manifest: Manifest) -> OnnxRuntimeRunner:
        return open_runner(folder, manifest)
