"""Deciding what each column is, and fitting its encoding to the training rows of all sites."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.data import limits
from afed_lightning.data.census import Census
from afed_lightning.data.columns import quantiles
from afed_lightning.data.columns.encoding import Categorical, Encoded, Input, Numeric, unreadable
from afed_lightning.data.columns.quantities import Quantity, settle_quantity
from afed_lightning.data.placement.rows import TRAIN, Rows
from afed_lightning.data.spelling import counted, na_is_a_value, name_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError

_ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|uuid)$|^id[ _.-]|^(index|idx|key)$)|[a-z](Id|ID)$")
#: Few enough that a bucket does not identify a value, and enough to count categories up to the limit.
_BUCKETS = 2**16
#: Fewer rows than this cannot tell an identifier from a column that just has no repeats.
_ENOUGH_ROWS = 20
#: A column with an identifier's name is taken for codes up to this many values, and left out beyond.
_MOST_NAMED_CODES = 50


class _LeftOut(Exception):
    """The reason why a column is no input."""


def _gives_label_away(counts: np.ndarray, *, ordered: bool) -> bool:
    """From rows by [part, label]: whether the part makes under 2% of the errors of a constant guess."""
    total = counts.sum(axis=0)
    # Parts of a few rows each agree with the label by chance. One threshold over ordered parts does not.
    errors = counts.min(axis=1).sum() if total.sum() >= 4 * counts.any(axis=1).sum() else total.min()
    if ordered:
        below = counts.cumsum(axis=0)
        errors = min(errors, (below.min(axis=1) + (total - below).min(axis=1)).min())
    return errors < 0.02 * total.min()


@dataclass
class Inference:
    """Feed it columns with `add`. Every process must add the same ones, in the same order."""

    rows: Rows
    census: Census
    data: DataConfig
    inputs: list[Input] = field(default_factory=list)
    encoded: list[Encoded] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    #: Training rows with no value, by input.
    missing: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _assumed_points: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._fitting = np.flatnonzero(self.rows.speaks & (self.rows.split == TRAIN))

    def add(self, name: str, *, codes: bool = False) -> None:
        column = self.rows.table[name]
        codes = codes or name_key(name) in map(name_key, self.data.categorical)
        insist = name_key(name) in map(name_key, self.data.continuous)
        try:
            if not insist and (codes or _ID_NAME.search(name)):
                self._add_categorical(name, column, insist=codes)
            elif quantity := settle_quantity(column, self.rows.speaks, self.census, self.data, insist=insist):
                self._add_numeric(name, column, quantity, insist=insist)
            elif insist:
                raise InputError(f"data.continuous names {name!r}, but no cell of it is a number or a date.")
            else:
                self._add_categorical(name, column, insist=False)
        except _LeftOut as reason:
            self.left_out[name] = str(reason)

    def _add_numeric(self, name: str, column: Column, quantity: Quantity, *, insist: bool) -> None:
        values = quantity.values
        if not insist and quantity.notation.whole_up_to and self._counts_rows_off(values):
            raise self._identifier(name, "an identifier", "continuous")
        present = self._fitting[~np.isnan(values[self._fitting])]
        known, site = values[present], self.rows.site[present]
        points, counts = quantiles.merge(self.census.pool(quantiles.sketch(known, site)))
        gaps = len(self._fitting) - len(present)
        gaps, odd = self.census.add(np.array([gaps, unreadable(column, values)[self.rows.speaks].sum()]))
        if not len(points):
            raise _LeftOut("empty")
        if len(points) == 1 and not gaps:
            raise _LeftOut("the same in every row")

        mean = scale = None
        if self.data.numeric == "standard":
            total = float(counts.sum())
            mean = self.census.sum_by_site(known, site) / total
            scale = math.sqrt(self.census.sum_by_site((known - mean) ** 2, site) / total) or 1.0
        edges = quantiles.bin_edges(points, counts, self.data.bins)
        median = float(quantiles.quantile(points, counts, 0.5))
        fitted = Numeric(name, quantity.notation, edges.tolist(), median, bool(gaps), mean, scale)
        self._keep(fitted, fitted.encode(values), np.searchsorted(edges, values), len(edges) + 1, gaps)
        if odd:
            cells = f"{counted(odd, 'cell')} with no {quantity.notation.type} to read"
            self.warnings.append(f"{name!r} has {cells}, taken as missing.")
        if quantity.assumed:
            self._assumed_points.append(name)

    def _counts_rows_off(self, values: np.ndarray) -> bool:
        """Whether these whole numbers never repeat, and leave hardly a gap."""
        present = self.rows.speaks & ~np.isnan(values)
        known = values[present]
        distinct = len(pd.unique(known + 1j * self.rows.site[present]))
        rows, distinct = self.census.add(np.array([len(known), distinct]))
        span = np.ptp(self.census.pool(np.array([known.min(), known.max()]) if len(known) else known)) + 1
        return _ENOUGH_ROWS <= rows == distinct <= span <= 1.1 * rows

    def _identifier(self, name: str, what: str, key: str) -> _LeftOut:
        self.warnings.append(f"{name!r} looks like {what}, and is left out. Naming it in data.{key} keeps it.")
        return _LeftOut(what)

    def _add_categorical(self, name: str, column: Column, *, insist: bool) -> None:
        counts: Counter[str] = Counter()
        for key, count in zip(column.keys, column.counts(self._fitting).tolist(), strict=True):
            counts[key] += count
        gaps = int(self.census.add(np.array(counts.pop("", 0))))

        # Sites first count by hash bucket, and then name only the values whose bucket is common enough.
        keys = np.array(list(counts), object)
        bucket = (pd.util.hash_array(keys, categorize=False) % _BUCKETS).astype(np.intp)
        totals = self.census.add(np.bincount(bucket, list(counts.values()), _BUCKETS).astype(np.int32))
        distinct, filled = int(np.count_nonzero(totals)), int(totals.sum())
        if insist:
            limits.check(distinct, limits.CATEGORIES, "categories", repr(name), "Put it in data.drop.")
        elif (filled >= _ENOUGH_ROWS and distinct > filled / 2) or distinct > (
            _MOST_NAMED_CODES if _ID_NAME.search(name) else limits.CATEGORIES
        ):
            raise self._identifier(name, "an identifier or free text", "categorical")
        common = keys[(totals[bucket] >= self.data.min_count) | (keys == "na")]
        named = self.census.total({key: counts[key] for key in common})
        limits.check(len(named), limits.CATEGORIES, "categories", repr(name), "Put it in data.drop.")
        if not na_is_a_value(name, named):
            gaps += named.pop("na", 0)

        categories = sorted(key for key, count in named.items() if count >= self.data.min_count)
        if not categories:
            raise _LeftOut(f"no value is in {self.data.min_count} training rows" if filled > gaps else "empty")
        if distinct == 1 and not gaps:
            raise _LeftOut("the same in every row")
        fitted = Categorical(name, categories, bool(gaps))
        encoded = fitted.encode(column)
        self._keep(fitted, encoded, encoded.indicator + 1, fitted.indicators + 1, gaps)

    def _keep(self, fitted: Input, encoded: Encoded, part: np.ndarray, parts: int, gaps: int) -> None:
        """Take the column, and warn if the `part` of it that a row falls in all but gives the label away."""
        self.inputs.append(fitted)
        self.encoded.append(encoded)
        self.missing[fitted.name] = int(gaps)
        cells = part[self._fitting] * 2 + self.rows.label[self._fitting]
        table = self.census.add(np.bincount(cells, minlength=2 * parts)).reshape(parts, 2)
        if _gives_label_away(table, ordered=isinstance(fitted, Numeric)):
            self.warnings.append(
                f"{fitted.name!r} all but copies the label. If it is known only later, put it in data.drop."
            )

    def check_notations(self) -> None:
        """Beside a column with decimal commas, 1.234 can no longer be taken to have a decimal point."""
        commas = [c.name for c in self.inputs if isinstance(c, Numeric) and c.notation.decimal_comma]
        if commas and self._assumed_points:
            raise InputError(
                f"Numbers such as 1.234 in column {self._assumed_points[0]!r} can be read in two ways, since "
                f"{commas[0]!r} has decimal commas. Set data.decimal to point or comma."
            )
