"""The report: the page that compares methods, with a close-up of each one's model and the warnings of all runs."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from afed_lightning.files import write_text
from afed_lightning.methods import registry
from afed_lightning.reports.comparison import Panel, Point
from afed_lightning.reports.comparison_charts import comparison_charts, method_styles
from afed_lightning.reports.page import render
from afed_lightning.reports.ranking import conclusion, limits_in_words, predict_command, standings
from afed_lightning.reports.study import Study
from afed_lightning.reports.summaries import Site, Summary, limits_of, read_summary, sites_of, split_of, warnings_of
from afed_lightning.reports.wording import shared_path, without_folders


@dataclass(frozen=True)
class Detail:
    """One model close up: its sites, and what each gains over training alone under the same limits."""

    title: str
    folder: str
    fairness: str
    summary: Summary
    sites: list[Site]
    #: The limits by kind that a site's local model needs, for a comparison; None if no such model compares.
    baseline: dict[str, float] | None


def write_report(path: Path, study: Study, panels: list[Panel]) -> None:
    """Write the page for a study's panels."""
    shown = [(panel, front.nearest) for panel in panels for front in panel.ranking]
    page = render(
        "report.html",
        comparison_charts(panels),
        method_styles(panels),
        study=study,
        panels=panels,
        limits=limits_in_words(study.goal),
        seeds=study.results.loc[study.results["status"] == "finished", "seed"].nunique(),
        details=[_detail(panel, point) for panel, point in shown if point.best_run["folder"]],
        warnings=_warnings(study, panels),
        alone_method=next(name for name, settings in registry.loaded().items() if settings.personal),
        conclusion=conclusion,
        standings=standings,
        predict_command=lambda point: predict_command(point, shared_path),
    )
    write_text(path, page)


def _detail(panel: Panel, point: Point) -> Detail:
    run = point.best_run
    summary, name = read_summary(Path(run["folder"])), point.name
    if point.settings.whole_front and (saved := summary.get("budget")) and saved["limit"] != point.value:
        # Tables by group and site exist only for the limit that the run saved.
        name = f"{point.label} (its own {saved['kind']}, {saved['limit']:g})"
    limits = None if point.settings.reference else _limits_met(point, summary)
    title = ", ".join(filter(None, [panel.heading, name, f"seed {run['seed']}"]))
    sites = sites_of(summary, _alone(panel, summary, limits))
    return Detail(title, shared_path(run["folder"]), panel.fairness, summary, sites, limits)


def _limits_met(point: Point, summary: Summary) -> dict[str, float] | None:
    """A method with a penalty names no limit. Its limit is the gap that it was chosen within, if it is within."""
    if (named := _named_limits(summary)) or not point.settings.closes or point.value == 0:
        return named
    return {"gap": point.goal.within} if point.validation[0] <= point.goal.within else None


def _named_limits(summary: Summary) -> dict[str, float]:
    """For a site that trains alone, a limit on the gap and a limit on each site's gap are one thing."""
    loosest_first = sorted(limits_of(summary), key=lambda limit: -limit["limit"])
    return {"ratio" if limit["kind"] == "ratio" else "gap": limit["limit"] for limit in loosest_first}


def _alone(panel: Panel, summary: Summary, limits: dict[str, float] | None) -> Summary | None:
    """A run in which each site trained alone under these limits, on the same split, however encoded."""
    for point in (point for point in panel.points if point.settings.personal):
        for folder in filter(None, point.runs.loc[point.runs["seed"] == summary["seed"], "folder"]):
            alone = read_summary(Path(folder))
            if split_of(alone) == split_of(summary) and _named_limits(alone) == limits:
                return alone
    return None


def _warnings(study: Study, panels: list[Panel]) -> list[tuple[str, list[str]]]:
    """Each sentence once, with the runs that it concerns; none are named if it concerns them all."""
    sentences: dict[str, list[str]] = defaultdict(list, {without_folders(note): [] for note in study.notes})
    for panel in panels:
        for point in panel.points:
            name = ", ".join(filter(None, [point.name, panel.heading]))
            if point.collapsed:
                sentences["Never chosen, since a seed gives nearly everyone one prediction."].append(name)
            if point.grouped and point.runs[["validation_gap", "test_gap"]].isna().any(axis=None):
                sentences["The gap is undefined for some seeds, which its mean leaves out."].append(name)
        for front in panel.fronts:
            if len(panel.points) > 1 and any(point.runs["flattered"].any() for point in front.points):
                sentences["The validation rows helped to fix the rule, so they flatter it in the ranking."].append(
                    ", ".join(filter(None, [front.label, panel.heading]))
                )
    for _, row in study.results[study.results["status"] == "unreachable"].iterrows():
        sentences["The run found no rule this tight."].append(f"{row['label']} {row['value']:g}, seed {row['seed']}")

    folders = [Path(folder) for folder in study.results["folder"].unique() if folder]
    said: dict[str, list[str]] = defaultdict(list)
    for folder in folders:
        for sentence in warnings_of(read_summary(folder)):
            said[sentence].append(folder.name)
    common_first = sorted(said.items(), key=lambda item: -len(item[1]))
    return [
        *sentences.items(),
        *((text, runs if len(runs) < len(folders) else []) for text, runs in common_first),
    ]
