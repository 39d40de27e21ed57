"""How close one output is to what was expected of it, over a few samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginemill.core.signature import Array
from enginemill.core.sqnr import sqnr_db

# The least share of the values' power that counts as signal. Below it lies float32's rounding.
_LEAST_SIGNAL = 1e-4


@dataclass(frozen=True)
class Score:
    value: float | None
    """For floats the SQNR in dB, and otherwise the share that are equal. None for no signal."""
    samples: int
    """How many had the expected shape. The others are not in the score."""
    values: int
    exact: bool
    """The output holds integers or booleans."""
    commonest: float = 0.0
    """For those, the share that an engine would get right with one constant answer."""


def score(expected: Sequence[Array], found: Sequence[Array]) -> Score:
    pairs = [(a, b) for a, b in zip(expected, found, strict=True) if a.shape == b.shape]
    exact = expected[0].dtype.kind in "biu"
    if not any(a.size for a, _ in pairs):
        return Score(None, len(pairs), 0, exact)
    wanted, given = (np.concatenate([a.ravel() for a in side]) for side in zip(*pairs, strict=True))
    if not exact:
        return Score(_sqnr_db(wanted, given), len(pairs), wanted.size, exact)
    equal = float(np.mean(wanted == given))
    commonest = float(np.unique(wanted, return_counts=True)[1].max() / wanted.size)
    value = None if commonest == equal == 1 else equal
    return Score(value, len(pairs), wanted.size, exact, commonest)


def _sqnr_db(expected: Array, found: Array) -> float | None:
    """NaN or infinity where a number was expected gives the lowest score."""
    finite = np.isfinite(expected)
    wanted, given = expected[finite].astype(np.float64), found[finite].astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        power, error = float(np.square(wanted).sum()), float(np.square(wanted - given).sum())
        if power == error == 0:
            return None
        # Less the mean, or a constant would score well on outputs that lie far from zero.
        signal = float(np.square(wanted - wanted.mean()).sum())
    return sqnr_db(max(signal, power * _LEAST_SIGNAL), error)
