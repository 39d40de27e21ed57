"""provenance.json, which every package holds: where its engine came from, and how it measured."""

from importlib.metadata import version
from typing import Literal

from msgspec import Struct

from enginemill.evaluation.accuracy_record import Accuracy
from enginemill.evaluation.benchmark_record import Benchmark
from enginemill.evaluation.provenance import ENGINE_HASH, MODEL_HASH
from enginemill.report.verdict import verdict
from enginemill.tools.package.shipment import Shipment

PROVENANCE = "provenance.json"


class Provenance(Struct, kw_only=True):
    model: str
    variant: str
    precision: str
    """What the engine is built in, which for `auto` is what it chose."""
    backend: str
    source_sha256: str | None
    """Of the source model as it was exported to ONNX. Metrics of release 0.1.0 lack it."""
    engine_sha256: str
    commit: str | None
    """The git commit that was checked out. None outside a repository."""
    uncommitted: bool
    """That commit does not hold this engine's metrics, so it may not give this engine back."""
    enginemill: str
    """The version that made the package."""
    built_with: dict[str, str]
    """The versions that built the engine."""
    verdict: Literal["passed", "missed", "not compared"]
    summary: list[str]
    """The verdict in sentences, with every caveat."""
    accuracy: Accuracy
    benchmark: Benchmark | None

    def lines(self) -> list[str]:
        """For people. They hold names that users chose, so escape them for wherever they go."""
        commit = f"{self.commit}{', with uncommitted results' if self.uncommitted else ''}"
        return [
            f"Model: {self.model} {self.variant} ({self.precision} on {self.backend})",
            f"Source SHA-256: {self.source_sha256 or 'not recorded'}",
            f"Commit: {commit if self.commit else 'none'}",
            f"Packaged by: enginemill {self.enginemill}",
            *self.summary,
        ]


def provenance_of(shipment: Shipment, commit: str | None, uncommitted: bool) -> Provenance:
    result, manifest = shipment.result, shipment.manifest
    said = verdict([result])
    met = [check.check for check in result.accuracy.checks if check.passed and not check.end]
    return Provenance(
        model=result.model,
        variant=result.variant,
        precision=manifest.precision,
        backend=manifest.backend,
        source_sha256=result.provenance.get(MODEL_HASH),
        engine_sha256=result.provenance[ENGINE_HASH],
        commit=commit,
        uncommitted=uncommitted,
        enginemill=version("enginemill"),
        built_with=dict(manifest.environment.versions),
        verdict="passed" if shipment.passed else "missed" if result.failed else "not compared",
        summary=[said.headline, *said.problems, *met, *said.notes],
        accuracy=result.accuracy,
        benchmark=result.benchmark,
    )
