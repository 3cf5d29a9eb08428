"""The answer to "which method, and what does fairness cost?", in a few sentences."""

import math
import shlex

from afed_lightning.methods import registry
from afed_lightning.reports.comparison import Panel, Point
from afed_lightning.reports.wording import GAPS, accuracy_against, decimal, defined, percent, with_article


def answer(panel: Panel, within: float) -> list[str]:
    """The finding first, then what qualifies it."""
    ranking, gap = panel.ranking(within), GAPS[panel.fairness]
    point, best = ranking[0].nearest(within), panel.best(within)
    if len(panel.points) == 1:
        return _only(point, gap)
    if not ranking[0].chosen:
        federated = [other for other in panel.points if not other.settings.reference]
        undefined = "" if all(other.collapsed for other in federated) else f", or has no {gap} to judge by"
        return [f"No model can be recommended: each federated one has collapsed{undefined}."]
    if best is None:
        unusable = any(other.validation[0] <= within for other in panel.points)
        return [
            f"No {'usable federated model' if unusable else 'method'} is within {with_article(gap)} of {within:g} on "
            f"validation rows, where the closest is {point.name} at {_beyond(point.validation[0], within)}.",
            f"On test rows, which play no part in the choice, it has {_figures(point)}.",
            *_cost(panel, point),
        ]

    limit = f"Within {with_article(gap)} of {within:g}" if within < 1 else f"At any {gap}"
    limit = limit if best.grouped else "By accuracy on validation rows"
    chosen_at = (
        f" ({decimal(best.validation[0])} on the validation rows that chose it)" if best.test[0] > within else ""
    )
    sentences = [f"{limit}, choose {best.name}: {_figures(best)} on test rows{chosen_at}.", *_cost(panel, best)]
    rivals = [front.within(within) for front in ranking[1:] if not front.reference]
    if level := [rival.label for rival in rivals if rival and _level(best, rival)]:
        sentences.append(f"These seeds do not show it to be more accurate than {' or '.join(level)}.")
    if best.runs["flattered"].any():
        sentences.append("Its rule was fixed with the help of the validation rows, so they flatter it.")
    return sentences


def predict_command(point: Point, within: float) -> str:
    """The command that applies the best of a setting's models; empty if its folder is not at hand."""
    run = point.best_run(within)
    limit = ["--budget", f"{point.value:g}"] if point.settings.whole_front and point.keys else []
    words = ["afed", "predict", run["folder"], "INPUT", "--out", "predictions.csv", *limit]
    return shlex.join(words) if run["folder"] else ""


def _beyond(gap: float, within: float) -> str:
    """With as many digits as it takes to show that the gap is not within."""
    digits = next((digits for digits in range(3, 8) if round(gap, digits) > within), 8)
    return f"{gap:.{digits}f}"


def _only(point: Point, gap: str) -> list[str]:
    if not defined(point.test[1]):
        return [f"{point.name} was trained with no test rows, so there are no figures to report."]
    sentences = [f"{point.name} has {_figures(point, gap)} on test rows."]
    low, high = point.bar("test_gap")
    if point.collapsed:
        sentences.append("It has collapsed, giving nearly everyone the same answer, so do not use it.")
    elif len(point.runs) == 1 and defined(low):
        sentences.append(f"The gap's 95% interval is {decimal(low)} to {decimal(high)}.")
    return sentences


def _figures(point: Point, gap: str = "gap") -> str:
    if not point.grouped:
        return f"{percent(point.test[1])} accuracy"
    width = f"at {with_article(gap)} of {decimal(point.test[0])}"
    return f"{percent(point.test[1])} accuracy {width if defined(point.test[0]) else 'and an undefined gap'}"


def _cost(panel: Panel, point: Point) -> list[str]:
    """Against the baseline, or else against the most accurate federated setting at any gap."""
    loosest = [front.chosen[-1] for front in panel.fronts if front.chosen and not front.reference]
    free = max(loosest, key=lambda other: (other.method == registry.BASELINE, other.validation[1]), default=point)
    if free is point or not defined(free.test[1] - point.test[1]):
        return []
    return [f"That is {accuracy_against(point.test[1], free.test[1])} {free.name}, which has {_figures(free)}."]


def _level(best: Point, rival: Point) -> bool:
    """Whether the lead in test accuracy is under two standard errors over seeds."""
    error = math.sqrt(sum(point.deviation("test_accuracy") ** 2 / len(point.runs) for point in (best, rival)))
    return best.test[1] - rival.test[1] < 2 * error
