"""A site's handlers for the requests about single columns. Errors that quote a cell are raised here, and stay here."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from annotated_types import Gt, Interval, MaxLen
from typing_extensions import TypedDict

from afed_lightning.config import DataConfig
from afed_lightning.data import limits, requests
from afed_lightning.data.cells.dates import POSIX_LAST_YEAR, read_dates, year_counts
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.cells.numbers import Readings, blanks, percentages, read_numbers
from afed_lightning.data.columns import sketch
from afed_lightning.data.columns.context import MOST_VALUES
from afed_lightning.data.columns.groups import Grouping
from afed_lightning.data.columns.inference import ENOUGH_ROWS, ID_NAME, MOST_NAMED_CODES
from afed_lightning.data.columns.label import places_among
from afed_lightning.data.columns.quantities import FIXES, classify
from afed_lightning.data.columns.values import Buckets, bucket_of, hashes_of, symbols_of
from afed_lightning.data.columns.weights import Weight, digit_sums
from afed_lightning.data.placement.rows import RowTable
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError
from afed_lightning.federation.arguments import Array, BadRequest, ColumnName, Like
from afed_lightning.federation.requests import Response
from afed_lightning.terminal import printable

#: Columns that differ nearly always do so within this many rows, which spares comparing the rest.
_FIRST_ROWS = 64
#: A standard score counts up to this size, so that a column's moments do not give away one extreme row.
_FAR = 50
#: Of all possible hashes, the most whose values a site names in one column and job. Common values take far fewer.
_MOST_NAMED = 1 / 32
#: A label in under this share of a site's rows is a stray cell.
_STRAY = 0.02

NotationJson = Annotated[dict[str, Any], Like(Notation)]
GroupingJson = Annotated[dict[str, Any], Like(Grouping)]
LabelKeys = Annotated[list[str], MaxLen(100)]


class Intervals(TypedDict):
    notation: NotationJson
    grid: Annotated[np.ndarray, Array(float, None)]


class Moments(TypedDict):
    notation: NotationJson
    centre: float
    scale: Annotated[float, Gt(0)]


class ColumnStatistics:
    """A part for `Dispatcher` that handles `requests.FOR_OUTCOMES`, and the other requests about single columns.

    Args:
        name: The worker's name, such as `rank 1`. At a real site it is the site's.
        real: Whether all rows are one real site's. It then names no rare value, and hashes no identifier.
    """

    def __init__(self, *, name: str, real: bool = False) -> None:
        self.name, self.real = name, real
        self.named: dict[str, set[tuple[int, int]]] = {}

    def look_at(self, rows: RowTable, data: DataConfig) -> None:
        """Respond for these rows from now on."""
        self.rows, self.data = rows, data

    def warn(self, warning: str) -> None:
        """Tell the people at this site something that does not leave it."""
        print(f"Warning: {printable(warning)}", file=sys.stderr, flush=True)

    def column(self, name: str) -> Column:
        column = self.rows.columns.get(name) or self.rows.table[self._allowed(name)]
        if len(column.distinct) <= limits.CATEGORIES:
            self.rows.columns[name] = column
        return column

    def grouping(self, stored: dict[str, Any]) -> Grouping:
        for attribute in stored["attributes"]:
            self._allowed(attribute["column"])
        return Grouping.from_json(stored)

    def sources(self) -> tuple[list[str], np.ndarray]:
        """The sites that the data names, or else its files, and each row's index into them. One name may be empty."""
        table, site = self.rows.table, self.data.site
        if self.real:
            return [self.name], np.zeros(len(table), np.int64)
        keys = texts = [file.site or Path(file.name).name for file in table.files]
        index = table.origin
        if site and site in table:
            column = self.column(site)
            limits.check(len(column.distinct), 2 * limits.SITES, "values", repr(column.name), "Is it the site?")
            index = np.where(table.rows_with(site), len(keys) + column.codes, index)
            keys, texts = keys + column.keys, texts + column.text.to_pylist()
        _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
        return [keys[i] and texts[i] for i in first], merged[index]

    def _allowed(self, name: str) -> str:
        data, key = self.data, name_key(name)
        if key not in self._outcomes() and key not in map(name_key, filter(None, [data.site, data.time, data.weight])):
            if key in map(name_key, data.drop):
                raise InputError(f"The server asked about the column {name!r}, which data.drop keeps out.")
            if key == name_key(data.unit or ""):
                raise BadRequest(f"The column {name!r} is data.unit, whose values never leave a site.")
        return name

    def _outcomes(self) -> set[str]:
        return {name_key(name) for name in (self.data.label, *self.data.sensitive, self.data.control) if name}

    def numbers(self, name: str, notation: Notation, *, keep: bool = True) -> np.ndarray:
        """Each row's number or date, NaN if it has none. `keep` holds them for the next request."""
        under, values = self.rows.parsed.pop(name, (None, None))
        if values is None or not (under == notation or (under is None and notation.type == "number")):
            under, values = notation, notation.read(self.column(name), guess=not self.data.format_1)
        if keep:
            self.rows.parsed[name] = under, values
        return values

    def describe_cells(self, columns: list[ColumnName], training: bool) -> Response:
        kinds, rows = {}, self._among(training)
        for name in columns:
            column = self.column(name)
            numbers = read_numbers(column)
            all_numbers = numbers.readable.all() or (numbers.readable | blanks(column)).all()
            counts = column.counts(rows)
            flags = classify(numbers, None if all_numbers else self._dates(column))
            kinds[name] = np.array([counts @ flag for flag in flags])
            if 2 * numbers.readable.sum() > len(counts) and not (numbers.ambiguous.any() or percentages(column).any()):
                self.rows.parsed[name] = None, numbers.values(False)
        return {"kinds": kinds}

    def inspect_columns(self, columns: list[ColumnName], described: list[ColumnName], originals: list[str]) -> Response:
        """In `differs`, the last entry is for the column that has the same name, if there is one."""
        table, response = self.rows.table, self.describe_cells(described, training=True)
        head, differs = table.take(np.arange(len(table)) < _FIRST_ROWS), {}
        for name in map(self._allowed, columns):
            same = [head.agree(name, other) and table.agree(name, other) for other in map(self._allowed, originals)]
            differs[name] = 1 - np.array([*same, name_key(name) in table.copies], np.int64)
        return response | {"differs": differs, "identifies": {name: self._identifies(name) for name in columns}}

    def _identifies(self, name: str) -> np.ndarray:
        """Its filled training rows: all, those if most have a value of their own, and those if it numbers them."""
        rows, (_, numbers) = self.rows, self.rows.parsed.get(name, (None, None))
        if numbers is not None:
            # A column of numbers is not hashed, so its many values need not be told apart.
            present = numbers[rows.counted & ~np.isnan(numbers)]
            dense = (
                len(present) >= ENOUGH_ROWS and np.ptp(present) + 1 <= 1.1 * len(present) and not (present % 1).any()
            )
            if dense and len(pd.unique(present)) == len(present):
                return np.full(3, rows.training.sum())
            if len(present) >= 0.95 * rows.counted.sum():
                return np.array([rows.training.sum(), 0, 0])
        filled, distinct = self._variety(self.column(name), rows.training)
        unique = distinct > filled / 2 and (distinct > limits.CODES or distinct == filled)
        named_so = ID_NAME.search(name) and distinct > MOST_NAMED_CODES
        return np.array([filled, filled if unique or named_so else 0, 0])

    def _variety(self, column: Column, among: np.ndarray) -> tuple[int, int]:
        """The filled cells among these rows, where a unit's repeats count once, and the distinct ones."""
        rows = among & ~blanks(column)[column.codes]
        codes, unit = column.codes[rows], self.rows.unit
        filled = len(codes) if unit is None else len(pd.unique(unit[rows] ^ codes.astype(np.uint64)))
        return filled, int(np.count_nonzero(np.bincount(codes)))

    def _categories(self, name: str) -> Column:
        """A column to hash or name. At a real site an identifier reads as empty, whatever the job says."""
        column = self.column(name)
        # Under differential privacy the noise hides it, and no row may change how the others are read.
        if not self.real or column.table.isolated:
            return column
        filled, distinct = self._variety(column, self.rows.counted)
        measurement = name_key(name) in self._outcomes() and read_numbers(column).readable.mean() > 0.5
        if filled < ENOUGH_ROWS or distinct <= 0.9 * filled or measurement:
            return column
        if name_key(name) in self._outcomes():
            raise BadRequest(f"The column {name!r} looks like an identifier, whose values never leave a site.")
        return replace(column, distinct=pa.array([""]), codes=0 * column.codes)

    def inspect_quantities(
        self, columns: dict[ColumnName, NotationJson], undecided: list[str], training: bool
    ) -> Response:
        numbers, years, rows = {}, {}, self._among(training)
        for name, stored in columns.items():
            notation = Notation(**stored)
            if name in undecided and (notation.type == "date" or name not in self.rows.parsed):
                readings = (self._dates if notation.type == "date" else read_numbers)(self.column(name))
                readings.values(None, FIXES[notation.type])
            if notation.type == "date":
                years[name] = year_counts(self.column(name), rows)
                continue
            values = self.numbers(name, notation)
            present = self.rows.counted & ~np.isnan(values)
            fractions, repeats = np.count_nonzero(values[present & rows] % 1), 0
            if not fractions:
                repeats = present.sum() - len(pd.unique(values[present] + 1j * self.rows.site[present]))
            numbers[name] = np.array([fractions, repeats, present.sum()])
        return {"numbers": numbers, "years": years}

    def count_intervals(self, columns: dict[ColumnName, Intervals]) -> Response:
        counts, rows = {}, self.rows.training
        for name, asked in columns.items():
            ordered = np.sort(self.numbers(name, Notation(**asked["notation"]))[rows])
            counts[name] = np.append(np.diff(np.searchsorted(ordered, np.sort(asked["grid"]))), np.isnan(ordered).sum())
        return {"counts": counts}

    def sum_moments(self, columns: dict[ColumnName, Moments]) -> Response:
        moments, unit = {}, requests.SUM_MOMENTS.fields["moments"].unit
        for name, asked in columns.items():
            values = self.numbers(name, Notation(**asked["notation"]))[self.rows.training]
            score = np.clip((values[~np.isnan(values)] - asked["centre"]) / asked["scale"], -_FAR, _FAR)
            # Rounding each row makes the sum the same however the rows are spread over workers.
            moments[name] = np.rint(np.array([score, score**2]) / unit).astype(np.int64).sum(axis=1)
        return {"moments": moments}

    def sum_weights(self, weight: Annotated[dict[str, Any], Like(Weight)], training: bool) -> Response:
        weights = Weight(self._allowed(weight["column"]), Notation(**weight["notation"])).read(self.rows.table)
        return {"sums": digit_sums(weights[self._among(training)])}

    def admit_sum_weights(self, weight: dict[str, Any], **_: Any) -> None:
        if name_key(weight["column"]) != name_key(self.data.weight or ""):
            raise BadRequest("The job has another data.weight, or none.")

    def sketch_numbers(self, columns: dict[ColumnName, NotationJson], centres: dict[str, float]) -> Response:
        if self.real:
            raise InputError("data.quantiles sketch shows a site's own values, so it is for simulation only.")
        counted, sketches = self.rows.counted, {}
        site, training = self.rows.site[counted], self.rows.training[counted]
        for name, stored in columns.items():
            values = self.numbers(name, Notation(**stored))[counted]
            sketches[name] = sketch.summarise(values, site, training, centres.get(name, 0.0))
        return {"sketches": {self.name: sketches}}

    def count_hashes(
        self, columns: Buckets, parts: Annotated[int, Interval(ge=1, le=2**16)], training: bool
    ) -> Response:
        counts = {}
        for name, buckets in columns.items():
            column = self._categories(name)
            rows, hashes = column.counts(self._among(training)), hashes_of(column.keys)
            bucket = bucket_of(column.keys, **buckets)
            cell = bucket * parts + (hashes // np.uint64(buckets["modulus"]) % np.uint64(parts)).astype(int)
            filled = np.bincount(cell[bucket >= 0], rows[bucket >= 0], len(buckets["residues"]) * parts)
            counts[name] = np.append(filled, rows @ [not key for key in column.keys]).astype(np.int64)
        return {"counts": counts}

    def admit_count_hashes(self, columns: Buckets, **_: Any) -> None:
        for buckets in columns.values():
            residues = buckets["residues"]
            if len(np.unique(residues[residues < buckets["modulus"]])) < len(residues):
                raise BadRequest("Its residues must differ, and be less than their modulus.")

    def name_values(self, columns: Buckets, training: bool) -> Response:
        common, rare = {}, {}
        for name, buckets in columns.items():
            keys, names, rows = self._values(name, training)
            asked, held = bucket_of(keys, **buckets) >= 0, (rows > 0) & (keys != "")
            common[name] = sorted({*names[held & asked]})
            rare[name] = [] if training else sorted({*names[held & ~asked]})
        return {"common": {self.name: common}, "rare": {} if self.real else {self.name: rare}}

    def admit_name_values(self, columns: Buckets, **_: Any) -> None:
        """The cap is on all of a job's requests together, so a column cannot be read out a slice at a time."""
        self.admit_count_hashes(columns)
        for name, buckets in columns.items():
            asked = {(buckets["modulus"], residue) for residue in buckets["residues"].tolist()}
            asked |= self.named.get(name_key(name), set())
            if sum(1 / modulus for modulus, _ in asked) > _MOST_NAMED:
                raise BadRequest(f"It asks for the names of too large a share of the possible values of {name!r}.")
            self.named[name_key(name)] = asked

    def spell_values(
        self, columns: Buckets, sizes: dict[str, Annotated[np.ndarray, Array(float, None)]], training: bool
    ) -> Response:
        """Each row adds a vector of one length. It puts most of that into its rarest values, which need it most."""
        rows, letters = self._among(training), {}
        places = {name: bucket_of(self.column(name).keys, **buckets) for name, buckets in columns.items()}

        def claim(name: str) -> np.ndarray:
            return np.append(1 / np.fmax(sizes[name], 1), 0)[places[name]][self.column(name).codes[rows]]

        length = np.sqrt(sum(claim(name) ** 2 for name in columns)) + 1e-12
        for name, bucket in places.items():
            names, codes = self._values(name, training)[1], self.column(name).codes[rows]
            spelt = [symbols_of(text) if place >= 0 else [] for text, place in zip(names, bucket, strict=True)]
            each = requests.SPELLING_LENGTH * claim(name) / length / np.sqrt([len(word) or 1 for word in spelt])[codes]
            weights = np.bincount(codes, np.floor(each)).astype(np.int64)
            letters[name] = np.zeros((len(sizes[name]), *requests.SPELLING_SHAPE), np.int64)
            for i in np.flatnonzero(weights):
                letters[name][bucket[i], range(len(spelt[i])), spelt[i]] += weights[i]
        return {"letters": letters}

    def admit_spell_values(self, columns: Buckets, sizes: dict[str, np.ndarray], **_: Any) -> None:
        self.admit_count_hashes(columns)
        if {name: len(rows) for name, rows in sizes.items()} != {
            name: len(b["residues"]) for name, b in columns.items()
        }:
            raise BadRequest("It must have one size for each residue.")

    def count_values(self, columns: dict[ColumnName, list[str]], training: bool) -> Response:
        counts = {}
        for name, asked in columns.items():
            keys, names, rows = self._values(name, training)
            # A value that is asked for twice is counted once, or a row would add twice its bound.
            place = {value: i for i, value in enumerate(asked)}
            places = [place.get(text, len(asked)) if key else len(asked) for key, text in zip(keys, names, strict=True)]
            counts[name] = np.bincount(np.array(places, np.int64), rows, len(asked) + 1)[:-1].astype(np.int64)
        return {"counts": counts}

    def pair_labels(self, column: ColumnName, keys: LabelKeys, answers: bool) -> Response:
        counts = self._labels_by_source(column, keys, answers)[1]
        held = (counts[:, :-1] > 0).astype(np.int64)
        common = (counts > _STRAY * counts.sum(axis=1, keepdims=True)).sum(axis=1)
        return {"together": held.T @ held, "varied": np.array([np.count_nonzero(common > 2)])}

    def find_other_labels(self, column: ColumnName, keys: LabelKeys, answers: bool) -> Response:
        """`all` for a site that has several labels and none of `keys`, and `some` for one with others beside them."""
        (names, counts), cells, sites = self._labels_by_source(column, keys, answers), self.column(column), {}
        other = (places_among(cells, keys, answers) == len(keys))[cells.codes] & self.rows.counted
        source = self.sources()[1][other]
        values = pd.Series(np.array(cells.keys, object)[cells.codes[other]]).groupby(source).nunique()
        for i in np.flatnonzero(counts[:, -1] > np.maximum(_STRAY * counts.sum(axis=1), 1)):
            sites[names[i]] = "all" if counts[i, -1] == counts[i].sum() >= 10 and values[i] > 1 else "some"
        if self.real and sites:
            self.warn(
                f"At this site {column!r} has {listing(cells.spellings(other))}, which other sites write otherwise."
            )
        return {"sites": sites}

    def _labels_by_source(self, name: str, keys: list[str], answers: bool) -> tuple[list[str], np.ndarray]:
        """The names of `sources`, and their rows by [source, key]. The last key stands for all others."""
        column, (names, source) = self.column(name), self.sources()
        place = places_among(column, keys, answers)[column.codes]
        rows = self.rows.counted & (place >= 0) & np.array(list(map(bool, names)))[source]
        cells = np.bincount((source * (len(keys) + 1) + place)[rows], minlength=len(names) * (len(keys) + 1))
        return names, cells.reshape(len(names), -1)

    def count_groups(self, grouping: GroupingJson) -> Response:
        proposed = self.grouping(grouping)
        cells = proposed.cells(self.rows.table)[self.rows.counted]
        return {"counts": np.bincount(cells, minlength=math.prod(proposed.shape))}

    def admit_count_groups(self, grouping: dict[str, Any]) -> None:
        if not grouping["attributes"] or not math.prod(Grouping.from_json(grouping).shape) <= MOST_VALUES:
            raise BadRequest(f"It must have an attribute, and at most {MOST_VALUES:,} possible intersections.")

    def _among(self, training: bool) -> np.ndarray:
        return self.rows.training if training else self.rows.counted

    def _dates(self, column: Column) -> Readings:
        fixed = self.data.format_1 or column.table.isolated
        return read_dates(column, POSIX_LAST_YEAR if fixed else None, any_ending=self.data.format_1)

    def _values(self, name: str, training: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each distinct cell's key, name and rows. Inputs are named by key; labels, groups and sites by spelling."""
        column = self._categories(name)
        keys = np.array(column.keys, object)
        return keys, keys if training else np.array(column.text, object), column.counts(self._among(training))
