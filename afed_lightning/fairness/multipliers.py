"""Lagrange multipliers by dual ascent, and the search that finds them for a whole front of limits from counts alone.

A rule is its *gains*, [blocks, groups, label]: the utility of selecting a row of that group and label, less what the
multipliers make it cost. With more than two classes, gains have a last axis for the prediction. The counts of a rule
are [blocks, groups + 1, label, prediction].
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from afed_lightning.fairness.constraints import Capacity, Constraint, as_gains
from afed_lightning.metrics.limits import meets

#: The gains of many candidate rules → their counts. One call is one exchange with the sites.
Count = Callable[[np.ndarray], np.ndarray]

#: The front has a point at every multiple of this, up to where the constraint stops binding.
SPACING = {"gap": 0.005, "site": 0.005, "ratio": 0.01}

#: Aiming just inside a limit makes the iterates settle on its allowed side.
_INSIDE = 2e-4
_GROW, _SHRINK = 1.3, 0.5
#: The ratio of one candidate's step to the next one's.
_STRIDE = 2.5
#: A gain in utility for each row that is too small to wait for.
_STALLED = 2e-4
#: A rule may miss the share by this much of it. Each further row costs it more than any row can gain.
_SHARE_TOLERANCE, _SHARE_PENALTY = 0.005, 4.0
#: How often the search begins to compare rules anew because the sites have changed.
_MOST_CHANGES = 6
#: The gains of a constant rule outweigh any score.
_CONSTANT = 1e3


class Multipliers:
    """One constraint's Lagrange multipliers, which move by μ ← max(0, μ + step·violation).

    The exact search, the search under noise and AFed's adaptive λ all take this step.

    Args:
        constraint: What they enforce.
        limits: The value of the limit that each rule aims at, [rules].
    """

    def __init__(self, constraint: Constraint | Capacity, limits: np.ndarray) -> None:
        self.constraint, self.limits, self.steps = constraint, limits, constraint.steps
        #: [rules, blocks, conditions, g, h].
        self.values = self._signs = np.zeros((len(limits), *self.steps.shape))

    def prices(self, values: np.ndarray | None = None) -> np.ndarray:
        """The shadow prices under these values of the multipliers, or under their present ones."""
        return self.constraint.prices(self.values if values is None else values, self.limits)

    def violation(self, counts: np.ndarray) -> np.ndarray:
        """Of the rules that the present values give."""
        return self.constraint.violation(counts, self.prices(), self.limits)

    def stepped(self, violation: np.ndarray, factor: np.ndarray | float = 1) -> np.ndarray:
        """The values after a step of this many times the usual length."""
        return (self.values + factor * (self.steps * violation)).clip(min=self.constraint.floor)

    def adapt(self, violation: np.ndarray, grow: float, noise: np.ndarray | float = 0) -> None:
        """Rprop: a step grows while its violation keeps its sign, and halves when it flips.

        A violation within the `noise` has no sign, and nor has that of a multiplier that rests on its floor.
        """
        moving = (np.abs(violation) > noise) & ((violation > 0) | (self.values > self.constraint.floor))
        trend, self._signs = np.sign(violation) * moving * self._signs, np.sign(violation) * moving
        self.steps = (self.steps * np.select([trend > 0, trend < 0], [grow, _SHRINK], 1)).clip(max=1e6)

    def move(self, values: np.ndarray, factor: np.ndarray) -> None:
        """Take the values that a step of `factor` gave, and go on with steps of that length."""
        self.steps = self.steps * np.where(self._signs != 0, factor, 1)
        self.values = values


class _Pace(NamedTuple):
    """How long a search goes on, in exchanges."""

    #: It ends once it has stalled for `patience` exchanges, or has made `enough`.
    patience: int
    enough: float
    #: From then on, a limit that is not yet met is aimed at from further inside, by this factor in each exchange.
    overdue: int
    tightening: float


_ONE_CANDIDATE, _LINE_SEARCH = _Pace(20, np.inf, 40, 1.1), _Pace(7, 24, 12, 1.4)


def opening(utility: np.ndarray, blocks: int, groups: int) -> np.ndarray:
    """The gains of the unconstrained rule, and then of the constant rules, which meet any limit."""
    constants = _CONSTANT * as_gains(2 * np.eye(len(utility))[:, None].repeat(len(utility), 1) - 1)
    return np.stack([utility, *constants])[:, None, None].repeat(blocks, 1).repeat(groups, 2)


class Search:
    """Dual ascent for every point of a front at once, which keeps the best rule that has met each point's limits.

    In an exchange each point tries several lengths of step, and goes on from the one that raises the dual most.

    Args:
        constraints: The front varies the limits of the first one's kind. The others hold at every point.
        utility: What selecting a row gains, by label. For plain accuracy it is (−1, 1), or the identity matrix.
        opened: The counts of the `opening` rules.
        capacity: The share that every rule is to select.
        candidates: How many lengths of step each point tries in an exchange.
        whole_front: If false, only the limit that was named is solved for.
    """

    def __init__(
        self,
        constraints: Sequence[Constraint],
        utility: np.ndarray,
        opened: np.ndarray,
        capacity: Capacity | None = None,
        candidates: int = 1,
        whole_front: bool = True,
    ) -> None:
        self.constraints, self.utility, self.capacity = constraints, utility, capacity
        self.budgets = _budgets(constraints, opened[0]) if whole_front else np.array([constraints[0].value])
        self.named = self.budgets.tolist().index(constraints[0].value)
        points, kind = len(self.budgets), constraints[0].kind
        self._multipliers = [
            Multipliers(limit, self.budgets if limit.kind == kind else np.full(points, limit.value))
            for limit in filter(None, [*constraints, capacity])
        ]
        self._factors = _STRIDE ** (np.arange(candidates) - (candidates - 1) / 2)
        self._pace = _LINE_SEARCH if candidates > 1 else _ONE_CANDIDATE
        self._inside, self._changes = np.full(points, _INSIDE), 0

        gains = opening(utility, opened.shape[1], opened.shape[2] - 1)
        #: For each point, the gains of the best rule so far, and its counts.
        self.best, self.counts = (np.repeat(rules[1:2], points, 0).astype(float) for rules in (gains, opened))
        #: After each exchange, the utility for each row that each point has reached.
        self._progress: list[np.ndarray] = []
        self._keep(gains, opened, [0.0] * len(constraints), np.arange(len(gains)) == 0)
        self._propose(opened[:1])

    def observe(self, counts: np.ndarray) -> None:
        """Take in the counts of `gains`, and choose the candidates of the next exchange."""
        if not np.allclose(totals := counts[0].sum(-1), self.constraints[0].sample.totals, rtol=1e-9):
            self._go_on_with(totals)
        prices = [group.prices(trials) for group, trials in zip(self._multipliers, self._trials, strict=True)]
        by_rule = [price.reshape(-1, *price.shape[2:]) for price in prices[: len(self.constraints)]]
        self._keep(self.gains, counts, by_rule, ~np.any([price.any((1, 2, 3)) for price in by_rule], 0))
        counts = counts.reshape(len(self._factors), -1, *counts.shape[1:])
        chosen, points = self._best_steps(counts, prices), np.arange(len(self.budgets))
        for group, trials in zip(self._multipliers, self._trials, strict=True):
            group.move(trials[chosen, points], self._factors[chosen].reshape(-1, 1, 1, 1, 1))
        self._propose(counts[chosen, points])

    @property
    def done(self) -> bool:
        # Counts can rarely meet the tightest budget, which is exact equality, so it is not waited for.
        waited = self.budgets != self.budgets[0] if len(self.budgets) > 1 else np.array([True])
        pace, exchanges = self._pace, len(self._progress)
        if exchanges <= pace.patience:
            return False
        stalled = (self._progress[-1] < self._progress[-pace.patience] + _STALLED)[waited].all()
        settled = exchanges > 3 * pace.overdue or not self._unmet()[waited].any()
        return bool(settled and (stalled or exchanges > pace.enough))

    def _keep(
        self, gains: np.ndarray, counts: np.ndarray, prices: Sequence[np.ndarray | float], plain: np.ndarray
    ) -> None:
        """A rule that was tried for one point may be the best for another. `plain` marks those with no multiplier."""
        allowed = np.ones((len(self.budgets), len(gains)), bool)
        for limit, group, price in zip(self.constraints, self._multipliers, prices, strict=False):
            allowed &= meets(limit.level(counts, price), group.limits[:, None], limit.kind)
        utility = np.tensordot(as_gains(counts).sum((1, 2)), self.utility, self.utility.ndim) / max(counts[0].sum(), 1)
        if self.capacity:
            # Where ties or the limits rule out the share itself, the nearest wins. A constant comes last.
            utility = utility - _SHARE_PENALTY * np.where(_constant(counts), 2, self._off_share(counts))
        if self._pace is _LINE_SEARCH:
            # A limit that does not bind changes no decision, though another rule may be a few rows better by chance.
            utility = utility + (plain & (self._off_share(counts) == 0))
        utility = np.where(allowed, utility, -np.inf)
        reached = self._progress[-1] if self._progress else -np.inf
        better = utility.max(1) > reached
        chosen = utility.argmax(1)[better]
        self.best[better], self.counts[better] = gains[chosen], counts[chosen]
        self._progress.append(np.maximum(reached, utility.max(1)))

    def _propose(self, counts: np.ndarray) -> None:
        """`counts` are those of the multipliers' present values, for each point."""
        if len(self._progress) > self._pace.overdue:
            self._inside[self._unmet()] *= self._pace.tightening
        self._violations, self._trials, costs = [], [], np.zeros(1)
        for group in self._multipliers:
            violation = group.constraint.violation(counts, group.prices(), group.limits, self._inside)
            group.adapt(violation, _GROW)
            self._violations.append(violation)
            self._trials.append(group.stepped(violation, self._factors.reshape(-1, 1, 1, 1, 1, 1)))
            costs = costs + group.constraint.costs(group.prices(self._trials[-1]))
        gains = np.broadcast_to(self.utility - costs, (len(self._factors), *self.best.shape))
        #: The candidates of the next exchange, [factors × points, ...].
        self.gains = gains.reshape(-1, *self.best.shape[1:])

    def _best_steps(self, counts: np.ndarray, prices: Sequence[np.ndarray]) -> np.ndarray:
        """For each point, the candidate with the highest dual. Its gradient is the violation, which is integrated."""
        rise = np.zeros(counts.shape[:2])
        for group, before, trials, price in zip(self._multipliers, self._violations, self._trials, prices, strict=True):
            after = group.constraint.violation(counts, price, group.limits, self._inside)
            slopes = np.concatenate([np.broadcast_to(before, after.shape[1:])[None], after])
            moves = np.diff(trials, axis=0, prepend=group.values[None])
            rise += ((slopes[:-1] + slopes[1:]) * moves).sum((2, 3, 4, 5))
        return np.asarray(rise.cumsum(0).argmax(0))

    def _go_on_with(self, totals: np.ndarray) -> None:
        """A site has left or come back. The multipliers stay, and the rules so far serve until others are counted.

        Starting again would repeat requests that the sites have summed together, and will not sum for fewer.
        """
        for group in self._multipliers:
            group.constraint = group.constraint.on(totals)
        self.constraints = [limit.on(totals) for limit in self.constraints]
        self.capacity = self.capacity and self.capacity.on(totals)
        self._changes += 1
        # A site that keeps coming and going must not keep the search from ending.
        if self._changes <= _MOST_CHANGES:
            self._progress = []
            for group in self._multipliers:
                group.steps = group.constraint.steps

    def _unmet(self) -> np.ndarray:
        return _constant(self.counts) | (self._off_share(self.counts) > 0)

    def _off_share(self, counts: np.ndarray) -> np.ndarray:
        if self.capacity is None:
            return np.zeros(len(counts))
        share = self.capacity.value
        tolerance = max(_SHARE_TOLERANCE * min(share, 1 - share), 1 / max(self.capacity.total, 1))
        return (np.abs(self.capacity.level(counts) - share) - tolerance).clip(min=0)


def run(searches: Sequence[Search], count: Count, exchanges: int) -> None:
    """Run one search over all blocks, or one for each site in the same exchanges."""
    for _ in range(exchanges):
        if all(search.done for search in searches):
            break
        counts = count(np.concatenate([search.gains for search in searches], axis=1))
        for search, its_counts in zip(searches, np.split(counts, len(searches), axis=1), strict=True):
            search.observe(its_counts)


def _constant(counts: np.ndarray) -> np.ndarray:
    """Whether each rule gives every row one prediction."""
    return np.asarray(counts.sum((1, 2, 3)).max(1) >= (1 - 1e-8) * counts.sum((1, 2, 3, 4)))


def _budgets(constraints: Sequence[Constraint], unconstrained: np.ndarray) -> np.ndarray:
    """The points of the front, tightest first."""
    kind = constraints[0].kind
    levels = [float(limit.level(unconstrained)) for limit in constraints if limit.kind == kind]
    spacing, ratio = SPACING[kind], kind == "ratio"
    steps = np.arange(0, (1 - min(levels) if ratio else max(levels)) + spacing, spacing).clip(max=1)
    grid = np.unique([*(1 - steps if ratio else steps).round(6), constraints[0].value])
    return grid[::-1] if ratio else grid
