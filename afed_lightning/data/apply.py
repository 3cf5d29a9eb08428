"""Reading new rows as a trained model's own rows were read, a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data import readers
from afed_lightning.data.columns.encoding import encode_table
from afed_lightning.data.columns.schema import Pictures, Schema
from afed_lightning.data.dataset import Features
from afed_lightning.data.pictures.albums import Album, Folder, album_at, is_picture
from afed_lightning.data.pictures.layout import NotThisLayout
from afed_lightning.data.pictures.store import Progress, decoded
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.typed import read_frame
from afed_lightning.data.sets import images
from afed_lightning.data.source import Source
from afed_lightning.data.spelling import counted, listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

_CHUNK_CELLS = 1_000_000
_CHUNK_PIXELS = 2**23
_KNOWN_LAYOUTS = ("utkface", "fairface", "celeba")


@dataclass
class Chunk:
    features: Features
    #: False for a picture that cannot be read; its features are zeros.
    usable: np.ndarray
    #: The columns that were asked for, as text. Pictures that no table lists also bring their `file`.
    carried: pd.DataFrame
    notes: list[str]
    #: If labels were asked for: 0, 1, or -1 for none; an index into `schema.groups`, or its length for none;
    #: and the sites' names, if the rows have any.
    label: np.ndarray | None = None
    group: np.ndarray | None = None
    site: np.ndarray | None = None


def read_inputs(
    schema: Schema,
    source: Path | pd.DataFrame,
    *,
    labelled: bool = False,
    carry: Sequence[str] = (),
    progress: Progress | None = None,
) -> Iterator[Chunk]:
    """One row for each input row, in order. There is always a chunk, though it may have no rows."""
    reading = _Reading(schema, labelled, list(carry), progress)
    if not isinstance(source, pd.DataFrame):
        source = readers.existing(source, "The input")
    return reading.pictures(schema.pictures, source) if schema.pictures else reading.table(source)


class _Reading:
    def __init__(self, schema: Schema, labelled: bool, carry: list[str], progress: Progress | None) -> None:
        self.schema, self.labelled, self.carry, self.progress = schema, labelled, carry, progress
        self.needed = {column.name: "an input of the model" for column in schema.inputs}
        if labelled:
            self.needed |= {schema.label: "the label"} | dict.fromkeys(schema.sensitive, "a sensitive column")
        self.needed |= dict.fromkeys(carry, "to be carried through")
        self._said: set[str] = set()
        self._sites: dict[str, str] = {}
        self._done = 0

    def table(self, source: Path | pd.DataFrame) -> Iterator[Chunk]:
        for table in self._tables(source, list(self.needed)):
            self._require(table)
            features, notes = encode_table(self.schema.inputs, table)
            yield self._chunk(table, features, np.ones(len(table), bool), self._unsaid(notes))

    def pictures(self, kind: Pictures, source: Path | pd.DataFrame) -> Iterator[Chunk]:
        if listed := None if isinstance(source, pd.DataFrame) else self._unlisted_pictures(source):
            self.carry = list(dict.fromkeys(["file", *self.carry]))
            yield from self._decode(*listed, kind.size)
            return
        for table in self._tables(source, [kind.column, *self.needed]):
            column = kind.column if kind.column in table else images.path_column(table)
            table.require(column, "the pictures' paths")
            yield from self._decode(table, Folder(Path()), images.paths(table, column), kind.size)

    def _tables(self, source: Path | pd.DataFrame, names: list[str]) -> Iterator[Table]:
        if isinstance(source, pd.DataFrame):
            step = _CHUNK_CELLS // max(source.shape[1], 1)
            yield from (read_frame(source.iloc[start : start + step]) for start in range(0, len(source) or 1, step))
            return
        expected = Expected(names, self.schema.header, self.schema.label, self.schema.sheet)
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

    def _unlisted_pictures(self, path: Path) -> tuple[Table, Album, list[str]] | None:
        """The known set's own layout, a folder or archive of pictures, or one picture. None for a table."""
        album = album_at(path)
        if album and self.schema.source in _KNOWN_LAYOUTS:
            try:
                data = DataConfig(name=cast(Any, self.schema.source), path=str(path))
                known: Source = import_module(f"afed_lightning.data.sets.{data.name}").read(data, 0)
                return known.table, known.album or album, known.pictures
            except NotThisLayout:
                pass
        if is_picture(path.name) and not album:
            album, names = Folder(path.parent), [path.name]
        elif album and album.pictures and not self._lists_its_pictures(path):
            names = album.pictures
        else:
            return None
        if self.labelled:
            raise InputError(f"{path} holds pictures but no labels. Give a table with their paths and labels.")
        return Table.of(str(path), ["file"], [pa.array(names)]), album, names

    def _lists_its_pictures(self, path: Path) -> bool:
        """Whether this is a folder of site files that keeps their pictures too."""
        if self.schema.pictures is None or not path.is_dir():
            return False
        column = self.schema.pictures.column
        try:
            return column in next(readers.stream(path, Expected([column], self.schema.header)))
        except InputError:
            return False

    def _decode(self, table: Table, album: Album, names: list[str], size: int) -> Iterator[Chunk]:
        self._require(table)
        step, total = _CHUNK_PIXELS // size**2, self._done + len(names)
        for start in range(0, len(names) or 1, step):
            part = names[start : start + step]
            pixels, usable = np.zeros((len(part), size, size, 3), np.uint8), np.zeros(len(part), bool)
            for position, _, picture in decoded(album, part, size):
                pixels[position], usable[position] = picture, True
            self._done += len(part)
            if self.progress:
                self.progress("Decoding pictures", self._done, total)
            broken = [Path(part[i]).name for i in np.flatnonzero(~usable)]
            notes = [f"{counted(len(broken), 'picture')} cannot be read: {listing(broken)}."] * bool(broken)
            rows = np.arange(len(table))
            yield self._chunk(table.take((rows >= start) & (rows < start + step)), pixels, usable, notes)

    def _require(self, table: Table) -> None:
        for name, purpose in self.needed.items():
            table.require(name, purpose)

    def _unsaid(self, notes: list[str]) -> list[str]:
        """Those that no earlier chunk had, apart from the examples after the colon."""
        fresh = [note for note in notes if note.partition(": ")[0] not in self._said]
        self._said.update(note.partition(": ")[0] for note in notes)
        return fresh

    def _chunk(self, table: Table, features: Features, usable: np.ndarray, notes: list[str]) -> Chunk:
        carried = pd.DataFrame({name: table.text(name) for name in self.carry}, pd.RangeIndex(len(table)))
        chunk = Chunk(features, usable, carried, notes)
        if self.labelled:
            schema = self.schema
            chunk.label = schema.outcome.read(table[schema.label])
            chunk.group, new = schema.grouping.read(table)
            chunk.site = self._site_names(table)
            if new.any():
                example = " & ".join(table[name].cell(int(new.argmax())) for name in schema.sensitive)
                notes += self._unsaid(
                    [f"Rows of groups that training did not have count towards no gap: {example!r} is one."]
                )
        return chunk

    def _site_names(self, table: Table) -> np.ndarray | None:
        site = self.schema.site
        if site and any(name_key(site) in file.keys for file in table.files):
            column = table[site]
            spellings = zip(column.keys, column.text.to_pylist(), strict=True)
            return np.array([key and self._sites.setdefault(key, text) for key, text in spellings], object)[
                column.codes
            ]
        if table.files[0].site is None:
            return None
        return np.array([file.site for file in table.files], object)[table.origin]
