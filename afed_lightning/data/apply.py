"""Reading new rows as a trained model's own rows were read, a chunk at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data import readers, sets
from afed_lightning.data.columns.encoding import Categorical, Encoded, Input, Numeric, TableFeatures, unreadable
from afed_lightning.data.columns.groups import Grouping
from afed_lightning.data.columns.schema import Pictures, Schema
from afed_lightning.data.columns.weights import read_base
from afed_lightning.data.dataset import Features
from afed_lightning.data.images.containers import Container, Folder, container_at, is_image
from afed_lightning.data.images.store import Progress, decoded
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.typed import as_frame, read_frame
from afed_lightning.data.sets import images
from afed_lightning.data.sets.images import LABEL, NotThisLayout
from afed_lightning.data.spelling import counted, listing, name_key
from afed_lightning.data.table import Column, MissingColumn, Table
from afed_lightning.errors import InputError

#: A path, or a table in memory: a pandas or polars DataFrame, a dict or a list of dicts.
Rows: TypeAlias = pd.DataFrame | str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Source: TypeAlias = pd.DataFrame | Path

_CHUNK_CELLS = 1_000_000
_CHUNK_PIXELS = 2**23
#: A number is far out when it lies beyond the training range by this many times that range's width.
_FAR = 3
_KNOWN_LAYOUTS = ("utkface", "fairface", "celeba", "cifar10")


@dataclass
class Chunk:
    """Some consecutive rows of a source, encoded for a model."""

    table: Table
    features: Features
    #: False for an image that cannot be read; its features are zeros.
    usable: np.ndarray
    #: The columns that were asked for, as text. Images that no table lists also bring their `file`.
    carried: pd.DataFrame
    #: What the user should know. Those on a table's inputs come with its last chunk.
    notes: list[str]
    #: If labels were asked for: the class's index, or -1 for none; and the group's, or their number for none.
    label: np.ndarray | None = None
    group: np.ndarray | None = None
    #: If labels or sites were asked for: the sites' names, if the rows have any.
    site: np.ndarray | None = None
    #: If labels were asked for, and the schema and the rows have these columns: as in `LocalDataset`.
    weights: np.ndarray | None = None
    strata: np.ndarray | None = None


def source_of(rows: Rows) -> Source:
    """A path that exists, or a pandas DataFrame."""
    return readers.existing(Path(rows), "The input") if isinstance(rows, str | os.PathLike) else as_frame(rows)


def read_tables(source: Source, expected: Expected) -> Iterator[Table]:
    """At least one table, each of bounded size."""
    if isinstance(source, pd.DataFrame):
        step = _CHUNK_CELLS // max(source.shape[1], 1)
        for start in range(0, len(source) or 1, step):
            yield read_frame(source.iloc[start : start + step], format=expected.format).after(start)
        return
    # Thousands of small site files are encoded together.
    waiting: list[Table] = []
    cells = 0
    for piece in readers.stream(source, expected):
        waiting.append(piece)
        cells += len(piece) * len(piece.cells)
        if cells > _CHUNK_CELLS / 2:
            yield Table.join(waiting)
            waiting, cells = [], 0
    if waiting:
        yield Table.join(waiting)


def only_columns(tables: Iterable[Table], needed: Mapping[str, str]) -> Table:
    """All rows, with just these columns. `needed` says what each is for."""
    narrow = []
    for table in tables:
        for name, purpose in needed.items():
            table.require(name, purpose)
        keys = {name_key(name) for name in needed}
        cells, names = {key: table.raw(key) for key in keys}, {key: table.names[key] for key in keys}
        narrow.append(replace(table, cells=cells, names=names, kept=None))
    return Table.join(narrow)


def read_inputs(
    schema: Schema,
    rows: Rows,
    *,
    labelled: bool = False,
    sited: bool = False,
    carry: Sequence[str] = (),
    progress: Progress | None = None,
    sheet: str | None = None,
    isolated: bool = False,
) -> Iterator[Chunk]:
    """One row for each input row, in order. There is always a chunk, though it may have no rows.

    Args:
        schema: The model's.
        rows: A path, or a table in memory.
        labelled: Whether to read labels, groups, sites, weights and strata too.
        sited: Whether to read the sites.
        carry: Columns to pass through as text.
        progress: Is told how far the images have been decoded.
        sheet: The sheet of a workbook, in place of the one that the model was trained on.
        isolated: Whether no row may change how another is read, as differential privacy needs.
    """
    reading, source = _Reading(schema, labelled, sited, list(carry), progress, sheet, isolated), source_of(rows)
    return reading.images(schema.pictures, source) if schema.pictures else reading.table(source)


@dataclass
class Membership:
    """Reads each row's group and site from the chunks of one source."""

    grouping: Grouping
    site_column: str | None
    _spellings: dict[str, str] = field(default_factory=dict)
    _noted: bool = False

    def groups(self, table: Table) -> tuple[np.ndarray, list[str]]:
        """With a note the first time that a row's group is new."""
        group, new = self.grouping.read(table)
        if self._noted or not new.any():
            return group, []
        self._noted = True
        example = " & ".join(table[part.column].cell(int(new.argmax())) for part in self.grouping.attributes)
        return group, [f"Rows of groups that are not known count towards no gap: {example!r} is one."]

    def sites(self, table: Table) -> np.ndarray | None:
        """From the site's column, or else from the names of a folder's files."""
        if self.site_column and any(name_key(self.site_column) in file.keys for file in table.files):
            column = table[self.site_column]
            spellings = zip(column.keys, column.text.to_pylist(), strict=True)
            names = [key and self._spellings.setdefault(key, text) for key, text in spellings]
            return np.array(names, object)[column.codes]
        if table.files[0].site is None:
            return None
        return np.array([file.site for file in table.files], object)[table.origin]


@dataclass
class _Reading:
    schema: Schema
    labelled: bool
    sited: bool
    carry: list[str]
    progress: Progress | None
    sheet: str | None
    isolated: bool

    def __post_init__(self) -> None:
        schema, carry = self.schema, self.carry
        self.needed = {column.name: "an input of the model" for column in schema.inputs}
        self.needed |= {schema.base.name: "model.base"} if schema.base else {}
        self.needed |= dict.fromkeys(carry, "to be carried through")
        self._membership = Membership(schema.grouping, schema.site)
        self._done = 0
        self._optional: dict[str, bool] = {}

    def table(self, source: Source) -> Iterator[Chunk]:
        reader, tables = InputReader(self.schema.inputs, self.schema.base), self._tables(source)
        table: Table | None = next(tables)
        while table is not None:
            self._require(table)
            chunk = self._chunk(table, reader.encode(table), np.ones(len(table), bool), [])
            if (table := next(tables, None)) is None:
                chunk.notes += reader.notes()
            yield chunk

    def images(self, kind: Pictures, source: Source) -> Iterator[Chunk]:
        if listed := None if isinstance(source, pd.DataFrame) else self._unlisted_images(source):
            self.carry = list(dict.fromkeys(["file", *self.carry]))
            yield from self._decode(*listed, kind)
            return
        for table in self._tables(source, kind.column):
            column = kind.column if kind.column in table else images.path_column(table)
            table.require(column, "the images' paths")
            yield from self._decode(table, Folder(Path()), images.paths(table, column), kind)

    def _tables(self, source: Source, *also: str) -> Iterator[Table]:
        schema, names = self.schema, [*also, *self.needed, *(self.schema.sensitive if self.labelled else [])]
        expected = Expected(names, schema.header, schema.label, self.sheet, schema.format, schema.sheet)
        return (replace(table, isolated=self.isolated) for table in read_tables(source, expected))

    def _unlisted_images(self, path: Path) -> tuple[Table, Container, list[str]] | None:
        """The known set's own layout, a folder or archive of images, or one image. None for a table."""
        container = container_at(path)
        by_class = self.labelled and self.schema.label == LABEL and not self._lists_its_images(path)
        if container and (self.schema.source in _KNOWN_LAYOUTS or (by_class and container.images)):
            try:
                data = DataConfig(name=cast(Any, self.schema.source), path=str(path))
                known = sets.read(data, 0)
                return known.table, known.container or container, known.pictures
            except NotThisLayout:
                pass
        if is_image(path.name) and not container:
            container, names = Folder(path.parent), [path.name]
        elif container and container.images and not self._lists_its_images(path):
            names = container.images
        else:
            return None
        if self.labelled:
            raise InputError(f"{path} holds images but no labels or groups. Give a table with their paths and those.")
        return Table.of(str(path), ["file"], [pa.array(names)]), container, names

    def _lists_its_images(self, path: Path) -> bool:
        """Whether this is a folder of site files that keeps their images too."""
        if self.schema.pictures is None or not path.is_dir():
            return False
        column = self.schema.pictures.column
        try:
            return column in next(readers.stream(path, Expected([column], self.schema.header)))
        except InputError:
            return False

    def _decode(self, table: Table, container: Container, names: list[str], kind: Pictures) -> Iterator[Chunk]:
        self._require(table)
        step, total = _CHUNK_PIXELS // kind.size**2, self._done + len(names)
        for start in range(0, len(names) or 1, step):
            part = names[start : start + step]
            pixels, usable = np.zeros((len(part), kind.size, kind.size, 3), np.uint8), np.zeros(len(part), bool)
            for position, _, image in decoded(container, part, kind.size, kind.levels):
                pixels[position], usable[position] = image, True
            self._done += len(part)
            if self.progress:
                self.progress("Decoding images", self._done, total)
            broken = [Path(part[i]).name for i in np.flatnonzero(~usable)]
            notes = [f"{counted(len(broken), 'image')} cannot be read: {listing(broken)}."] if broken else []
            rows = np.arange(len(table))
            yield self._chunk(table.take((rows >= start) & (rows < start + step)), pixels, usable, notes)

    def _require(self, table: Table) -> None:
        for name, purpose in self.needed.items():
            table.require(name, purpose, self.needed)

    def _chunk(self, table: Table, features: Features, usable: np.ndarray, notes: list[str]) -> Chunk:
        carried = pd.DataFrame({name: table.text(name) for name in self.carry}, pd.RangeIndex(len(table)))
        chunk = Chunk(table, features, usable, carried, [*table.notes, *notes])
        if self.labelled:
            chunk.label = self.schema.outcome.read(table[self.schema.label])
            chunk.group, new = self._membership.groups(table)
            chunk.notes += new
            if (weight := self.schema.weight) and self._has(chunk, weight.column, "data.weight"):
                chunk.weights = weight.read(table)
            if (control := self.schema.control) and self._has(chunk, control.column, "data.control"):
                chunk.strata = control.strata(table)
        if self.labelled or self.sited:
            chunk.site = self._membership.sites(table)
        return chunk

    def _has(self, chunk: Chunk, column: str, key: str) -> bool:
        """Whether the source has a column that evaluation can do without. Either all its files have it, or none."""
        if self._optional.setdefault(column, column in chunk.table) or column in chunk.table:
            chunk.table.require(column, key)
            if not self._optional[column]:
                raise MissingColumn(f"Only some of the files have the column {column!r} ({key}).", column)
            return True
        chunk.notes.append(f"The rows have no column {column!r}, so they are evaluated without {key}.")
        return False


class InputReader:
    """Encodes the chunks of one source, and notes once for each column what training did not prepare the model for."""

    def __init__(self, inputs: Sequence[Input], base: Numeric | None) -> None:
        self.inputs, self.base = inputs, base
        self._notes: dict[str, str] = {}
        self._filled: set[str] = set()
        self._rows = 0

    def encode(self, table: Table) -> TableFeatures:
        encoded, empty = [], np.full(len(table), self.base is None)
        for fitted in self.inputs:
            column = table[fitted.name]
            cells, missing = (
                self._numbers(fitted, column) if isinstance(fitted, Numeric) else self._categories(fitted, column)
            )
            encoded.append(cells)
            empty &= missing
            if not missing.all():
                self._filled.add(fitted.name)
        if empty.any():
            sentence = "Some rows have no value for any input, so their predictions say nothing about them"
            self._notes.setdefault(sentence, f"row {self._rows + empty.argmax() + 1:,} is the first")
        self._rows += len(table)
        return TableFeatures(self.inputs, encoded, read_base(self.base, table) if self.base else None)

    def notes(self) -> list[str]:
        """On all rows so far."""
        empty = [fitted.name for fitted in self.inputs if fitted.name not in self._filled and self._rows]
        notes = [f"{name!r} is empty in every row, and is taken as missing." for name in empty]
        return notes + [f"{sentence}: {examples}." for sentence, examples in self._notes.items()]

    def _numbers(self, fitted: Numeric, column: Column) -> tuple[Encoded, np.ndarray]:
        notation, low, high = fitted.notation, fitted.edges[0], fitted.edges[-1]
        values = notation.read(column)
        self._note(column, unreadable(column, values), f"cells with no {notation.type} to read, taken as missing")
        reach, span = _FAR * (high - low), f"{notation.show(low)} to {notation.show(high)}"
        far = (values < low - reach) | (values > high + reach)
        self._note(column, far, f"{notation.type}s far outside the training range of about {span}")
        return fitted.encode(values), np.isnan(values)

    def _categories(self, fitted: Categorical, column: Column) -> tuple[Encoded, np.ndarray]:
        new, missing = fitted.slot(column) == np.arange(fitted.slots)[-2:, None]
        self._note(column, new, "categories that were rare or absent in training, and count for nothing")
        return fitted.encode(column), missing

    def _note(self, column: Column, rows: np.ndarray, what: str) -> None:
        sentence = f"{column.name!r} has {what}"
        if sentence not in self._notes and rows.any():
            self._notes[sentence] = listing(column.spellings(rows))
