"""Cells as they were read, from one file or many, before anything is known about their meaning."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from afed_lightning.data.spelling import listing, name_key, value_key
from afed_lightning.errors import InputError, nearest


class MissingColumn(InputError):
    """A real site may tell the server its `column`, but not its message, which names a file and its other columns."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class File:
    """A file or a DataFrame that some of a table's rows come from."""

    #: What messages call it.
    name: str
    #: The keys of the columns that it has.
    keys: frozenset[str]
    #: The site that it stands for, in a folder of one file a site.
    site: str | None = None
    #: For each column that was numbered because its name came again, the key of the first of that name.
    namesakes: dict[str, str] = field(default_factory=dict)
    #: What its rows' positions count. A text file has lines, and a typed one only rows.
    counts_in: Literal["line", "row"] = "row"


@dataclass(frozen=True)
class Column:
    """Each distinct cell once, so that it is parsed once, and which of them each row holds."""

    name: str
    #: Text, or float64 where the source was typed.
    distinct: pa.Array
    codes: np.ndarray
    table: "Table"

    @cached_property
    def text(self) -> pa.Array:
        return pc.utf8_trim_whitespace(self.distinct.cast(pa.string()).fill_null(""))

    @cached_property
    def keys(self) -> list[str]:
        return [value_key(text) for text in self.text.to_pylist()]

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """How many of these rows hold each distinct cell."""
        return np.bincount(self.codes[rows], minlength=len(self.distinct))

    def lookup(self, number: Callable[[str], int]) -> np.ndarray:
        """For each row, the number that its key stands for."""
        return np.array([number(key) for key in self.keys], dtype=np.int64)[self.codes]

    def spellings(self, rows: np.ndarray) -> list[str]:
        """The distinct cells of these rows."""
        return self.text.take(np.unique(self.codes[rows])).to_pylist()

    def cell(self, row: int | np.integer) -> str:
        return self.text[self.codes[row]].as_py()


@dataclass(frozen=True)
class Table:
    """Columns of cells, with the file and the line that each row came from."""

    #: Columns by key, and the name that each key had in the first file.
    cells: dict[str, pa.ChunkedArray]
    names: dict[str, str]
    files: list[File]
    #: For each row, its index into `files`, and its line or row there, from 1.
    origin: np.ndarray
    position: np.ndarray
    #: Which rows of `cells` are still in; None for all. Taking rows copies no cells.
    kept: np.ndarray | None = None
    #: Sentences on what the reader passed over, for the user.
    notes: list[str] = field(default_factory=list)
    #: Whether each cell is read on its own, so that no row changes how another is read. Differential privacy needs it.
    isolated: bool = False

    @classmethod
    def of(
        cls, name: str, header: Sequence[str], arrays: Sequence[pa.Array], lines: np.ndarray | None = None
    ) -> "Table":
        """One file's columns, and its rows' lines. A repeated name is numbered as pandas does it: `age`, `age.1`."""
        names: dict[str, str] = {}
        namesakes: dict[str, str] = {}
        repeats: Counter[str] = Counter()
        for title in header:
            unique, key = title, name_key(title)
            while name_key(unique) in names:
                repeats[key] += 1
                unique = f"{title}.{repeats[key]}"
            names[name_key(unique)] = unique
            if unique != title:
                namesakes[name_key(unique)] = key
        cells = {key: pa.chunked_array([array]) for key, array in zip(names, arrays, strict=True)}
        rows = len(arrays[0]) if arrays else 0
        file = File(name, frozenset(names), None, namesakes, "row" if lines is None else "line")
        position = np.arange(1, rows + 1) if lines is None else lines[:rows]
        return cls(cells, names, [file], np.zeros(rows, np.int32), position.astype(np.int32))

    @classmethod
    def join(cls, tables: Sequence["Table"]) -> "Table":
        """Tables one under the other. A column that one lacks is empty there."""
        names = {key: name for table in reversed(tables) for key, name in table.names.items()}
        starts = np.cumsum([0] + [len(table.files) for table in tables], dtype=np.int32)
        return cls(
            {key: _stack([table.raw(key) for table in tables]) for key in names},
            {**tables[0].names, **names},
            [file for table in tables for file in table.files],
            np.concatenate([table.origin + start for table, start in zip(tables, starts, strict=False)]),
            np.concatenate([table.position for table in tables]),
            notes=[note for table in tables for note in table.notes],
        )

    def __len__(self) -> int:
        return len(self.origin)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self.cells

    def __getitem__(self, name: str) -> Column:
        key = name_key(name)
        encoded = self.raw(key).dictionary_encode(null_encoding="encode").combine_chunks()
        return Column(self.names.get(key, name), encoded.dictionary, encoded.indices.to_numpy(), self)

    def raw(self, key: str) -> pa.ChunkedArray:
        if key not in self.cells:
            return pa.chunked_array([pa.nulls(len(self), pa.string())])
        return self.cells[key] if self.kept is None else self.cells[key].take(self.kept)

    def text(self, name: str) -> list[str]:
        """A column as it was written."""
        return self.raw(name_key(name)).cast(pa.string()).fill_null("").to_pylist()

    def rows_with(self, name: str) -> np.ndarray:
        """Which rows come from a file that has this column."""
        return np.array([name_key(name) in file.keys for file in self.files])[self.origin]

    def take(self, mask: np.ndarray) -> "Table":
        if mask.all():
            return self
        kept = np.flatnonzero(mask) if self.kept is None else self.kept[mask]
        return replace(self, origin=self.origin[mask], position=self.position[mask], kept=kept)

    def locate(self, row: int | np.integer) -> str:
        """Where a row is, for a message: `loans.csv, line 17`."""
        file = self.files[self.origin[row]]
        return f"{file.name}, {file.counts_in} {self.position[row]}"

    def after(self, rows: int) -> "Table":
        """The same piece of a typed source, which this many rows precede."""
        return replace(self, position=self.position + rows)

    def at_site(self, site: str | None) -> "Table":
        """The table of one file, which stands for this site."""
        return replace(self, files=[replace(self.files[0], site=site)])

    def with_column(self, name: str, cells: pa.Array) -> "Table":
        """With one more column in every file. No row may have been taken out yet."""
        key = name_key(name)
        files = [replace(file, keys=file.keys | {key}) for file in self.files]
        return replace(
            self, cells=self.cells | {key: pa.chunked_array([cells])}, names=self.names | {key: name}, files=files
        )

    def to_pandas(self) -> pd.DataFrame:
        """The cells for a user's code, with columns of plain numbers as numbers."""
        frame = pd.DataFrame({name: self.raw(key).to_pandas() for key, name in self.names.items()})
        for name in frame:
            with suppress(ValueError):
                frame[name] = pd.to_numeric(frame[name])
        return frame

    def as_one(self) -> "Table":
        """Its pieces as one file, under the first one's name."""
        return replace(self, files=self.files[:1], origin=0 * self.origin)

    def without_files(self, files: set[int]) -> "Table":
        return replace(self, files=[file for i, file in enumerate(self.files) if i not in files])

    @cached_property
    def copies(self) -> dict[str, str]:
        """For each column that repeats another, the other's key.

        Those are the later columns of one name, and any `sex.1` that pandas has numbered and that equals `sex`.
        """
        numbered = {key: match[1] for key in self.cells if (match := re.fullmatch(r"(.+)\.\d+", key))}
        equal = {key: first for key, first in numbered.items() if first in self.cells and self.agree(key, first)}
        return equal | {key: first for file in self.files for key, first in file.namesakes.items()}

    def require(self, name: str, purpose: str, beside: Collection[str] = ()) -> None:
        """Refuse unless every file has this column, and no different one of its name.

        A format 1 model may have taken both, as `age` and `age.1`. Then the second is among the names `beside`.
        """
        key = name_key(name)
        namesakes: dict[str, File] = {}
        for file in self.files:
            if key not in file.keys:
                present = [title for other, title in self.names.items() if other in file.keys]
                hint = nearest(name, present) or f" Its columns are {listing(present, 12)}."
                raise MissingColumn(f"{file.name} has no column {name!r} ({purpose}).{hint}", name)
            if file.namesakes:
                namesakes |= {other: file for other, first in file.namesakes.items() if first == key}
        for other, file in namesakes.items():
            if other not in map(name_key, beside) and not self.agree(other, key):
                titles = f"{self.names[key]!r} and {self.names[other].rpartition('.')[0]!r}"
                raise InputError(
                    f"{file.name} has two different columns that cannot be told apart by name: {titles}. Rename one."
                )

    def agree(self, copy: str, first: str) -> bool:
        """Whether two columns hold the same values, in the files that have the copy."""
        rows = self.rows_with(copy)
        one, other = (np.array(column.keys, object)[column.codes[rows]] for column in (self[copy], self[first]))
        return np.array_equal(one, other)


def _stack(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    if len({part.type for part in parts}) > 1:
        # Typed numbers join text. 1.234 gains a zero, so that it cannot be taken for 1234.
        padded = partial(pc.replace_substring_regex, pattern=r"^(-?\d{1,3}\.\d{3})$", replacement=r"\10")
        parts = [part if part.type == pa.string() else padded(part.cast(pa.string())) for part in parts]
    chunks = [chunk for part in parts for chunk in part.chunks]
    # Each chunk costs time in every later step, and thousands of sites bring one each.
    if len(chunks) > 100 and sum(map(len, chunks)) < 2**21:
        return pa.chunked_array([pa.concat_arrays(chunks)])
    return pa.chunked_array(chunks, parts[0].type)
