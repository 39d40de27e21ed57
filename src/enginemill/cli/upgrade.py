"""`enginemill upgrade`: today's dvc.yaml and conf/ for the project in the current folder."""

import argparse
from importlib.metadata import version
from pathlib import Path

from enginemill.core.text import printable
from enginemill.project.upgrade.project import upgrade_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workflow_option(parser)


def add_workflow_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--github-actions",
        action="store_true",
        help="also write a workflow that builds and checks each pull request",
    )


def run(arguments: argparse.Namespace) -> int:
    changes, now = upgrade_project(Path(), arguments.github_actions), version("enginemill")
    for change in changes:
        print(printable(change))
    if changes:
        print(f"Upgraded the project to {now}. Look at `git diff`, and then run `dvc repro`.")
    else:
        print(f"The project is up to date, at {now}.")
    return 0
