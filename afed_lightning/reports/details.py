"""One model close up: its sites, and what each gains over training alone under the same limits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afed_lightning.reports.comparison import Panel, Point
from afed_lightning.reports.summaries import Summary, limits_of, read_summary


@dataclass(frozen=True)
class Site:
    """A real site may keep any of this to itself, which leaves None or an empty dict."""

    name: str
    #: The figures on this site's rows, and those of the model that the site trained alone.
    figures: dict[str, Any]
    alone: dict[str, Any]
    training_rows: int | None = None
    #: Training rows as [group][label], the last being the rows with no group.
    makeup: list[list[int | None]] | None = None

    def gain(self, figure: str) -> float | None:
        together, alone = self.figures.get(figure), self.alone.get(figure)
        return None if together is None or alone is None else together - alone


@dataclass(frozen=True)
class Detail:
    title: str
    folder: str
    fairness: str
    summary: Summary
    sites: list[Site]
    #: The limits by kind that a site's own model needs, for a comparison; None if no such model compares.
    baseline: dict[str, float] | None


def make_details(panel: Panel, within: float) -> list[Detail]:
    """In the order of the ranking, for the methods whose run folders are at hand."""
    points = [front.nearest(within) for front in panel.ranking(within)]
    return [_detail(panel, point, within) for point in points if point.best_run(within)["folder"]]


def sites_of(summary: Summary, alone: Summary | None = None) -> list[Site]:
    together, apart = _by_site(summary), _by_site(alone) if alone else {}
    return [
        Site(
            site["site"],
            together.get(site["site"], {}),
            apart.get(site["site"], {}),
            site.get("train"),
            site.get("makeup"),
        )
        for site in summary["sites"]
    ]


def _detail(panel: Panel, point: Point, within: float) -> Detail:
    run = point.best_run(within)
    summary, name = read_summary(Path(run["folder"])), point.name
    if point.settings.whole_front and (own := summary.get("budget")) and own["limit"] != point.value:
        # Tables by group and site exist for the run's own limit only.
        name = f"{point.label} (its own {own['kind']}, {own['limit']:g})"
    limits = None if point.settings.reference else _limits_met(point, summary, within)
    title = ", ".join(filter(None, [panel.heading, name, f"seed {run['seed']}"]))
    return Detail(
        title, run["folder"], panel.fairness, summary, sites_of(summary, _alone(panel, summary, limits)), limits
    )


def _limits_met(point: Point, summary: Summary, within: float) -> dict[str, float] | None:
    """A method with a penalty names no limit. Its limit is the gap that it was chosen within, if it is within."""
    if (named := _named_limits(summary)) or not point.settings.closes or point.value == 0:
        return named
    return {"gap": within} if point.validation[0] <= within else None


def _named_limits(summary: Summary) -> dict[str, float]:
    """For a site that trains alone, a limit on the gap and a limit on each site's gap are one thing."""
    loosest_first = sorted(limits_of(summary), key=lambda limit: -limit["limit"])
    return {"ratio" if limit["kind"] == "ratio" else "gap": limit["limit"] for limit in loosest_first}


def _alone(panel: Panel, summary: Summary, limits: dict[str, float] | None) -> Summary | None:
    """A run in which each site trained alone under these limits, on the same split, however encoded."""
    for point in (point for point in panel.points if point.settings.personal):
        for folder in filter(None, point.runs.loc[point.runs["seed"] == summary["seed"], "folder"]):
            alone = read_summary(Path(folder))
            if alone["sites"] == summary["sites"] and _named_limits(alone) == limits:
                return alone
    return None


def _by_site(summary: Summary) -> dict[str, dict[str, Any]]:
    return {site["site"]: site for site in (summary["test"] or {}).get("by_site") or []}
