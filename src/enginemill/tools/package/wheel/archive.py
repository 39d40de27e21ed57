"""The wheel as a file: a zip archive with a RECORD, whose bytes depend only on what it holds."""

import base64
import filecmp
import hashlib
import io
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from enginemill.core.errors import InputError

Contents = Mapping[str, Path | bytes]
"""Files, or their bytes, by their paths in the archive."""

TAG = "py3-none-any"
_REGULAR_FILE, _UNIX = 0o100644, 3


def write_archive(out: Path, name: str, version: Version, files: Contents, info: Contents) -> Path:
    """`info` goes into the .dist-info folder. Another wheel of this name and version is kept."""
    stem = f"{canonicalize_name(name).replace('-', '_')}-{version}"
    wheel = out / f"{stem}-{TAG}.whl"
    entries = dict(sorted(files.items()))
    entries |= {f"{stem}.dist-info/{path}": content for path, content in info.items()}
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        partial = Path(scratch, "wheel")
        with zipfile.ZipFile(partial, "w") as archive:
            rows = [_add(archive, path, content) for path, content in entries.items()]
            record = f"{stem}.dist-info/RECORD"
            _add(archive, record, "".join([*rows, f"{record},,\n"]).encode())
        _refuse_another(out, name, version, partial)
        partial.replace(wheel)
    return wheel


def _add(archive: zipfile.ZipFile, path: str, content: Path | bytes) -> str:
    """Returns the file's row of the RECORD."""
    entry = zipfile.ZipInfo(path)
    entry.create_system, entry.external_attr = _UNIX, _REGULAR_FILE << 16
    # Weights hardly compress, and trying would take a minute for every gigabyte.
    if isinstance(content, bytes):
        entry.compress_type = zipfile.ZIP_DEFLATED
    # From the size, zipfile knows whether the entry needs zip64.
    entry.file_size = len(content) if isinstance(content, bytes) else content.stat().st_size
    digest = hashlib.sha256()
    with (
        io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as source,
        archive.open(entry, "w") as target,
    ):
        while block := source.read(1 << 20):
            digest.update(block)
            target.write(block)
    encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    # A plugin library's name may hold a comma or a quote.
    field = '"{}"'.format(path.replace('"', '""')) if set(path) & set(',"\r\n') else path
    return f"{field},sha256={encoded},{entry.file_size}\n"


def _refuse_another(out: Path, name: str, version: Version, new: Path) -> None:
    for path in out.glob("*.whl"):
        with suppress(InvalidWheelFilename):
            same_release = parse_wheel_filename(path.name)[:2] == (canonicalize_name(name), version)
            if same_release and not filecmp.cmp(path, new, shallow=False):
                raise InputError(
                    f"{path} is a different wheel with the same name and version, and pip does not "
                    "replace an installed wheel with one of the same version. Give a new "
                    "--wheel-version, or delete that file if it was never installed."
                )
