"""One model of each method, close up: its groups, its sites, and their gain over training alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afed_lightning.reports.comparison import Panel, Point
from afed_lightning.runs.folder import RunFolder


@dataclass(frozen=True)
class Site:
    name: str
    #: Training rows as [group][label], the last being the rows with no group.
    makeup: list[list[int]]
    #: The model's figures on this site's test rows, and those of the model that the site trained alone.
    test: dict[str, Any]
    alone: dict[str, Any]

    @property
    def rows(self) -> int:
        return sum(map(sum, self.makeup))

    def gain(self, figure: str) -> float | None:
        together, alone = self.test.get(figure), self.alone.get(figure)
        return None if together is None or alone is None else together - alone


@dataclass(frozen=True)
class Detail:
    title: str
    folder: str
    fairness: str
    summary: dict[str, Any]
    sites: list[Site]


def make_details(panel: Panel, within: float) -> list[Detail]:
    """In the order of the ranking, for the methods whose run folders are at hand."""
    points = [front.nearest(within) for front in panel.ranking(within)]
    return [_detail(panel, point, within) for point in points if point.best_run(within)["folder"]]


def _detail(panel: Panel, point: Point, within: float) -> Detail:
    run = point.best_run(within)
    summary = RunFolder(Path(run["folder"])).summary()
    name = point.name
    if "budget" in summary:
        # Tables by group and site exist for the run's own budget only.
        kind, limit = summary["budget"]["kind"], summary["budget"]["limit"]
        name = name if limit == point.value else f"{point.label} (its own {kind}, {limit:g})"
    test, alone = _by_site(summary), {} if point.method == "local" else _alone(panel, summary)
    sites = [
        Site(site["site"], site["makeup"], test.get(site["site"], {}), alone.get(site["site"], {}))
        for site in summary["sites"]
    ]
    title = ", ".join(filter(None, [panel.title, name, f"seed {run['seed']}"]))
    return Detail(title, run["folder"], panel.fairness, summary, sites)


def _alone(panel: Panel, summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each site's figures under `local`, from a run on the same split, however encoded; empty if there is none."""
    for point in (point for point in panel.points if point.method == "local"):
        for folder in filter(None, point.runs.loc[point.runs["seed"] == summary["seed"], "folder"]):
            local = RunFolder(Path(folder)).summary()
            if local["sites"] == summary["sites"]:
                return _by_site(local)
    return {}


def _by_site(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {site["site"]: site for site in (summary["test"] or {}).get("by_site", [])}
