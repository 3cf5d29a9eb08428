"""The charts that compare methods: fronts, the spread over seeds, trends over a grid, and curves by round."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from afed_lightning.metrics.fronts import Pair
from afed_lightning.reports.charts import Axis, Chart, Mark, Series, State, Style, styles_of
from afed_lightning.reports.comparison import Front, Panel, Point
from afed_lightning.reports.summaries import read_history
from afed_lightning.reports.wording import (
    GAPS,
    counted,
    decimal,
    defined,
    describe,
    in_sentence,
    in_words,
    is_share,
    key_in_words,
    number,
    percent,
)

_MOST_ROUNDS = 150


def comparison_charts(panels: list[Panel]) -> list[Chart]:
    """Every chart that has something to show."""
    styles = method_styles(panels)
    charts = list(_trends(panels, styles))
    # A grid of lone points says more as a trend than as many fronts, and one point is no front at all.
    lone = len(panels) == len(panels[0].points) == 1
    if (not charts and not lone) or any(len(front.points) > 1 for panel in panels for front in panel.fronts):
        charts += [chart for panel in panels for chart in (_front(panel, styles), _spread(panel, styles))]
    charts += [chart for panel in panels for chart in _curves(panel, styles)]
    return [chart for chart in charts if chart.series]


def method_styles(panels: list[Panel]) -> dict[str, Style]:
    return styles_of({front.label: front.method for panel in panels for front in panel.fronts})


def _front(panel: Panel, styles: dict[str, Style]) -> Chart:
    column = f"test_{panel.goal.metric}"
    marks = {
        front.label: [
            Mark(*point.test, _tip(point), _state(front, point), _bar(point, "test_gap"), _bar(point, column))
            for point in [*front.chosen, *(point for point in front.points if point not in front.chosen)]
        ]
        for front in panel.fronts
    }
    x, y = Axis(_gap("Test", panel), from_zero=True, limit=panel.goal.within), _axis("Test", panel.goal.metric)
    return Chart("front", f"fronts {panel.title}", panel.heading, x, y, _series(marks, styles))


def _spread(panel: Panel, styles: dict[str, Style]) -> Chart:
    """The standard deviation of the gap over seeds, against its mean: AFed's Fig. 7."""
    marks = {
        front.label: [
            Mark(point.test[0], point.deviation("test_gap"), _tip(point))
            for point in sorted(front.points, key=lambda point: point.test[0])
            if not point.collapsed
        ]
        for front in panel.fronts
    }
    x, y = Axis(_gap("Test", panel), from_zero=True), Axis("Standard deviation of the gap", from_zero=True)
    return Chart("spread", f"spread {panel.title}", panel.heading, x, y, _series(marks, styles))


def _trends(panels: list[Panel], styles: dict[str, Style]) -> Iterator[Chart]:
    """The ranking metric and the gap against the grid's last key, for each method at the setting that stands for it."""
    for data, others, key, row in _rows(panels):
        words, heading = key_in_words(key), ", ".join(filter(None, [data, in_words(others)]))
        numbers = pd.to_numeric(pd.Series(list(row), index=list(row)), errors="coerce")
        x = Axis(
            words[0].upper() + words[1:] if words[0].isascii() else words,
            names=list(numbers.sort_values(kind="stable").index),
        )
        gaps = {GAPS[panel.fairness] for panel in row.values()}
        axes = {
            panels[0].goal.metric: _axis("Test", panels[0].goal.metric),
            "gap": Axis(f"Test {gaps.pop() if len(gaps) == 1 else 'gap'}", from_zero=True),
        }
        labels = list(dict.fromkeys(front.label for panel in row.values() for front in panel.fronts))
        # Methods stand a little apart, so that their error bars do not hide each other.
        shift = {label: 0.2 * ((index + 0.5) / len(labels) - 0.5) for index, label in enumerate(labels)}
        for name, y in axes.items():
            marks, column = defaultdict(list), f"test_{name}"
            for place, value in enumerate(x.names):
                for front in row[value].fronts:
                    point = front.nearest
                    at = place + shift[front.label], point.mean(column)
                    tip = [*_tip(point), f"{x.label} {value}"]
                    marks[front.label].append(Mark(*at, tip, _state(front, point), y_bar=_bar(point, column)))
            yield Chart("trend", f"{name} by {key} {data} {describe(others)}", heading, x, y, _series(marks, styles))


def _rows(panels: list[Panel]) -> Iterator[tuple[str, dict[str, str], str, dict[str, Panel]]]:
    """Panels that differ only in the grid's last key: their data and other keys, that key, and each by its value."""
    rows: dict[tuple[str, tuple[tuple[str, str], ...], str, str], dict[str, Panel]] = defaultdict(dict)
    for panel in (panel for panel in panels if panel.cell):
        *others, (key, value) = panel.cell.items()
        data = "" if key.startswith("data.") else panel.data
        fairness = "" if key == "method.fairness" else panel.fairness
        rows[data, tuple(others), key, fairness][value] = panel
    several = len({data for data, *_ in rows}) > 1
    for (data, shared, key, _), row in rows.items():
        if len(row) > 1:
            yield data if several else "", dict(shared), key, row


def _curves(panel: Panel, styles: dict[str, Style]) -> Iterator[Chart]:
    """The mean over seeds by round, with their range, for each method at the setting that stands for it."""
    histories = {}
    for point in (front.nearest for front in panel.fronts):
        by_seed = [read_history(Path(folder)) for folder in point.runs["folder"] if folder]
        if any(history is not None for history in by_seed):
            histories[point] = pd.concat(by_seed)
    axes = {
        **{name: (f"validation_{name}", _axis("Validation", name)) for name in ("accuracy", panel.goal.metric)},
        "gap": (f"validation_{panel.fairness}_gap", Axis(_gap("Validation", panel), from_zero=True)),
        "generator error": ("generator_error", Axis("Generator's error in mean score", from_zero=True)),
    }
    for name, (column, y) in axes.items():
        marks = {
            point.label: _curve(point, rounds, column, y) for point, rounds in histories.items() if column in rounds
        }
        x = Axis("Round", from_zero=True)
        yield Chart("curve", f"{name} by round {panel.title}", panel.heading, x, y, _series(marks, styles))


def _curve(point: Point, history: pd.DataFrame, column: str, axis: Axis) -> list[Mark]:
    heading = f"{point.label}, before its limit" if point.settings.whole_front else point.name
    rounds = history[column].astype(float).groupby(history["round"].to_numpy()).agg(["mean", "min", "max"])
    # Counted from the end, so that the last round is always shown.
    rounds = rounds.iloc[:: -math.ceil(len(rounds) / _MOST_ROUNDS)].iloc[::-1]
    show = percent if axis.percent else decimal
    return [
        Mark(int(done), mean, [heading, f"{show(mean)} at round {done}"], "line", y_bar=(low, high))
        for done, mean, low, high in rounds.round(5).itertuples()
    ]


def _series(marks: dict[str, list[Mark]], styles: dict[str, Style]) -> list[Series]:
    drawn = {label: [mark for mark in line if defined(mark.x) and defined(mark.y)] for label, line in marks.items()}
    return [Series(label, styles[label], line) for label, line in drawn.items() if line]


def _axis(split: str, metric: str) -> Axis:
    return Axis(f"{split} {in_sentence(metric)}", percent=is_share(metric))


def _gap(split: str, panel: Panel) -> str:
    return f"{split} {GAPS[panel.fairness]}"


def _bar(point: Point, column: str) -> Pair | None:
    return bar if all(map(defined, bar := point.bar(column))) else None


def _state(front: Front, point: Point) -> State:
    return "collapsed" if point.collapsed else "beaten" if front.chosen and point not in front.chosen else "chosen"


def _tip(point: Point) -> list[str]:
    lines = [
        point.name,
        *(
            f"{split}: {number(value, point.goal.metric)}" + (f" at gap {decimal(gap)}" if point.grouped else "")
            for split, (gap, value) in (("Test", point.test), ("Validation", point.validation))
        ),
        f"Balanced accuracy on test rows: {percent(point.mean('test_balanced_accuracy'))}",
        counted(len(point.runs), "seed"),
    ]
    return [*lines, "Collapsed: nearly everyone gets the same prediction"] if point.collapsed else lines
