"""The files beside an engine that a package is made from, each held to the hash on record."""

from pathlib import Path

from enginemill.core.errors import InputError
from enginemill.data.samples import Samples
from enginemill.evaluation.provenance import MODEL_HASH, SAMPLES_HASH, source_sha256
from enginemill.graph.io.weights import model_sha256
from enginemill.tools.package.shipment import Shipment

_RESTORE = "Run `dvc pull` or `dvc repro`, or `enginemill verify --out` again."


def graph_of(shipment: Shipment) -> Path:
    graph = _present(shipment.layout.graph, "the graph that the engine was built from")
    if model_sha256(graph) != shipment.manifest.graph_sha256:
        raise InputError(
            f"{graph}, with its weights, is not the graph that the engine was built from. "
            f"{_RESTORE}"
        )
    return graph


def model_of(shipment: Shipment) -> Path:
    model = _present(shipment.layout.model, "the exported model")
    recorded = shipment.result.provenance.get(MODEL_HASH)
    if recorded and source_sha256(model) != recorded:
        raise InputError(
            f"{model}, with its weights, is not the model that the engine was compared with. "
            f"{_RESTORE}"
        )
    return model


def evaluation_samples_of(shipment: Shipment) -> Samples:
    layout = shipment.layout
    samples = Samples(_present(layout.evaluation_samples, "the evaluation samples"))
    if samples.digest != shipment.result.provenance.get(SAMPLES_HASH):
        raise InputError(
            f"{samples.folder} does not hold the samples that the engine was judged on. {_RESTORE}"
        )
    return samples


def reference_of(shipment: Shipment) -> Path:
    return _present(shipment.layout.reference, "the source model's outputs")


def _present(path: Path, what: str) -> Path:
    if not path.exists():
        raise InputError(f"{path} is missing, and packaging needs {what}. {_RESTORE}")
    return path
