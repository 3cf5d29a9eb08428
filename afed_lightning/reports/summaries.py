"""What pages read from a finished run's folder. A damaged file is named, and one of any format has the same shape."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml

from afed_lightning.config.layers import read_yaml
from afed_lightning.errors import InputError
from afed_lightning.reports.wording import plain, shared_path, without_folders
from afed_lightning.runs.folder import CONFIG, HISTORY, SUMMARY, RunFolder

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
_MOST_NAMES = 10


@dataclass(frozen=True)
class Recipe:
    """A config file, and the command that repeats what it made. Neither holds an absolute path."""

    name: str
    command: str
    config: str

    @classmethod
    def of(cls, folder: Path, command: str = "fit", file: str = CONFIG) -> Self:
        shown = shared_path(folder)
        again = "again" if shown == "." else f"{shown}-again"
        words = ["afed", command, "--config", str(Path(shown, file)), "--out", again]
        # This names a damaged file, but leaves numbers as text.
        read_yaml(folder / file)
        content = _without_folders(yaml.safe_load((folder / file).read_bytes()))
        config = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=False)
        return cls(folder.resolve().name, shlex.join(words), config)


@dataclass(frozen=True)
class Site:
    """A line of the table of sites. A real site may keep any of this to itself, which leaves None or an empty dict."""

    name: str
    #: The metrics on this site's rows, and those of the model that the site trained alone.
    metrics: dict[str, Any]
    alone: dict[str, Any]
    training_rows: int | None = None
    #: Training rows as [group][label], the last being the rows with no group.
    makeup: list[list[int | None]] | None = None

    def gain(self, metric: str) -> float | None:
        joint, alone = self.metrics.get(metric), self.alone.get(metric)
        return None if joint is None or alone is None else joint - alone


def read_summary(run: Path) -> Summary:
    """`summary.json`, checked for all that pages need."""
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
    """The run's metrics under each limit on the gap, tightest first; empty if it did not store them."""
    return summary.get("front", []) if summary.get("budget", {}).get("kind") == "gap" else []


def limits_of(summary: Summary) -> list[dict[str, Any]]:
    """Each limit with its `kind`, `limit`, `verdict` and `message`. Format 1 has at most one, under `budget`."""
    limits = summary.get("limits") or ([summary["budget"]] if "budget" in summary else [])
    # A gap of 1 is how a scorecard is asked for no limit.
    return [limit for limit in limits if (limit["kind"], limit["limit"]) != ("gap", 1)]


def sites_of(summary: Summary, alone: Summary | None = None) -> list[Site]:
    """The run's sites. `alone` is a run in which each of them trained by itself."""
    joint, local = _by_site(summary), _by_site(alone) if alone else {}
    sites = {site["site"]: site for site in summary["sites"]}
    return [
        Site(name, joint.get(name, {}), local.get(name, {}), site.get("train"), site.get("makeup"))
        for name, site in sites.items()
    ]


def split_of(summary: Summary) -> list[dict[str, Any]]:
    """Each site's counts of rows, which two runs share if they were partitioned and split alike."""
    return [{name: value for name, value in site.items() if name != "alone"} for site in summary["sites"]]


def limited_gap(summary: Summary) -> str:
    """The gap that a summary or an evaluation has a limit on, such as `conditional_gap`, or else the one it shows."""
    limited = [limit["figure"] for limit in limits_of(summary) if limit["kind"] != "ratio" and "figure" in limit]
    return limited[0] if limited else f"{summary.get('fairness', 'dp')}_gap"


def warnings_of(summary: Summary) -> list[str]:
    """The sentences that a page lists as warnings, for a summary or an evaluation."""
    sentences = [without_folders(warning) for warning in summary.get("warnings") or []]
    if sites := list(dict.fromkeys(drop["site"] for drop in summary.get("dropped") or [])):
        more = f" and {len(sites) - _MOST_NAMES:,} more" if sites[_MOST_NAMES:] else ""
        sentences.append(f"These sites missed some rounds: {', '.join(sites[:_MOST_NAMES])}{more}.")
    return list(dict.fromkeys(sentences))


def _by_site(summary: Summary) -> dict[str, dict[str, Any]]:
    return {site["site"]: site for site in (summary["test"] or {}).get("by_site") or []}


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_folders(inner) for inner in value]
    return plain(value) if isinstance(value, str) else value


def _is_front(front: Any) -> bool:
    return isinstance(front, list) and bool(front) and all(isinstance(p, dict) and p.keys() >= _POINT for p in front)
