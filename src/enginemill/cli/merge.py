"""`enginemill merge`: what to run after a git merge, rebase or cherry-pick."""

import argparse
from pathlib import Path

from enginemill.core.errors import InputError, name_list
from enginemill.core.text import printable
from enginemill.project.merging.conflicts import unmerged
from enginemill.project.merging.resolve import check_out, resolve_generated


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> int:
    root = Path.cwd()
    resolved = resolve_generated(root)
    for name in resolved:
        print(printable(f"Resolved {name}"))
    if not resolved:
        print("No generated file is in conflict.")
    left = list(unmerged(root))
    yours = f"Still in conflict, for you to resolve: {name_list(left, len(left))}." if left else ""
    try:
        check_out(root)
    except InputError as error:
        raise InputError(f"{error} {yours}".rstrip()) from error
    print("Checked out the merged models and data.")
    if left:
        raise InputError(f"{yours} Then run `dvc repro`.")
    print("Now run `dvc repro`, and commit its results.")
    return 0
