"""What `doctor` looks for in a project: damage to DVC's lock files, and an old pipeline."""

import json
import os
import shlex
from importlib.metadata import version
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from dvc.utils import strictyaml
from dvc.utils.serialize import parse_yaml

from enginemill.core.layout import PIPELINE, PIPELINE_LOCK
from enginemill.project.merging.conflicts import has_markers, unmerged
from enginemill.project.repository import dvc_root, git_answer, git_root
from enginemill.project.upgrade.merge import content
from enginemill.project.upgrade.pipeline import is_earlier, written_by


def cut_lock_files(root: Path) -> tuple[list[str], str]:
    """Their paths, and the command that mends them. DVC rewrites both in place at every stage."""
    top = git_root(root)
    rwlock = ((top and dvc_root(root, top)) or root) / ".dvc/tmp/rwlock"
    lock, mends = root / PIPELINE_LOCK, {}
    if rwlock.is_file() and not _is_json(rwlock):
        name = os.path.relpath(rwlock, root)
        mends[name] = f"rm {shlex.quote(name)}"
    if has_markers(lock) and PIPELINE_LOCK in unmerged(root) | unmerged(root, resolved=True):
        mends[PIPELINE_LOCK] = "enginemill merge"
    elif lock.is_file() and not is_whole(lock.read_bytes().decode(errors="replace")):
        # The committed one still knows the engines that only another machine can build.
        committed = top and git_answer(root, "show", f"HEAD:./{PIPELINE_LOCK}")
        command = "git checkout HEAD --" if committed and is_whole(f"{committed}\n") else "rm"
        mends[PIPELINE_LOCK] = f"{command} {PIPELINE_LOCK}"
    return list(mends), " && ".join(mends.values())


def is_whole(lock: str) -> bool:
    """A cut between two entries does not show. DVC then reruns the stages that have none."""
    try:
        strictyaml.validate(parse_yaml(lock, PIPELINE_LOCK), COMPILED_LOCKFILE_SCHEMA)
    except DvcException:
        return False
    return lock.endswith("\n")


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True


def age(root: Path) -> str | None:
    """A sentence, if another release wrote the project."""
    then = written_by(content((root / PIPELINE).read_text("utf-8-sig", "replace")))
    if then is None or then == version("enginemill"):
        return None
    if is_earlier(then):
        return f"from enginemill {then}. It still runs; `enginemill upgrade` brings it up to date."
    return f"from enginemill {then}, which is later than this one. Upgrade enginemill."
