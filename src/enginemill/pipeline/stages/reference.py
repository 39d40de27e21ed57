"""The source model's own outputs, which engines are judged against."""

from enginemill.config.settings import Settings
from enginemill.export.reference import write_reference
from enginemill.pipeline.layout import Layout
from enginemill.signature import Signature
from enginemill.streams.samples import Samples


def run(layout: Layout, settings: Settings) -> None:
    signature, samples = Signature.read(layout.signature), Samples(layout.evaluation_samples)
    write_reference(
        settings.model, layout.model, signature, samples, layout.reference, samples.profiles
    )
