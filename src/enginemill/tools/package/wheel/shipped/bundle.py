"""The samples in a wheel, with what each output must score on them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from enginemill.core.npy import write_npy
from enginemill.core.signature import Arrays
from enginemill.core.storage import check_seal, read_json, seal, write_json

SAMPLES = "samples"
FORMAT_VERSION = 1
_INDEX, _ARRAYS = "index.json", "arrays.bin"


@dataclass(frozen=True)
class Sample:
    inputs: Arrays
    source: Arrays = field(default_factory=dict)
    """The source model's outputs. A model with plugins has none."""
    packaged: Arrays = field(default_factory=dict)
    """The engine's outputs when it was packaged."""


@dataclass(frozen=True)
class Expectation:
    output: str
    packaged: float | None = None
    """The score against the source's outputs when the engine was packaged."""
    limit: float | None = None
    """None if these samples cannot tell a right engine from a wrong one."""
    against_source: bool = True
    """Otherwise the limit is on the score against the packaged engine's outputs."""
    least_samples: int = 0
    """How many must have the expected shape: all, unless the shape depends on the data."""


@dataclass(frozen=True)
class Bundle:
    samples: Sequence[Sample]
    expectations: Sequence[Expectation]
    about: Sequence[str]
    """Sentences on where the samples and the expected outputs came from."""
    provenance: Sequence[str] = ()
    within_budget: bool = True

    def write(self, folder: Path) -> None:
        folder.mkdir()
        names = []
        with (folder / _ARRAYS).open("wb") as file:
            for sample in self.samples:
                names.append({part: list(arrays) for part, arrays in vars(sample).items()})
                for arrays in vars(sample).values():
                    for array in arrays.values():
                        write_npy(file, array)
        index = {**vars(self), "samples": names}
        index["expectations"] = list(map(asdict, self.expectations))
        write_json(folder / _INDEX, {"format_version": FORMAT_VERSION, **index})
        seal(folder)

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        check_seal(folder)
        index = read_json(folder / _INDEX, FORMAT_VERSION)
        with (folder / _ARRAYS).open("rb") as file:
            samples = [
                Sample(**{part: {n: np.load(file) for n in names} for part, names in each.items()})
                for each in index["samples"]
            ]
        expectations = [Expectation(**each) for each in index["expectations"]]
        return cls(
            samples, expectations, index["about"], index["provenance"], index["within_budget"]
        )
