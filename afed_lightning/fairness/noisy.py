"""`budget`'s rule from noisy counts: dual ascent on one rule, since each rule more would thin the budget."""

from collections.abc import Callable, Sequence

import numpy as np

from afed_lightning.fairness.constraints import Constraint

#: The steps that find each multiplier's scale, and those after them whose multipliers are averaged.
FINDING, AVERAGED = 14, 26
STEPS = FINDING + AVERAGED
_GROW, _SHRINK = 1.6, 0.5
#: The first steps, against the exact solver's, which has many more in which to grow them.
_BOLDER = 3.0
#: A violation stands clear of the noise at this many standard deviations.
_CLEAR = 1.5


def solve(
    ask: Callable[[np.ndarray, int], np.ndarray], limits: Sequence[Constraint], utility: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gains [groups, label], the counts with no limit, and the counts under those gains.

    `ask(gains, step)` counts [groups + 1, label, prediction] with `noise`.
    The multipliers move by μ ← max(0, μ + step·violation). At first a step grows while its violation keeps its sign,
    and halves when it flips, but only for violations that stand clear of the noise. Then the steps stop growing, and
    the mean of the multipliers is as good as one count with all their shares (Polyak and Juditsky 1992).
    """
    searches = [_Search(limit, noise) for limit in limits]
    gains, counts = [np.tile(utility, (limits[0].members.shape[1], 1))], []
    for step in range(STEPS):
        counts.append(_consistent(ask(gains[-1], step), limits[0].counted[0], noise))
        for search in searches:
            search.move(counts[-1][None, None], grow=step < FINDING)
        gains.append(utility - sum(search.limit.costs(search.prices)[0, 0] for search in searches))
    return np.mean(gains[-AVERAGED:], axis=0), counts[0], np.mean(counts[-AVERAGED:], axis=0)


class _Search:
    def __init__(self, limit: Constraint, noise: float) -> None:
        self.limit, self._value = limit, np.array([limit.value])
        self._multipliers, self._previous = limit.zeros(1), limit.zeros(1)
        self._steps = _BOLDER * limit.steps
        cells = np.outer(limit.conditions.sum(1), limit.members.sum(1))
        variance = cells * (noise / limit.rows.clip(min=1)) ** 2
        self._clear = _CLEAR * np.sqrt(variance[..., :, None] + variance[..., None, :])

    @property
    def prices(self) -> np.ndarray:
        return self.limit.prices(self._multipliers, self._value)

    def move(self, counts: np.ndarray, grow: bool) -> None:
        violation = self.limit.violation(counts, self.prices, self._value)
        clear = np.sign(violation) * (np.abs(violation) > self._clear) * ((violation > 0) | (self._multipliers > 0))
        agreement = clear * self._previous
        self._steps = self._steps * np.select([grow & (agreement > 0), agreement < 0], [_GROW, _SHRINK], 1)
        self._multipliers, self._previous = (self._multipliers + self._steps * violation).clip(min=0), clear


def _consistent(counts: np.ndarray, rows: np.ndarray, noise: float) -> np.ndarray:
    """Counts that add up to the `rows` by [group, label] that the rates are taken over."""
    # A real site may be away. Where a group lacks more rows than noise explains, those present stand for it.
    present, expected = counts.sum((1, 2)), rows.sum(1)
    away = (expected - present > 8 * noise) & (present > 8 * noise)
    counts = counts * np.where(away, expected / present.clip(min=1), 1)[:, None, None]
    selected = (counts[..., 1].sum() / max(counts.sum(), 1)).clip(0, 1)
    return counts - (counts.sum(-1) - rows)[..., None] * np.array([1 - selected, selected])
