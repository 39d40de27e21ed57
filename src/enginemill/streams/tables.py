"""CSV, TSV, JSON Lines and Parquet files, as named columns that are read in chunks."""

import csv
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from enginemill.errors import InputError, name_list
from enginemill.streams.delimited import check_rows, find_header, open_text, plain
from enginemill.streams.labels import LABEL_NAMES, Labeller
from enginemill.streams.reading import IMAGE_SUFFIXES, Reading, file_errors
from enginemill.streams.roles import takes_tokens

FILE_COLUMNS = (
    *("file", "filename", "file_name", "path", "filepath", "file_path"),
    *("image", "image_path", "image_name", "image_id", "img"),
)
_CHUNK_CELLS = 100_000


@dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    """As the file spells them. Without a header, their numbers from 1."""
    has_header: bool
    chunks: Callable[[], Iterator[pd.DataFrame]]
    """Frames whose columns are positions and whose index is the row's number in the file."""
    separator: str | None = None

    def find(self, names: Collection[str]) -> int | None:
        """The position of the first of these names that the table has, in any letter case."""
        for name in names:
            found = [at for at, column in enumerate(self.columns) if plain(column) == plain(name)]
            if len(found) > 1:
                found = [at for at in found if self.columns[at] == name] or found
            if len(found) > 1:
                raise InputError(f"{self.path} has two columns named '{name}'. Rename one.")
            if found:
                return found[0]
        return None

    def require(self, name: str, key: str) -> int:
        position = self.find([name])
        if position is None:
            raise InputError(
                f"{key} names '{name}', but the columns of {self.path} are "
                f"{name_list(self.columns)}."
            )
        return position

    def label_column(self, reading: Reading) -> int | None:
        name = reading.settings.label_column
        if name is None:
            inputs = {plain(spec.name) for spec in reading.model.specs}
            taken = inputs | set(map(plain, reading.settings.columns))
            return self.find([each for each in LABEL_NAMES if each not in taken])
        if name and reading.split == "evaluation":
            return self.require(name, "data.label_column")
        return self.find([name] if name else [])

    def labeller(self, column: int | None, reading: Reading) -> Labeller:
        def everything() -> Iterator[Any]:
            for frame in self.chunks():
                yield from frame[column].tolist()

        return Labeller(reading, str(self.path), everything)


def known_columns(reading: Reading, own: Collection[str]) -> set[str]:
    settings = reading.settings
    names = (*own, *LABEL_NAMES, *settings.columns, settings.label_column or "")
    return {plain(name) for name in names if name and not name.isdigit()}


def kind_of_table(path: Path, reading: Reading) -> str:
    """The stream that a table is for: 'text', 'images' or 'table'."""
    model = reading.model
    if takes_tokens(model.specs, model.roles) or reading.settings.tokenizer:
        return "text"
    if len(model.needed) == 1 and len(model.needed[0].shape or ()) >= 3:
        table = open_table(path, known_columns(reading, FILE_COLUMNS))
        column = table.find(FILE_COLUMNS)
        for frame in islice(table.chunks(), 1):
            first = frame.iloc[0][column or 0]
            if isinstance(first, str) and (
                column is not None or first.lower().endswith(IMAGE_SUFFIXES)
            ):
                return "images"
    return "table"


def open_table(path: Path, known: Collection[str]) -> Table:
    suffix = path.suffix.lower()
    with file_errors(path):
        if suffix in (".parquet", ".pq"):
            return _parquet(path)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return _json_lines(path)
        return _delimited(path, known)


def _delimited(path: Path, known: Collection[str]) -> Table:
    dialect = check_rows(path, find_header(path, known))

    def chunks() -> Iterator[pd.DataFrame]:
        with file_errors(path), open_text(path) as file:
            for _ in range(dialect.skip):
                file.readline()
            frames = pd.read_csv(
                file,
                sep=dialect.separator,
                header=None,
                names=range(dialect.widest),
                index_col=False,
                dtype=object,
                na_filter=False,
                quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=max(min(_CHUNK_CELLS // dialect.widest, 4096), 1),
            )
            for frame in frames:
                frame.index += dialect.skip + 1
                used = [any(map(str.strip, row)) for row in frame.to_numpy()]
                if any(used):
                    yield frame[used]

    numbers = [str(number + 1) for number in range(dialect.width)]
    return Table(path, dialect.header or numbers, bool(dialect.header), chunks, dialect.separator)


def _json_lines(path: Path) -> Table:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with file_errors(path), open_text(path) as file:
            for number, line in enumerate(file, start=1):
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)
                    if not isinstance(record, dict | str):
                        raise ValueError("it is not an object")
                except (ValueError, RecursionError) as error:
                    raise InputError(
                        f"Line {number} of {path} is not JSON Lines: {error}. "
                        'Give one object on each line, such as {"text": "...", "label": 1}.'
                    ) from error
                yield number, record if isinstance(record, dict) else {"text": record}

    columns = list({plain(key): key for _, record in records() for key in record}.values())
    if not columns:
        raise InputError(f"{path} holds no samples.")

    def chunks() -> Iterator[pd.DataFrame]:
        rest = records()
        while chunk := dict(islice(rest, 256)):
            rows = [{plain(key): value for key, value in row.items()} for row in chunk.values()]
            cells = [[row.get(plain(column)) for column in columns] for row in rows]
            yield pd.DataFrame(cells, index=list(chunk), dtype=object)

    return Table(path, columns, True, chunks)


def _parquet(path: Path) -> Table:
    from enginemill.streams.parquet import parquet_chunks, parquet_columns

    columns = parquet_columns(path)
    return Table(path, columns, True, lambda: parquet_chunks(path, columns))
