"""Serving an engine on Triton's OpenVINO backend."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from enginemill.backends.manifest import Manifest
from enginemill.backends.openvino.library import installed_version
from enginemill.backends.openvino.tuning import save_tuned, tuned_model
from enginemill.core.errors import InputError, name_list
from enginemill.core.signature import TensorSpec
from enginemill.tools.package.triton.serving import Serving, cpu_notes
from enginemill.tools.package.triton.tensors import Tensor, described, refuse_scalars

_BACKEND, _MODEL = "openvino", "model.xml"
_TYPES = (
    *("BOOL", "FP16", "FP32"),
    *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
)


def serving(engine: Path, manifest: Manifest) -> Serving:
    # This raises, naming the extra, where OpenVINO is not installed.
    installed_version()
    model, signature = tuned_model(engine / _MODEL), manifest.signature
    ports = list(
        zip((*signature.inputs, *signature.outputs), (*model.inputs, *model.outputs), strict=True)
    )
    tensors = [_described(spec, port) for spec, port in ports]
    refuse_scalars(tensors, _BACKEND)
    threads = manifest.settings["threads"]

    def write_files(folder: Path) -> None:
        # OpenVINO merges the names of tensors that it finds equal. `load` binds by position, but
        # the backend knows a tensor only by the first of its names.
        misnamed = [(spec, port) for spec, port in ports if port.names != {spec.name}]
        # The file of an early release lacks the repairs that `load` makes in memory.
        if misnamed or b"<enginemill>" not in (engine / _MODEL).read_bytes():
            for spec, port in misnamed:
                port.tensor.set_names({spec.name})
            save_tuned(model, folder)
        else:
            for name in manifest.files:
                shutil.copyfile(engine / name, folder / name)

    return Serving(
        backend=_BACKEND,
        inputs=tensors[: len(signature.inputs)],
        outputs=tensors[len(signature.inputs) :],
        write_files=write_files,
        notes=[*_bound_notes(ports), *_runtime_notes(manifest), *cpu_notes(manifest)],
        parameters={
            "PERFORMANCE_HINT": "LATENCY",
            **({"INFERENCE_NUM_THREADS": str(threads)} if threads else {}),
        },
        never_batched="Triton's OpenVINO backend would pad every batch to max_batch_size",
    )


def _described(spec: TensorSpec, port: Any) -> Tensor:
    shape = port.partial_shape
    sizes = None if shape.rank.is_dynamic else [_stated(spec, size) for size in shape]
    return described(spec, sizes, _BACKEND, _TYPES)


def _is_bounded(size: Any) -> bool:
    """Whether an axis varies up to a limit that OpenVINO knows, as after a Slice."""
    return bool(size.is_dynamic and size.max_length >= 0)


def _stated(spec: TensorSpec, size: Any) -> int | None:
    if not _is_bounded(size):
        return None if size.is_dynamic else int(size.get_length())
    # The backend refuses -1 here, and takes only a size strictly between the bounds. It still
    # sends each answer in its true shape.
    if size.max_length - size.min_length < 2:
        raise InputError(
            f"'{spec.name}' has an axis of size {size.min_length} or {size.max_length}, which "
            "Triton's OpenVINO backend cannot describe. Use backend=onnxruntime or --format wheel."
        )
    return int(size.min_length) + 1


def _bound_notes(ports: Sequence[tuple[TensorSpec, Any]]) -> list[str]:
    names = [spec.name for spec, port in ports if any(map(_is_bounded, port.partial_shape))]
    note = (
        f"The shape of {name_list(names)} varies, though its dims hold a fixed size: the backend "
        "refuses -1 for an axis with an upper bound. Clients should read the shape of each answer."
    )
    return [note] if names else []


def _runtime_notes(manifest: Manifest) -> list[str]:
    notes = [
        f"The engine was measured on OpenVINO {manifest.environment.versions[_BACKEND]}. Triton "
        "brings its own, usually older, so compare a few of the server's answers.",
        "Triton cannot set OpenVINO's INFERENCE_PRECISION_HINT to f32, as the measurements did. "
        "On a CPU with BF16 or FP16 arithmetic, the server computes FP32 layers in 16 bits, and "
        "the measured accuracy does not hold. An onnxruntime engine has no such problem.",
    ]
    if manifest.scheme.float_type.dtype == "bfloat16":
        notes.append("This engine needs a CPU with BF16 instructions, which Triton does not check.")
    return notes
