"""Merging dvc.lock by whole entries. Each entry is a true record of one run of one stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.utils.serialize import dumps_yaml, parse_yaml

from enginemill.core.errors import InputError
from enginemill.core.layout import FINGERPRINT, PIPELINE_LOCK
from enginemill.project.merging.conflicts import ATTRIBUTES, INCOMING, in_git
from enginemill.project.repository import git_answer

STAGES = "stages"
OUR_MARKER = "<<<<<<< ours (left by enginemill merge)\n"

Key = tuple[str, ...]
"""("stages", a stage's name), or any other key at the top of the file."""
Entries = dict[Key, Any]


def read_entries(text: str, whose: str) -> Entries:
    try:
        lock = parse_yaml(text, PIPELINE_LOCK)
        stages = {(STAGES, name): entry for name, entry in (lock.get(STAGES) or {}).items()}
        return {(key,): value for key, value in lock.items() if key != STAGES} | stages
    except (DvcException, AttributeError) as error:
        raise InputError(
            f"{whose} {PIPELINE_LOCK} is damaged, or has conflict markers. Take a whole one from "
            f"a commit, with `git checkout COMMIT -- {PIPELINE_LOCK}`, and run this again."
        ) from error


@dataclass(frozen=True)
class Sides:
    base: Entries
    ours: Entries
    theirs: Entries

    def contested(self) -> list[Key]:
        """The entries that the two sides changed in different ways."""
        return [
            key
            for key in self.ours | self.theirs
            if self.base.get(key)
            != self.ours.get(key)
            != self.theirs.get(key)
            != self.base.get(key)
        ]

    def users_own(self) -> list[Key]:
        """Contested entries of the user's stages, each of which points to files of its own.

        Such a stage may train a model, so to pick a side would be to drop someone's weights.
        """
        pairs = {key: (self.ours.get(key), self.theirs.get(key)) for key in self.contested()}
        return [
            key
            for key, (ours, theirs) in pairs.items()
            if key[0] != STAGES or (not _is_ours(ours or theirs) and _outs(ours) != _outs(theirs))
        ]

    def merged(self, take_theirs: Callable[[str], bool]) -> Entries:
        """`take_theirs` decides each contested stage, by its name."""
        found, contested = {}, self.contested()
        for key in self.ours | self.theirs:
            if key in contested:
                theirs = take_theirs(key[-1])
            else:
                theirs = self.ours.get(key) == self.base.get(key)
            found[key] = (self.theirs if theirs else self.ours).get(key)
        return found

    def spliced(self, entries: Entries) -> Entries:
        """Where a merge by lines gave one side's outputs other inputs, that side's true entry.

        Both sides changed these outputs, so a run with both changes would match neither.
        """
        found = {}
        for key in self.contested():
            entry, pair = entries.get(key), (self.ours.get(key), self.theirs.get(key))
            outs = [_outs(each) for each in (self.base.get(key), *pair)]
            if "@" in key[-1] and _is_ours(entry) and outs[0] != outs[1] != outs[2] != outs[0]:
                for side in filter(None, pair):
                    if _outs(entry) == _outs(side) and _inputs(entry) != _inputs(side):
                        found[key] = side
        return found


def lock_text(entries: Entries, open_: Mapping[Key, tuple[Any, Any]]) -> str:
    """With conflict markers around the two versions of each entry that is still open."""

    def block(key: Key, value: Any) -> str:
        if value is None:
            return ""
        if key[0] != STAGES:
            return str(dumps_yaml({key[0]: value}))
        return str(dumps_yaml({STAGES: {key[1]: value}})).partition("\n")[2]

    def text(key: Key) -> str:
        if key not in open_:
            return block(key, entries[key])
        ours, theirs = (block(key, value) for value in open_[key])
        return f"{OUR_MARKER}{ours}=======\n{theirs}>>>>>>> theirs\n"

    top = "".join(text(key) for key in entries if key[0] != STAGES)
    stages = "".join(text(key) for key in entries if key[0] == STAGES)
    return f"{top}{STAGES}:\n{stages or '  {}'}"


def spliced_entries(root: Path) -> Entries:
    """Those of the workspace's dvc.lock, if git merged it by lines in the latest merge.

    It does so in a project that has not been upgraded, and `-X ours` then hides the conflicts.
    """
    commits = _latest_merge(root) if in_git(root) and (root / PIPELINE_LOCK).is_file() else None
    if not commits or ATTRIBUTES[0] in _at(root, commits[1], ".gitattributes"):
        return {}
    texts = [_at(root, commit, PIPELINE_LOCK) for commit in commits]
    if len(set(texts)) < len(texts):
        return {}
    try:
        sides = Sides(*(read_entries(text, "") for text in texts))
        return sides.spliced(read_entries((root / PIPELINE_LOCK).read_text("utf-8", "replace"), ""))
    except InputError:
        # Whatever reads the workspace's file next says that it is damaged.
        return {}


def refuse_spliced(root: Path) -> None:
    for key in spliced_entries(root):
        raise InputError(
            f"Git merged {PIPELINE_LOCK} line by line, so its entry for {key[-1]} has one branch's "
            "outputs with the other's inputs. Run `enginemill merge`, and then `dvc repro`. "
            "`enginemill upgrade` keeps git from merging that file so."
        )


def _latest_merge(root: Path) -> tuple[str, str, str] | None:
    """The base and the two sides of the merge that is under way, or that HEAD is."""
    for theirs in (*INCOMING, "HEAD^2"):
        if git_answer(root, "rev-parse", "--quiet", "--verify", theirs):
            ours = "HEAD^" if theirs == "HEAD^2" else "HEAD"
            picked = theirs in INCOMING[1:]
            base = f"{theirs}^" if picked else git_answer(root, "merge-base", ours, theirs)
            return (base, ours, theirs) if base else None
    return None


def _at(root: Path, commit: str, name: str) -> str:
    return (git_answer(root, "show", f"{commit}:./{name}") or "") + "\n"


def _is_ours(entry: Any) -> bool:
    return "enginemill stage" in str((entry or {}).get("cmd"))


def _outs(entry: Any) -> Any:
    return entry.get("outs") if isinstance(entry, Mapping) else None


def _inputs(entry: Any) -> tuple[Any, Any]:
    settings = {name: keys for name, keys in entry.get("params", {}).items() if name != FINGERPRINT}
    return entry.get("deps"), settings
