"""`results.csv`: a row for each method, setting and seed. It has all that fronts need, and no full path."""

from dataclasses import dataclass, field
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
    *("validation_held_gap_low", "share"),
]
_TRAILING = ["collapsed", "status", "fairness", "data", "partition", "grid", "run", "flattered", "tune", "exempt"]


@dataclass(eq=False)
class Trial:
    """What a row of the results is about."""

    label: str
    config: Config
    #: The value of the trade-off setting, if there is one.
    value: float | None
    #: The keys that the label sets for itself, its cell of the grid, and its values of the tuned keys.
    keys: Layer
    cell: Layer = field(default_factory=dict)
    tuned: Layer = field(default_factory=dict)

    def row(self, run: str, status: str = "waiting") -> Row:
        """The row without metrics. `run` is its run's folder."""
        method = self.config.method
        setting = "" if self.value is None else f"method.{method.trade_off}"
        keys = self.keys | self.cell | self.tuned | ({setting: self.value} if setting else {})
        return {key: plain(value) for key, value in keys.items()} | {
            "label": self.label,
            "method": method.name,
            "setting": setting,
            "value": self.value,
            "seed": self.config.seed,
            "status": status,
            "fairness": method.fairness,
            "grid": " ".join(self.cell),
            "tune": " ".join(self.tuned),
            "run": run,
        }

    def finished_row(self, run: str, summary: dict[str, Any]) -> Row:
        """Of a whole front, the metrics are those of the point for this trial's value."""
        point: dict[str, Any] | None = summary
        if self.config.method.whole_front and self.value is not None and gap_front(summary):
            point = point_within(gap_front(summary), self.value)
        if point is None:
            return self.row(run, "unreachable")
        return self.row(run, "finished") | _of_run(self.config, summary) | _of_point(point, summary)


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


def _of_run(config: Config, summary: dict[str, Any]) -> Row:
    test = summary["test"] or {}
    source = plain(config.data.path) if config.data.path and config.data.name in _USERS_SETS else config.data.name
    sensitive = f" by {plain(summary['sensitive'])}" if summary["sensitive"] else ""
    return {
        **{name: summary.get(name) for name in ("rounds", "seconds", "bytes_sent")},
        **{name: len(summary[name]) for name in ("classes", "groups")},
        "share": config.decision.share,
        "test_auc": test.get("auc"),
        "test_base_rate": test.get("base_rate") or _base_rate(test),
        "exempt": ", ".join(summary.get("exempt", [])),
        "flattered": "validation" in summary.get("budget", {}).get("solved_on", []),
        "data": f"{source}: {summary['label']}{sensitive}",
        "partition": _partition(config, len(summary["sites"])),
    }


def _of_point(point: dict[str, Any], summary: dict[str, Any]) -> Row:
    """`point` is the summary itself, or a point of its front."""
    test, validation = point["test"] or {}, point["validation"] or {}
    row = {"test_rows": test.get("rows"), "collapsed": (summary if point is summary else validation).get("collapsed")}
    # A user's metrics are measured only at the point of a front that the run saved.
    saved = point is summary or point is point_within(gap_front(summary), summary["budget"]["limit"])
    for split in _SPLITS:
        users = (summary[split] or {}).get("metrics", {})
        row |= {f"{split}_{name}": value if saved else None for name, value in users.items()}
        row |= {f"{split}_{name}": (point[split] or {}).get(name) for name in _METRICS}
    for name in _BOUNDED:
        row[f"test_{name}_low"], row[f"test_{name}_high"] = test.get("intervals", {}).get(name) or (None, None)
    return row | {"validation_held_gap_low": (validation.get("intervals", {}).get("held_gap") or [None])[0]}


def _base_rate(test: dict[str, Any]) -> float | None:
    """From the counts of an evaluation that lacks it. Of many classes, the commonest takes the positive one's place."""
    if by_class := test.get("by_class"):
        return max(of_class["positives"] for of_class in by_class) / test["rows"] if test["rows"] else None
    groups = [group for group in test.get("by_group", []) if None not in (group.get("rows"), group.get("positives"))]
    rows = sum(group["rows"] for group in groups)
    return sum(group["positives"] for group in groups) / rows if rows else None


def _partition(config: Config, sites: int) -> str:
    """Empty for a private run, which tells nothing of its sites."""
    how = config.partition
    if not sites:
        return ""
    if config.data.site or how.by == "iid" or sites != how.clients:
        return counted(sites, "site")
    return f"{counted(sites, 'site')} by {how.by}" + ("" if how.by == "identity" else f", α {plain(how.alpha)}")


def _number(cell: float | bool | None) -> str:
    if isinstance(cell, bool):
        return plain(cell)
    return "" if pd.isna(cell) else f"{cell:.15g}"


def _unguarded(cell: str) -> str:
    return cell[1:] if spreadsheet_text(cell[1:]) == cell else cell
