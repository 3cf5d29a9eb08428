"""The limits that a model is held to: reading a front of them, and judging whether each held."""

from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import TypedDict

from afed_lightning.config.method import KEYS, BudgetKind
from afed_lightning.metrics.confusion import ConfusionCounts
from afed_lightning.metrics.rates import NO_LABEL, NO_SELECTION, WITHOUT_LABEL, Estimate, disparity

#: From best to worst.
VERDICTS = ("held", "unclear", "missed", "constant")

#: An interval that reaches further than this past the limit leaves too much open.
_TOO_FAR = {"gap": 0.04, "ratio": 0.15, "site": 0.04}
#: Decisions are no better than chance if their balanced accuracy is above chance by less than the first of these, and
#: its interval includes chance and ends below the second. So a few rows leave a verdict unclear.
_NEAR_CHANCE, _CLEAR_OF_CHANCE = 0.04, 0.12
#: Fewer rows than this may all get one prediction from a sound model.
_FEWEST_ROWS = 30


class Limit(TypedDict):
    """As it is stored in `model.json` and `summary.json`."""

    kind: BudgetKind
    #: The metric that it bounds, such as `dp_gap`.
    figure: str
    limit: float
    #: The sensitive column whose groups it compares, or None for the intersections of them all.
    attribute: str | None
    #: The groups that had too few rows to be held to it.
    exempt: list[str]


def meets(value: Any, budget: Any, kind: BudgetKind) -> Any:
    """Whether a gap or a ratio is within a budget. Takes numbers or arrays."""
    return value >= budget - 1e-12 if kind == "ratio" else value <= budget + 1e-12


def point_within(front: Sequence[dict[str, Any]], budget: float, kind: BudgetKind = "gap") -> dict[str, Any] | None:
    """The loosest point that was solved for a limit within `budget`. `front` is ordered tightest first."""
    return next((point for point in reversed(front) if meets(point["budget"], budget, kind)), None)


def named(limit: Limit) -> str:
    """Such as `budget of 0.03 by race`."""
    attribute = f" by {limit['attribute']}" if limit["attribute"] else ""
    return f"{KEYS[limit['kind']].replace('_', ' ')} of {limit['limit']:g}{attribute}"


def verdicts(
    limits: Sequence[Limit],
    whole: Mapping[str | None, ConfusionCounts],
    sites: Sequence[Mapping[str | None, ConfusionCounts]],
    evaluation: Mapping[str, Any],
    rows: str,
) -> list[dict[str, Any]]:
    """Each limit with its `value`, `interval`, `verdict` and `message`.

    Args:
        limits: The limits.
        whole: The counts of all rows, by attribute, and under None by the intersections of the attributes.
        sites: The same for each site.
        evaluation: The metrics of those rows, which show whether the decisions are worth anything.
        rows: What the messages call the rows.
    """
    judged, useless = [], why_constant(evaluation, whole[None].classes)
    for limit in limits:
        places = sites if limit["kind"] == "site" else [whole]
        estimate: Estimate = "they are not counted site by site"
        if evaluation["undefined"].get("accuracy") == NO_LABEL and limit["figure"] not in WITHOUT_LABEL:
            estimate = NO_LABEL
        elif places:
            compared = (place[limit["attribute"]].without(limit["exempt"]) for place in places)
            estimate = disparity(limit["figure"], compared)
        verdict = judge(limit, estimate, rows)
        measured = estimate == NO_SELECTION or not isinstance(estimate, str)
        if useless and measured and verdict["verdict"] != "missed":
            message = f"On {rows} {useless}, so meeting the {named(limit)} means nothing."
            verdict |= {"verdict": "constant", "message": message}
        judged.append({**limit, **verdict})
    return judged


def why_constant(evaluation: Mapping[str, Any], classes: int) -> str | None:
    """How these decisions are no more use than a constant, if they are not. Any constant has no gap."""
    if evaluation["rows"] < _FEWEST_ROWS:
        return None
    if evaluation["collapsed"] and (share := evaluation["selection_rate"]) is not None:
        whom = {0: "nobody", 1: "everyone"}.get(share, "nearly everyone" if share > 0.5 else "nearly nobody")
        return f"the model selects {whom}"
    if evaluation["collapsed"]:
        return "the model predicts one class for nearly everyone"
    if interval := evaluation["intervals"]["balanced_accuracy"]:
        low, value, high = (end - 1 / classes for end in (interval[0], evaluation["balanced_accuracy"], interval[1]))
        if low <= 0 and value < _NEAR_CHANCE and high < _CLEAR_OF_CHANCE:
            return f"the decisions are no better than chance (balanced accuracy {evaluation['balanced_accuracy']:.1%})"
    return None


def judge(limit: Limit, estimate: Estimate, rows: str = "test rows") -> dict[str, Any]:
    """Whether the metric kept to the limit: held, missed or unclear."""
    name, budget, kind = named(limit), limit["limit"], limit["kind"]
    if isinstance(estimate, str):
        message = f"Whether the {name} held cannot be told from {rows}: {estimate}."
        return {"value": None, "interval": None, "verdict": "unclear", "message": message}
    value, (low, high) = estimate
    ends = [meets(end, budget, kind) for end in (low, high)]
    if all(ends):
        outcome, opening = "held", f"The {name} held on {rows}"
    elif not any(ends):
        outcome, opening = "missed", f"The {name} did not hold on {rows}"
    elif (budget - low if kind == "ratio" else high - budget) > _TOO_FAR[kind]:
        outcome, opening = "unclear", f"{rows.capitalize()} are too few to tell whether the {name} held"
    elif meets(value, budget, kind):
        outcome, opening = "held", f"The {name} held on {rows}, within sampling error"
    else:
        outcome, opening = "unclear", f"{rows.capitalize()} miss the {name} by less than sampling error"
    measured = f"{'the widest ' if kind == 'site' else ''}{limit['figure']} is {value:.3f}"
    exempt = f", leaving out the small groups {', '.join(map(repr, limit['exempt']))}" if limit["exempt"] else ""
    message = f"{opening}: {measured} (95% interval {low:.3f} to {high:.3f}){exempt}."
    return {"value": value, "interval": [low, high], "verdict": outcome, "message": message}


def only_constant(judged: Sequence[dict[str, Any]], culprits: Sequence[str]) -> list[dict[str, Any]]:
    """Verdicts, with those of the limits that are named in `culprits` changed to say that the model is a constant."""
    names = " and the ".join(culprits)
    ending = "together. Loosen one of them" if len(culprits) > 1 else "here. Loosen it"
    changes = {
        "verdict": "constant",
        "message": f"Only a prediction that is the same for nearly everyone meets the {names} {ending}.",
    }
    return [limit | changes if named(limit) in culprits else limit for limit in judged]  # type: ignore[arg-type]


def cautions(summary: Mapping[str, Any]) -> list[str]:
    """What anyone who predicts with a run's model should be told: that it collapsed, or missed a limit."""
    judged = summary.get("limits") or ([summary["budget"]] if "budget" in summary else [])
    failed = [limit["message"] for limit in judged if limit["verdict"] in ("missed", "constant")]
    collapsed = ["This model collapsed in training: it predicts one class for nearly everyone."]
    return (collapsed if summary["collapsed"] else []) + list(dict.fromkeys(failed))
