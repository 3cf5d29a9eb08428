"""Counting predictions at the sites, and the server's evaluation of the sums. Audits and evaluations share both."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from afed_lightning.data.columns.groups import Grouping
from afed_lightning.data.spelling import counted, listing, natural
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Field, Response
from afed_lightning.federation.transport import add
from afed_lightning.metrics.counter import Axes
from afed_lightning.metrics.evaluation import count, evaluate, legacy_totals
from afed_lightning.metrics.limits import Limit

#: The first axis of `counts`, `unit_rows` and a site's own counts: the rows that have a label, then the others.
COUNTS = {
    "counts": Field("Rows by group, label and prediction."),
    "histogram": Field("Rows by label and score."),
    "unit_rows": Field("The sizes of the rows' units, by group."),
    "by_site": Field("Its own rows by group, label and prediction.", "shared"),
}
OUTSIDE_PRIVACY = (
    "These figures are exact, and outside the guarantee of differential privacy, which covers only what training "
    "released."
)
_SMALL_GROUP = 30


@dataclass
class Predicted:
    """Some rows, each array with a value for each."""

    table: Table
    #: False for a row that has no prediction.
    usable: np.ndarray
    prediction: np.ndarray
    #: NaN for a row that has no score.
    logit: np.ndarray
    #: -1 for a row that has none.
    label: np.ndarray
    group: np.ndarray
    site: np.ndarray | None


class Counter:
    """Adds up chunks of rows into the fields of `COUNTS`. At a real site, all rows go under its `name`."""

    def __init__(self, groups: int, classes: int, unit: str | None, name: str | None) -> None:
        self.groups, self.classes, self.unit, self.name = groups, classes, unit, name
        self._sums: Response = {"by_site": {}}
        self._units: list[pd.DataFrame] = []

    def add(self, rows: Predicted) -> None:
        kept, width = rows.usable, 2 * (self.groups + 1)
        predicted, label, group = (own[kept] for own in (rows.prediction, rows.label, rows.group))
        cell = (label < 0) * (self.groups + 1) + group
        named = rows.site is not None and self.name is None
        site, names = pd.factorize(rows.site[kept]) if named else (0, [self.name])  # type: ignore[index]
        cells = max(len(names), 1) * width - 1
        by_site = count(predicted, label.clip(0), site * width + cell, cells, classes=self.classes)["counts"]
        by_site = by_site.reshape(-1, 2, self.groups + 1, self.classes, self.classes)
        own = {name: counts for name, counts in zip(names, by_site, strict=False) if name}
        self._sums = add(self._sums, {"counts": by_site.sum(0), "by_site": own})
        if self.unit:
            column = rows.table[self.unit]
            units = pd.DataFrame({"cell": cell, "unit": np.array(column.keys, object)[column.codes[kept]]})
            self._units.append(units[units.unit != ""])

    def totals(self) -> Response:
        unit_rows = self._sums["counts"].sum((2, 3))
        if self._units:
            sizes = pd.concat(self._units).value_counts()
            np.add.at(unit_rows.reshape(-1), sizes.index.get_level_values("cell"), (sizes * (sizes - 1)).to_numpy())
        return self._sums | {"unit_rows": unit_rows}


def evaluate_sums(
    response: Response,
    grouping: Grouping,
    label: str | None,
    classes: Sequence[Any],
    limits: Sequence[Limit] = (),
    scored: bool = True,
) -> dict[str, Any]:
    """The evaluation, with `warnings`. It is of the rows that have a `label`, or of all rows if none has."""
    with_label, without = response["counts"].sum((1, 2, 3)).tolist()
    if not with_label and not without:
        raise InputError("There are no rows to measure.")
    which = 0 if with_label else 1
    counts, sites = response["counts"][which], sorted(response["by_site"], key=natural)
    by_site = {site: response["by_site"][site][which] for site in sites}
    totals = legacy_totals(counts, None, by_site, Axes.of(grouping, classes), bool(with_label))
    found = evaluate(totals, limits, "these rows")
    warnings = []
    if with_label and without:
        warnings.append(f"Left out for having no {label!r}: {counted(without, 'row')}.")
    elif label and without:
        warnings.append(f"No row has the label {label!r}, so only selection rates are measured.")
    if grouping.names and (none := int(counts[-1].sum())):
        warnings.append(f"Rows with no group, which count towards no gap: {none:,}.")
    if sites and (unplaced := found["rows"] - sum(site["rows"] for site in found["by_site"])):
        warnings.append(
            f"Rows with no site, or at one that keeps its own figures, are not shown by site: {unplaced:,}."
        )
    tables = {column: own["by_group"] for column, own in found.get("by_attribute", {}).items()}
    if not grouping.separate:
        tables[" + ".join(part.column for part in grouping.attributes)] = found["by_group"]
    return found | {"warnings": [*warnings, *filter(None, map(_small_groups, tables, tables.values()))]}


def _small_groups(attribute: str, by_group: list[dict[str, Any]]) -> str | None:
    """A gap is between the two extreme groups, and a small one is extreme by chance alone."""
    rates = {group["group"]: group["selection_rate"] for group in by_group if group["selection_rate"] is not None}
    small = [group["group"] for group in by_group if 0 < group["rows"] < _SMALL_GROUP]
    others = [rate for group, rate in rates.items() if group not in small]
    if len(others) < 2 or not max(others) or np.ptp(others) == np.ptp(list(rates.values())):
        return None
    return (
        f"By {attribute}, groups of under {_SMALL_GROUP} rows set the gap: {listing(small)}. Among the others, dp_gap "
        f"is {np.ptp(others):.3f} and dp_ratio {min(others) / max(others):.3f}. data.groups merges groups."
    )


def without_folders(notes: Iterable[str], *paths: object) -> list[str]:
    """Notes on files, without the folders that hold these paths. Results are shared, and one's own paths are not."""
    folders = [Path(path).expanduser().parent for path in paths if isinstance(path, str | Path)]
    notes = list(notes)
    for folder in (f"{folder}{os.sep}" for folder in folders if folder.is_absolute() and folder.name):
        notes = [note.replace(folder, "") for note in notes]
    return notes
