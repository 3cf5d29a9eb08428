"""The limits that a model is held to: reading a front of them, and judging whether each held."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from afed_lightning.config.method import KEYS, BudgetKind
from afed_lightning.metrics.confusion import ConfusionCounts
from afed_lightning.metrics.rates import NO_LABEL, Figure, disparity

#: From best to worst.
VERDICTS = ("held", "unclear", "missed", "constant")

#: An interval that reaches further than this past the limit leaves too much open.
_TOO_FAR = {"gap": 0.04, "ratio": 0.15, "site": 0.04}


class Limit(TypedDict):
    """As it is stored in `model.json` and `summary.json`."""

    kind: BudgetKind
    #: The figure that it bounds, such as `dp_gap`.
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
    rows: str,
    labelled: bool,
) -> list[dict[str, Any]]:
    """Each limit with its `value`, `interval`, `verdict` and `message`. The tallies are by attribute."""
    judged = []
    for limit in limits:
        places = sites if limit["kind"] == "site" else [whole]
        figure: Figure = "they are not counted site by site"
        if not labelled and not limit["figure"].startswith("dp_"):
            figure = NO_LABEL
        elif places:
            figure = disparity(limit["figure"], (own[limit["attribute"]].without(limit["exempt"]) for own in places))
        judged.append({**limit, **judge(limit, figure, rows)})
    return judged


def judge(limit: Limit, figure: Figure, rows: str = "test rows") -> dict[str, Any]:
    """Whether the figure kept to the limit: held, missed or unclear."""
    name, budget, kind = named(limit), limit["limit"], limit["kind"]
    if isinstance(figure, str):
        message = f"Whether the {name} held cannot be told from {rows}: {figure}."
        return {"value": None, "interval": None, "verdict": "unclear", "message": message}
    value, (low, high) = figure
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
