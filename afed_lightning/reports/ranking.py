"""A panel's ranking as lines of text, the same in the terminal and on the page."""

from dataclasses import dataclass

from afed_lightning.reports.comparison import Front, Panel
from afed_lightning.reports.wording import MISSING, decimal, defined, percent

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
                place=str(place) if front.within(within) and not front.reference else "",
                setting=point.setting,
                accuracy=percent(point.test[1]) + _spread(100 * point.deviation("test_accuracy"), 1),
                gap=decimal(point.test[0]) + _spread(point.deviation("test_gap"), 3),
                others=[percent(other.test[1]) if other else MISSING for other in others],
                hypervolume=f"{100 * area:.2f}" if defined(area) else MISSING,
                remark=_remark(front, within),
            )
        )
    return lines


def _remark(front: Front, within: float) -> str:
    if front.reference:
        return front.reference
    if not front.chosen:
        return "collapsed" if front.nearest(within).collapsed else "gap undefined"
    return "" if front.within(within) else "not within"


def _spread(deviation: float, digits: int) -> str:
    return f" ±{deviation:.{digits}f}" if defined(deviation) else ""
