"""The metrics of each variant of each model, as read from a project's files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import yaml
from msgspec import Struct, structs

from enginemill.core.errors import InputError
from enginemill.core.layout import METRICS, PARAMS, Layout
from enginemill.core.records import R, parse_record
from enginemill.core.schemes import SCHEMES, Scheme
from enginemill.evaluation.accuracy_record import Accuracy, Measured
from enginemill.evaluation.benchmark_record import Benchmark, Percentiles
from enginemill.evaluation.latency_limits import is_unchecked, with_latency_checks
from enginemill.evaluation.provenance import HOST
from enginemill.report import measures

ModelVariant = tuple[str, str]
"""The names of a model and a variant."""
ReadFile = Callable[[PurePath], bytes | None]
"""Gives the file at a path relative to the project, or None if there is none."""

WORKSPACE = "workspace"
_REMEDY = "It may hold an unresolved merge. Run `enginemill merge`, and then `dvc repro`."


class Machine(NamedTuple):
    """Timings say something of each other only if both of these are the same."""

    device: str
    host: str


class Advice(Struct, frozen=True):
    """What to do about a miss."""

    steps: list[str]
    setting: str | None = None
    """To be pasted as it is, where the last step says."""


class Origin(Struct, frozen=True):
    """What dvc.lock records of the model and data behind a result."""

    own_files: list[str]
    exported: list[str]
    """These two are hashes."""
    model: dict[str, Any]
    reading: dict[str, Any]
    """The settings of the export, and all that turns files into samples, shapes included."""
    chosen: dict[str, Any] = {}
    """The settings that choose the evaluation samples."""


class Result(Struct, frozen=True):
    model: str
    variant: str
    accuracy: Accuracy
    benchmark: Benchmark | None = None
    advice: Advice | None = None
    stale: str = ""
    """Why these metrics do not belong to the project's model, data and settings, if they do not."""
    origin: Origin | None = None

    def __post_init__(self) -> None:
        # Here, so that no verdict can overlook a latency limit.
        structs.force_setattr(self, "accuracy", with_latency_checks(self.accuracy, self.benchmark))

    @property
    def name(self) -> str:
        return f"{self.model} {self.variant}"

    @property
    def precision(self) -> str:
        return self.accuracy.precision or self.variant

    @property
    def scheme(self) -> Scheme | None:
        """What the engine is built in. None for a precision that only a later enginemill knows."""
        return SCHEMES.get(self.accuracy.chosen or self.precision)

    @property
    def named(self) -> bool:
        """It is an entry of `variants`, whose name does not tell its precision."""
        return self.variant != self.precision

    @property
    def failed(self) -> bool:
        return self.accuracy.passed is False

    @property
    def unchecked(self) -> bool:
        """It fails only because it has a latency limit and no timing."""
        missed = [check for check in self.accuracy.checks if not check.passed]
        return bool(missed) and all(map(is_unchecked, missed))

    @property
    def compared(self) -> bool:
        return self.accuracy.passed is not None

    @property
    def latency(self) -> Percentiles | None:
        return self.benchmark.latency_ms if self.benchmark else None

    @property
    def size_bytes(self) -> int | None:
        return self.benchmark.engine_size_bytes if self.benchmark else None

    @property
    def shape(self) -> str | None:
        """The input shapes behind the headline timing."""
        return self.benchmark.shapes[0].shape if self.benchmark and self.benchmark.shapes else None

    @property
    def machine(self) -> Machine:
        return Machine((self.benchmark or self.accuracy).device, self.provenance.get(HOST, ""))

    @property
    def provenance(self) -> dict[str, str]:
        return {fact.name: fact.value for file in self._files() for fact in file.provenance}

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for file in self._files() for note in file.notes))

    @property
    def measure(self) -> Measured | None:
        """The one figure that stands for its accuracy in charts and rankings."""
        return measures.leading(self.accuracy)

    @property
    def quality(self) -> tuple[str, float] | None:
        """That measure's key, and its value with the sign that makes higher better."""
        return (self.measure.key, measures.merit(self.measure)) if self.measure else None

    def same_as(self, other: "Result") -> bool:
        """Whether the two have the very same metrics, and both or neither are stale."""
        return self._files() == other._files() and bool(self.stale) == bool(other.stale)

    def _files(self) -> list[Accuracy | Benchmark]:
        return [self.accuracy, self.benchmark] if self.benchmark else [self.accuracy]


@dataclass(frozen=True)
class LeftOut:
    """A variant that this machine cannot build. Its stored results, if any, count for nothing."""

    model: str
    variant: str
    reason: str
    """Such as "not built yet", or "out of date since convert@m-gpu" and the cause."""

    @property
    def name(self) -> str:
        return f"{self.model} {self.variant}"


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str
    subject: str
    results: list[Result]
    settings: Mapping[str, object] = field(default_factory=dict)
    """By `<model>:<dotted key>`, or by `<result's name>:<dotted key>`."""
    missing: Sequence[ModelVariant] = ()
    """The variants that it selects, and has no metrics for."""


def by_model(results: Iterable[Result]) -> dict[str, list[Result]]:
    models: dict[str, list[Result]] = {}
    for result in results:
        models.setdefault(result.model, []).append(result)
    return models


def without(results: Iterable[Result], left_out: Iterable[LeftOut]) -> list[Result]:
    names = {each.name for each in left_out}
    return [result for result in results if result.name not in names]


def read_results(
    root: Path, variants: Sequence[ModelVariant] | None = None, left_out: Sequence[LeftOut] = ()
) -> list[Result]:
    """The results in a folder: of the given variants, or else of those that it selects."""
    results, missing = available_results(root, variants, left_out)
    if not results and not missing and left_out:
        reasons = "; ".join(f"{each.name}: {each.reason}" for each in left_out)
        raise InputError(
            f"Every variant was left out ({reasons}), so no budget was checked. Run `dvc repro` "
            "on a machine that has their backends."
        )
    if not results:
        raise InputError(
            f"{root.resolve()} has no metrics. Run `dvc repro` in a project's folder first, "
            "or start a project with `enginemill init`."
        )
    if missing:
        raise InputError(
            f"{Layout(Path(), *missing[0]).accuracy.as_posix()} is missing, so its budget is "
            "unchecked. Run `dvc repro` first."
        )
    for result in (result for result in results if result.unchecked):
        raise InputError(
            f"{Layout(Path(), result.model, result.variant).benchmark.as_posix()} has no timing "
            "of this engine, so its latency limit is unchecked. Run `dvc repro` first."
        )
    return results


def available_results(
    root: Path, variants: Sequence[ModelVariant] | None = None, left_out: Sequence[LeftOut] = ()
) -> tuple[list[Result], list[ModelVariant]]:
    """The results that a folder has, and the variants that should have one but do not."""
    read = reader(root)
    if variants is None:
        paths = (path.relative_to(root) for path in root.glob(f"{METRICS}/*/*/*"))
        variants = selected_variants(read) or stored_variants(paths)
    skipped = {(each.model, each.variant) for each in left_out}
    wanted = [variant for variant in variants if variant not in skipped]
    results = parse_results(read, wanted, "")
    found = {(result.model, result.variant) for result in results}
    return results, [variant for variant in wanted if variant not in found]


def reader(root: Path) -> ReadFile:
    return lambda path: (root / path).read_bytes() if (root / path).is_file() else None


def selected_variants(read: ReadFile) -> list[ModelVariant]:
    """Those that params.yaml selects. One that was removed leaves its metrics behind."""
    try:
        params = yaml.safe_load(read(Path(PARAMS)) or b"")
    except yaml.YAMLError as error:
        raise InputError(f"{PARAMS} is not valid YAML: {error}") from error
    if not isinstance(params, dict):
        return []
    models, precisions = params.get("models"), params.get("precisions") or []
    if not isinstance(models, list) or not isinstance(precisions, list):
        return []
    # Another pipeline of the repository may have its own use for the key.
    entries = params["variants"].items() if isinstance(params.get("variants"), dict) else ()
    named = [name for name, entry in entries if isinstance(entry, dict) and "precision" in entry]
    return [(str(model), str(variant)) for model in models for variant in (*precisions, *named)]


def stored_variants(paths: Iterable[PurePath]) -> list[ModelVariant]:
    """Those that have an accuracy.json among the paths. Precisions come first, finest first."""
    found = [
        (path.parts[1], path.parts[2])
        for path in paths
        if len(path.parts) > 2 and path == Layout(Path(), *path.parts[1:3]).accuracy
    ]
    order = {name: place for place, name in enumerate(SCHEMES)}
    return sorted(found, key=lambda each: (each[0], order.get(each[1], len(order)), each[1]))


def parse_results(read: ReadFile, variants: Sequence[ModelVariant], where: str) -> list[Result]:
    """The variants that have an accuracy.json. `where` follows a file's name in messages."""

    def parse(path: Path, kind: type[R]) -> R | None:
        text = read(path)
        return None if text is None else parse_record(text, kind, path.as_posix() + where, _REMEDY)

    results = []
    for model, variant in variants:
        layout = Layout(Path(), model, variant)
        if accuracy := parse(layout.accuracy, Accuracy):
            results.append(Result(model, variant, accuracy, parse(layout.benchmark, Benchmark)))
    return results
