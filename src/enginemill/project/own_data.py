"""Whether the files in data/<model>/ are those that their DVC pointers name.

Git moves a pointer and leaves the files. `dvc repro` takes any difference for the user's change,
and would record the old weights over a teammate's new ones.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from enginemill.core.errors import InputError
from enginemill.core.layout import Layout
from enginemill.project.dvc_hashes import FOLDER, Files, Listing, hash_of, read_dvc_file
from enginemill.project.merging.conflicts import in_git
from enginemill.project.repository import dvc_root, git_answer, git_root
from enginemill.project.sweep.dvc_command import cache_folder, cached_file

_MATCHED = ".dvc/tmp/enginemill-matched"
"""Has an empty file for each state of the data that was found to match, so it is hashed once."""


def absent_data(root: Path, models: Sequence[str]) -> list[str]:
    """What a pointer names and the workspace lacks, as in a fresh clone."""
    return [
        target.relative_to(root).as_posix()
        for _, target, _ in _pointers(root, models)
        if not (target.is_file() or any(path.is_file() for path in target.rglob("*")))
    ]


def pull_advice(absent: Sequence[str]) -> str:
    return f"This clone lacks {', '.join(absent)}, which DVC stores outside git. Run `dvc pull`."


def refuse_older_data(root: Path, models: Sequence[str]) -> None:
    root = root.resolve()
    if not in_git(root):
        return
    for pointer, target, md5 in _pointers(root, models):
        if not target.exists():
            continue
        name, folder = (path.relative_to(root).as_posix() for path in (pointer, target))
        file, data = shlex.quote(name), shlex.quote(folder)
        keep = f"To keep the files that are here, run `dvc add {data} && git add {file}`."
        if _is_older(root, pointer, target, md5):
            raise InputError(
                f"{name} has changed, as after a git merge, pull or checkout, but {folder} still "
                "has the older files. DVC would record those in place of the newer ones. Run "
                f"`dvc checkout` first, or `dvc pull` if they are someone else's. {keep}"
            )
        if _was_overwritten(root, name, target, md5):
            raise InputError(
                f"Git changed {name}, but {folder} still had the older files, and DVC has recorded "
                f"those in its place. Run `git checkout -- {file} && dvc checkout`. {keep}"
            )


def overwritten_pointers(root: Path, model: str) -> list[str]:
    """Those that git had moved on, and that DVC then pointed back at the older files."""
    pointers = _pointers(root, [model]) if in_git(root) else ()
    named = ((file.relative_to(root).as_posix(), target, md5) for file, target, md5 in pointers)
    return [each[0] for each in named if each[1].exists() and _was_overwritten(root, *each)]


def _pointers(root: Path, models: Sequence[str]) -> Iterator[tuple[Path, Path, str]]:
    """Each .dvc file for a model's own files, with what it points to and its hash."""
    for folder in (Layout(root, model).own_files for model in models):
        for pointer in (folder.with_suffix(".dvc"), *sorted(folder.rglob("*.dvc"))):
            for out in read_dvc_file(pointer).get("outs") or ():
                target = Path(os.path.normpath(pointer.parent / out["path"]))
                if out.get("hash") == "md5" and "md5" in out and target.is_relative_to(root):
                    yield pointer, target, out["md5"]


def _is_older(root: Path, pointer: Path, target: Path, md5: str) -> bool:
    """A file that the user replaced is newer than its pointer, or else unknown to DVC."""
    home, changed = dvc_root(root, git_root(root) or root) or root, _last_change(target)
    state = hashlib.sha256(os.fsencode(f"{target} {md5} {changed}")).hexdigest()
    if (matched := home / _MATCHED / state).exists():
        return False
    here = Files(root, {}).listing(target)
    if hash_of(target, here) in (md5, None):
        with suppress(OSError):
            matched.parent.mkdir(parents=True, exist_ok=True)
            matched.touch()
        return False
    written = pointer.stat().st_mtime_ns
    if changed < written:
        return True
    # Something was changed since, but perhaps only the samples beside the old weights.
    older = {path: each for path, each in here.items() if path.stat().st_mtime_ns < written}
    if not older:
        return False
    cache = cache_folder(root)
    wanted = _listing(cache, target, md5)
    return any(
        wanted.get(p) != each and cached_file(cache, each).exists() for p, each in older.items()
    )


def _was_overwritten(root: Path, name: str, target: Path, md5: str) -> bool:
    """Given a stage's name, DVC may record the data before `configure` has run."""
    staged = git_answer(root, "show", f":./{name}")
    if staged is None or md5 in staged:
        return False
    # Git's index remembers when the pointer that it holds was written.
    listing = git_answer(root, "--literal-pathspecs", "ls-files", "--debug", "--", name) or ""
    written = re.search(r"mtime: (\d+):(\d+)", listing)
    if not written or _last_change(target) >= int(written[1]) * 10**9 + int(written[2]):
        return False
    # `dvc exp run` has git write the pointer too, but its new files are in no commit of a branch.
    history = ("HEAD", "--branches", "--tags", "--remotes")
    search = ("log", "-1", "--format=%H", "-m", f"-S{md5}", *history, "--", name)
    return bool(git_answer(root, "--literal-pathspecs", *search))


def _last_change(target: Path) -> int:
    """Moving a file into place keeps its time of modification, but not its ctime."""
    paths = (path for path in (target, *target.rglob("*")) if path.exists())
    stats = (stat for path in paths for stat in (path.stat(), path.lstat()))
    return max(max(stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)


def _listing(cache: Path, target: Path, md5: str) -> Listing:
    """The files that a pointer names. Empty for a folder that was never fetched."""
    if not md5.endswith(FOLDER):
        return {target: md5}
    path = cached_file(cache, md5)
    members = json.loads(path.read_bytes()) if path.is_file() else []
    return {target / member["relpath"]: member["md5"] for member in members}
