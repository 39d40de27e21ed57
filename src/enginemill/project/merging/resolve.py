"""`enginemill merge`: resolving the conflicts in generated files, and in no others."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from contextlib import chdir
from pathlib import Path

from dvc.config import NoRemoteError
from dvc.exceptions import DvcException
from dvc.repo import Repo

from enginemill.core.errors import InputError, name_list
from enginemill.core.folder_lock import exclusive_use
from enginemill.core.layout import METRICS, PIPELINE, PIPELINE_LOCK
from enginemill.project.dvc_hashes import is_text_with_hash, read_dvc_file, recorded_stages
from enginemill.project.merging.conflicts import (
    BASE,
    GENERATED,
    INCOMING,
    OURS,
    THEIRS,
    Versions,
    has_markers,
    is_generated,
    refuse_unmerged_inputs,
    unmerged,
)
from enginemill.project.merging.lock import (
    OUR_MARKER,
    Entries,
    Sides,
    lock_text,
    read_entries,
    spliced_entries,
)
from enginemill.project.own_data import absent_data, refuse_older_data
from enginemill.project.params import Params, read_params
from enginemill.project.repository import git, git_answer, git_blobs, repository_roots
from enginemill.project.scaffold.undo import Edits, all_or_nothing
from enginemill.project.staleness import Pipeline

_log = logging.getLogger(__name__)


def resolve_generated(root: Path) -> list[str]:
    """Resolve and stage them, and give their names. Results that no longer hold become stale."""
    conflicts = unmerged(root)
    refuse_unmerged_inputs(root, list(conflicts))
    params = read_params(root)
    repository_roots(root)
    # `git add` may have called a file resolved with its markers still in it.
    added = {n: v for n, v in unmerged(root, resolved=True).items() if has_markers(root / n)}
    generated = {name: each for name, each in (added | conflicts).items() if is_generated(name)}
    with exclusive_use(root), all_or_nothing() as edits:
        files = _Files(root, generated, edits)
        for name in generated.keys() - {PIPELINE_LOCK}:
            files.put(name, generated[name].get(OURS))
        # These were committed with their markers. `dvc repro` writes them again.
        for path in (path for pattern in GENERATED[1:] for path in root.glob(pattern)):
            if has_markers(path):
                files.put(path.relative_to(root).as_posix(), None)
        undecided = []
        if PIPELINE_LOCK in generated:
            undecided = _merge_lock(files, params)
        elif spliced := spliced_entries(root):
            files.write_lock(files.read_lock() | spliced)
        elif has_markers(root / PIPELINE_LOCK):
            files.read_lock()
        if staged := sorted(files.written - ({PIPELINE_LOCK} if undecided else set())):
            git(root, "update-index", "--add", "--remove", "--", *staged)
    if undecided:
        raise InputError(
            f"Both branches ran {name_list(undecided, len(undecided))}, of your own, with "
            f"different outputs, and only you can choose. In {PIPELINE_LOCK}, keep one version of "
            f"each and delete the conflict markers. Then `git add {PIPELINE_LOCK}`, and run "
            "`enginemill merge` again. All else in that file is merged."
        )
    return staged


def check_out(root: Path) -> None:
    """Give the workspace the data and the artifacts that the merged pointers name."""
    logging.getLogger("dvc").setLevel(logging.ERROR)
    models = read_params(root).models
    try:
        with chdir(root), Repo() as repo:
            try:
                repo.fetch([PIPELINE], with_deps=True)
            except NoRemoteError:
                pass
            except DvcException as error:
                _log.warning("Not everything could be fetched from DVC's remote: %s", error)
            # An artifact that is missing can be built again.
            repo.checkout([PIPELINE], with_deps=True, allow_missing=True)
    except DvcException as error:
        raise InputError(
            f"The generated files are merged, but DVC could not check out the merged data: {error}"
            "\nSave any change of yours elsewhere, and run `dvc checkout --force`."
        ) from error
    if absent := absent_data(root, models):
        raise InputError(
            f"The generated files are merged, but {name_list(absent)} is not in DVC's cache or "
            "its remote. Ask whoever changed it to `dvc push`, and run `enginemill merge` again."
        )
    refuse_older_data(root, models)


class _Files:
    """The generated files of the workspace, while they are being resolved."""

    def __init__(self, root: Path, conflicts: Mapping[str, Versions], edits: Edits) -> None:
        self.root, self.conflicts, self._edits = root, conflicts, edits
        self.written: set[str] = set()

    def put(self, name: str, blob: str | None) -> None:
        path = self._edits.expect(self.root / name)
        path.unlink(missing_ok=True)
        if blob:
            path.write_bytes(git_blobs(self.root, [blob])[0])
        self.written.add(name)

    def read_lock(self) -> Entries:
        text = (self.root / PIPELINE_LOCK).read_text("utf-8-sig", "replace")
        return read_entries(text, "The workspace's")

    def write_text(self, text: str) -> None:
        self._edits.write(self.root / PIPELINE_LOCK, text)
        self.written.add(PIPELINE_LOCK)

    def write_lock(self, entries: Entries) -> None:
        """Each metrics file follows its entry, even one that git merged without a conflict."""
        self.write_text(lock_text(entries, {}))
        for entry in recorded_stages(read_dvc_file(self.root / PIPELINE_LOCK)).values():
            for name, md5 in ((out["path"], out["md5"]) for out in entry["outs"]):
                ours = name.startswith(f"{METRICS}/") and is_generated(name)
                if ours and not is_text_with_hash(self.root / name, md5):
                    self._restore(name, md5)

    def _restore(self, name: str, md5: str) -> None:
        committed = (
            git_answer(self.root, "rev-parse", "--quiet", "--verify", f"{commit}:./{name}")
            for commit in ("HEAD", *INCOMING, "HEAD^", "HEAD^2")
        )
        blobs = [*self.conflicts.get(name, {}).values(), *filter(None, committed)]
        for blob, content in zip(blobs, git_blobs(self.root, blobs), strict=True):
            if hashlib.md5(content, usedforsecurity=False).hexdigest() == md5:
                self.put(name, blob)
                return


def _merge_lock(files: _Files, params: Params) -> list[str]:
    """Gives the names of the entries that the user must still choose between."""
    versions, path = files.conflicts[PIPELINE_LOCK], files.root / PIPELINE_LOCK
    blobs = dict(zip(versions, git_blobs(files.root, list(versions.values())), strict=True))
    whose = {BASE: "The common ancestor's", OURS: "This branch's", THEIRS: "The other branch's"}
    sides = Sides(
        *(read_entries(blobs.get(n, b"").decode(errors="replace"), whose[n]) for n in whose)
    )
    undecided = sides.users_own()
    here = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    if undecided and OUR_MARKER.encode() in here:
        # The user may be half-way through them.
        return [key[-1] for key in undecided]
    chosen = {}
    if undecided and here and not has_markers(path) and here != blobs.get(OURS):
        edited = files.read_lock()
        chosen, undecided = {key: edited.get(key) for key in undecided}, []

    def write(take_theirs: Callable[[str], bool]) -> Entries:
        files.write_lock(entries := sides.merged(take_theirs) | chosen)
        return entries

    def current(theirs: bool) -> set[tuple[str, str]]:
        write(lambda _: theirs)
        pipeline = Pipeline(files.root, pointers_only=True)
        return {engine for engine in params.engines if not pipeline.why_stale(*engine)}

    # Either side's entry is true, but one that still holds saves a build, perhaps on a GPU that
    # this machine lacks.
    ours, theirs = current(False), current(True)
    models = {model for model, _ in theirs} - {model for model, _ in ours}
    better = {*models, *map("-".join, theirs - ours)}
    entries = write(lambda stage: stage.partition("@")[2] in better)
    if undecided:
        pairs = {key: (sides.ours.get(key), sides.theirs.get(key)) for key in undecided}
        files.write_text(lock_text(entries, pairs))
    return [key[-1] for key in undecided]
