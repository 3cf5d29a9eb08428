"""From scores to predictions: a threshold, or `budget`'s expected gain."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from afed_lightning.errors import InputError
from afed_lightning.metrics.limits import BudgetKind, Limit, point_within
from afed_lightning.metrics.scores import chosen

_LIMITS = {
    "gap": "a gap of at most",
    "ratio": "a ratio of selection rates of at least",
    "site": "a gap at each site of at most",
}


@dataclass(frozen=True)
class Decision:
    """The rule that a saved model predicts with. It is stored in `model.json` field for field."""

    threshold: float = 0.5
    #: Under `budget`: the value in force of the limit of this kind, and a `{budget, gains}` for each value that was
    #: solved, tightest first. Gains are [groups, label], or [sites, groups, label]. With more than two classes they
    #: have a last axis for the prediction.
    budget: float | None = None
    kind: BudgetKind = "gap"
    front: list[dict[str, Any]] = field(default_factory=list)
    solved_on: list[str] = field(default_factory=list)
    #: Every limit that the model is held to.
    limits: list[Limit] = field(default_factory=list)
    #: The sites that have gains of their own.
    sites: list[str] = field(default_factory=list)
    #: The members of the ensemble whose scores the rule is for.
    folds: int = 1
    #: What the user should know of how the rule was found.
    notes: list[str] = field(default_factory=list)
    #: The limits, by name, that together only a constant prediction meets.
    constant: list[str] = field(default_factory=list)

    @property
    def point(self) -> dict[str, Any]:
        """The point of the front that is in force."""
        return point_within(self.front, self.budget or 0.0, self.kind) or self.front[0]

    def within(self, budget: float) -> Self:
        """The same model at another point of its front. Limits of other kinds stay in force."""
        if self.budget is None:
            raise InputError("Only a model trained with method.name budget can be given another budget.")
        if not 0 <= budget <= 1:
            raise InputError(f"The budget must be between 0 and 1, not {budget}.")
        if len(self.front) == 1 and budget != self.budget:
            raise InputError(f"This model's rule was solved for {self.budget:g} alone. Train again for {budget:g}.")
        limits = [limit | {"limit": budget} if limit["kind"] == self.kind else limit for limit in self.limits]
        return replace(self, budget=budget, limits=limits)

    def at_site(self, site: str) -> Self:
        """One site's own rule, for a model that only that site uses."""
        if not self.sites:
            return self
        front = [point | {"gains": point["gains"][self.sites.index(site)]} for point in self.front]
        return replace(self, front=front, sites=[])

    def describe(self) -> str:
        """Which point of the front is in force."""
        gains = np.array(self.point["gains"])
        constant = len(np.unique(chosen(gains.reshape(-1, *gains.shape[3 if self.sites else 2 :])))) == 1
        ending = ", which gives everyone the same prediction." if constant else "."
        return f"Using the rule that was solved for {_LIMITS[self.kind]} {self.point['budget']:g}{ending}"
