"""Made-up inputs for an engine, from its signature and profile alone."""

from collections.abc import Iterator

import numpy as np

from enginemill.core.shapes.profile import Profile, Shape
from enginemill.core.signature import Array, Signature, TensorSpec

_ROWS = 2


def candidate_inputs(
    signature: Signature, profile: Profile, seed: int
) -> Iterator[dict[str, Array]]:
    """The cheapest and most searching first. The others are for models that cannot take them."""
    for few_rows, positive in ((True, False), (False, True)):
        yield made_up_inputs(signature, profile, seed, few_rows=few_rows, positive=positive)


def made_up_inputs(
    signature: Signature, profile: Profile, seed: int, *, few_rows: bool, positive: bool
) -> dict[str, Array]:
    """In the profile's usual shapes, or with few rows. Floats are normal, or between 0 and 1."""
    usual = {name: ends.opt for name, ends in profile.shapes.items()}
    shapes = _few_rows(signature, profile) if few_rows else usual
    random = np.random.default_rng(seed)
    return {
        spec.name: np.array(
            np.reshape(profile.values[spec.name].opt, shapes[spec.name])
            if spec.name in profile.values
            else _values(spec, shapes[spec.name], random, positive),
            spec.dtype,
        )
        for spec in signature.inputs
    }


def _few_rows(signature: Signature, profile: Profile) -> dict[str, Shape]:
    """The usual shapes, but small on each axis that has the range of the very first."""
    axes = {
        spec.name: list(zip(ends.min, ends.opt, ends.max, strict=True))
        for spec in signature.inputs
        for ends in [profile.shapes[spec.name]]
    }
    # A shape tensor may hold the batch size, so with one the shapes are kept whole.
    batch = [] if profile.values else next(iter(axes.values()), [])[:1]
    return {
        name: tuple(
            min(usual, max(low, _ROWS)) if (low, usual, high) in batch else usual
            for low, usual, high in ranges
        )
        for name, ranges in axes.items()
    }


def _values(spec: TensorSpec, shape: Shape, random: np.random.Generator, positive: bool) -> Array:
    dtype = np.dtype(spec.dtype)
    if spec.index_limit:
        return random.integers(0, spec.index_limit, shape)
    if spec.takes_pixels or dtype == np.uint8:
        return random.integers(1, 256, shape)
    if dtype.kind == "f":
        return random.uniform(0.1, 0.9, shape) if positive else random.standard_normal(shape)
    # One is a valid mask, length, size and divisor.
    return np.ones(shape, np.int8)
