"""What a report warns of: the study's notes, doubtful points, and the runs' own warnings."""

from collections import defaultdict
from pathlib import Path

from afed_lightning.reports.comparison import Panel
from afed_lightning.reports.study import Study
from afed_lightning.reports.summaries import read_summary, warnings_of


def caveats(study: Study, panels: list[Panel]) -> list[tuple[str, list[str]]]:
    """Each sentence once, with the runs that it concerns; none are named if it concerns them all."""
    sentences: dict[str, list[str]] = defaultdict(list, {note: [] for note in study.notes})
    for panel in panels:
        for point in panel.points:
            name = ", ".join(filter(None, [point.name, panel.heading]))
            if point.collapsed:
                sentences["Never chosen, since a seed gives nearly everyone one answer."].append(name)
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
