"""The `images` stream: which files a folder or a list holds, and their labels."""

import logging
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from enginemill.errors import InputError, name_list
from enginemill.signature import Array
from enginemill.streams.labels import Labeller
from enginemill.streams.pixels import ImageInput, read_image
from enginemill.streams.reading import IMAGE_SUFFIXES, Piece, Reading, visible_files

_UNREADABLE = (".heic", ".heif", ".dng", ".cr2", ".nef", ".dcm", ".jxl")
_log = logging.getLogger(__name__)


def read_images(path: Path, reading: Reading) -> Iterator[Piece]:
    settings = reading.settings.image
    target = ImageInput.of(reading.model, settings)
    files, labels = list_images(path, reading)
    order: Sequence[int] = range(len(files))
    if reading.source.batches:
        # The first files of a sorted folder are all of one class.
        order = np.random.default_rng(reading.settings.seed).permutation(len(files)).tolist()
    for index in order:
        inputs = {target.name: read_image(Path(files[index]), target, settings)}
        label = None if labels is None else labels[index : index + 1]
        yield Piece(files[index], inputs, label, intact="n" not in target.axes)


def list_images(path: Path, reading: Reading) -> tuple[list[str], Array | None]:
    """The paths are strings, which take a fraction of the memory."""
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return [str(path)], None
    if path.is_file():
        return _listed(path, reading)
    images, skipped, lists = [], [], []
    for file in visible_files(path):
        suffix = file.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            images.append(str(file))
        elif suffix in _UNREADABLE:
            skipped.append(file.name)
        elif suffix in (".csv", ".tsv") and file.parent == path:
            lists.append(file)
    if skipped:
        _log.warning("Passed over %s in %s. Convert them to PNG or JPEG.", name_list(skipped), path)

    lists = [file for file in lists if file.stem.lower() == "labels"] or lists
    if len(lists) > 1:
        raise InputError(
            f"{path} holds {name_list(file.name for file in lists)}. Set {reading.key}.path "
            "to the one that labels the images."
        )
    if not lists:
        return images, _folder_labels(path, images, reading)
    files, labels = _listed(lists[0], reading)
    if unlisted := sorted(set(images) - set(files)):
        names = name_list((Path(file).relative_to(path) for file in unlisted), limit=3)
        _log.warning("%s does not list %s, so they are not used.", lists[0], names)
    return files, labels


def _folder_labels(folder: Path, images: Sequence[str], reading: Reading) -> Array | None:
    places = (Path(image).relative_to(folder).parts for image in images)
    names = [sys.intern(parts[0]) for parts in places if len(parts) > 1]
    classes = set(names)
    # One subfolder, such as `images`, is only where the files are kept.
    if len(classes) < 2 and not any(n.isdigit() or n in reading.settings.classes for n in classes):
        return None
    if len(names) < len(images):
        if reading.split == "calibration":
            return None
        loose = next(image for image in images if Path(image).parent == folder)
        raise InputError(
            f"{loose} lies beside class folders, so it has no label. Move it into one."
        )
    return Labeller(reading, str(folder), lambda: names).numbers(names)


def _listed(path: Path, reading: Reading) -> tuple[list[str], Array | None]:
    from enginemill.streams.tables import FILE_COLUMNS, known_columns, open_table

    table = open_table(path, known_columns(reading, FILE_COLUMNS))
    label = table.label_column(reading)
    column = table.find([*reading.settings.columns[:1], *FILE_COLUMNS])
    if len(table.columns) == 2 and not table.has_header:
        column, label = 0, 1
    elif len(table.columns) == 2 and column is None and label is not None:
        column = 1 - label
    elif len(table.columns) == 2 and column is not None and reading.settings.label_column is None:
        label = 1 - column if table.columns[1 - column] else None
    if column is None:
        raise InputError(
            f"{path} has the columns {name_list(table.columns)}. Head the images' names 'file' and "
            "their labels 'label', or set data.columns and data.label_column."
        )

    spellings = cache(_spellings)
    files, values, rows = [], [], []
    for frame in table.chunks():
        for row, cell in frame[column].items():
            name = str(cell).strip().replace("\\", "/")
            exact = path.parent / name
            matches = [exact] if exact.is_file() else spellings(path.parent).get(_folded(name), [])
            if len(matches) != 1:
                problem = "could be several images" if matches else "is not there"
                raise InputError(
                    f"Row {row} of {path} names '{name}', which {problem}. "
                    f"Give each image's path from {path.parent}."
                )
            files.append(str(matches[0]))
        rows += frame.index.tolist()
        values += [] if label is None else frame[label].tolist()
    labeller = table.labeller(label, reading)
    return files, None if label is None else labeller.numbers(values, rows)


def _spellings(folder: Path) -> dict[str, list[Path]]:
    """Lists made on Windows or a Mac spell a name in any case, and datasets drop its suffix."""
    spellings: dict[str, list[Path]] = {}
    for file in visible_files(folder):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            relative = file.relative_to(folder)
            forms = (relative.as_posix(), relative.with_suffix("").as_posix(), file.name, file.stem)
            for form in set(map(_folded, forms)):
                spellings.setdefault(form, []).append(file)
    return spellings


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
