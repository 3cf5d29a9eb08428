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

SITE_METRICS = ("worst_site_accuracy", "site_accuracy_spread")

_SPLITS = ("test", "validation")
_BOUNDED = ["accuracy", *(f"{fairness}_gap" for fairness in GAPS), "held_gap"]
_METRICS = [*_BOUNDED, "balanced_accuracy", "dp_ratio", "selection_rate", "precision", "recall", *SITE_METRICS]
_NEEDED = ["method", "seed", "test_accuracy", "validation_accuracy"]

_USERS_SETS = ("table", "images")
_LEADING = ["label", "method", "setting", "value", "seed"]
_NUMBERS = [
    *(f"{split}_{name}" for split in _SPLITS for name in _METRICS),
    *(f"test_{name}_{end}" for name in _BOUNDED for end in ("low", "high")),
    *("test_auc", "test_base_rate", "test_rows", "classes", "groups", "rounds", "seconds", "bytes_sent"),
]
_TRAILING = ["collapsed", "status", "fairness", "data", "partition", "grid", "run", "flattered", "tune", "exempt"]


def make_row(
    label: str, config: Config, value: float | None, run: str, *, keys: Layer, cell: Layer, tuned: Layer
) -> Row:
    """What is known of a row before its run has finished.

    Args:
        label: The name of its line in the comparison.
        config: The run's settings.
        value: That of the trade-off setting, if there is one.
        run: The run's folder.
        keys: Those that the label sets for itself.
        cell: Its cell of the grid.
        tuned: Its values of the tuned keys.
    """
    setting = f"method.{config.method.trade_off}" if value is not None else ""
    keys = keys | cell | tuned | ({setting: value} if setting else {})
    return {key: plain(inner) for key, inner in keys.items()} | {
        "label": label,
        "method": config.method.name,
        "setting": setting,
        "value": value,
        "seed": config.seed,
        "status": "waiting",
        "fairness": config.method.fairness,
        "grid": " ".join(cell),
        "tune": " ".join(tuned),
        "run": run,
    }


def with_metrics(row: Row, config: Config, summary: dict[str, Any]) -> Row:
    """The row with its run's metrics. Of a whole front, they are those of the point for the row's value."""
    point: dict[str, Any] | None = summary
    if config.method.whole_front and row["value"] is not None and gap_front(summary):
        point = point_within(gap_front(summary), row["value"])
    if point is None:
        return row | {"status": "unreachable"}
    test, validation, whole = point["test"] or {}, point["validation"] or {}, summary["test"] or {}
    # A user's metrics are measured only at the point of a front that the run saved.
    saved = point is summary or point is point_within(gap_front(summary), summary["budget"]["limit"])
    metrics: Row = {}
    for split in _SPLITS:
        values = {name: value if saved else None for name, value in (summary[split] or {}).get("metrics", {}).items()}
        values |= {name: (point[split] or {}).get(name) for name in _METRICS}
        metrics |= {f"{split}_{name}": value for name, value in values.items()}
    for name in _BOUNDED:
        low, high = (test.get("intervals") or {}).get(name) or (None, None)
        metrics |= {f"test_{name}_low": low, f"test_{name}_high": high}
    groups = [group for group in whole.get("by_group", []) if None not in (group.get("rows"), group.get("positives"))]
    rows, positives = (sum(group[name] for group in groups) for name in ("rows", "positives"))
    if by_class := whole.get("by_class"):
        # Of many classes, the commonest takes the positive one's place.
        rows, positives = whole["rows"], max(of_class["positives"] for of_class in by_class)
    source = plain(config.data.path) if config.data.path and config.data.name in _USERS_SETS else config.data.name
    return {
        **row,
        **{name: summary.get(name) for name in ("rounds", "seconds", "bytes_sent")},
        "test_auc": whole.get("auc"),
        "test_base_rate": whole.get("base_rate") or (positives / rows if rows else None),
        **metrics,
        "exempt": ", ".join(summary.get("exempt", [])),
        **{name: len(summary[name]) for name in ("classes", "groups")},
        "test_rows": test.get("rows"),
        "collapsed": bool(summary["collapsed"] if point is summary else validation.get("collapsed")),
        "flattered": "validation" in summary.get("budget", {}).get("solved_on", []),
        "status": "finished",
        "data": f"{source}: {summary['label']}"
        + (f" by {plain(summary['sensitive'])}" if summary["sensitive"] else ""),
        "partition": _partition(config, len(summary["sites"])),
    }


def user_metrics(table: pd.DataFrame) -> list[str]:
    """The names of the metrics that the user passed to the sweep."""
    columns = [name for name in table if name.startswith("validation_") and name not in [*_NUMBERS, "validation_gap"]]
    return [name.removeprefix("validation_") for name in columns]


def to_table(rows: list[Row]) -> pd.DataFrame:
    """The columns in order and typed, with one for each config key that some row sets."""
    table = pd.DataFrame(rows, dtype=object)
    numbers = list(
        dict.fromkeys([*_NUMBERS, *(f"{split}_{name}" for name in user_metrics(table) for split in _SPLITS)])
    )
    keys = [column for column in table if "." in column and column not in numbers]
    table = table.reindex(columns=[*_LEADING, *keys, *numbers, *_TRAILING])
    for column in table:
        if column in ("value", "seed"):
            table[column] = table[column].astype(float)
        elif column in numbers:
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
        if lacking := sorted({key for keys in [*table["grid"], *table["tune"]] for key in keys.split()} - set(table)):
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
