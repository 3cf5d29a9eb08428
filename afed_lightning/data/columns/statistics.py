"""A holder's answers about its columns. Errors that quote a cell are raised here, and so stay with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.data import limits, requests
from afed_lightning.data.cells.dates import POSIX_LAST_YEAR, read_dates, year_counts
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.cells.numbers import blanks, percentages, read_numbers
from afed_lightning.data.cells.readings import Readings
from afed_lightning.data.columns import sketch
from afed_lightning.data.columns.groups import Grouping
from afed_lightning.data.columns.quantities import FIXES, classify
from afed_lightning.data.columns.values import SPELLING_SHAPE, Buckets, bucket_of, hashes_of, symbols_of
from afed_lightning.data.columns.weights import Weight, digit_sums
from afed_lightning.data.placement.rows import RowTable
from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Response

#: Columns that differ nearly always do so within this many rows, which spares comparing the rest.
_FIRST_ROWS = 64
#: A standard score counts up to this size, so that a column's moments do not give away one extreme row.
_FAR = 50


class ColumnStatistics:
    """A part for `Dispatcher` that answers `questions.FOR_OUTCOMES`, and the other questions on single columns.

    A `real` site tells nothing about its rare values.
    """

    def __init__(self, *, name: str, real: bool = False) -> None:
        self.name, self.real = name, real

    def look_at(self, rows: RowTable, data: DataConfig) -> None:
        """Answer for these rows from now on."""
        self.rows, self.data = rows, data

    def column(self, name: str) -> Column:
        column = self.rows.columns.get(name) or self.rows.table[self._allowed(name)]
        if len(column.distinct) <= limits.CATEGORIES:
            self.rows.columns[name] = column
        return column

    def grouping(self, stored: dict[str, Any]) -> Grouping:
        for attribute in stored["attributes"]:
            self._allowed(attribute["column"])
        return Grouping.from_json(stored)

    def _allowed(self, name: str) -> str:
        data = self.data
        needed = map(
            name_key,
            filter(None, [data.label, *data.sensitive, data.site, data.unit, data.time, data.weight, data.control]),
        )
        if name_key(name) in map(name_key, data.drop) and name_key(name) not in needed:
            raise InputError(f"The server asked about the column {name!r}, which data.drop keeps out.")
        return name

    def numbers(self, name: str, notation: Notation, *, keep: bool = True) -> np.ndarray:
        """Each row's number or date, NaN if it has none. `keep` holds them for the next question."""
        under, values = self.rows.parsed.pop(name, (None, None))
        if values is None or not (under == notation or (under is None and notation.type == "number")):
            under, values = notation, notation.read(self.column(name), guess=not self.data.format_1)
        if keep:
            self.rows.parsed[name] = under, values
        return values

    def describe_cells(self, columns: list[str], training: bool) -> Response:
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

    def inspect_quantities(self, columns: Mapping[str, Any], undecided: list[str], training: bool) -> Response:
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

    def count_intervals(self, columns: Mapping[str, Any]) -> Response:
        counts, rows = {}, self.rows.training
        for name, asked in columns.items():
            ordered = np.sort(self.numbers(name, Notation(**asked["notation"]))[rows])
            counts[name] = np.append(np.diff(np.searchsorted(ordered, np.sort(asked["grid"]))), np.isnan(ordered).sum())
        return {"counts": counts}

    def sum_moments(self, columns: Mapping[str, Any]) -> Response:
        moments, unit = {}, requests.SUM_MOMENTS.fields["moments"].unit
        for name, asked in columns.items():
            values = self.numbers(name, Notation(**asked["notation"]))[self.rows.training]
            score = np.clip((values[~np.isnan(values)] - asked["centre"]) / asked["scale"], -_FAR, _FAR)
            # Rounding each row makes the sum the same however the rows are spread over holders.
            moments[name] = np.rint(np.array([score, score**2]) / unit).astype(np.int64).sum(axis=1)
        return {"moments": moments}

    def sketch_numbers(self, columns: Mapping[str, Any], centres: Mapping[str, float]) -> Response:
        if self.real:
            raise InputError("data.quantiles sketch shows a site's own values, so it is for simulation only.")
        counted, sketches = self.rows.counted, {}
        site, training = self.rows.site[counted], self.rows.training[counted]
        for name, stored in columns.items():
            values = self.numbers(name, Notation(**stored))[counted]
            sketches[name] = sketch.summarise(values, site, training, centres.get(name, 0.0))
        return {"sketches": {self.name: sketches}}

    def count_hashes(self, columns: Buckets, parts: int, training: bool) -> Response:
        counts = {}
        for name, buckets in columns.items():
            column = self.column(name)
            rows, hashes = column.counts(self._among(training)), hashes_of(column.keys)
            bucket = bucket_of(column.keys, **buckets)
            cell = bucket * parts + (hashes // np.uint64(buckets["modulus"]) % np.uint64(parts)).astype(int)
            found = np.bincount(cell[bucket >= 0], rows[bucket >= 0], len(buckets["residues"]) * parts)
            counts[name] = np.append(found, rows @ [not key for key in column.keys]).astype(np.int64)
        return {"counts": counts}

    def name_values(self, columns: Buckets, training: bool) -> Response:
        common, rare = {}, {}
        for name, buckets in columns.items():
            keys, names, rows = self._values(name, training)
            asked, held = bucket_of(keys, **buckets) >= 0, (rows > 0) & (keys != "")
            common[name] = sorted({*names[held & asked]})
            rare[name] = [] if training else sorted({*names[held & ~asked]})
        return {"common": {self.name: common}, "rare": {} if self.real else {self.name: rare}}

    def spell_values(self, columns: Buckets, sizes: Mapping[str, np.ndarray], training: bool) -> Response:
        """Each row adds a vector of one length. It puts most of that into its rarest values, which need it most."""
        rows, letters = self._among(training), {}
        places = {name: bucket_of(self.column(name).keys, **buckets) for name, buckets in columns.items()}

        def claim(name: str) -> np.ndarray:
            return np.append(1 / np.fmax(sizes[name], 1), 0)[places[name]][self.column(name).codes[rows]]

        length = np.sqrt(sum(claim(name) ** 2 for name in columns)) + 1e-12
        for name, bucket in places.items():
            names, codes = self._values(name, training)[1], self.column(name).codes[rows]
            spelt = [symbols_of(text) if place >= 0 else [] for text, place in zip(names, bucket, strict=True)]
            each = requests.SPELLING_LENGTH * claim(name) / length / np.sqrt([len(own) or 1 for own in spelt])[codes]
            weights = np.bincount(codes, np.floor(each)).astype(np.int64)
            letters[name] = np.zeros((len(sizes[name]), *SPELLING_SHAPE), np.int64)
            for i in np.flatnonzero(weights):
                letters[name][bucket[i], range(len(spelt[i])), spelt[i]] += weights[i]
        return {"letters": letters}

    def count_values(self, columns: Mapping[str, list[str]], training: bool) -> Response:
        counts = {}
        for name, asked in columns.items():
            keys, names, rows = self._values(name, training)
            # A value that is asked for twice is counted once, or a row would add twice its bound.
            place = {value: i for i, value in enumerate(asked)}
            places = [place.get(text, len(asked)) if key else len(asked) for key, text in zip(keys, names, strict=True)]
            counts[name] = np.bincount(places, rows, len(asked) + 1)[:-1].astype(np.int64)
        return {"counts": counts}

    def count_groups(self, grouping: dict[str, Any]) -> Response:
        proposed = self.grouping(grouping)
        cells = proposed.cells(self.rows.table)[self.rows.counted]
        return {"counts": np.bincount(cells, minlength=int(np.prod(proposed.shape)))}

    def sum_weights(self, weight: dict[str, Any], training: bool) -> Response:
        weights = Weight(self._allowed(weight["column"]), Notation(**weight["notation"])).read(self.rows.table)
        return {"sums": digit_sums(weights[self._among(training)])}

    def find_copies(self, columns: list[str], originals: list[str]) -> Response:
        """[columns, originals + 1]. The last entry is for the column that has the same name, if there is one."""
        table = self.rows.table
        head = table.take(np.arange(len(table)) < _FIRST_ROWS)
        same = [
            [head.agree(name, other) and table.agree(name, other) for other in originals]
            + [name_key(name) in table.copies]
            for name in map(self._allowed, columns)
        ]
        return {"differs": 1 - np.array(same, np.int64).reshape(len(columns), len(originals) + 1)}

    def _among(self, training: bool) -> np.ndarray:
        return self.rows.training if training else self.rows.counted

    def _dates(self, column: Column) -> Readings:
        fixed = self.data.format_1 or column.table.isolated
        return read_dates(column, POSIX_LAST_YEAR if fixed else None, any_ending=self.data.format_1)

    def _values(self, name: str, training: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each distinct cell's key, name and rows. Inputs are named by key; labels, groups and sites by spelling."""
        column = self.column(name)
        keys = np.array(column.keys, object)
        return keys, keys if training else np.array(column.text, object), column.counts(self._among(training))
