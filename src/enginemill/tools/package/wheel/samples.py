"""Choosing a wheel's samples, and running the source and the engine on them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from enginemill.backends.engine import load
from enginemill.backends.probes import made_up_inputs
from enginemill.core.errors import InputError
from enginemill.core.signature import Arrays
from enginemill.execution.as_written import session_as_written
from enginemill.sources.reference import read_reference
from enginemill.tools.package.pulled import evaluation_samples_of, graph_of, model_of, reference_of
from enginemill.tools.package.shipment import Shipment
from enginemill.tools.package.wheel.limits import expectations
from enginemill.tools.package.wheel.shipped.bundle import Bundle, Sample

_log = logging.getLogger(__name__)
_Run = Callable[[Arrays], Arrays]
_MOST_BATCHES, _MOST_BYTES = 8, 4_000_000
# For `made_up_inputs`. Not every model takes negative values, or few rows.
_KINDS = ((True, False), (True, True), (False, True))


def bundle_for(shipment: Shipment, *, real: bool) -> Bundle:
    """Without `real`, nothing in it is computed from the user's data but by the engine itself."""
    synthetic = shipment.result.accuracy.synthetic_evaluation
    if real and synthetic:
        raise InputError(
            "--real-samples bundles evaluation samples, and this engine was judged on synthetic "
            "ones. Leave it out, or give real ones with --eval-data (data.evaluation.path)."
        )
    with _engine(shipment) as (run, predicted):
        if real or synthetic:
            samples = _stored(shipment, real=real)
            about = [
                f"Samples: {{}} of the {'real' if real else 'synthetic'} evaluation data",
                "Source outputs: from the source model, in its own framework",
            ]
            bundle = _bundle(shipment, samples, run, predicted, about)
        else:
            bundle = _best_made_up(shipment, run, predicted)
    if not any(each.limit is not None for each in bundle.expectations):
        _log.warning(
            "The wheel has no samples that can check this engine's outputs, so `python -m` will "
            "exit with status 2.%s",
            "" if real or synthetic else " Try --real-samples.",
        )
    return bundle


@contextmanager
def _engine(shipment: Shipment) -> Iterator[tuple[_Run | None, bool]]:
    """What gives the engine's outputs here, if anything does, and whether it is an emulation."""
    manifest = shipment.manifest
    with ExitStack() as stack:
        run: _Run | None
        try:
            run = stack.enter_context(load(shipment.layout.engine)).run
            predicted = manifest.backend == "emulated"
        except InputError as error:
            _log.debug("The engine does not run here. %s", error)
            # In native mode the graph is FP32, and only TensorRT knows how it was quantized.
            opaque = manifest.signature.plugins or manifest.details.get("strongly_typed") is False
            run, predicted = None if opaque else session_as_written(graph_of(shipment)).run, True
        yield run, predicted


def _stored(shipment: Shipment, *, real: bool) -> Iterator[Sample]:
    batches = evaluation_samples_of(shipment)
    assert real or batches.synthetic, "the metrics and the samples have the same hash"
    reference = read_reference(reference_of(shipment))
    for batch in batches:
        outputs = next(reference, {})
        if not batch.probe:
            yield Sample(batch.inputs, outputs)


def _best_made_up(shipment: Shipment, run: _Run | None, predicted: bool) -> Bundle:
    """Of the kinds of made-up samples, the one that checks the engine most strictly."""
    signature, profiles = shipment.manifest.signature, shipment.manifest.profiles
    source = None if signature.plugins else session_as_written(model_of(shipment)).run
    about = ["Samples: {} of synthetic data", "Source outputs: from the exported ONNX model"]

    def samples(few_rows: bool, positive: bool) -> Iterator[Sample]:
        for seed in range(_MOST_BATCHES):
            profile = profiles[seed % len(profiles)]
            inputs = made_up_inputs(signature, profile, seed, few_rows=few_rows, positive=positive)
            yield Sample(inputs, source(inputs) if source else {})

    bundles: list[Bundle] = []
    for few_rows, positive in _KINDS:
        if few_rows or not bundles:
            try:
                bundles.append(
                    _bundle(shipment, samples(few_rows, positive), run, predicted, about)
                )
            except InputError as error:
                _log.debug("The model does not take these made-up inputs. %s", error)
    nothing = Bundle([], [], ["Samples: none, since the model takes no synthetic ones"])
    return max(bundles, key=_strictness, default=nothing)


def _strictness(bundle: Bundle) -> tuple[int, int, float]:
    judged = [each for each in bundle.expectations if each.limit is not None]
    limits = sum(each.limit or 0 for each in judged)
    return sum(each.against_source for each in judged), len(judged), limits


def _bundle(
    shipment: Shipment,
    candidates: Iterable[Sample],
    run: _Run | None,
    predicted: bool,
    about: Sequence[str],
) -> Bundle:
    samples = [
        replace(each, packaged=run(each.inputs)) if run else each for each in _few(candidates)
    ]
    expected = expectations(shipment.manifest, samples, predicted=predicted)
    needed = [each.output for each in expected if not each.against_source]
    samples = [replace(each, packaged={n: each.packaged[n] for n in needed}) for each in samples]
    which, source = about
    if not samples[0].source:
        source = "Source outputs: none, since only TensorRT runs the model's plugins"
    if run is None:
        limits = "Limits: defaults, since the engine could not run where it was packaged"
    else:
        runner = "an emulation of the engine" if predicted else "the engine"
        limits = f"Limits: from what {runner} scored on these samples when it was packaged"
    count = f"{len(samples)} {'batch' if len(samples) == 1 else 'batches'}"
    return Bundle(samples, expected, [which.format(count), source, limits])


def _few(samples: Iterable[Sample]) -> Iterator[Sample]:
    """The first, however large, and as many of the next as fit."""
    size = 0
    for number, sample in zip(range(_MOST_BATCHES), samples, strict=False):
        size += sum(a.nbytes for a in (*sample.inputs.values(), *sample.source.values()))
        if number and size > _MOST_BYTES:
            return
        yield sample
