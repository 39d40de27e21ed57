"""What to do about a missed budget: the cause and, where that is some layers, a setting."""

import glob
import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from msgspec import structs

from enginemill.calibration.records import NodeSensitivity
from enginemill.core.errors import name_list
from enginemill.core.layout import PARAMS, Layout
from enginemill.core.schemes import AUTO, BASELINE, SCHEMES, Scheme, plain_schemes
from enginemill.evaluation.accuracy_record import Check
from enginemill.evaluation.latency_limits import is_latency, is_unchecked
from enginemill.lowering.conversion import Conversion
from enginemill.report.artifacts import Artifacts
from enginemill.report.cells import number
from enginemill.report.results import Advice, Result

_SCORES = ("accuracy", "metric")
_SELF_EXPLAINED = ("shape", "evidence", "finite")
_SEARCHED = next(scheme for scheme in SCHEMES.values() if scheme.searched)
_SPARE_DB = 2.0
"""The error is to fall by this much more than the miss, since a few samples measured it."""
_USUAL_DB = 10.0
"""What it is to fall by where the miss is not in decibels."""
_UNEXPLAINED_DB = 12.0
_MANY = 8


def advised(root: Path, results: Iterable[Result]) -> list[Result]:
    """The results, with advice from the artifacts under `root` for each that missed."""
    return [
        structs.replace(each, advice=advice(each, Artifacts.read(root, each)))
        if each.failed
        else each
        for each in results
    ]


def advice(result: Result, files: Artifacts, in_project: bool = True) -> Advice:
    """Outside a project, the setting is spelt as an option of `verify`."""
    steps = []
    for check in (check for check in result.accuracy.checks if not check.passed):
        if is_latency(check):
            steps.append(_latency(check, result, files))
        elif check.measure == "size_mb":
            steps.append(_size(result, files.conversion))
        elif _source_misses(check, result):
            form = ".2%" if check.measure == "accuracy" else ".6g"
            steps.append(
                f"The source model's own {check.measure} is {_source_score(check, result):{form}}, "
                "below the limit, so no precision can be expected to meet it. Check the labels "
                "and the preprocessing, improve the model, or lower the limit."
            )
    names: list[str] = []
    if missed := losses(result):
        found, names = _explain_loss(missed, result, files)
        steps += found
    if not names or not files.conversion:
        return Advice(list(dict.fromkeys(steps)))
    names = list(dict.fromkeys([*_kept_already(files.conversion), *names]))
    lists = _shortened(names, files.conversion)
    if not in_project:
        place, setting = "this option", " ".join(_as_option(lists[key], key) for key in lists)
    else:
        config = Layout(Path(), result.model).config.as_posix()
        place = f"under variants.{result.variant} in {PARAMS}" if result.named else f"in {config}"
        place, setting = f"this {place}", _as_yaml(files.conversion.keep_float | lists)
    them = "it" if len(names) == 1 else "them"
    return Advice([*dict.fromkeys(steps), f"To keep {them} in float, use {place}:"], setting)


def losses(result: Result) -> list[Check]:
    """The missed checks that the engine's arithmetic may be to blame for."""
    return [
        check
        for check in result.accuracy.checks
        if not (check.passed or is_latency(check) or _source_misses(check, result))
        and check.measure not in ("size_mb", *_SELF_EXPLAINED)
    ]


def _kept_already(conversion: Conversion) -> list[str]:
    """A list replaces the one before it, so the user's own names go in again.

    So do the search's. Given only the new names, it would let some of its own go in exchange.
    """
    searched = conversion.search.keep_float if conversion.search else {}
    return [*conversion.keep_float.get("names", []), *chain(*searched.values())]


def _source_misses(check: Check, result: Result) -> bool:
    source = _source_score(check, result)
    return source is not None and source < (check.limit or 0)


def _source_score(check: Check, result: Result) -> float | None:
    absolute = check.measure in _SCORES and check.limit is not None
    return getattr(result.accuracy, f"reference_{check.measure}") if absolute else None


def _latency(check: Check, result: Result, files: Artifacts) -> str:
    if is_unchecked(check) or not result.benchmark or not result.latency:
        return "Run `dvc repro` on a machine that can time it."
    if result.benchmark.shapes[0].other_work:
        return "The machine was busy with other work while timing. Time it again when quiet."
    if result.latency.p50 <= (check.limit or 0):
        return (
            "The median is within the limit, and only the slowest runs are not. Time it on a "
            "quiet machine, and for longer (benchmark.duration_s)."
        )
    slowest = [layer.name for layer in files.slowest_layers[:3]]
    where = f" The slowest layers are {name_list(slowest)}." if slowest else ""
    return (
        f"Keeping layers in float does not mend latency.{where} Try another precision or backend "
        "or, if you serve smaller batches, put that size first in benchmark.batch_sizes."
    )


def _size(result: Result, conversion: Conversion | None) -> str:
    scheme = result.scheme
    if conversion and conversion.choice and not conversion.choice.met:
        return (
            "No engine that the search built is both small and accurate enough. Raise size_mb, "
            "allow more loss, or use a smaller model."
        )
    if not (scheme and scheme.quantized):
        return "An engine's size is mostly its weights. Use a narrower precision."
    bits = scheme.number_type.bits
    narrower = [each.name for each in plain_schemes() if each.number_type.bits < bits]
    remedy = "use a smaller model" + "".join(f" or precision={name}" for name in narrower)
    if conversion and conversion.int8_weight_fraction < 1:
        return (
            f"{1 - conversion.int8_weight_fraction:.1%} of the layers' weights stayed in float, "
            f"for the reasons in conversion.json. Quantize more of them, or {remedy}."
        )
    return f"The layers' weights are {scheme.title} already, so {remedy}."


def _explain_loss(
    missed: Sequence[Check], result: Result, files: Artifacts
) -> tuple[list[str], list[str]]:
    """The steps, and the nodes to keep in float."""
    scheme, conversion = result.scheme, files.conversion
    repeatable = files.sensitivity.repeatable if files.sensitivity else []
    if files.random and any(check.output not in repeatable for check in missed):
        return ["No layer is to blame: the model draws random numbers, as its note says."], []
    if scheme is None or not scheme.reduced or result.accuracy.unchanged:
        return [_not_narrowed(result)], []
    if conversion is None:
        return ["Its artifacts, which name the layers to blame, are not here. Run `dvc pull`."], []
    if conversion.native:
        return [
            "TensorRT chose each layer's precision. With calibration.mode=explicit, the layers "
            "to blame are named, and keep_float holds."
        ], []
    steps = list(_causes_in_data(missed, result, conversion))
    if overflows := result.accuracy.overflows:
        names, peak = [each.node for each in overflows], max(each.peak for each in overflows)
        steps.append(
            f"FP16 overflows: on the evaluation samples, values at {name_list(names)} reach "
            f"{number(peak)}, and FP16 ends at 65,504. Calibrating on such samples avoids it."
        )
        # A quantized layer that is named moves only as far as FP16.
        movable = all(conversion.nodes.get(name) == scheme.float_type.name for name in names)
        return steps, names if movable else []
    if conversion.search and not conversion.search.met:
        return steps, []
    blame, names = _blame(missed, result, scheme, files)
    steps.append(blame)
    resized = any(each.measure == "shape" and not each.passed for each in result.accuracy.checks)
    before = files.sensitivity.before_rounding if files.sensitivity and resized else []
    if sizing := [name for name in before if conversion.nodes.get(name) == scheme.number_type.name]:
        steps.append(
            f"An output changed its size, which may come from rounding what {len(sizing)} nodes "
            f"compute in {scheme.title}. Any error there can change it, so they are named too."
        )
    return steps, [*names, *sizing]


def _not_narrowed(result: Result) -> str:
    step = (
        "No layer is in reduced precision, so none is to blame: the runtime or the export "
        "computes differently from the source."
    )
    if result.accuracy.backend.startswith("tensorrt"):
        step += " If build.tensorrt.tf32 is on, turn it off."
    if result.accuracy.backend != "onnxruntime":
        step += " If backend=onnxruntime passes, it is the runtime."
    key = SCHEMES[result.precision].budget if result.precision in SCHEMES else result.precision
    return f"{step} If the difference is harmless, set limits of your own in budget.{key}."


def _causes_in_data(
    missed: Sequence[Check], result: Result, conversion: Conversion
) -> Iterator[str]:
    if result.accuracy.synthetic_calibration:
        yield "First calibrate on real samples: --calibration-data (data.calibration.path)."
    search = conversion.search or conversion.choice
    ends = dict.fromkeys(check.end for check in missed)
    if conversion.choice and not conversion.choice.met:
        yield "The search found no engine that meets the whole budget. Loosen the limit it names."
    elif search and not search.met:
        yield (
            "The search found no set of layers that meets the budget in float. Build the model "
            "at a wider precision, or loosen the budget."
        )
    elif None not in ends:
        yield (
            f"It missed only at the {' and '.join(map(str, ends))} shape. Calibrate on samples of "
            "that shape too, or narrow `shapes` to what you serve."
        )
    elif search and all(_source_score(check, result) is not None for check in missed):
        yield (
            "The search aims at the loss against the source, and not at an absolute limit. Set "
            f"{missed[0].measure}_drop to what the source has to spare."
        )
    elif search:
        yield (
            f"The search met the budget on {search.samples or 'its'} calibration samples, so "
            "those are too few, or unlike the evaluation samples. Give more, from the same source."
        )


def _blame(
    missed: Sequence[Check], result: Result, scheme: Scheme, files: Artifacts
) -> tuple[str, list[str]]:
    outputs = {check.output for check in missed if check.output}
    built = files.conversion.nodes if files.conversion else {}
    harms = {
        node.name: harm
        for node in (files.sensitivity.nodes if files.sensitivity else [])
        if built.get(node.name) == scheme.number_type.name and (harm := _harm(node, outputs))
    }
    if not files.sensitivity or not files.sensitivity.samples:
        return (
            "No layer was measured. To have those to blame named, calibrate on samples, with "
            "sensitivity.samples above 0."
        ), []
    total, searched = sum(harms.values()), scheme.searched or result.accuracy.chosen
    seen = [each.sqnr_db for each in result.accuracy.outputs if each.name in outputs or not outputs]
    worst_db = min((value for value in seen if value is not None), default=math.inf)
    floats = ""
    if scheme.quantized and not searched and scheme.float_type.name in built.values():
        floats = (
            f" Or the {scheme.float_type.title} around the layers is too coarse: "
            f"precision={_SEARCHED.name} finds the nodes that need FP32."
        )
    if not total or -10 * math.log10(total) > worst_db + _UNEXPLAINED_DB:
        return (
            f"No layer causes such an error on {files.sensitivity.samples} calibration samples. "
            "The evaluation samples may reach beyond their ranges: calibrate on samples like "
            f"them, or raise sensitivity.samples. If they are alike, try another backend.{floats}"
        ), []
    names = _most_harmful(harms, total / 10 ** (max(map(_wanted_db, missed)) / 10))
    share = sum(harms[name] for name in names) / total
    step = (
        f"To blame: {name_list(names, _MANY)}, with {share:.0%} of the error that "
        f"{scheme.title} causes in {len(harms)} node{'s' * (len(harms) > 1)}."
    )
    if len(names) > _MANY and not searched:
        search = f"{AUTO.name}, held to the same limits under budget.{AUTO.budget},"
        search = _SEARCHED.name if scheme.budget == _SEARCHED.budget else search
        step += f" With so many, precision={search} may find a cheaper set, and tests it."
    return step, names


def _harm(node: NodeSensitivity, outputs: set[str]) -> float:
    """The error that a node causes, over the signal, in the worst of the outputs that missed."""
    figures = [value for name, value in node.outputs_db.items() if name in outputs]
    worst_db = min(figures, default=node.worst_db)
    return 0 if worst_db is None else 10 ** (-worst_db / 10)


def _wanted_db(check: Check) -> float:
    in_decibels = (check.measure or "").endswith("sqnr_db")
    if in_decibels and check.limit is not None and check.value is not None:
        return check.limit - check.value + _SPARE_DB
    return _USUAL_DB


def _most_harmful(harms: dict[str, float], allowed: float) -> list[str]:
    """The fewest that leave no more than `allowed`, and any as harmful as the last of those.

    Nodes that round the same tensor each cause the whole of its error, so all must be kept.
    """
    names: list[str] = []
    left, last = sum(harms.values()), 0.0
    for name in sorted(harms, key=lambda name: -harms[name]):
        if left > allowed:
            last = harms[name]
        elif harms[name] < 0.9 * last:
            break
        names.append(name)
        left -= harms[name]
    return names


def _shortened(names: list[str], conversion: Conversion) -> dict[str, list[str]]:
    """With a pattern for many names under one prefix, if it matches no other narrow node."""

    def prefixes(name: str) -> list[str]:
        return [name[: slash.end()] for slash in re.finditer("/", name)]

    named, wide = set(names), BASELINE.float_type.name
    others = (name for name, kind in conversion.nodes.items() if kind != wide and name not in named)
    shared = {prefix for name in others for prefix in prefixes(name)}
    groups = {name: next((p for p in prefixes(name) if p not in shared), None) for name in names}
    large = [each for each, count in Counter(groups.values()).items() if each and count > _MANY]
    lists = {"names": [name for name in names if groups[name] not in large]}
    if large:
        patterns = (f"{glob.escape(prefix)}*" for prefix in large)
        lists["patterns"] = [*conversion.keep_float.get("patterns", []), *patterns]
    return lists


def _as_yaml(setting: dict[str, list[str]]) -> str:
    lists = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in setting.items())
    return f"keep_float: {{{', '.join(lists)}}}"


def _as_option(names: Sequence[str], key: str = "names") -> str:
    # In Hydra's quotes, a backslash is special only before a quotation mark.
    quoted = (re.sub(r'(\\+)(?="|$)', r"\1\1", name).replace('"', '\\"') for name in names)
    listed = ",".join(f'"{name}"' for name in quoted)
    return f"--set {shlex.quote(f'keep_float.{key}=[{listed}]')}"
