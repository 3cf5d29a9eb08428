"""The search for a rule from noisy counts, on scores that are known exactly."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from afed_lightning.config.methods import BudgetConfig
from afed_lightning.fairness import noisy as rule
from afed_lightning.fairness.constraints import constraints
from afed_lightning.metrics.evaluation import count

NOISE = 40
GROUPING = SimpleNamespace(names=["a", "b"], separate=False)


def solved_gap(rng, present=1.0, **settings):
    """Solve on a sample, of which only a part may answer. Returns the rule's gap in the population."""
    group = rng.integers(2, size=20_000)
    chance = expit(rng.normal(group - 0.5, 2))
    label, population = (rng.random(len(group)) < chance).astype(int), np.arange(len(group))

    def counts(gains, rows):
        own = gains[group[rows]]
        return count((1 - chance[rows]) * own[:, 0] + chance[rows] * own[:, 1] > 0, label[rows], group[rows], 2)

    def ask(gains, step):
        return counts(gains, sample[: int(present * len(sample))])["counts"] + rng.normal(0, NOISE, (3, 2, 2))

    sample = rng.choice(population, 10_000)
    counted = counts(np.ones((2, 2)), sample)["counts"].sum(-1)
    limits = constraints(BudgetConfig(**settings), GROUPING, counted[None], noise=NOISE / rule.AVERAGED**0.5)
    gains, _, _ = rule.solve(ask, limits, np.array([-1.0, 1.0]), NOISE)
    predicted = counts(gains, population)["counts"][:2].sum(1)
    return np.ptp(predicted[:, 1] / predicted.sum(1))


@pytest.mark.parametrize("present", [1, 0.6])
def test_the_rule_reaches_its_budget_through_noise_also_while_a_site_is_away(present):
    rng = np.random.default_rng(0)
    assert np.mean([solved_gap(rng, present, budget=0.08) for _ in range(6)]) == pytest.approx(0.08, abs=0.015)


def test_a_promised_limit_holds_in_the_population_as_often_as_promised():
    rng = np.random.default_rng(0)
    assert sum(solved_gap(rng, budget=0.05, confidence=0.9) <= 0.05 for _ in range(20)) >= 18
