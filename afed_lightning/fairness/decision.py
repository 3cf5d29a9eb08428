"""From scores to predictions: a threshold, or a rule from post-processing."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from afed_lightning.errors import InputError
from afed_lightning.metrics.limits import KEYS, BudgetKind, Limit, named, point_within
from afed_lightning.metrics.scores import chosen

_LIMITS = {
    "gap": "a gap of at most",
    "ratio": "a ratio of selection rates of at least",
    "site": "a gap at each site of at most",
}
#: The value at which a limit allows anything.
_NO_LIMIT = {"gap": 1, "ratio": 0, "site": 1}


@dataclass(frozen=True)
class Decision:
    """The rule that a saved model predicts with. It is stored in `model.json` field for field.

    Attributes:
        threshold: The score above which a row is selected, unless there is a `budget`.
        budget: After post-processing, the value in force of the limit that the front varies.
        kind: The kind of that limit.
        front: A `{budget, gains}` for each value that was solved for, tightest first. Gains are [groups, label], or
            [sites, groups, label]. With more than two classes they have a last axis for the prediction.
        solved_on: The splits whose rows fixed the rule.
        limits: Every limit that the model is held to.
        sites: The sites that have gains of their own.
        folds: The members of the ensemble whose scores the rule is for.
        notes: What the user should know of how the rule was found.
        constant: The limits, by name, that together left a model that is constant or no better than chance.
        share: The share of rows that the rule was made to select.
    """

    threshold: float = 0.5
    budget: float | None = None
    kind: BudgetKind = "gap"
    front: list[dict[str, Any]] = field(default_factory=list)
    solved_on: list[str] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)
    folds: int = 1
    notes: list[str] = field(default_factory=list)
    constant: list[str] = field(default_factory=list)
    share: float | None = None

    @property
    def point(self) -> dict[str, Any]:
        """The point of the front that is in force."""
        return point_within(self.front, self.budget or 0.0, self.kind) or self.front[0]

    def within(self, budget: float) -> Self:
        """The same model at another point of its front. Limits of other kinds stay in force."""
        if self.budget is None:
            raise InputError("Only a model trained with method.name budget or scorecard can be given another budget.")
        if not 0 <= budget <= 1:
            raise InputError(f"The budget must be between 0 and 1, not {budget}.")
        if len(self.front) == 1 and budget != self.budget:
            raise InputError(f"This model's rule was solved for {self.budget:g} alone. Train again for {budget:g}.")
        limits = [limit | {"limit": budget} if limit["kind"] == self.kind else limit for limit in self.limits]
        return replace(self, budget=budget, limits=limits, constant=self.constant if budget == self.budget else [])

    def check_movable(self, flag: str) -> None:
        """Raise `InputError` if another threshold would void a limit. `flag` is `--share` or `--threshold`."""
        binding = [limit for limit in self.limits if limit["limit"] != _NO_LIMIT[limit["kind"]]]
        if not binding:
            return
        cut = f"a share of {self.share:.3g}" if self.share else f"a threshold of {self.threshold:.3g}"
        liftable = len(self.front) > 1 and all(limit["kind"] == self.kind for limit in binding)
        lift = f", or add --budget {_NO_LIMIT[self.kind]} to select with no limit" if liftable else ""
        raise InputError(
            f"This model was fitted to the {named(binding[0])} at {cut}. With {flag} the gap between groups would be "
            f"another, and the limit would mean nothing. Train again with --decision.{flag.lstrip('-')}{lift}."
        )

    def with_threshold(self, threshold: float) -> Self:
        """The same scores against another threshold. Call `check_movable` first."""
        if not 0 < threshold < 1:
            raise InputError(f"The threshold must be between 0 and 1, not {threshold}.")
        return type(self)(threshold, folds=self.folds)

    def at_site(self, site: str) -> Self:
        """One site's own rule, for a model that only that site uses."""
        if not self.sites:
            return self
        front = [point | {"gains": point["gains"][self.sites.index(site)]} for point in self.front]
        return replace(self, front=front, sites=[])

    def describe(self) -> str:
        """Which point of the front is in force."""
        if self.budget == _NO_LIMIT[self.kind]:
            return f"Using the rule with no limit from method.{KEYS[self.kind]}."
        ending = ", which gives everyone the same prediction." if self._is_constant() else "."
        return f"Using the rule that was solved for {_LIMITS[self.kind]} {self.point['budget']:g}{ending}"

    def _is_constant(self) -> bool:
        gains = np.array(self.point.get("gains", [[-1, 1]]))
        return len(np.unique(chosen(gains.reshape(-1, *gains.shape[3 if self.sites else 2 :])))) == 1
