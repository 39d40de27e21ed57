"""Stored artifacts: they appear only when complete, and are checked when read back."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from enginemill.core.errors import InputError

CHECKSUMS = "SHA256SUMS"
REMAKE = "Restore it with `dvc checkout --force`, or delete it and run the pipeline again."


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield an unused path next to `path`, and remove whatever is there afterwards.

    Its name is fixed, so what a killed run left behind is cleared by the next.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    _remove(partial)
    try:
        yield partial
    finally:
        _remove(partial)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block finishes."""
    with scratch_beside(path) as partial:
        yield partial
        if path.is_dir() and partial.is_dir():
            shutil.rmtree(path)
        partial.replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty scratch folder that becomes `path` if the block finishes."""
    with atomic_file(path) as partial:
        partial.mkdir()
        yield partial


def file_sha256(path: Path) -> str:
    # Wheels carry this module to Python 3.10, which has no hashlib.file_digest.
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def folder_hashes(folder: Path) -> dict[str, str]:
    """The hash of every file under a folder, by its relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_sha256(path) for path in files}


def check_hashes(folder: Path, hashes: Mapping[str, str]) -> None:
    for name, expected in hashes.items():
        path = folder / name
        if not path.is_file():
            raise InputError(f"{path} is missing. {REMAKE}")
        if file_sha256(path) != expected:
            raise InputError(
                f"{path} was truncated or altered: it does not have the hash recorded "
                f"beside it. {REMAKE}"
            )


def checksum_lines(hashes: Mapping[str, str]) -> bytes:
    """Hashes by file name, in the format that `sha256sum -c` reads."""
    return "".join(f"{digest}  {name}\n" for name, digest in hashes.items()).encode()


def seal(folder: Path) -> None:
    """Record the hash of every file in a folder."""
    hashes = folder_hashes(folder)
    hashes.pop(CHECKSUMS, None)
    (folder / CHECKSUMS).write_bytes(checksum_lines(hashes))


def check_seal(folder: Path) -> str:
    """Check a sealed folder's files, and return one hash that stands for them all."""
    path = folder / CHECKSUMS
    if not path.is_file():
        raise InputError(f"{path} is missing, so {folder} cannot be trusted. {REMAKE}")
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    hashes = {line[66:]: line[:64] for line in lines}
    if not hashes or "" in hashes:
        raise InputError(f"{path} was truncated or altered. {REMAKE}")
    check_hashes(folder, hashes)
    return file_sha256(path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: object) -> None:
    """Write strict JSON: NaN and infinity are errors."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path, format_version: int | None = None) -> dict[str, Any]:
    """Read a JSON object of ours, refusing one in a later format than `format_version`."""
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {REMAKE}") from error
    return parse_json(text, str(path), format_version, REMAKE)


def parse_json(text: bytes, where: str, format_version: int | None, remedy: str) -> dict[str, Any]:
    try:
        content = json.loads(text, parse_constant=_refuse_constant)
    except ValueError as error:
        raise InputError(f"{where} is damaged: {error}. {remedy}") from error
    if not isinstance(content, dict):
        raise InputError(f"{where} is damaged: it holds no JSON object. {remedy}")
    if format_version is not None:
        found = content.get("format_version")
        if not isinstance(found, int):
            raise InputError(f"{where} has no format_version, so enginemill did not write it.")
        if found > format_version:
            raise InputError(
                f"{where} is in format {found}, and this enginemill reads up to format "
                f"{format_version}. Upgrade enginemill."
            )
    return content


def _refuse_constant(name: str) -> None:
    """We never write NaN or infinity, and NaN would slip past any comparison with a limit."""
    raise ValueError(f"{name} is not a JSON number")
