"""The hashes that DVC would record for a project's files, found without writing anything.

Opening a DVC repository writes under .dvc/, and `dvc status` counts a file that was never pulled
as changed.
"""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from os.path import normpath
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.fs import localfs
from dvc.ignore import DvcIgnoreFilter
from dvc.utils.serialize import load_yaml

from enginemill.core.errors import InputError
from enginemill.core.layout import PIPELINE_LOCK
from enginemill.project.repository import dvc_root, git_root

FOLDER = ".dir"
"""Ends the hash of a folder."""
Listing = dict[Path, str]
_md5 = partial(hashlib.md5, usedforsecurity=False)


def read_dvc_file(path: Path) -> dict[str, Any]:
    """A dvc.lock or a .dvc file. Empty if there is none."""
    try:
        return dict(load_yaml(path)) if path.is_file() else {}
    except (DvcException, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, so nothing shows what the metrics came from. It may hold an "
            "unresolved merge. Run `enginemill merge` or `enginemill doctor`, then `dvc repro`."
        ) from error


def recorded_stages(lock: Mapping[str, Any]) -> dict[str, Any]:
    """A kill can cut dvc.lock short at the end of any line. Outputs come last in an entry."""
    stages = lock.get("stages") or {}
    outs = {name: (entry or {}).get("outs") or [] for name, entry in stages.items()}
    return {
        name: stages[name]
        for name, listed in outs.items()
        if listed and all(isinstance(out, Mapping) and "md5" in out for out in listed)
    }


def hash_of(path: Path, listing: Mapping[Path, str]) -> str | None:
    """That of a file of the listing, or of a folder with the listing's files below it."""
    if path in listing:
        return listing[path]
    start = f"{path.as_posix()}/"
    names = ((file.as_posix(), md5) for file, md5 in listing.items())
    below = sorted((name[len(start) :], md5) for name, md5 in names if name.startswith(start))
    text = json.dumps([{"md5": md5, "relpath": name} for name, md5 in below])
    return _md5(text.encode()).hexdigest() + FOLDER if below else None


def is_text_with_hash(path: Path, md5: str) -> bool:
    """For a text file of ours, which git may have checked out with CRLF."""
    return path.is_file() and _md5(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == md5


class Files:
    """The files under a project's root. All paths are absolute."""

    def __init__(self, root: Path, lock: Mapping[str, Any]) -> None:
        self._top = dvc_root(root, git_root(root) or root) or root
        self._listings: dict[Path, Listing] = {}
        self._pointer_files = {root / PIPELINE_LOCK: lock}

    @cached_property
    def _ignore(self) -> DvcIgnoreFilter:
        return DvcIgnoreFilter(localfs, str(self._top))

    def listing(self, path: Path) -> Listing:
        """The hash of each file at or below a path that .dvcignore does not hide."""
        if path not in self._listings:
            found = [path] if path.is_file() else map(Path, self._ignore.find(localfs, str(path)))
            files = [file for file in found if file.is_file()]
            with ThreadPoolExecutor() as pool:
                self._listings[path] = dict(zip(files, pool.map(_file_md5, files), strict=True))
        return self._listings[path]

    def pointers(self, path: Path) -> Listing:
        """What .dvc files and pipelines record at, above and below a path."""
        above = [folder for folder in path.parents if folder.is_relative_to(self._top)]
        files = [
            file
            for pattern in ("*.dvc", PIPELINE_LOCK)
            for files in (path.rglob(pattern), *(folder.glob(pattern) for folder in above))
            for file in files
        ]
        found = {}
        for file in files:
            if file not in self._pointer_files:
                self._pointer_files[file] = read_dvc_file(file)
            content = self._pointer_files[file]
            for stage in (content, *recorded_stages(content).values()):
                for out in stage.get("outs", ()):
                    target = Path(normpath(file.parent / stage.get("wdir", "") / out["path"]))
                    related = target.is_relative_to(path) or path.is_relative_to(target)
                    # Before version 3, DVC hashed text in another way, and did not name its hash.
                    if related and out.get("hash") == "md5" and "md5" in out:
                        found[target] = out["md5"]
        return found


def _file_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, _md5).hexdigest()
