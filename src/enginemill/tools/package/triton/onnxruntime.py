"""Serving an engine on Triton's ONNX Runtime backend."""

import shutil
from pathlib import Path

from enginemill.backends.manifest import Manifest
from enginemill.execution.session import CpuSession
from enginemill.graph.io.files import load_model
from enginemill.tools.package.triton.serving import Serving, cpu_notes
from enginemill.tools.package.triton.tensors import described, verified_sizes

_BACKEND, _MODEL = "onnxruntime", "model.onnx"
_TYPES = (
    *("BOOL", "BF16", "FP16", "FP32", "FP64"),
    *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
)


def serving(engine: Path, manifest: Manifest) -> Serving:
    graph, signature = engine / manifest.details["graph"], manifest.signature
    # The backend wants each output's dims exactly as a session infers them, which may be more
    # than the graph states. A session gives an unknown rank as a scalar's.
    inferred = {each.name: each.shape or None for each in CpuSession(graph).session.get_outputs()}
    threads = manifest.settings["threads"]

    def write_files(folder: Path) -> None:
        weights = [name for name in manifest.files if name != graph.name]
        if weights:
            folder /= _MODEL
            folder.mkdir()
        shutil.copyfile(graph, folder / _MODEL)
        for name in weights:
            # The graph refers to this file by name.
            shutil.copyfile(engine / name, folder / name)

    return Serving(
        backend=_BACKEND,
        inputs=[
            described(spec, verified_sizes(spec, manifest.profiles), _BACKEND, _TYPES)
            for spec in signature.inputs
        ],
        outputs=[
            described(spec, () if spec.shape == () else inferred[spec.name], _BACKEND, _TYPES)
            for spec in signature.outputs
        ],
        write_files=write_files,
        notes=[*_runtime_notes(graph, manifest), *cpu_notes(manifest)],
        parameters={"intra_op_thread_count": str(threads)} if threads else {},
    )


def _runtime_notes(graph: Path, manifest: Manifest) -> list[str]:
    notes = [
        f"The engine was measured on ONNX Runtime {manifest.environment.versions[_BACKEND]}. "
        "Triton brings its own, usually older, so compare a few of the server's answers."
    ]
    if any(node.op_type == "LayerNormalization" for node in load_model(graph).graph.all_nodes()):
        notes.append(
            "Triton cannot turn off ONNX Runtime's SkipLayerNormFusion, which was off for the "
            "measurements. The fusion is slower, and before ONNX Runtime 1.30 it is wrong for "
            "values far from zero."
        )
    return notes
