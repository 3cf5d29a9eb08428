"""`budget`'s solver: the Lagrange multipliers of its constraints, for a whole front of budgets, from counts alone.

Counts are [rules, sites, groups + 1, label, prediction]. Gains are [rules, sites, groups, label], and with more than
two classes have a last axis for the prediction too.
"""

from collections.abc import Callable, Sequence

import numpy as np

from afed_lightning.fairness.constraints import Constraint, as_gains
from afed_lightning.metrics.confusion import one_against_rest
from afed_lightning.metrics.limits import meets

#: The front has a point at every multiple of this, up to where the constraint stops binding.
SPACING = {"gap": 0.005, "site": 0.005, "ratio": 0.01}

#: Aiming just inside a limit makes the iterates settle on its allowed side.
_INSIDE = 2e-4
_GROW, _SHRINK = 1.3, 0.5
#: The search ends when so many exchanges have gained no budget this much accuracy.
_PATIENCE, _STALLED = 20, 2e-4
#: After so many exchanges, a budget that only a constant has met is aimed at from further and further inside.
_OVERDUE = 40

#: Gains → counts. One call is one exchange with the sites.
Ask = Callable[[np.ndarray], np.ndarray]


class RowsChanged(Exception):
    """An answer counts other rows than the first did, because a site has left or come back."""


def opening(utility: np.ndarray, sites: int, groups: int) -> np.ndarray:
    """The unconstrained rule, then the constant ones, which meet any limit.

    `utility` is what selecting a row gains, by label. For plain accuracy it is (−1, 1), or the identity matrix.
    """
    constants = as_gains(2 * np.eye(len(utility))[:, None].repeat(len(utility), 1) - 1)
    return np.stack([utility, *constants])[:, None, None].repeat(sites, 1).repeat(groups, 2)


class Search:
    """Tries one rule for each budget at a time, and keeps the best that has met each.

    The budgets are values of the first kind of limit. The other limits hold at every point.
    """

    def __init__(
        self, constraints: Sequence[Constraint], utility: np.ndarray, opened: np.ndarray, whole_front: bool = True
    ) -> None:
        """`opened` is the counts of the `opening` rules."""
        self.constraints, self.utility, self.kind = constraints, utility, constraints[0].kind
        first = opening(utility, opened.shape[1], opened.shape[2] - 1)
        free = [np.zeros((1, *own.rows.shape)) for own in constraints]
        self.budgets = self._budgets(opened[:1], free) if whole_front else np.array([constraints[0].value])
        self.named = self.budgets.tolist().index(constraints[0].value)
        self._ascents = [
            _Ascent(own, self.budgets if own.kind == self.kind else np.full(len(self.budgets), own.value))
            for own in constraints
        ]
        #: For each budget, the best rule so far, its counts, and what it is worth for each row.
        self.best, self.counts = (np.repeat(own[1:2], len(self.budgets), 0) for own in (first, opened))
        self._value = np.full(len(self.budgets), -np.inf)
        self._inside = np.full(len(self.budgets), _INSIDE)
        self._progress: list[np.ndarray] = []
        self._keep(first, opened, free)
        self._step(opened[:1])

    def observe(self, counts: np.ndarray) -> None:
        """Take in the counts of `gains`, and move on to the next."""
        if (counts[0].sum(-1) != self.constraints[0].counted).any():
            raise RowsChanged
        self._keep(self.gains, counts, [ascent.prices for ascent in self._ascents])
        self._step(counts)

    @property
    def done(self) -> bool:
        # Counts can rarely meet the tightest budget, which is exact equality, so it is not waited for.
        waited = self.budgets != self.budgets[0] if len(self.budgets) > 1 else np.array([True])
        recent = self._progress[-_PATIENCE - 1 :]
        stalled = len(recent) > _PATIENCE and (recent[-1] - recent[1] < _STALLED)[waited].all()
        return stalled and (len(self._progress) > 3 * _OVERDUE or not self._constant()[waited].any())

    def _keep(self, gains: np.ndarray, counts: np.ndarray, prices: Sequence[np.ndarray]) -> None:
        """A rule that was tried for one budget may be the best for another."""
        allowed = np.ones((len(self.budgets), len(gains)), bool)
        for ascent, own in zip(self._ascents, prices, strict=True):
            allowed &= meets(ascent.constraint.level(counts, own), ascent.values[:, None], ascent.constraint.kind)
        gained = np.tensordot(as_gains(counts).sum((1, 2)), self.utility, self.utility.ndim)
        value = np.where(allowed, gained / max(counts[0].sum(), 1), -np.inf)
        better = value.max(1) > self._value
        chosen = value.argmax(1)[better]
        self.best[better], self.counts[better] = gains[chosen], counts[chosen]
        self._value = np.maximum(self._value, value.max(1))
        self._progress.append(self._value)

    def _step(self, counts: np.ndarray) -> None:
        if len(self._progress) > _OVERDUE:
            self._inside[self._constant()] *= 1.1
        costs = sum(ascent.step(counts, self._inside) for ascent in self._ascents)
        #: The rules to try next.
        self.gains = np.broadcast_to(self.utility - costs, self.best.shape)

    def _constant(self) -> np.ndarray:
        return self.counts.sum((1, 2, 3)).max(1) == self.counts[0].sum()

    def _budgets(self, free: np.ndarray, prices: Sequence[np.ndarray]) -> np.ndarray:
        """Tightest first."""
        levels = [
            own.level(free, zero)[0]
            for own, zero in zip(self.constraints, prices, strict=True)
            if own.kind == self.kind
        ]
        spacing, ratio = SPACING[self.kind], self.kind == "ratio"
        steps = np.arange(0, (1 - min(levels) if ratio else max(levels)) + spacing, spacing).clip(max=1)
        grid = np.unique([*(1 - steps if ratio else steps).round(6), self.constraints[0].value])
        return grid[::-1] if ratio else grid


class _Ascent:
    """One constraint's multipliers, which move by μ ← max(0, μ + step·violation).

    Each has its own step, which grows while the violation keeps its sign and halves when it flips.
    """

    def __init__(self, constraint: Constraint, values: np.ndarray) -> None:
        self.constraint, self.values = constraint, values
        self._steps = constraint.steps
        self._multipliers = self._previous = constraint.zeros(len(values))
        self.prices = constraint.prices(self._multipliers, values)

    def step(self, counts: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Returns what the new multipliers take from the gains."""
        violation = self.constraint.violation(counts, self.prices, self.values, inside)
        violation = np.where((violation > 0) | (self._multipliers > 0), violation, 0)
        trend = violation * self._previous
        self._steps = (self._steps * np.select([trend > 0, trend < 0], [_GROW, _SHRINK], 1)).clip(max=1e6)
        self._multipliers, self._previous = (self._multipliers + self._steps * violation).clip(min=0), violation
        self.prices = self.constraint.prices(self._multipliers, self.values)
        return self.constraint.costs(self.prices)


def solve(searches: Sequence[Search], ask: Ask, exchanges: int) -> None:
    """Run one search over all sites, or one for each site in the same exchanges."""
    for _ in range(exchanges):
        if all(search.done for search in searches):
            break
        counts = ask(np.concatenate([search.gains for search in searches], axis=1))
        for search, own in zip(searches, np.split(counts, len(searches), axis=1), strict=True):
            search.observe(own)


def splits_agree(train: np.ndarray, validation: np.ndarray, conditions: np.ndarray) -> bool:
    """Whether some rules do the same on both splits. Both are counts [rules, groups + 1, label, prediction].

    They disagree when accuracy or a cell's selection rate differs by over three standard errors and two points.
    """

    def outcomes(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        right, rows = counts.trace(axis1=2, axis2=3).sum(1), counts.sum((1, 2, 3))
        counts = np.concatenate([one_against_rest(own) for own in counts])
        selected, cells = (conditions @ part[:, :-1].mT for part in (counts[..., 1], counts.sum(-1)))
        return np.append(right, selected), np.append(rows, cells)

    (hits, rows), (held_hits, held_rows) = outcomes(train), outcomes(validation)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = (hits + held_hits) / (rows + held_rows)
        error = np.sqrt(pooled * (1 - pooled) * (1 / rows + 1 / held_rows))
        return not (np.abs(hits / rows - held_hits / held_rows) > np.maximum(3 * error, 0.02)).any()
