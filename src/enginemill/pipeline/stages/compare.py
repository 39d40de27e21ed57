"""The accuracy of the saved engine, reloaded from disk."""

from enginemill.config.settings import Settings
from enginemill.evaluation.compare import compare_engine
from enginemill.export.reference import read_reference
from enginemill.pipeline.layout import Layout
from enginemill.streams.samples import Samples


def run(layout: Layout, settings: Settings) -> None:
    compare_engine(
        layout.engine,
        layout.graph,
        Samples(layout.evaluation_samples),
        read_reference(layout.reference),
        settings.budget,
        layout.conversion,
        layout.accuracy,
    )
