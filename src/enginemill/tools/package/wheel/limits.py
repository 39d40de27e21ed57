"""What each output must score under `python -m`, from what it scored when it was packaged.

The budget will not do: a sound INT8 engine may score far below it on made-up samples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from enginemill.backends.manifest import Manifest
from enginemill.core.signature import Array
from enginemill.tools.package.wheel.shipped.bundle import Expectation, Sample
from enginemill.tools.package.wheel.shipped.scores import Score, score

# How many times the error may grow, as another runtime or device rounds differently.
_GROWTH, _GROWTH_FROM_PREDICTION = 2, 3
_LEAST_SQNR_DB = 10.0


@dataclass(frozen=True)
class _Rounding:
    """What rounding alone may cost, however exact the engine was when it was packaged."""

    sqnr_db: float
    share: float
    count: int
    """Integers that may differ besides that share of them, since a few samples give only a few."""


# An FP32 engine that is computed in 16 bits misses the first.
_FINE, _COARSE = _Rounding(70.0, 0.005, 1), _Rounding(35.0, 0.02, 3)


def expectations(
    manifest: Manifest, samples: Sequence[Sample], *, predicted: bool
) -> list[Expectation]:
    """With `predicted`, the samples' packaged outputs are those of an emulation."""
    growth = _GROWTH_FROM_PREDICTION if predicted else _GROWTH
    names = [spec.name for spec in manifest.signature.outputs] if samples else []
    return [_expectation(manifest, name, samples, growth) for name in names]


def _expectation(
    manifest: Manifest, name: str, samples: Sequence[Sample], growth: int
) -> Expectation:
    source = [sample.source[name] for sample in samples if sample.source]
    packaged = [sample.packaged[name] for sample in samples if sample.packaged]
    rounding = _COARSE if _rounds_coarsely(manifest, name) else _FINE
    varies = _shape_varies(samples, packaged or source)
    scored = None
    if source and packaged:
        then = score(source, packaged)
        if then.value is not None:
            scored, limit = round(then.value, 3), _limit(then, rounding, growth)
            if limit >= _least(then):
                least = _least_samples(then.samples, varies or then.samples < len(samples))
                return Expectation(name, scored, limit, True, least)
    # The engine was far from the source on these samples, or one of the two could not be run.
    alone = packaged or source
    if not alone or manifest.signature.random or (itself := score(alone, alone)).value is None:
        return Expectation(name, scored)
    limit = _least(itself)
    if rounding is _FINE:
        limit = max(limit, _limit(itself, rounding, growth))
    return Expectation(name, scored, limit, not packaged, _least_samples(len(samples), varies))


def _limit(then: Score, rounding: _Rounding, growth: int) -> float:
    assert then.value is not None
    if then.exact:
        differing = growth * (1 - then.value) + rounding.share + rounding.count / then.values
        return round(1 - differing, 3)
    return round(min(then.value - 20 * math.log10(growth), rounding.sqnr_db), 1)


def _least(then: Score) -> float:
    """Below this, an engine that ignores its inputs could pass."""
    return (1 + then.commonest) / 2 if then.exact else _LEAST_SQNR_DB


def _least_samples(matching: int, varies: bool) -> int:
    return math.ceil(matching / 2) if varies else matching


def _rounds_coarsely(manifest: Manifest, output: str) -> bool:
    on_gpu = manifest.backend not in ("onnxruntime", "openvino")
    return bool(
        manifest.scheme.reduced
        or output in manifest.signature.rounded
        or manifest.details.get("integer_kernels")
        or (on_gpu and manifest.settings["tensorrt"]["tf32"])
    )


def _shape_varies(samples: Sequence[Sample], outputs: Sequence[Array]) -> bool:
    """Whether inputs of the same shapes gave different shapes, as after NonMaxSuppression."""
    given = [tuple(array.shape for array in sample.inputs.values()) for sample in samples]
    return len(set(zip(given, (a.shape for a in outputs), strict=False))) > len(set(given))
