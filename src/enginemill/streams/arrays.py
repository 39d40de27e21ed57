"""The `arrays` stream: .npz and .npy files, or a folder of them, read a few rows at a time."""

import logging
import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO

import numpy as np

from enginemill.errors import InputError, name_list
from enginemill.shapes.axes import find_input
from enginemill.shapes.limits import check_size
from enginemill.signature import Array
from enginemill.streams.binding import LABELS, UNNAMED, bind_names, cut_pieces, label_name
from enginemill.streams.labels import Labeller, class_counts
from enginemill.streams.reading import Piece, Reading, file_errors, visible_files

SUFFIXES = (".npz", ".npy")
_log = logging.getLogger(__name__)


def read_arrays(path: Path, reading: Reading) -> Iterator[Piece]:
    unused: set[str] = set()
    for origin, files in _groups(path, reading):
        with ExitStack() as stack:
            arrays: dict[str, _StoredArray] = {}
            for name, file in files.items():
                arrays |= _open(file, name, stack)
            names = bind_names(arrays, reading.model, str(origin))
            label = label_name(arrays, names)
            labels = arrays[label] if label else None
            if new := arrays.keys() - {*names.values(), label} - unused:
                unused |= new
                _log.warning(
                    "%s also holds %s, which the model does not take. If one holds the labels, "
                    "name it 'labels'.",
                    origin,
                    name_list(sorted(new)),
                )
            inputs = {name: arrays[key] for name, key in names.items()}
            numbered = labels and _numbered(labels, reading)
            yield from cut_pieces(inputs, numbered, reading.model, str(origin))


def _groups(path: Path, reading: Reading) -> Iterator[tuple[Path, Mapping[str, Path]]]:
    """The files that go together: each alone, or a folder's .npy files named after the inputs."""
    if not path.is_dir():
        yield path, {UNNAMED: path}
        return
    found = (file for file in visible_files(path) if file.suffix.lower() in SUFFIXES)
    specs = reading.model.specs
    for folder, group in groupby(found, key=lambda file: file.parent):
        # One more than could go together.
        files = list(islice(group, len(specs) + 2))
        stems = {file.stem: file for file in files if file.suffix.lower() == ".npy"}
        named = all(find_input(spec.name, stems) for spec in reading.model.needed)
        if named and len(stems) == len(files) <= len(specs) + (LABELS in stems):
            yield folder, stems
        elif LABELS in stems and len(files) == 2:
            yield folder, {LABELS if f.stem == LABELS else UNNAMED: f for f in files}
        elif (labels := folder / f"{LABELS}.npy").exists():
            raise InputError(
                f"{labels} lies among several files, so which samples it labels is unclear. "
                "Save each file as an .npz with its own 'labels', or name one .npy for each input."
            )
        else:
            yield from ((file, {UNNAMED: file}) for file in chain(files, group))


def _open(path: Path, name: str, stack: ExitStack) -> dict[str, "_StoredArray"]:
    with _damage(path):
        file = stack.enter_context(path.open("rb"))
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:
            return {name: _StoredArray(file, path.stat().st_size, path, stack)}
        archive = stack.enter_context(zipfile.ZipFile(file))
        return {
            member.filename.removesuffix(".npy"): _StoredArray(
                stack.enter_context(archive.open(member)), member.file_size, path, stack
            )
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }


def _numbered(labels: "_StoredArray", reading: Reading) -> "Array | _StoredArray | None":
    """Class names, one-hot rows and whole numbers kept as floats, as class numbers."""
    counts = class_counts(reading.model.outputs)
    if len(labels.shape) == 2 and labels.shape[1] in counts - {1}:
        return _from_one_hot(labels)
    uncounted_names = labels.dtype.kind in "SU" and not (counts or reading.settings.classes)
    several = len(labels.shape) > 2 or math.prod(labels.shape[1:]) > 1
    if labels.dtype.kind in "iu" or several or uncounted_names:
        return labels
    values = labels[:].reshape(-1)
    texts = (
        np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
    ).tolist()
    return Labeller(reading, str(labels.path), lambda: texts).numbers(texts)


def _from_one_hot(labels: "_StoredArray") -> "Array | _StoredArray":
    start = labels.file.tell()
    classes = [np.zeros(0, np.int64)]
    for row in range(0, labels.shape[0], 1024):
        chunk = labels[row : row + 1024]
        if not np.isin(chunk, (0, 1)).all() or (chunk.sum(axis=1) != 1).any():
            labels.file.seek(start)
            return labels
        classes.append(chunk.argmax(axis=1))
    return np.concatenate(classes)


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    with file_errors(path):
        try:
            yield
        except (
            ValueError,
            EOFError,
            RuntimeError,
            SyntaxError,
            tokenize.TokenError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise InputError(
                f"{path} is damaged, or is not a NumPy file: {error}. "
                "Save it again with numpy.savez or numpy.save."
            ) from error


class _StoredArray:
    """An array in NumPy's format, whose rows are read in order as they are asked for."""

    def __init__(self, file: IO[bytes], size: int, path: Path, stack: ExitStack) -> None:
        self.file, self.path, self.stack = file, path, stack
        formats = np.lib.format
        first = formats.read_magic(file) == (1, 0)
        header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        self.shape, self.by_column, self.dtype = header(file)
        self.stored = size - file.tell()
        self.spool: IO[bytes] | None = None

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self[:].reshape(self.shape)

    def __getitem__(self, rows: slice) -> Array:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.path} holds pickled Python objects, and loading those could run code. "
                "Save plain arrays, with samples of different shapes in files of their own."
            )
        count = len(range(*rows.indices((*self.shape, 1)[0])))
        shape = (count, *self.shape[1:])
        check_size(f"An array in {self.path}", shape)
        with _damage(self.path):
            size = math.prod(self.shape) * self.dtype.itemsize
            # More bytes would be further arrays, saved to the same open file and never read.
            if min(self.shape, default=0) < 0 or size != self.stored:
                raise ValueError(f"it has {self.stored} bytes for {list(self.shape)} {self.dtype}")
            if self.by_column and len(self.shape) > 1:
                return self._scattered(rows.start or 0, count)
            content = self.file.read(math.prod(shape) * self.dtype.itemsize)
            return np.frombuffer(content, self.dtype).reshape(shape)

    def _scattered(self, first: int, count: int) -> Array:
        """In Fortran order rows are spread over the whole array, and an archive cannot seek."""
        if self.spool is None:
            self.spool = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self.file, self.spool)
        content, width = bytearray(), self.dtype.itemsize
        for column in range(math.prod(self.shape[1:])):
            self.spool.seek((column * self.shape[0] + first) * width)
            content += self.spool.read(count * width)
        rows = np.frombuffer(content, self.dtype).reshape(count, *self.shape[1:], order="F")
        return np.ascontiguousarray(rows)
