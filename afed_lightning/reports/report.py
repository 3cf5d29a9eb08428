"""The report: one HTML page that needs no network."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from afed_lightning.files import write_text
from afed_lightning.reports import wording
from afed_lightning.reports.answer import answer, other_gaps, standings
from afed_lightning.reports.charts import make_charts
from afed_lightning.reports.comparison import Panel
from afed_lightning.reports.details import make_details
from afed_lightning.reports.palette import GROUPS, looks
from afed_lightning.reports.study import Study
from afed_lightning.reports.terminal import predict_command
from afed_lightning.runs.folder import RunFolder


def write_report(path: Path, study: Study, panels: list[Panel]) -> None:
    environment = Environment(
        loader=PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": wording.percent,
        "decimal": wording.decimal,
        "counted": wording.counted,
    }
    environment.globals |= {"answer": answer, "standings": standings, "predict_command": predict_command}
    labelled = looks(front for panel in panels for front in panel.fronts)
    page = environment.get_template("report.html").render(
        study=study,
        panels=panels,
        within=study.within,
        other_gaps=other_gaps(study.within),
        seeds=study.results.loc[study.results["status"] == "finished", "seed"].nunique(),
        charts=[asdict(chart) for chart in make_charts(panels, study.within)],
        looks={label: asdict(look) for label, look in labelled.items()},
        details=[detail for panel in panels for detail in make_details(panel, study.within)],
        warnings=_warnings(study, panels),
        gap_names=wording.GAPS,
        group_colours=GROUPS,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, page)


def _warnings(study: Study, panels: list[Panel]) -> list[tuple[str, list[str]]]:
    """Each sentence once, with the runs that it concerns; none are named if it concerns them all."""
    sentences: dict[str, list[str]] = defaultdict(list, {note: [] for note in study.notes})
    for panel in panels:
        for point in panel.points:
            name = ", ".join(filter(None, [point.name, panel.title]))
            if point.collapsed:
                sentences["Never chosen, since a seed gives nearly everyone one answer."].append(name)
            if point.runs[["validation_gap", "test_gap"]].isna().any(axis=None):
                sentences["The gap is undefined for some seeds, which its mean leaves out."].append(name)
    for _, row in study.results[study.results["status"] == "unreachable"].iterrows():
        sentences["The run found no rule this tight."].append(f"{row['label']} {row['value']:g}, seed {row['seed']}")

    folders = [Path(folder) for folder in study.results["folder"].unique() if folder]
    said: dict[str, list[str]] = defaultdict(list)
    for folder in folders:
        summary = RunFolder(folder).summary()
        dropped = ["Sites dropped out of some rounds; summary.json lists them."] if summary["dropped"] else []
        for sentence in dict.fromkeys([*summary["warnings"], *dropped]):
            said[sentence].append(folder.name)
    common_first = sorted(said.items(), key=lambda item: -len(item[1]))
    return [
        *sentences.items(),
        *((text, runs if len(runs) < len(folders) else []) for text, runs in common_first),
    ]
