"""`enginemill check`: budgets, and regressions since a revision, as Markdown."""

import argparse
import logging
import re
from pathlib import Path

from enginemill.cli.thresholds import add_thresholds, read_thresholds
from enginemill.core.errors import InputError
from enginemill.core.layout import PIPELINE, PIPELINE_LOCK
from enginemill.project.dvc_yaml import mentions
from enginemill.project.revisions import read_revision
from enginemill.project.staleness import Pipeline, left_out, refuse_left_out
from enginemill.report.advice import advised
from enginemill.report.markdown import changes_markdown, summary
from enginemill.report.regressions import find_changes
from enginemill.report.results import Result, available_results, read_results
from enginemill.report.standing import stale_lines, standing

_log = logging.getLogger(__name__)
_CHECK_OUT_FIRST = (
    " After a git pull, merge or checkout, run `dvc pull` or `dvc checkout` first, or "
    "`dvc repro` will find the older files that are still here."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", metavar="REV", help="a commit or DVC experiment")
    add_thresholds(parser)


def run(arguments: argparse.Namespace) -> int:
    root, thresholds = Path(), read_thresholds(arguments, arguments.against is not None)
    results, changes = _current_results(root), None
    if arguments.against is not None:
        changes = find_changes(results, read_revision(root, arguments.against), thresholds)
    print(changes_markdown(results, changes) if changes else summary(results), end="")
    return int(not standing(results, changes=changes).passed)


def _current_results(root: Path) -> list[Result]:
    pipeline = Pipeline(root)
    refuse_left_out(left_out(root, pipeline))
    found, missing = available_results(root)
    results = pipeline.trace(found)
    # A stage that fails removes its metrics.
    failed = [
        f"{' '.join(each)}: {pipeline.why_stale(*each)}."
        for each in missing
        if pipeline.exists and (root / PIPELINE_LOCK).exists()
    ]
    if stale := [*stale_lines(results), *failed]:
        frozen = mentions(root, "frozen: true")
        raise InputError(
            "These metrics do not belong to the workspace's models, data and settings:\n"
            + "".join(f"  {line}\n" for line in stale)
            + "Run `dvc repro`"
            + (", after `dvc unfreeze` if that stage is frozen." if frozen else ".")
            + _CHECK_OUT_FIRST * any(re.search(r" data/\S+ changed", line) for line in stale)
        )
    if missing or not results:
        read_results(root)  # It says which are missing.
    if not pipeline.exists:
        _log.warning("With no stages in a %s, nothing shows if the metrics are current.", PIPELINE)
    return advised(root, results)
