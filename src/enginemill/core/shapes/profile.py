"""The range of input shapes that an engine is built for."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from enginemill.core.storage import read_json, write_json

FORMAT_VERSION = 1

Shape = tuple[int, ...]


@dataclass(frozen=True)
class ShapeRange:
    min: Shape
    opt: Shape
    max: Shape

    def contains(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )

    def __str__(self) -> str:
        axes = zip(self.min, self.opt, self.max, strict=True)
        spelt = (str(low) if low == high else f"{low}~{opt}~{high}" for low, opt, high in axes)
        return ",".join(spelt) or "scalar"


@dataclass(frozen=True)
class Profile:
    shapes: Mapping[str, ShapeRange]
    """One range for every input."""
    values: Mapping[str, ShapeRange] = field(default_factory=dict)
    """For inputs that are shape tensors, the range of the numbers that they hold."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Profile":
        def ranges(key: str) -> dict[str, ShapeRange]:
            return {
                name: ShapeRange(tuple(ends["min"]), tuple(ends["opt"]), tuple(ends["max"]))
                for name, ends in content[key].items()
            }

        return cls(ranges("shapes"), ranges("values"))


def write_profiles(path: Path, profiles: Sequence[Profile]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "profiles": list(map(asdict, profiles))})


def read_profiles(path: Path) -> list[Profile]:
    return [Profile.from_json(entry) for entry in read_json(path, FORMAT_VERSION)["profiles"]]
