"""Which method, and what does fairness cost? A panel's ranking and its conclusion, for the terminal and the page."""

import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from afed_lightning.methods import registry
from afed_lightning.reports.comparison import Front, Goal, Panel, Point
from afed_lightning.reports.summaries import read_summary, warnings_of
from afed_lightning.reports.wording import (
    GAPS,
    MISSING,
    cost,
    decimal,
    defined,
    heading,
    in_sentence,
    is_share,
    number,
    with_article,
)

_USUAL_GAPS = (0.02, 0.05, 0.1)
#: The width of a terminal that has room for every column of the ranking.
_WIDE = 110


@dataclass(frozen=True)
class Standing:
    """A method's line in the ranking, as text."""

    front: Front
    #: Empty for a reference, and for a method with no setting within the goal.
    place: str
    #: Test metrics by their headings.
    cells: dict[str, str]
    remark: str


def standings(panel: Panel, brief: bool = False) -> list[Standing]:
    """A line for each method, from the best down. `brief` leaves out what a narrow terminal has no room for."""
    others = sorted(sorted(set(_USUAL_GAPS) - {panel.goal.within}, key=lambda gap: -abs(gap - panel.goal.within))[:2])
    lines = []
    for front in panel.ranking:
        point, (first, *rest) = front.nearest, panel.metrics
        cells = {heading(first): _with_deviation(point, first)}
        cells |= {"Gap": _with_deviation(point, "gap")} if panel.grouped else {}
        cells |= {heading(name): number(point.mean(f"test_{name}"), name) for name in rest}
        if panel.grouped and not brief:
            best, area = {gap: front.within(gap) for gap in others}, panel.hypervolume(front)
            cells |= {f"Best within {gap:g}": number(at.test[1] if at else None, first) for gap, at in best.items()}
            if first == "accuracy":
                cells["Hypervolume"] = f"{100 * area:.2f}" if defined(area) else MISSING
        lines.append(Standing(front, str(panel.place(front) or ""), cells, _remark(front)))
    return lines


def conclusion(panel: Panel) -> list[str]:
    """The finding first, then what qualifies it."""
    goal, first, gap = panel.goal, panel.ranking[0], GAPS[panel.fairness]
    point, best, metric = first.nearest, panel.best, in_sentence(goal.metric)
    if len(panel.points) == 1:
        return _only(point, gap)
    if not first.chosen:
        federated = [other for other in panel.points if not other.settings.reference]
        lacking = gap if any(defined(other.utility) for other in federated) else metric
        undefined = "" if all(other.collapsed for other in federated) else f", or has no {lacking} to judge by"
        return [f"No model can be recommended: each federated one has collapsed{undefined}."]
    if best is None:
        unusable = any(other.validation[0] <= goal.within and other.meets_ratio for other in panel.points)
        ratio = "" if goal.ratio is None else f" and a ratio of {decimal(point.mean('validation_dp_ratio'))}"
        return [
            f"No {'usable federated model' if unusable else 'method'} is {limits_in_words(goal, gap)} on validation "
            f"rows, where the closest is {point.name} at {_beyond(point.validation[0], goal.within)}{ratio}.",
            f"On test rows, which play no part in the choice, it has {_result(point)}.",
            *["It was solved for a looser limit, so it is not recommended."] * (point.limit > goal.within),
            *_cost(panel, point),
            *_doubts(panel),
        ]

    limit = limits_in_words(goal, gap) if best.grouped else f"by {metric} on validation rows"
    missed = best.test[0] > goal.within
    chosen_at = f" ({decimal(best.validation[0])} on the validation rows that chose it)" if missed else ""
    sentences = [f"{limit[0].upper()}{limit[1:]}, choose {best.name}: {_result(best)} on test rows{chosen_at}."]
    sentences += _cost(panel, best)
    rivals = [front.best for front in panel.ranking[1:] if front.best and not front.reference]
    if level := [rival.label for rival in rivals if _level(best, rival)]:
        better = "more accurate" if goal.metric == "accuracy" else f"better in {metric}"
        sentences.append(f"These seeds do not show it to be {better} than {' or '.join(level)}.")
    if best.runs["flattered"].any():
        sentences.append("Its rule was fixed with the help of the validation rows, so they flatter it.")
    sentences += _doubts(panel)
    if exempt := best.best_run["exempt"]:
        sentences.append(f"The gaps leave out groups that are too small to be held to a limit: {exempt}.")
    return sentences


def limits_in_words(goal: Goal, gap: str = "gap") -> str:
    """`within a gap of 0.05`."""
    limits = [f"within {with_article(gap)} of {goal.within:g}"] if goal.within < 1 else []
    limits += [] if goal.ratio is None else [f"at a ratio of selection rates of at least {goal.ratio:g}"]
    return " and ".join(limits) or f"at any {gap}"


def predict_command(point: Point, shown: Callable[[str], str] = str) -> str:
    """The command that applies the best of a setting's models; empty if its folder is not at hand."""
    folder = point.best_run["folder"]
    limit = ["--budget", f"{point.value:g}"] if point.settings.whole_front and defined(point.value) else []
    return folder and shlex.join(["afed", "predict", shown(folder), "INPUT", "--out", "predictions.csv", *limit])


def print_ranking(console: Console, panels: list[Panel]) -> None:
    """Each panel's ranking, its conclusion, and the best model with its warnings."""
    for panel in panels:
        console.print("\n" + (panel.title or ", ".join(filter(None, [panel.data, panel.partition]))), style="bold")
        if len(panel.points) > 1:
            limit = f", {limits_in_words(panel.goal)}" if panel.grouped else ""
            metric = in_sentence(panel.goal.metric)
            console.print(f"Ranked by {metric} on validation rows{limit}. The table is of test rows.", style="dim")
            console.print(_table(standings(panel, brief=console.width < _WIDE)))
        console.print(f"\n{' '.join(conclusion(panel))}", soft_wrap=True)
        if panel.best and (command := predict_command(panel.best)):
            console.print(f"Its best model: {panel.best.best_run['folder']}", soft_wrap=True)
            console.print(f"To use it: {command}", soft_wrap=True)
        # No run of a sweep prints its warnings, and most are about the data.
        if folder := panel.ranking[0].nearest.best_run["folder"]:
            for warning in warnings_of(read_summary(Path(folder))):
                console.print(f"Note: {warning}", style="yellow", soft_wrap=True)


def _table(lines: list[Standing]) -> Table:
    table = Table("", "Method", "Setting", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title in lines[0].cells:
        # A heading may wrap between its words, and a number may not.
        width = max(*map(len, title.split()), *(len(line.cells[title]) for line in lines))
        table.add_column(title, width=width)
    table.add_column("")
    for line in lines:
        cells = [line.place, line.front.label, line.front.nearest.setting, *line.cells.values(), line.remark]
        table.add_row(*cells, style="" if line.place else "dim")
    for column in table.columns:
        column.overflow = "fold"
    return table


def _with_deviation(point: Point, metric: str) -> str:
    deviation = point.deviation(f"test_{metric}")
    spread = f" ±{100 * deviation:.1f}" if is_share(metric) else f" ±{deviation:.3f}"
    return number(point.mean(f"test_{metric}"), metric) + (spread if defined(deviation) else "")


def _remark(front: Front) -> str:
    if front.reference or front.best:
        return front.reference or ""
    point = front.nearest
    if front.chosen:
        return "unclear" if point.just_misses(front.goal.within) else "not within"
    lacking = "gap" if defined(point.utility) else in_sentence(front.goal.metric)
    return "collapsed" if point.collapsed else f"{lacking} undefined"


def _doubts(panel: Panel) -> Iterator[str]:
    """What the ranking cannot tell."""
    within, standing = panel.goal.within, [front.nearest for front in panel.ranking if not front.reference]
    if close := [point for point in standing if point.just_misses(within)]:
        gaps = ", ".join(f"{point.name} at {_beyond(point.validation[0], within)}" for point in close)
        yield f"Over {within:g} on validation rows, but by less than sampling error: {gaps}."
    if panel.goal.metric == "accuracy" and panel.fixed_share:
        yield "Accuracy says little where a fixed share is selected: try --rank-by precision."
    elif panel.goal.metric == "accuracy" and panel.rare:
        yield "Accuracy says little of so rare an outcome: try --rank-by balanced_accuracy, or precision."


def _beyond(gap: float, within: float) -> str:
    """With as many digits as it takes to show that the gap is not within."""
    digits = next((digits for digits in range(3, 8) if round(gap, digits) > within), 3 if gap <= within else 8)
    return f"{gap:.{digits}f}"


def _only(point: Point, gap: str) -> list[str]:
    if not defined(point.mean("test_accuracy")):
        return [f"{point.name} was trained with no test rows, so there are no metrics to report."]
    sentences = [f"{point.name} has {_result(point, gap)} on test rows."]
    low, high = point.bar("test_gap")
    if point.collapsed:
        sentences.append("It has collapsed, giving nearly everyone the same prediction, so do not use it.")
    elif len(point.runs) == 1 and defined(low):
        sentences.append(f"The gap's 95% interval is {decimal(low)} to {decimal(high)}.")
    return sentences


def _result(point: Point, gap: str = "gap") -> str:
    """`83.0% accuracy at a gap of 0.060`."""
    metric = f"{number(point.test[1], point.goal.metric)} {in_sentence(point.goal.metric)}"
    if not point.grouped:
        return metric
    width = f"at {with_article(gap)} of {decimal(point.test[0])}"
    return f"{metric} {width if defined(point.test[0]) else 'and an undefined gap'}"


def _cost(panel: Panel, point: Point) -> list[str]:
    """Against the baseline, or else against the best federated setting at any gap."""
    loosest = [front.chosen[-1] for front in panel.fronts if front.chosen and not front.reference]
    free = max(loosest, key=lambda other: (other.method == registry.BASELINE, other.utility), default=point)
    metric = "precision" if panel.goal.metric == "precision" else "accuracy"
    value, other = point.mean(f"test_{metric}"), free.mean(f"test_{metric}")
    if free is point or not defined(value - other):
        return []
    return [f"That is {cost(metric, value, other)} {free.name}, which has {_result(free)}."]


def _level(best: Point, rival: Point) -> bool:
    """Whether the lead on test rows is under two standard errors over seeds."""
    column = f"test_{best.goal.metric}"
    error = math.sqrt(sum(point.deviation(column) ** 2 / len(point.runs) for point in (best, rival)))
    return best.goal.sign * (best.test[1] - rival.test[1]) < 2 * error
