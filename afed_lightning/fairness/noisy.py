"""The multipliers from noisy counts: dual ascent on one rule, since each further rule would thin the privacy budget."""

from collections.abc import Callable, Sequence

import numpy as np

from afed_lightning.fairness.constraints import Capacity, Constraint
from afed_lightning.fairness.multipliers import Multipliers

#: The steps that find each multiplier's scale, and those after them whose multipliers are averaged.
FINDING, AVERAGED = 14, 26
STEPS = FINDING + AVERAGED
#: The steps start longer and grow faster than the exact search's, which has many candidates to find their scale.
_BOLDER, _GROW = 3.0, 1.6
#: A violation stands clear of the noise at this many standard deviations.
_CLEAR = 1.5


def solve(
    count: Callable[[np.ndarray, int], np.ndarray],
    limits: Sequence[Constraint],
    utility: np.ndarray,
    noise: float,
    capacity: Capacity | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rule's gains [groups, label], the counts with no limit, and the counts under the rule.

    At first the steps adapt, to violations that stand clear of the noise. Then they stop growing, and the mean of the
    multipliers is as good as one count with all their shares of the privacy budget (Polyak and Juditsky 1992).

    Args:
        count: (gains, the step's number) → noisy counts [groups + 1, label, prediction].
        limits: The constraints, on a sample of one block.
        utility: What selecting a row gains, by label.
        noise: The standard deviation of each count.
        capacity: The share to select.
    """
    multipliers = [Multipliers(limit, np.array([limit.value])) for limit in filter(None, [*limits, capacity])]
    for group in multipliers[: len(limits)]:
        # Near a threshold t, scores are 4t(1 − t) times as far apart as near ½, and a share may put t far out.
        group.steps = _BOLDER * group.steps * (4 * capacity.threshold * (1 - capacity.threshold) if capacity else 1)
    gains, counts = [np.tile(utility, (limits[0].members.shape[1], 1))], []
    for step in range(STEPS):
        counts.append(_consistent(count(gains[-1], step), limits[0].sample.rows[0], noise))
        for group in multipliers:
            violation = group.violation(counts[-1][None, None])
            group.adapt(violation, _GROW if step < FINDING else 1, _CLEAR * group.constraint.noise_on_violation(noise))
            group.values = group.stepped(violation)
        gains.append(utility - sum(group.constraint.costs(group.prices())[0, 0] for group in multipliers))
    return np.mean(gains[-AVERAGED:], axis=0), counts[0], np.mean(counts[-AVERAGED:], axis=0)


def _consistent(counts: np.ndarray, rows: np.ndarray, noise: float) -> np.ndarray:
    """Counts that add up to the `rows` by [group, label] that the rates are taken over."""
    # A real site may be away. Where a group lacks more rows than noise explains, those present stand for it.
    present, expected = counts.sum((1, 2)), rows.sum(1)
    away = (expected - present > 8 * noise) & (present > 8 * noise)
    counts = counts * np.where(away, expected / present.clip(min=1), 1)[:, None, None]
    selected = (counts[..., 1].sum() / max(counts.sum(), 1)).clip(0, 1)
    return counts - (counts.sum(-1) - rows)[..., None] * np.array([1 - selected, selected])
