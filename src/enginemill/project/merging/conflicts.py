"""What a git merge, rebase or cherry-pick has left to resolve, and whose files those are."""

import re
import shutil
from pathlib import Path, PurePosixPath

from enginemill.core.errors import InputError, name_list
from enginemill.core.layout import (
    CONF,
    FINGERPRINT,
    OPBENCH_METRICS,
    PARAMS,
    PIPELINE,
    PIPELINE_LOCK,
    PLOTS,
    RESOLVED,
    SUMMARY,
    Layout,
)
from enginemill.project.repository import git_answer, git_root

_ANY = Layout(Path(), "*", "*")
GENERATED = (
    PIPELINE_LOCK,
    FINGERPRINT,
    f"{RESOLVED}/*.json",
    _ANY.accuracy.as_posix(),
    _ANY.benchmark.as_posix(),
    OPBENCH_METRICS,
    SUMMARY.as_posix(),
    f"{PLOTS.as_posix()}/*.json",
)
"""The files in git that our stages write."""
ATTRIBUTES = tuple(f"/{pattern} -merge" for pattern in GENERATED)
"""Git then keeps one side whole. Merged by lines, dvc.lock would pair one branch's inputs with the
other's outputs, and DVC would believe it."""
BASE, OURS, THEIRS = 1, 2, 3
"""Git's numbers for the versions of a file that is in conflict."""
INCOMING = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD")
"""One of these names the other side while git waits for conflicts to be resolved."""

_INPUT = re.compile(
    rf"({CONF}|data)/.*|{re.escape(PARAMS)}|{re.escape(PIPELINE)}|(\.\./)*\.dvc(ignore|/config)"
)
_MARKER = re.compile(rb"^<{7} ", re.MULTILINE)

Versions = dict[int, str]
"""Git's hash of each version of one file. A side that lacks the file has none."""


def unmerged(root: Path, resolved: bool = False) -> dict[str, Versions]:
    """The repository's files that are in conflict, by their paths from the project.

    With `resolved`, those that were in conflict until `git add` marked them as resolved.
    """
    if not in_git(root):
        return {}
    which = "--resolve-undo" if resolved else "--unmerged"
    listing = git_answer(root, "ls-files", "-z", which, "--", ":/") or ""
    found: dict[str, Versions] = {}
    for blob, side, name in re.findall(r"\d+ (\w+) (\d)\t([^\0]+)", listing):
        found.setdefault(name, {})[int(side)] = blob
    return found


def in_git(root: Path) -> bool:
    return bool(git_root(root.resolve()) and shutil.which("git"))


def is_generated(name: str) -> bool:
    return any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in GENERATED)


def has_markers(path: Path) -> bool:
    return path.is_file() and bool(_MARKER.search(path.read_bytes()))


def refuse_unmerged_inputs(root: Path, names: list[str]) -> None:
    """Until the settings and the data are settled, nothing shows which results still hold."""
    if inputs := [name for name in names if _INPUT.fullmatch(name)]:
        marked = any(has_markers(root / name) for name in inputs)
        others = [name for name in names if name not in inputs and not is_generated(name)]
        raise InputError(
            f"Both branches changed {name_list(inputs, len(inputs))}, which only you can resolve. "
            + ("Edit out the conflict markers, or take" if marked else "Take")
            + " one side with `git checkout --ours FILE` or `--theirs`. Then `git add` each file, "
            "and run `enginemill merge`."
            + (f" Also in conflict: {name_list(others, len(others))}." if others else "")
        )


def refuse_unmerged(root: Path) -> None:
    """The results in the workspace are then one branch's, or a mixture of both."""
    names = list(unmerged(root))
    refuse_unmerged_inputs(root, names)
    if generated := [name for name in names if is_generated(name)]:
        raise InputError(
            f"An unresolved merge has left {name_list(generated, 3)} in conflict. "
            "Run `enginemill merge`, and then `dvc repro`."
        )
