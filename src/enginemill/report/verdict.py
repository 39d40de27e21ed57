"""What the results come to, in sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

from enginemill.report.cells import NOT_RUN
from enginemill.report.ranking import Entry, speed_findings
from enginemill.report.results import Result, by_model


@dataclass(frozen=True)
class Verdict:
    passed: bool
    headline: str
    problems: list[str]
    """Checks that were missed, or whose interval is too wide to decide."""
    findings: list[str]
    notes: list[str]

    @property
    def lines(self) -> list[str]:
        return [*self.problems, *self.findings, *self.notes]


def verdict(results: Sequence[Result]) -> Verdict:
    problems = [f"{result.name}: {problem}" for result in results for problem in _problems(result)]
    findings = speed_findings([Entry(result.precision, result) for result in results])
    passed = not any(result.failed for result in results)
    return Verdict(passed, _headline(results), problems, findings, shared_notes(results))


def _headline(results: Sequence[Result]) -> str:
    compared = [result for result in results if result.compared]
    failed = sum(result.failed for result in results)
    if not compared:
        return "Built, but not compared."
    if len(compared) == 1:
        headline = "Failed: the budget was missed" if failed else "Passed: the budget was met"
    elif failed:
        headline = f"Failed: {failed} of {len(compared)} engines missed the budget"
    else:
        headline = f"Passed: all {len(compared)} engines are within budget"
    counts = {
        "with an interval too wide to decide": sum(not result.decided for result in results),
        "more not compared": len(results) - len(compared),
        NOT_RUN: sum(result.predicted for result in compared),
    }
    return "; ".join([headline, *(f"{n} {what}" for what, n in counts.items() if n)]) + "."


def _problems(result: Result, limit: int = 4) -> list[str]:
    problems = []
    for check in result.accuracy.get("checks", []):
        doubt = "" if check["decided"] else " The interval is too wide to decide: add samples."
        if not check["passed"]:
            problems.append(f"missed its budget. {check['check']}.{doubt}")
        elif doubt and not result.failed:
            problems.append(f"within budget as measured. {check['check']}.{doubt}")
    if len(problems) > limit:
        problems[limit:] = [f"{len(problems) - limit} more are listed in its accuracy.json."]
    return problems


def shared_notes(results: Sequence[Result]) -> list[str]:
    """Each note once, after the variants that it concerns."""
    concerned: dict[str, list[Result]] = {}
    for result in results:
        for note in result.notes:
            concerned.setdefault(note, []).append(result)
    notes = []
    for note, among in concerned.items():
        names = "; ".join(
            f"{model} {', '.join(dict.fromkeys(result.precision for result in group))}"
            for model, group in by_model(among).items()
        )
        everyone = len(among) == len(results) > 1
        notes.append(note if everyone else f"{names}: {note}")
    return notes
