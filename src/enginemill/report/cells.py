"""Figures as text, the same in the terminal, in Markdown and on the page."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from enginemill.evaluation.energy import SQNR_CAP_DB
from enginemill.evaluation.timing import clearly_faster
from enginemill.report.results import Result

MISSING = "-"
NOT_RUN = "built, accuracy predicted, not run"
TEXT_COLUMNS = ("Model", "Precision", "Budget", "Engine")


def number(value: float | None) -> str:
    """Three significant digits, with no exponent for ordinary sizes."""
    if value is None:
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}" if value else "0"


def size(count: int | None) -> str:
    if count is None:
        return MISSING
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{number(count / scale)} {unit}"
    return f"{count} B"


def percent(fraction: float | None) -> str:
    return MISSING if fraction is None else f"{fraction:.2%}"


def decibels(sqnr_db: float | None) -> str:
    return MISSING if sqnr_db is None else "exact" if sqnr_db >= SQNR_CAP_DB else f"{sqnr_db:.1f}"


def cosine(value: float | None) -> str:
    return MISSING if value is None else f"{value:.5f}"


def time_change(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    clear = clearly_faster(before, after) or clearly_faster(after, before)
    return f"{after['p50'] / before['p50'] - 1:+.0%}" if clear else "inside the noise"


def printable(text: str) -> str:
    """A name from a model may hold line breaks, or a terminal's control codes."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def status(result: Result) -> str:
    if not result.compared:
        return "not compared"
    return ("MISSED" if result.failed else "met") + ("" if result.decided else ", undecided")


def precision_label(result: Result) -> str:
    return result.precision + (" (no effect)" if result.unchanged else "")


def _beside_source(key: str, spell: Callable[[Any], str]) -> Callable[[Result], str]:
    def cell(result: Result) -> str:
        if key not in result.accuracy:
            return MISSING
        return f"{spell(result.accuracy[key])} ({spell(result.accuracy[f'reference_{key}'])})"

    return cell


def _time(key: str, percentile: str) -> Callable[[Result], str]:
    return lambda result: number((result.timed(key) or {}).get(percentile))


_COLUMNS: Mapping[str, Callable[[Result], str]] = {
    "Model": lambda result: result.model,
    "Precision": precision_label,
    "Budget": status,
    "SQNR dB": lambda result: decibels(result.accuracy.get("sqnr_db")),
    "Cosine": lambda result: cosine(result.accuracy.get("cosine")),
    "Max error": lambda result: number(result.accuracy.get("max_abs_error")),
    "Agreement": lambda result: percent(result.accuracy.get("agreement")),
    "Accuracy (source)": _beside_source("accuracy", percent),
    "Metric (source)": _beside_source("metric", "{:.4g}".format),
    "Batch": lambda result: str(result.timed("batch_size") or MISSING),
    "p50 ms": _time("latency_ms", "p50"),
    "p99 ms": _time("latency_ms", "p99"),
    "Compute ms": _time("compute_ms", "p50"),
    "Samples/s": lambda result: number(result.timed("throughput_per_s")),
    "Size": lambda result: size(result.timed("engine_size_bytes")),
    "Engine": lambda result: NOT_RUN if result.predicted else MISSING,
}


def result_columns(results: Sequence[Result]) -> dict[str, list[str]]:
    """The table of accuracy, latency and size, less the columns that no result fills."""
    columns = {title: [cell(result) for result in results] for title, cell in _COLUMNS.items()}
    return {title: cells for title, cells in columns.items() if set(cells) != {MISSING}}


def measured_on(results: Sequence[Result]) -> str:
    ran = [result.accuracy for result in results if not result.predicted]
    places = dict.fromkeys(f"{each['backend']} on {each['device']}" for each in ran)
    builders = dict.fromkeys(result.accuracy["backend"] for result in results if result.predicted)
    sentences = [f"Measured with {'; '.join(places)}."] if places else []
    return " ".join([*sentences, *(f"Built with {backend}, and not run." for backend in builders)])
