"""The `enginemill` command: picks a subcommand, and turns its outcome into an exit status."""

import argparse
import importlib
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version

from enginemill.core.errors import CRASH_NOTICE, CRASHED, NO_BUG, told
from enginemill.core.telemetry import ALL_OFF
from enginemill.core.text import printable_lines

# Each is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`.
_COMMANDS = {
    "init": "start a project around your own model",
    "add": "add a model to this project",
    "upgrade": "bring this project's dvc.yaml and conf/ up to date, keeping your edits",
    "repro": "run `dvc repro` for all that this machine can build",
    "merge": "after a git merge or rebase, resolve the generated files and check out the data",
    "verify": "export, build and compare models, with no project",
    "sweep": "run a Hydra multirun, each job a DVC experiment",
    "report": "write one page across commits or experiments",
    "check": "check budgets, and regressions since a revision",
    "package": "write an engine as a Triton model repository or a wheel",
    "metrics": "list commits or experiments in a table that fits a terminal",
    "inspect": "show a model, an engine or a calibration cache",
    "opbench": "benchmark single operators",
    "conformance": "check TensorFlow operators end to end on each installed backend",
    "doctor": "show what is installed, and whether it works",
    "stage": "run one pipeline stage, as dvc.yaml does",
}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        return printable_lines(prefix + record.getMessage())


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.update(ALL_OFF)
    try:
        return _run(_parse(list(sys.argv[1:] if argv is None else argv)))
    except NO_BUG as error:
        print(printable_lines(f"error: {told(error)}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:
        print(printable_lines(f"{traceback.format_exc()}error: {CRASH_NOTICE}"), file=sys.stderr)
        return CRASHED


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="enginemill",
        description="Build inference engines, with evidence of accuracy and speed.",
        epilog="Exit status: 0 passed, 1 a budget was missed, 2 some input cannot be used, "
        "3 a bug in enginemill.",
    )
    parser.add_argument("--version", action="version", version=version("enginemill"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"enginemill.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser.parse_args(words)


def _run(arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log = logging.getLogger("enginemill")
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    # TensorFlow and Hydra put handlers on the root logger, which would repeat every line.
    log.propagate = False
    try:
        status: int = arguments.run(arguments)
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return status
