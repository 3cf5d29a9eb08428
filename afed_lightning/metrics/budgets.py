"""Reading a `budget` run's front, and judging whether its budget held."""

from collections.abc import Sequence
from typing import Any, Literal

#: A budget is the largest gap allowed, or the least ratio of selection rates.
BudgetKind = Literal["gap", "ratio"]

#: An interval that reaches further than this past the budget leaves too much open.
_TOO_FAR = {"gap": 0.04, "ratio": 0.15}


def meets(value: Any, budget: Any, kind: BudgetKind) -> Any:
    """Whether a gap or a ratio is within a budget. Takes numbers or arrays."""
    return value <= budget + 1e-12 if kind == "gap" else value >= budget - 1e-12


def point_within(front: Sequence[dict[str, Any]], budget: float, kind: BudgetKind = "gap") -> dict[str, Any] | None:
    """The loosest point that was solved for a limit within `budget`. `front` is ordered tightest first."""
    return next((point for point in reversed(front) if meets(point["budget"], budget, kind)), None)


def verdict(test: dict[str, Any], name: str, budget: float, kind: BudgetKind, constant: bool) -> dict[str, str]:
    """Say whether the figure called `name` kept to the budget on test rows: held, missed, unclear or constant."""
    if constant:
        message = f"Only a prediction that is the same for nearly everyone meets {budget:g}. Loosen the budget."
        return {"verdict": "constant", "message": message}
    if test[name] is None:
        return {"verdict": "unclear", "message": f"The test rows cannot tell: {test['undefined'][name]}."}
    low, high = test["intervals"][name]
    measured = f"{name} is {test[name]:.3f} (95% interval {low:.3f} to {high:.3f})"
    ends = [meets(end, budget, kind) for end in (low, high)]
    if all(ends):
        outcome, opening = "held", f"The budget of {budget:g} held on test rows"
    elif not any(ends):
        outcome, opening = "missed", f"The budget of {budget:g} did not hold on test rows"
    elif (high - budget if kind == "gap" else budget - low) > _TOO_FAR[kind]:
        outcome, opening = (
            "unclear",
            f"The test rows are too few to tell whether the budget of {budget:g} held",
        )
    elif meets(test[name], budget, kind):
        outcome, opening = "held", f"The budget of {budget:g} held on test rows, within sampling error"
    else:
        outcome, opening = (
            "unclear",
            f"The test rows miss the budget of {budget:g} by less than sampling error",
        )
    return {"verdict": outcome, "message": f"{opening}: {measured}."}
