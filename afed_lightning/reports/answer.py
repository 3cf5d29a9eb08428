"""The answer to "which method, and what does fairness cost?": a few sentences, and a ranking."""

import math
from dataclasses import dataclass

from afed_lightning.reports.comparison import REFERENCES, Front, Panel, Point
from afed_lightning.reports.wording import GAPS, MISSING, decimal, defined, percent

_USUAL_GAPS = (0.02, 0.05, 0.1)


@dataclass(frozen=True)
class Standing:
    """A method's line in the ranking, as text."""

    front: Front
    #: Empty for a reference, and for a method with no setting within the gap.
    place: str
    setting: str
    accuracy: str
    gap: str
    #: The test accuracy of the best setting within each of `other_gaps`.
    others: list[str]
    hypervolume: str
    remark: str


def other_gaps(within: float) -> list[float]:
    return sorted(sorted(set(_USUAL_GAPS) - {within}, key=lambda gap: -abs(gap - within))[:2])


def standings(panel: Panel, within: float) -> list[Standing]:
    lines = []
    for place, front in enumerate(panel.ranking(within), 1):
        point, area = front.nearest(within), panel.hypervolume(front)
        others = [front.within(gap) for gap in other_gaps(within)]
        lines.append(
            Standing(
                front,
                place=str(place) if front.within(within) and front.method not in REFERENCES else "",
                setting=point.setting,
                accuracy=percent(point.test[1]) + _spread(100 * point.deviation("test_accuracy"), 1),
                gap=decimal(point.test[0]) + _spread(point.deviation("test_gap"), 3),
                others=[percent(other.test[1]) if other else MISSING for other in others],
                hypervolume=f"{100 * area:.2f}" if defined(area) else MISSING,
                remark=_remark(front, within),
            )
        )
    return lines


def answer(panel: Panel, within: float) -> list[str]:
    """The finding first, then what qualifies it."""
    ranking, gap = panel.ranking(within), GAPS[panel.fairness]
    point, best = ranking[0].nearest(within), panel.best(within)
    if len(panel.points) == 1:
        return _alone(point, gap)
    if not ranking[0].chosen:
        federated = [other for other in panel.points if other.method not in REFERENCES]
        undefined = "" if all(other.collapsed for other in federated) else f", or has no {gap} to judge by"
        return [f"No model can be recommended: each federated one has collapsed{undefined}."]

    limit = f"Within {_a(gap)} of {within:g}" if within < 1 else f"At any {gap}"
    if best is None:
        closest = f"The closest is {point.name}, with {_figures(point)} on test rows."
        return [f"No method is within {_a(gap)} of {within:g}. {closest}", *_cost(panel, point)]
    sentences = [f"{limit}, choose {best.name}: {_figures(best)} on test rows.", *_cost(panel, best)]
    if best.test[0] > within:
        sentences.append(f"It was chosen on validation rows, where its gap is {decimal(best.validation[0])}.")
    rivals = [front.within(within) for front in ranking[1:] if front.method not in REFERENCES]
    if level := [rival.label for rival in rivals if rival and _level(best, rival)]:
        sentences.append(f"These seeds do not show it to be more accurate than {' or '.join(level)}.")
    return sentences


def _alone(point: Point, gap: str) -> list[str]:
    if not defined(point.test[1]):
        return [f"{point.name} was trained with no test rows, so there are no figures to report."]
    sentences = [f"{point.name} has {_figures(point, gap)} on test rows."]
    low, high = point.bar("test_gap")
    if point.collapsed:
        sentences.append("It has collapsed, giving nearly everyone the same answer, so do not use it.")
    elif len(point.runs) == 1 and defined(low):
        sentences.append(f"The gap's 95% interval is {decimal(low)} to {decimal(high)}.")
    return sentences


def _a(gap: str) -> str:
    return f"an {gap}" if gap.startswith("e") else f"a {gap}"


def _figures(point: Point, gap: str = "gap") -> str:
    width = f"at {_a(gap)} of {decimal(point.test[0])}"
    return f"{percent(point.test[1])} accuracy {width if defined(point.test[0]) else 'and an undefined gap'}"


def _cost(panel: Panel, point: Point) -> list[str]:
    """Against FedAvg, or else against the most accurate federated setting at any gap."""
    loosest = [front.chosen[-1] for front in panel.fronts if front.chosen and front.method not in REFERENCES]
    free = max(loosest, key=lambda other: (other.method == "fedavg", other.validation[1]), default=point)
    # From the figures as they are shown, so that the sentence adds up.
    points = round(100 * free.test[1], 1) - round(100 * point.test[1], 1)
    if free is point or not defined(points):
        return []
    cost = f"{abs(points):.1f} points {'less' if points > 0 else 'more'} than"
    cost = cost if abs(points) >= 0.05 else "as accurate as"
    return [f"That is {cost} {free.name}, which has {_figures(free)}."]


def _level(best: Point, rival: Point) -> bool:
    """Whether the lead in test accuracy is under two standard errors over seeds."""
    error = math.sqrt(sum(point.deviation("test_accuracy") ** 2 / len(point.runs) for point in (best, rival)))
    return best.test[1] - rival.test[1] < 2 * error


def _remark(front: Front, within: float) -> str:
    if front.method in REFERENCES:
        return REFERENCES[front.method]
    if not front.chosen:
        return "collapsed" if front.nearest(within).collapsed else "gap undefined"
    return "" if front.within(within) else "not within"


def _spread(deviation: float, digits: int) -> str:
    return f" ±{deviation:.{digits}f}" if defined(deviation) else ""
