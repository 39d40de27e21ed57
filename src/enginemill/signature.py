"""A model's inputs and outputs, and the named arrays that flow through them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from enginemill.storage import read_json, write_json

FORMAT_VERSION = 1

Array = NDArray[Any]
Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    """NumPy's name for the type."""
    shape: tuple[int | str | None, ...] | None
    """A dynamic axis is its symbolic name, or None. Only an output's rank may be unknown."""
    index_limit: int | None = None
    """For an integer input, the size of the smallest table that it indexes."""
    takes_pixels: bool = False
    """Whether the graph itself first scales this input down from the range 0 to 255."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        shape = content["shape"]
        return cls(**{**content, "shape": None if shape is None else tuple(shape)})


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    plugins: tuple[str, ...] = ()
    """Operators that only a TensorRT plugin implements. No CPU can run a model that has any."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            tuple(map(TensorSpec.from_json, content["inputs"])),
            tuple(map(TensorSpec.from_json, content["outputs"])),
            tuple(content["plugins"]),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_json(read_json(path, FORMAT_VERSION))

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **asdict(self)})


@dataclass(frozen=True)
class Batch:
    inputs: Arrays
    labels: Any = None
    """One label per sample, or whatever the user's generator gave."""
    valid: NDArray[np.bool_] | None = None
    """[batch, sequence], false at padded positions. None for data that has no padding mask."""
    probe: str | None = None
    """For an extra evaluation batch at one end of a profile, which: 'min', 'max', 'min 2', ..."""
    filler: int = 0
    """How many last rows are repeats that only make up a fixed batch size. They have no labels."""

    @property
    def size(self) -> int:
        """The number of rows. Stored batches list an input that has the batch axis first."""
        first = next(iter(self.inputs.values()))
        return first.shape[0] if first.ndim else 1

    @property
    def count(self) -> int:
        """The number of samples, which leaves out filler."""
        return self.size - self.filler

    def without_filler(self, array: Array) -> Array:
        """An output of this batch, or its `valid`, less the rows that filler produced."""
        if self.filler and array.ndim and len(array) % self.size == 0:
            return array[: len(array) // self.size * self.count]
        return array
