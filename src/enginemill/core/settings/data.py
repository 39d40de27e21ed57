"""Settings for calibration and evaluation samples."""

from dataclasses import dataclass, field
from typing import Any

from enginemill.core.axes import BATCH, CLASS, OTHER, SEQUENCE
from enginemill.core.errors import InputError
from enginemill.core.settings.choices import check_between, check_choice
from enginemill.core.shapes.size_limits import MAX_SAMPLES

SYNTHETIC_STREAMS = ("random", "bert")
STREAMS = ("auto", *SYNTHETIC_STREAMS, "arrays", "images", "text", "table", "generator")
ROLES = ("ids", "mask", "segments", "positions")
CROPS = ("crop", "crop_floor")


@dataclass
class SourceSettings:
    stream: str = "auto"
    path: str | None = None
    """A file, a folder, or a generator as `file.py:function`."""
    batches: int | None = None
    """By default all of real data, and 500 (calibration) or 16 (evaluation) synthetic batches."""
    batch_size: int | None = None

    def check(self, key: str) -> None:
        check_choice(f"{key}.stream", self.stream, STREAMS)
        if self.path and self.stream in SYNTHETIC_STREAMS:
            raise InputError(
                f"{key}.stream is '{self.stream}', which makes up its samples and would ignore "
                f"{self.path}. Set {key}.stream=auto to read it, or remove {key}.path."
            )
        for name, value in (("batches", self.batches), ("batch_size", self.batch_size)):
            if value is not None:
                check_between(f"{key}.{name}", value, 1, MAX_SAMPLES)


@dataclass
class ImageSettings:
    fit: str = "crop"
    shorter_side: int | None = None
    """What `crop` scales the shorter side to first. By default the image just covers the input."""
    interpolation: str = "bilinear"
    fill: int = 114
    """The grey of a letterbox's bars."""
    channels: str = "rgb"
    max_value: float | None = None
    """What white becomes before `mean` and `std`: by default 1, or 255 if the model says so."""
    mean: list[float] = field(default_factory=lambda: [0.0])
    std: list[float] = field(default_factory=lambda: [1.0])

    def __post_init__(self) -> None:
        check_choice("data.image.fit", self.fit, (*CROPS, "resize", "letterbox"))
        filters = ("nearest", "bilinear", "bicubic", "lanczos")
        check_choice("data.image.interpolation", self.interpolation, filters)
        check_choice("data.image.channels", self.channels, ("rgb", "bgr"))
        check_between("data.image.fill", self.fill, 0, 255)
        if self.shorter_side is not None:
            check_between("data.image.shorter_side", self.shorter_side, 1, 16384)
            if self.fit not in CROPS:
                raise InputError(
                    f"data.image.shorter_side is for fit=crop, and fit is '{self.fit}'. Remove one."
                )
        if not all(value > 0 for value in self.std):
            raise InputError(f"data.image.std is {list(self.std)}. Each must be above zero.")
        if self.max_value is not None and not self.max_value > 0:
            raise InputError(f"data.image.max_value is {self.max_value}. It must be above zero.")


@dataclass
class DataSettings:
    calibration: SourceSettings = field(default_factory=SourceSettings)
    evaluation: SourceSettings = field(default_factory=SourceSettings)
    tokenizer: str | None = None
    """A tokenizer.json or vocab.txt, a folder with one, or a Hugging Face `name[@revision]`."""
    roles: dict[str, str] = field(default_factory=dict)
    """From a role to the name of the input that has it, or to '' if none has."""
    axes: dict[str, list[str]] = field(default_factory=dict)
    """From an input's or output's name to what each axis is, where the graph does not show it."""
    vocabulary_size: int | None = None
    # In a list inside a dict, OmegaConf refuses a whole number for a float, even in a union.
    ranges: dict[str, list[Any]] = field(default_factory=dict)
    """From an input's name to the lowest and highest value of its random samples."""
    columns: list[str] = field(default_factory=list)
    label_column: str | None = None
    classes: list[str] = field(default_factory=list)
    classes_from: str | None = None
    """A Hugging Face config.json, whose id2label names the classes where `classes` does not."""
    image: ImageSettings = field(default_factory=ImageSettings)
    seed: int = 0

    def __post_init__(self) -> None:
        self.calibration.check("data.calibration")
        self.evaluation.check("data.evaluation")
        check_between("data.seed", self.seed, 0)
        if self.vocabulary_size is not None:
            check_between("data.vocabulary_size", self.vocabulary_size, 1)
        for role in self.roles:
            check_choice("A key of data.roles", role, ROLES)
        for name, axes in self.axes.items():
            for axis in axes:
                check_choice(f"An axis in data.axes.{name}", axis, (BATCH, SEQUENCE, CLASS, OTHER))
            if axes.count(BATCH) > 1 or axes.count(CLASS) > 1:
                raise InputError(
                    f"data.axes gives '{name}' {list(axes)}. Name at most one batch axis and one "
                    "class axis, and call the rest `other`."
                )
        for name, ends in self.ranges.items():
            numbers = len(ends) == 2 and all(type(end) in (int, float) for end in ends)
            if not numbers or not float("-inf") < ends[0] <= ends[1] < float("inf"):
                raise InputError(f"data.ranges gives '{name}' {list(ends)}. Give [low, high].")
