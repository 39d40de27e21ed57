"""A model's inputs and outputs, and the named arrays that flow through them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginemill.core.axes import BATCH, UNKNOWN, Meanings, first_rows
from enginemill.core.storage import read_json, write_json

FORMAT_VERSION = 1

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Untraced = Sequence[tuple[str, int, Sequence[tuple[int, int]]]]
"""Shapes that tracing did not cover: for some axes, the input, the position and spans of sizes."""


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
    ranges: tuple[tuple[int, int, int, int | None], ...] = ()
    """Dynamic axes that the model itself bounds: the position; the least, usual and most size."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "TensorSpec":
        shape = content["shape"]
        spec = cls(**{**content, "shape": None if shape is None else tuple(shape)})
        return spec.with_ranges(spec.ranges)

    def with_ranges(self, ranges: Iterable[Any]) -> "TensorSpec":
        return replace(self, ranges=tuple(map(tuple, ranges)))


@dataclass(frozen=True)
class Pin:
    """The constant that stands for one of the source's inputs."""

    dtype: str
    shape: tuple[int, ...]
    value: Any
    """One number, which fills the shape, or nested lists."""

    @property
    def array(self) -> Array:
        return np.full(self.shape, self.value, self.dtype)


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    plugins: tuple[str, ...] = ()
    """Operators that only a TensorRT plugin implements. No CPU can run a model that has any."""
    origins: Mapping[str, Meanings] = field(default_factory=dict)
    """For each input and output, the numbered input axes that its own axes come from."""
    random: tuple[str, ...] = ()
    """The nodes that draw random numbers, each as its operator and name."""
    rounded: Mapping[str, str] = field(default_factory=dict)
    """For each output that the model itself rounds coarsely, the precision that it is like."""
    pins: Mapping[str, Pin] = field(default_factory=dict)
    """The source's inputs that `model.constants` took out of `inputs`."""
    untraced: Sequence[Untraced] = ()
    """Where the source's code may take another branch than the one that was exported."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Signature":
        return cls(
            tuple(map(TensorSpec.from_json, content["inputs"])),
            tuple(map(TensorSpec.from_json, content["outputs"])),
            tuple(content["plugins"]),
            {name: tuple(axes) for name, axes in content.get("origins", {}).items()},
            tuple(content.get("random", ())),
            content.get("rounded", {}),
            {
                name: Pin(pin["dtype"], tuple(pin["shape"]), pin["value"])
                for name, pin in content.get("pins", {}).items()
            },
            tuple(content.get("untraced", ())),
        )

    @classmethod
    def read(cls, path: Path) -> "Signature":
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
    axes: Mapping[str, Meanings] = field(default_factory=dict)
    """What the axes of the model's tensors mean, by name. Stored once for all the batches."""

    @property
    def size(self) -> int:
        """The number of rows."""
        return batch_size({name: array.shape for name, array in self.inputs.items()}, self.axes)

    @property
    def count(self) -> int:
        """The number of samples, which leaves out filler."""
        return self.size - self.filler

    def without_filler(self, array: Array, axes: Meanings = (f"{BATCH}*{UNKNOWN}",)) -> Array:
        """A tensor of this batch less the rows that filler produced, by default its first axis."""
        return array[first_rows(axes, array.shape, self.size, self.count)] if self.filler else array


def batch_size(shapes: Mapping[str, tuple[int, ...]], axes: Mapping[str, Meanings]) -> int:
    """The rows in inputs of these shapes. With no `axes`, the first has its batch axis first."""
    if not axes:
        return (*next(iter(shapes.values())), 1)[0]
    for name, shape in shapes.items():
        if BATCH in axes.get(name, ()):
            return shape[axes[name].index(BATCH)]
    return 1
