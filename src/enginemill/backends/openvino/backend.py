"""OpenVINO on a CPU. The engine is its IR, which is compiled for the CPU that loads it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from enginemill.backends import cpu
from enginemill.backends.integer_kernels import integer_kernels
from enginemill.backends.manifest import Environment, Manifest
from enginemill.backends.openvino import bf16, tuning
from enginemill.backends.openvino.library import explained, import_openvino, installed_version
from enginemill.backends.openvino.runner import OpenVinoRunner, check, is_bf16, open_runner
from enginemill.backends.protocol import Backend, BuildRequest, Runner
from enginemill.backends.support import require_scheme
from enginemill.core.errors import InputError
from enginemill.core.schemes import Scheme
from enginemill.core.settings.build import BuildSettings
from enginemill.core.signature import Signature
from enginemill.graph.io.links import without_links
from enginemill.lowering.target import Target

_TYPES = ("fp32", "fp16", "bf16", "int8", "int4")
_LACKING_ACTIVATIONS = ("Elu", "HardSigmoid", "LeakyRelu", "Softplus", "Softsign")


def _inspected(graph: Path) -> dict[str, bool]:
    """The manifest's details, for a graph with no node that OpenVINO is known to misread."""
    from enginemill.graph.editing import attribute, is_op
    from enginemill.graph.io.files import load_model

    model = load_model(graph)
    for node in model.graph.all_nodes():
        cubic = is_op(node, "Resize") and attribute(node, "mode") == "cubic"
        # Only an image's border is wrong, so a check of the results could take it for rounding.
        if cubic and attribute(node, "exclude_outside"):
            raise InputError(
                f"OpenVINO is at fault: it ignores `exclude_outside` of the cubic Resize node "
                f"'{node.name}', and so gives a wrong border. Use backend=onnxruntime."
            )
    return integer_kernels(model)


class OpenVinoBackend(Backend):
    name = "openvino"

    def environment(self, settings: BuildSettings) -> Environment:
        return cpu.environment(self.name, installed_version())

    def target(self, scheme: Scheme) -> Target:
        require_scheme(self.name, scheme, _TYPES)
        integer = scheme.integer
        return replace(
            cpu.target(scheme),
            quantize_before_pooling=integer,
            smoothed_skips=integer,
            lacking_activations=_LACKING_ACTIVATIONS,
        )

    def check_scheme(self, scheme: Scheme, settings: BuildSettings, found: Environment) -> None:
        self.target(scheme)
        if is_bf16(scheme):
            bf16.require_instructions(import_openvino().Core())

    def build(self, request: BuildRequest, folder: Path) -> Mapping[str, Any]:
        ov = import_openvino()
        cpu.refuse_plugins(request, self.name)
        with without_links(request.graph) as graph, explained("read the graph"):
            details = _inspected(graph)
            model = ov.Core().read_model(graph)
            names = [spec.name for spec in request.signature.inputs]
            shapes = {}
            for index, name in enumerate(names):
                ranges = [profile.shapes[name] for profile in request.profiles]
                ends = zip(*(end for each in ranges for end in (each.min, each.max)), strict=True)
                # A fixed axis lets OpenVINO choose its kernels once.
                sizes = [axis[0] if len(set(axis)) == 1 else -1 for axis in ends]
                shapes[index] = ov.PartialShape(sizes)
            model.reshape(shapes)
            tuning.tune(model)
            saved = tuning.save_tuned(model, folder)
        threads = request.settings.threads
        OpenVinoRunner(saved, request.signature, threads, as_bf16=is_bf16(request.scheme)).close()
        return details

    def check(self, manifest: Manifest) -> None:
        check(manifest)

    def open_graph(self, graph: Path, signature: Signature, threads: int, scratch: str) -> Runner:
        # An engine is in OpenVINO's own format, whose reader is a library of its own.
        return OpenVinoRunner(
            tuning.save_tuned(tuning.tuned_model(graph), Path(scratch)), signature, threads
        )

    def open(self, folder: Path, manifest: Manifest) -> OpenVinoRunner:
        return open_runner(folder, manifest)
