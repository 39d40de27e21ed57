"""From a shipment to a version in a model repository, and what to tell the user of it."""

import importlib
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from enginemill.core.errors import InputError, name_list
from enginemill.core.records import write_record
from enginemill.core.storage import write_text
from enginemill.tools.package.provenance import PROVENANCE, Provenance
from enginemill.tools.package.shipment import Shipment
from enginemill.tools.package.triton.batching import Batching, decide_batching
from enginemill.tools.package.triton.config import config_text
from enginemill.tools.package.triton.repository import add_version
from enginemill.tools.package.triton.serving import Serving

_NOTES = "notes.txt"
# Each is a module of this package with `serving(engine, manifest) -> Serving`.
_BACKENDS = ("onnxruntime", "openvino", "tensorrt")
_UNSERVED = {
    "emulated": "An emulated engine only predicts TensorRT's accuracy, and has no plan to serve.",
    "tensorrt-rtx": "Triton's TensorRT backend cannot load a plan of TensorRT for RTX.",
}


def write_model(
    shipment: Shipment,
    provenance: Provenance,
    repository: Path,
    name: str,
    *,
    batching: str,
    replace_config: bool,
) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,127}", name, re.ASCII):
        raise InputError(
            f"'{name}' cannot be a Triton model's name, which goes into paths and URLs. Start with "
            "a letter or digit, and use up to 128 ASCII letters, digits, '_', '-' and '.'."
        )
    serving = _serving(shipment)
    decided = decide_batching(shipment, serving, batching)
    notes = [*_request_notes(serving, decided), *serving.notes]

    def write_files(folder: Path) -> None:
        serving.write_files(folder)
        write_record(folder / PROVENANCE, provenance)
        write_text(folder / _NOTES, "".join(f"{note}\n" for note in notes))

    config = config_text(name, serving, decided.max_batch_size)
    added = add_version(repository / name, config, write_files, replace_config)
    return "\n".join(
        [
            f"Wrote version {added.folder.name} of '{name}' to {added.folder}",
            *added.remarks,
            *(f"- {note}" for note in notes),
            f"Serve it with: {_command(serving, repository, added.folder)}",
        ]
    )


def _serving(shipment: Shipment) -> Serving:
    backend = shipment.manifest.backend
    if backend not in _BACKENDS:
        raise InputError(
            f"{_UNSERVED.get(backend, f'Triton has no backend for {backend} engines.')} Build with "
            "backend=tensorrt on the server's GPU and TensorRT version, or with "
            "backend=onnxruntime for a CPU. Or use --format wheel."
        )
    module = importlib.import_module(f"{__package__}.{backend}")
    serving: Serving = module.serving(shipment.layout.engine, shipment.manifest)
    return serving


def _request_notes(serving: Serving, batching: Batching) -> Iterator[str]:
    if batching.max_batch_size:
        yield f"Triton merges requests into batches of up to {batching.max_batch_size}."
    else:
        yield f"Triton runs each request alone (max_batch_size: 0), because {batching.why_not}."
    # Triton needs an axis beside any batch axis.
    rank, shape = (1, "[batch, 1]") if batching.max_batch_size else (0, "[1]")
    tensors = (*serving.inputs, *serving.outputs)
    if names := [tensor.name for tensor in tensors if len(tensor.shape) == rank]:
        yield f"Clients send or receive {name_list(names)} with the shape {shape}."


def _command(serving: Serving, repository: Path, folder: Path) -> str:
    words = ["tritonserver", f"--model-repository={repository.resolve()}", *serving.server_options]
    if serving.plugins:
        libraries = ";".join(str(folder.absolute() / name) for name in serving.plugins)
        words.append(f"--backend-config=tensorrt,plugins={libraries}")
    return shlex.join(words)
