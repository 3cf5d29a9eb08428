"""What pages read from a finished run's folder. A damaged file is named, and one of any format has the same shape."""

from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.errors import InputError
from afed_lightning.runs.folder import HISTORY, SUMMARY, RunFolder

Summary = dict[str, Any]

_FIELDS = {
    "method": str,
    "fairness": str,
    "seed": int,
    "label": str,
    "sensitive": list,
    "classes": list,
    "groups": list,
    "sites": list,
    "warnings": list,
}
_POINT = {"budget", "validation", "test"}


def read_summary(run: Path) -> Summary:
    summary = RunFolder(run).summary()
    faulty = [name for name, kind in _FIELDS.items() if not isinstance(summary.get(name), kind)]
    faulty += [split for split in ("validation", "test") if not isinstance(summary.get(split, 0), dict | None)]
    if "front" in summary and not _is_front(summary["front"]):
        faulty.append("front")
    if faulty:
        raise InputError(f"{run / SUMMARY} is damaged: its {faulty[0]!r} is empty or not what AFed writes.")
    return summary


def read_history(run: Path) -> pd.DataFrame | None:
    """None if the folder has none, as a real site's has not."""
    if not (run / HISTORY).exists():
        return None
    try:
        history = pd.read_csv(run / HISTORY, dtype=float)
    except ValueError:
        history = pd.DataFrame()
    if history.empty or "round" not in history:
        raise InputError(f"{run / HISTORY} is empty or damaged. Remove it to get a report without its curves.")
    return history


def gap_front(summary: Summary) -> list[dict[str, Any]]:
    """The run's figures under each limit on the gap, tightest first; empty if it did not store them."""
    return summary.get("front", []) if summary.get("budget", {}).get("kind") == "gap" else []


def limits_of(summary: Summary) -> list[dict[str, Any]]:
    """Each limit with its `kind`, `limit`, `verdict` and `message`. Format 1 has at most one, under `budget`."""
    return summary.get("limits") or ([summary["budget"]] if "budget" in summary else [])


def warnings_of(summary: Summary) -> list[str]:
    dropped = ["Sites dropped out of some rounds; summary.json lists them."] if summary.get("dropped") else []
    return list(dict.fromkeys([*summary["warnings"], *dropped]))


def _is_front(front: Any) -> bool:
    return isinstance(front, list) and bool(front) and all(isinstance(p, dict) and p.keys() >= _POINT for p in front)
