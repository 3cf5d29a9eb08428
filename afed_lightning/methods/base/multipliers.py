"""`budget`'s solver: the Lagrange multipliers of the gap constraints, for a whole front of budgets, from counts.

For each condition c and ordered pair of groups (g, h), the constraint is ρ·rate[c, g] − rate[c, h] ≤ ε. A gap
budget has ρ = 1 and ε = the budget; a ratio budget has ρ = the ratio and ε = 0.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from afed_lightning.metrics.budgets import BudgetKind, meets

#: The front has a point at every multiple of this, up to where the constraint stops binding.
SPACING = {"gap": 0.005, "ratio": 0.01}

#: Aiming just inside a budget makes the iterates settle on its allowed side.
_MARGIN = 2e-4
_GROW, _SHRINK = 1.3, 0.5
#: The search ends when so many exchanges have gained no budget this much accuracy.
_PATIENCE, _STALLED = 20, 2e-4


@dataclass(frozen=True)
class Problem:
    #: Gains [rules, groups, label] → counts [rules, groups + 1, label, prediction]. One call is one exchange.
    ask: Callable[[np.ndarray], np.ndarray]
    groups: int
    #: [conditions, label]: the labels within which rates are compared.
    conditions: np.ndarray
    #: [label]: what selecting a row is worth before any constraint; (−1, 1) for plain accuracy.
    worth: np.ndarray
    kind: BudgetKind

    def rates(self, counts: np.ndarray) -> np.ndarray:
        """[rules, conditions, groups]; NaN for a cell with no rows, which is then not constrained."""
        with np.errstate(invalid="ignore"):
            return self.conditions @ counts[:, :-1, :, 1].mT / (self.conditions @ counts[:, :-1].sum(-1).mT)

    def level(self, counts: np.ndarray) -> np.ndarray:
        """Each rule's gap or ratio."""
        rates = self.rates(counts)
        low, high = np.nan_to_num(rates, nan=1).min(-1), np.nan_to_num(rates, nan=0).max(-1)
        if self.kind == "gap":
            return (high - low).max(-1).clip(min=0)
        return np.divide(low, high, out=np.ones_like(low), where=high > 0).min(-1)


def solve(problem: Problem, budget: float, exchanges: int) -> list[tuple[float, np.ndarray]]:
    """The best rule found within each budget of the front, tightest first, as (budget, gains)."""
    # The unconstrained rule, then the two constant ones, which meet any budget.
    first = np.array([problem.worth, [-1, -1], [1, 1]])[:, None].repeat(problem.groups, 1)
    counted = problem.ask(first)
    budgets = _budgets(problem.level(counted)[0], budget, problem.kind)
    best, best_worth = np.empty((len(budgets), problem.groups, 2)), np.full(len(budgets), -np.inf)
    progress = []
    for gains, counts in chain([(first, counted)], islice(_ascend(problem, budgets, counted[0]), exchanges)):
        # A rule that was tried for one budget may be the best for another.
        allowed = meets(problem.level(counts), budgets[:, None], problem.kind)
        worth = np.where(allowed, counts[..., 1].sum(1) @ problem.worth / counts[0].sum(), -np.inf)
        better = worth.max(1) > best_worth
        best[better], best_worth = gains[worth.argmax(1)[better]], np.maximum(best_worth, worth.max(1))
        progress.append(best_worth[1:])  # but for exact equality, which counts can rarely reach
        constant = (best[1:, None] == first[1:]).all((2, 3)).any()
        if len(progress) > _PATIENCE and not constant and (progress[-1] - progress[-_PATIENCE] < _STALLED).all():
            break
    return list(zip(budgets.tolist(), best, strict=True))


def _ascend(problem: Problem, budgets: np.ndarray, free: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each exchange tries one rule for each budget, and yields their gains and counts.

    The multipliers move by μ ← max(0, μ + step·violation), starting from the unconstrained rule's counts `free`.
    Each constraint has its own step, which grows while the violation keeps its sign and halves when it flips.
    """
    aims = budgets[:, None, None, None]
    rho, epsilon = (np.ones_like(aims), aims) if problem.kind == "gap" else (aims, np.zeros_like(aims))
    rows = problem.conditions @ free[:-1].sum(-1).T
    scale = np.where(rows > 0, free.sum() / rows.clip(min=1), 0)  # n / n[c, g]
    steps = 2 / (scale[:, :, None] + scale[:, None, :]).clip(min=1) / (problem.groups - 1)
    multipliers = previous = np.zeros((len(budgets), *steps.shape))
    counts = free[None]
    while True:
        rates = problem.rates(counts)
        violation = rho * rates[..., :, None] - rates[..., None, :] - (epsilon - _MARGIN).clip(min=0)
        violation = np.where((violation > 0) | (multipliers > 0), violation, 0)
        steps = steps * np.select([violation * previous > 0, violation * previous < 0], [_GROW, _SHRINK], 1)
        steps = steps.clip(max=1e6)
        multipliers, previous = (multipliers + steps * violation).clip(min=0), violation
        prices = scale * ((rho * multipliers).sum(-1) - multipliers.sum(-2))
        gains = problem.worth - prices.mT @ problem.conditions
        counts = problem.ask(gains)
        yield gains, counts


def _budgets(unconstrained: float, budget: float, kind: BudgetKind) -> np.ndarray:
    spacing = SPACING[kind]
    slack = np.arange(0, (unconstrained if kind == "gap" else 1 - unconstrained) + spacing, spacing).clip(max=1)
    grid = np.unique([*(slack if kind == "gap" else 1 - slack).round(6), budget])
    return grid if kind == "gap" else grid[::-1]


def splits_agree(train: np.ndarray, validation: np.ndarray, conditions: np.ndarray) -> bool:
    """Whether some rules do the same on both splits. Both are counts [rules, groups + 1, label, prediction].

    They disagree when accuracy or a cell's selection rate differs by over three standard errors and two points.
    """

    def outcomes(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        right, rows = counts.trace(axis1=2, axis2=3).sum(1), counts.sum((1, 2, 3))
        selected, cells = (conditions @ part[:, :-1].mT for part in (counts[..., 1], counts.sum(-1)))
        return np.append(right, selected), np.append(rows, cells)

    (hits, rows), (held_hits, held_rows) = outcomes(train), outcomes(validation)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = (hits + held_hits) / (rows + held_rows)
        error = np.sqrt(pooled * (1 - pooled) * (1 / rows + 1 / held_rows))
        return not (np.abs(hits / rows - held_hits / held_rows) > np.maximum(3 * error, 0.02)).any()
