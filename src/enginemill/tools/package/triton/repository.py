"""Adding a version to a model in a repository that a server may be polling.

All versions of a model share one config.pbtxt, which users edit. Its first line holds a hash of
the text that we wrote. That tells whether the file was edited, and whether it still fits.
"""

import difflib
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from enginemill.core.errors import InputError
from enginemill.core.folder_lock import exclusive_use
from enginemill.core.storage import atomic_file, scratch_beside, write_text

CONFIG = "config.pbtxt"
_STAMP = "# enginemill {}. You may edit this file, but keep this line.\n"
_STAMPED = re.compile(r"^# enginemill ([0-9a-f]{16})\b.*\n", re.MULTILINE)
_HOLD = "\nversion_policy {{ specific {{ versions: {} }} }}  # Held by enginemill package.\n"
_HELD = re.compile(r"\r?\nversion_policy .*# Held by enginemill package\.\r?\n")
_POLICY = re.compile(r"^[^#\n]*\bversion_policy\b", re.MULTILINE)


@dataclass(frozen=True)
class Added:
    folder: Path
    remarks: list[str]
    """What became of an existing config.pbtxt."""


def add_version(
    model: Path, config: str, write_files: Callable[[Path], object], replace_edited: bool
) -> Added:
    """Wherever this stops, the version that Triton would serve fits config.pbtxt."""
    if model.exists() and not model.is_dir():
        raise InputError(f"{model} is a file. Choose another --name or --out.")
    path, stamped = model / CONFIG, _STAMP.format(_digest(config)) + config
    with exclusive_use(model):
        latest = _latest_version(model)
        # Bytes that are not UTF-8, in a user's comment, must survive being written back.
        stored = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        current = _HELD.sub("", stored)
        stamp, body = _split(current)
        fits, edited = stamp == _digest(config), bool(current.strip()) and stamp != _digest(body)
        if edited and not fits and not replace_edited:
            raise InputError(
                f"{path} was edited, or enginemill did not write it, and this engine needs "
                f"another:\n{_difference(body, config)}\nNothing was written. Add --replace-config "
                "to replace the file and keep a backup, or choose another --name."
            )
        folder, remarks = model / str((latest or 0) + 1), []
        # Triton takes any folder at the top of a repository for a model, even a hidden one. Inside
        # a model it passes over those that are not numbers.
        with scratch_beside(model / "version") as partial:
            partial.mkdir()
            write_files(partial)
            write_text(partial / CONFIG, stamped)
            if edited and not fits:
                remarks.append(f"Your {CONFIG} is kept as {_back_up(path, current).name}.")
            if latest is None:
                _write(path, current if fits else stamped)
            elif not fits and stored == current:
                _hold(model, latest, current)
            partial.rename(folder)
        if latest is not None and (not fits or stored != current):
            _write(path, current if fits else stamped)
    if fits and edited:
        remarks.append(f"Your edits to {CONFIG} are kept.")
        if _POLICY.search(current):
            remarks.append("It has a version_policy, which decides whether this version is served.")
    elif not fits and latest is not None:
        remarks.append(
            f"This engine needs another {CONFIG}, so clients may have to change, and earlier "
            f"versions may no longer fit it:\n{_difference(body, config)}"
        )
    return Added(folder, remarks)


def _latest_version(model: Path) -> int | None:
    entries = [path for path in model.iterdir() if not path.name.startswith(".")]
    # As Triton reads them: `3-old` is version 3, and `03` is none.
    found = [re.match(r"[1-9][0-9]*|0$", path.name) for path in entries if path.is_dir()]
    versions = [int(match[0]) for match in found if match]
    if entries and not versions and not (model / CONFIG).exists():
        raise InputError(
            f"{model} holds other files, and is no Triton model. Choose another --name or --out."
        )
    return max(versions, default=None)


def _hold(model: Path, version: int, config: str) -> None:
    """Keep Triton on this version, so that it never runs the next one under the old config."""
    if _POLICY.search(config):
        # A config takes only one policy. This one is in the backup.
        own = model / str(version) / CONFIG
        config = own.read_text(encoding="utf-8", errors="replace") if own.is_file() else ""
    _write(model / CONFIG, config + _HOLD.format(version))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def _split(text: str) -> tuple[str | None, str]:
    """The hash in a config, and the rest of it. An editor's or git's line endings are no edit."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    match = _STAMPED.search(text)
    return match[1] if match else None, _STAMPED.sub("", text, count=1)


def _difference(old: str, new: str) -> str:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm="")
    return "\n".join(f"    {line}" for line in list(lines)[2:] if not line.startswith("@@"))


def _back_up(path: Path, text: str) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    backup = next(name for name in names if not name.exists())
    _write(backup, text)
    return backup


def _write(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(text.encode(errors="surrogateescape"))
