"""The `arrays` stream: .npz and .npy files, or a folder of them, read a few rows at a time."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, groupby, islice
from pathlib import Path

from enginemill.errors import InputError, name_list
from enginemill.streams.array_labels import numbered
from enginemill.streams.binding import UNNAMED, bind_names, cut_pieces, label_name, named_inputs
from enginemill.streams.labels import LABEL_NAMES
from enginemill.streams.reading import Piece, Reading, visible_files
from enginemill.streams.stored_array import StoredArray, open_arrays

SUFFIXES = (".npz", ".npy")
_log = logging.getLogger(__name__)


def read_arrays(path: Path, reading: Reading) -> Iterator[Piece]:
    unused: set[str] = set()
    for origin, files in _groups(path, reading):
        with ExitStack() as stack:
            arrays: dict[str, StoredArray] = {}
            for name, file in files.items():
                arrays |= open_arrays(file, name, stack)
            names = bind_names(arrays, reading.model, str(origin))
            label = label_name(arrays, names)
            if new := arrays.keys() - {*names.values(), label} - unused:
                unused |= new
                _log.warning(
                    "%s also holds %s, which the model does not take. If one holds the labels, "
                    "name it 'labels'.",
                    origin,
                    name_list(sorted(new)),
                )
            inputs = {name: arrays[key] for name, key in names.items()}
            labels = numbered(arrays[label], reading) if label else None
            yield from cut_pieces(inputs, labels, reading.model, str(origin))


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
        bound = named_inputs(stems, reading.model)
        named = all(spec.name in bound for spec in reading.model.needed)
        label = label_name(stems, bound)
        if named and len(stems) == len(files) <= len(specs) + bool(label):
            yield folder, stems
        elif label and len(files) == 2:
            yield folder, {label if file == stems[label] else UNNAMED: file for file in files}
        elif labels := next(filter(Path.exists, (folder / f"{n}.npy" for n in LABEL_NAMES)), None):
            raise InputError(
                f"{labels} lies among several files, so which samples it labels is unclear. "
                "Save each file as an .npz with its own 'labels', or name one .npy for each input."
            )
        else:
            yield from ((file, {UNNAMED: file}) for file in chain(files, group))
