"""From scores to predictions: a threshold, or `budget`'s expected gain."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from afed_lightning.errors import InputError
from afed_lightning.metrics.budgets import BudgetKind, point_within
from afed_lightning.models.networks import Networks


def gainful(nets: Networks, z: Tensor, logit: Tensor, gains: Tensor) -> Tensor:
    """ŷ = 1 where Σ q(a, y | x)·w(a, y) > 0, with q = P(y | x)·P(a | x, y).

    `gains` holds several w, [rules, groups, 2]. Returns [rows, rules].
    """
    label = torch.stack([-logit, logit], dim=-1).sigmoid()
    joint = label.unsqueeze(-1) * nets.attribute_head(z).softmax(-1)
    return joint.flatten(1) @ gains.to(joint).mT.flatten(1).T > 0


@dataclass(frozen=True)
class Decision:
    """The rule that a saved model predicts with. It is stored in `model.json` field for field."""

    threshold: float = 0.5
    #: Under `budget`: the limit in force, and a `{budget, gains}` for each limit solved, tightest first.
    budget: float | None = None
    kind: BudgetKind = "gap"
    front: list[dict[str, Any]] = field(default_factory=list)
    solved_on: list[str] = field(default_factory=list)

    def select(self, nets: Networks, z: Tensor, logit: Tensor) -> Tensor:
        """Whether each row is predicted positive, [rows]."""
        if self.budget is None:
            return logit.sigmoid() > self.threshold
        return gainful(nets, z, logit, torch.tensor([self._point()["gains"]], dtype=torch.float64))[:, 0]

    def within(self, budget: float) -> Self:
        """The same model at another point of its front."""
        if self.budget is None:
            raise InputError("Only a model trained with method.name budget can be given another budget.")
        if not 0 <= budget <= 1:
            raise InputError(f"The budget must be between 0 and 1, not {budget}.")
        return replace(self, budget=budget)

    def describe(self) -> str:
        """Which point of the front is in force."""
        point = self._point()
        limit = "a gap of at most" if self.kind == "gap" else "a ratio of selection rates of at least"
        constant = len({gain > 0 for gains in point["gains"] for gain in gains}) == 1
        ending = ", which gives everyone the same prediction." if constant else "."
        return f"Using the rule that was solved for {limit} {point['budget']:g}{ending}"

    def _point(self) -> dict[str, Any]:
        # The tightest point is a gap of 0 or a ratio of 1, so there always is one.
        return point_within(self.front, self.budget or 0.0, self.kind) or self.front[0]
