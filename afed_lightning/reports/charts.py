"""What the charts show, as plain data. The page draws it in SVG, and `figures` with matplotlib."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from afed_lightning.metrics.fronts import Pair
from afed_lightning.reports.comparison import Front, Panel, Point
from afed_lightning.reports.palette import Look, looks
from afed_lightning.reports.wording import GAPS, counted, decimal, defined, describe, percent
from afed_lightning.runs.folder import RunFolder

Kind = Literal["trend", "front", "spread", "curve"]

_MOST_ROUNDS = 150


@dataclass(frozen=True)
class Axis:
    label: str
    percent: bool = False
    from_zero: bool = False
    #: Names for the positions 0, 1, 2…, if the axis is not one of numbers.
    names: list[str] = field(default_factory=list)
    #: Where to rule a line: the gap within which methods are ranked.
    limit: float | None = None


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    #: What hovering shows: a heading, and lines under it.
    tip: list[str]
    #: Chosen marks are filled and joined, beaten ones hollow, collapsed ones crosses. A line has no symbols.
    state: Literal["chosen", "beaten", "collapsed", "line"] = "chosen"
    x_bar: Pair | None = None
    y_bar: Pair | None = None


@dataclass(frozen=True)
class Series:
    label: str
    look: Look
    marks: list[Mark]


@dataclass(frozen=True)
class Chart:
    kind: Kind
    #: What it shows, for its file's name.
    name: str
    #: Which panel it belongs to; empty if there is only one.
    title: str
    x: Axis
    y: Axis
    series: list[Series]


def make_charts(panels: list[Panel], within: float) -> list[Chart]:
    """Every chart that has something to show."""
    look = looks(front for panel in panels for front in panel.fronts)
    charts = list(_trends(panels, within, look))
    # A grid of lone points says more as a trend than as many fronts, and one point is no front at all.
    lone = len(panels) == len(panels[0].points) == 1
    if (not charts and not lone) or any(len(front.points) > 1 for panel in panels for front in panel.fronts):
        charts += [chart for panel in panels for chart in (_front(panel, within, look), _spread(panel, look))]
    charts += [chart for panel in panels for chart in _curves(panel, within, look)]
    return [chart for chart in charts if chart.series]


def _front(panel: Panel, within: float, look: dict[str, Look]) -> Chart:
    marks = {
        front.label: [
            Mark(
                *point.test,
                _tip(point),
                _state(front, point),
                _bar(point, "test_gap"),
                _bar(point, "test_accuracy"),
            )
            for point in [*front.chosen, *(point for point in front.points if point not in front.chosen)]
        ]
        for front in panel.fronts
    }
    x, y = Axis(_gap("Test", panel), from_zero=True, limit=within), Axis("Test accuracy", percent=True)
    return Chart("front", "fronts", panel.title, x, y, _series(marks, look))


def _spread(panel: Panel, look: dict[str, Look]) -> Chart:
    """The standard deviation of the gap over seeds, against its mean: AFed's Fig. 7."""
    marks = {
        front.label: [
            Mark(point.test[0], point.deviation("test_gap"), _tip(point))
            for point in sorted(front.points, key=lambda point: point.test[0])
            if not point.collapsed
        ]
        for front in panel.fronts
    }
    x, y = (
        Axis(_gap("Test", panel), from_zero=True),
        Axis("Standard deviation of the gap", from_zero=True),
    )
    return Chart("spread", "spread", panel.title, x, y, _series(marks, look))


def _trends(panels: list[Panel], within: float, look: dict[str, Look]) -> Iterator[Chart]:
    """Accuracy and gap against the grid's last key, for each method at the setting that stands for it."""
    for title, key, row in _rows(panels):
        numbers = pd.to_numeric(pd.Series(list(row), index=list(row)), errors="coerce")
        x = Axis(key, names=list(numbers.sort_values(kind="stable").index))
        gaps = {GAPS[panel.fairness] for panel in row.values()}
        axes = {
            "accuracy": Axis("Test accuracy", percent=True),
            "gap": Axis(f"Test {gaps.pop() if len(gaps) == 1 else 'gap'}", from_zero=True),
        }
        labels = list(dict.fromkeys(front.label for panel in row.values() for front in panel.fronts))
        # Methods stand a little apart, so that their error bars do not hide each other.
        shift = {label: 0.2 * ((index + 0.5) / len(labels) - 0.5) for index, label in enumerate(labels)}
        for name, y in axes.items():
            marks, column = defaultdict(list), f"test_{name}"
            for place, value in enumerate(x.names):
                for front in row[value].fronts:
                    point = front.nearest(within)
                    at, tip = (
                        (place + shift[front.label], point.mean(column)),
                        [*_tip(point), f"{key} {value}"],
                    )
                    marks[front.label].append(Mark(*at, tip, _state(front, point), y_bar=_bar(point, column)))
            yield Chart("trend", f"{name} by {key}", title, x, y, _series(marks, look))


def _rows(panels: list[Panel]) -> Iterator[tuple[str, str, dict[str, Panel]]]:
    """The panels that differ only in the grid's last key: their title, that key, and each by its value."""
    rows: dict[tuple[str, ...], dict[str, Panel]] = defaultdict(dict)
    for panel in (panel for panel in panels if panel.cell):
        *rest, (key, value) = panel.cell.items()
        data = "" if key.startswith("data.") else panel.data
        fairness = "" if key == "method.fairness" else panel.fairness
        rows[data, describe(dict(rest)), key, fairness][value] = panel
    several = len({data for data, *_ in rows}) > 1
    for (data, others, key, _), row in rows.items():
        if len(row) > 1:
            yield ", ".join(filter(None, [data if several else "", others])), key, row


def _curves(panel: Panel, within: float, look: dict[str, Look]) -> Iterator[Chart]:
    """The mean over seeds by round, with their range, for each method at the setting that stands for it."""
    histories = {}
    for point in (front.nearest(within) for front in panel.fronts):
        if folders := [folder for folder in point.runs["folder"] if folder]:
            histories[point] = pd.concat([RunFolder(Path(folder)).history() for folder in folders])
    axes = {
        "accuracy": ("validation_accuracy", Axis("Validation accuracy", percent=True)),
        "gap": (f"validation_{panel.fairness}_gap", Axis(_gap("Validation", panel), from_zero=True)),
        "generator error": ("generator_error", Axis("Generator's error in mean score", from_zero=True)),
    }
    for name, (column, y) in axes.items():
        marks = {
            point.label: _curve(point, rounds, column, y) for point, rounds in histories.items() if column in rounds
        }
        yield Chart("curve", f"{name} by round", panel.title, Axis("Round", from_zero=True), y, _series(marks, look))


def _curve(point: Point, history: pd.DataFrame, column: str, axis: Axis) -> list[Mark]:
    heading = f"{point.label}, before its rule" if point.method == "budget" else point.name
    rounds = history[column].astype(float).groupby(history["round"].to_numpy()).agg(["mean", "min", "max"])
    # Counted from the end, so that the last round is always shown.
    rounds = rounds.iloc[:: -math.ceil(len(rounds) / _MOST_ROUNDS)].iloc[::-1]
    show = percent if axis.percent else decimal
    return [
        Mark(int(number), mean, [heading, f"{show(mean)} at round {number}"], "line", y_bar=(low, high))
        for number, mean, low, high in rounds.round(5).itertuples()
    ]


def _series(marks: dict[str, list[Mark]], look: dict[str, Look]) -> list[Series]:
    drawn = {label: [mark for mark in own if defined(mark.x) and defined(mark.y)] for label, own in marks.items()}
    return [Series(label, look[label], own) for label, own in drawn.items() if own]


def _gap(split: str, panel: Panel) -> str:
    return f"{split} {GAPS[panel.fairness]}"


def _bar(point: Point, column: str) -> Pair | None:
    return bar if all(map(defined, bar := point.bar(column))) else None


def _state(front: Front, point: Point) -> Literal["chosen", "beaten", "collapsed"]:
    return "collapsed" if point.collapsed else "beaten" if front.chosen and point not in front.chosen else "chosen"


def _tip(point: Point) -> list[str]:
    lines = [
        point.name,
        f"Test: {percent(point.test[1])} at gap {decimal(point.test[0])}",
        f"Validation: {percent(point.validation[1])} at gap {decimal(point.validation[0])}",
        f"Balanced accuracy on test rows: {percent(point.mean('test_balanced_accuracy'))}",
        counted(len(point.runs), "seed"),
    ]
    return [*lines, "Collapsed: nearly everyone gets the same answer"] if point.collapsed else lines
