"""An engine that is about to be packaged, and the evidence that is known to be about it."""

import os
from dataclasses import dataclass
from pathlib import Path

from enginemill.backends.manifest import Manifest
from enginemill.core.errors import InputError
from enginemill.core.layout import Layout
from enginemill.core.storage import check_hashes
from enginemill.evaluation.provenance import ENGINE_HASH, GRAPH_HASH, provenance
from enginemill.report.results import Result, parse_results, reader

_MEASURE = "Run `dvc repro`, or `enginemill verify --out`, again."


@dataclass(frozen=True)
class Shipment:
    layout: Layout
    """Of the engine's variant, in its project or in the folder that `verify --out` wrote."""
    manifest: Manifest
    result: Result

    @property
    def passed(self) -> bool:
        """An engine that was never compared with its source has missed nothing, but not passed."""
        return self.result.compared and not self.result.failed


def read_shipment(engine: Path) -> Shipment:
    """Raises InputError unless the engine is whole, and its metrics were measured on it.

    This machine need not be able to run it.
    """
    manifest = Manifest.read(engine)
    check_hashes(engine, manifest.files)
    layout = _layout_around(engine)
    results = parse_results(reader(layout.root), [(layout.name, layout.variant)], "")
    if not results:
        raise InputError(f"{layout.accuracy} is missing, so the engine has no verdict. {_MEASURE}")
    (result,) = results
    own = {fact.name: fact.value for fact in provenance(manifest, {})}
    for path, record in ((layout.accuracy, result.accuracy), (layout.benchmark, result.benchmark)):
        stated = {fact.name: fact.value for fact in record.provenance} if record else own
        if any(stated.get(key) != own[key] for key in (ENGINE_HASH, GRAPH_HASH)):
            raise InputError(
                f"{path} was measured on another engine than {engine}. After a git pull, merge or "
                f"checkout, run `dvc pull` or `dvc checkout`. Otherwise: {_MEASURE}"
            )
    return Shipment(layout, manifest, result)


def _layout_around(engine: Path) -> Layout:
    # A project's artifacts/ may be a link to another disk, so links are followed only second.
    for folder in (Path(os.path.abspath(engine)), engine.resolve()):  # noqa: PTH100
        if len(folder.parents) > 3:
            layout = Layout(folder.parents[3], folder.parents[1].name, folder.parent.name)
            if layout.engine == folder:
                return layout
    raise InputError(
        f"{engine} is apart from its metrics, so nothing says how accurate it is. Name the engine "
        "where `dvc repro` or `enginemill verify --out` wrote it: "
        "artifacts/<model>/<variant>/engine."
    )
