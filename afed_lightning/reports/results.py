"""`results.csv`: a row for each method, setting and seed. It has all that fronts need, and no full path."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer
from afed_lightning.errors import InputError
from afed_lightning.files import spreadsheet_text, write_text
from afed_lightning.metrics.limits import point_within
from afed_lightning.reports.summaries import gap_front
from afed_lightning.reports.wording import GAPS, counted, plain

Row = dict[str, Any]

_GAPS = [f"{fairness}_gap" for fairness in GAPS]
_BOUNDED = ["accuracy", *_GAPS]
_FIGURES = [*_BOUNDED, "balanced_accuracy", "dp_ratio", "selection_rate"]
_NEEDED = ["method", "seed", "test_accuracy", "validation_accuracy"]

_USERS_SETS = ("table", "images")
_LEADING = ["label", "method", "setting", "value", "seed"]
_NUMBERS = [
    *(f"{split}_{name}" for split in ("test", "validation") for name in _FIGURES),
    *(f"test_{name}_{end}" for name in _BOUNDED for end in ("low", "high")),
    *("test_auc", "test_base_rate", "test_rows", "classes", "groups", "rounds", "seconds", "bytes_sent"),
]
_TRAILING = ["collapsed", "status", "fairness", "data", "partition", "grid", "run", "flattered"]


def make_row(label: str, config: Config, value: float | None, cell: Layer, entry_keys: Layer, run: str) -> Row:
    """What is known of a row before its run has finished."""
    setting = f"method.{config.method.trade_off}" if value is not None else ""
    keys = entry_keys | cell | ({setting: value} if setting else {})
    return {key: plain(inner) for key, inner in keys.items()} | {
        "label": label,
        "method": config.method.name,
        "setting": setting,
        "value": value,
        "seed": config.seed,
        "status": "waiting",
        "fairness": config.method.fairness,
        "grid": " ".join(cell),
        "run": run,
    }


def with_figures(row: Row, config: Config, summary: dict[str, Any]) -> Row:
    """The row with its run's figures. Of a whole front, they are those of the rule for the row's own value."""
    point: dict[str, Any] | None = summary
    if config.method.whole_front and row["value"] is not None and gap_front(summary):
        point = point_within(gap_front(summary), row["value"])
    if point is None:
        return row | {"status": "unreachable"}
    test, validation, whole = point["test"] or {}, point["validation"] or {}, summary["test"] or {}
    figures = {f"test_{name}": test.get(name) for name in _FIGURES}
    figures |= {f"validation_{name}": validation.get(name) for name in _FIGURES}
    for name in _BOUNDED:
        low, high = (test.get("intervals") or {}).get(name) or (None, None)
        figures |= {f"test_{name}_low": low, f"test_{name}_high": high}
    groups = [group for group in whole.get("by_group", []) if None not in (group.get("rows"), group.get("positives"))]
    rows, positives = (sum(group[name] for group in groups) for name in ("rows", "positives"))
    if by_class := whole.get("by_class"):
        # Of many classes, the commonest takes the positive one's place.
        rows, positives = whole["rows"], max(own["positives"] for own in by_class)
    source = plain(config.data.path) if config.data.path and config.data.name in _USERS_SETS else config.data.name
    return {
        **row,
        **figures,
        **{name: summary.get(name) for name in ("rounds", "seconds", "bytes_sent")},
        "test_auc": whole.get("auc"),
        "test_base_rate": positives / rows if rows else None,
        **{name: len(summary[name]) for name in ("classes", "groups")},
        "test_rows": test.get("rows"),
        "collapsed": bool(summary["collapsed"] if point is summary else validation.get("collapsed")),
        "flattered": "validation" in summary.get("budget", {}).get("solved_on", []),
        "status": "finished",
        "data": f"{source}: {summary['label']}"
        + (f" by {plain(summary['sensitive'])}" if summary["sensitive"] else ""),
        "partition": _partition(config, len(summary["sites"])),
    }


def to_table(rows: list[Row]) -> pd.DataFrame:
    """The columns in order and typed, with one for each config key that some row sets."""
    table = pd.DataFrame(rows, dtype=object)
    keys = [column for column in table if "." in column]
    table = table.reindex(columns=[*_LEADING, *keys, *_NUMBERS, *_TRAILING])
    for column in table:
        if column in ("value", "seed"):
            table[column] = table[column].astype(float)
        elif column in _NUMBERS:
            # Rounded here, so that a sweep and its stored table make the same choices.
            table[column] = table[column].astype(float).round(6)
        else:
            table[column] = table[column].map(lambda cell: "" if pd.isna(cell) else plain(cell))
    for column in ("collapsed", "flattered"):
        table[column] = table[column].str.lower() == "true"
    return table.astype({"seed": int})


def write_table(path: Path, table: pd.DataFrame) -> None:
    cells = table.map(lambda cell: spreadsheet_text(cell) if isinstance(cell, str) else _number(cell))
    write_text(path, cells.to_csv(index=False, lineterminator="\n"))


def read_results(path: Path) -> pd.DataFrame:
    try:
        cells = pd.read_csv(path, dtype=str, keep_default_na=False)
        if lacking := [column for column in _NEEDED if column not in cells]:
            raise ValueError(f"it has no column {lacking[0]!r}")
        rows = [{name: _unguarded(cell) for name, cell in row.items() if cell} for row in cells.to_dict("records")]
        table = to_table([{"label": row.get("method"), "status": "finished", "fairness": "dp"} | row for row in rows])
        if unknown := set(table["fairness"]) - set(GAPS):
            raise ValueError(f"there is no fairness {unknown.pop()!r}")
        if lacking := sorted({key for grid in table["grid"] for key in grid.split()} - set(table)):
            raise ValueError(f"it has no column {lacking[0]!r}")
    except ValueError as error:
        raise InputError(f"{path} is not a sweep's results table: {str(error).strip().rstrip('.')}.") from None
    return table


def _partition(config: Config, sites: int) -> str:
    """Empty for a private run, which tells nothing of its sites."""
    how = config.partition
    if not sites:
        return ""
    if config.data.site or how.by == "iid" or sites != how.clients:
        return counted(sites, "site")
    return f"{counted(sites, 'site')} by {how.by}" + ("" if how.by == "identity" else f", α {plain(how.alpha)}")


def _number(cell: float | bool) -> str:
    if isinstance(cell, bool):
        return plain(cell)
    return "" if math.isnan(cell) else f"{cell:.15g}"


def _unguarded(cell: str) -> str:
    return cell[1:] if spreadsheet_text(cell[1:]) == cell else cell
