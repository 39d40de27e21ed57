"""`enginemill init`: a project around the user's own model."""

import argparse
import shlex
from pathlib import Path

from enginemill.cli import add
from enginemill.cli.upgrade import add_workflow_option
from enginemill.project.scaffold.project import init_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="a new folder, or one in a repository to join"
    )
    add.add_arguments(parser)
    add_workflow_option(parser)


def run(arguments: argparse.Namespace) -> int:
    name = init_project(arguments.folder, add.model_request(arguments), arguments.github_actions)
    print(
        f"Started a project for '{name}'. Its settings are in conf/model/{name}.yaml. "
        f"To build it:\n  cd {shlex.quote(str(arguments.folder))} && dvc repro"
    )
    return 0
