"""AFed with no λ."""

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.testing import assert_close

from afed_lightning.config.methods import AFedGANConfig
from afed_lightning.fairness.adaptive import AdaptiveLambda
from afed_lightning.fairness.constraints import Sample, constraints
from afed_lightning.methods.penalties import Cells, pair_weights
from afed_lightning.metrics.scores import EDGES
from afed_lightning.runs.resolve import resolve
from tests.fairness.populations import grouping
from tests.training import applicants, train

ROWS = np.array([[[3000, 2000], [2000, 3000], [0, 0]]])


def adaptive(rounds=200, ramp=0):
    return AdaptiveLambda(constraints(AFedGANConfig(budget=0.05), grouping(2), Sample(ROWS)), rounds, {}, ramp)


def decisions(gap, lead):
    """Shares of a model that selects `gap` more of the second group, and `lead` more of positives than negatives."""
    rate = 0.5 + np.array([[-gap / 2], [gap / 2], [0]]) + lead * (np.array([0, 1]) - ROWS[0, :, 1:] / 5000)
    return ROWS[0, ..., None] * np.stack([1 - rate, rate], -1) / ROWS.sum()


def test_lambda_is_steered_unless_it_is_given():
    steered, given = resolve({}).method, resolve({"method.lam": 0.5}).method
    assert (steered.name, steered.lam, steered.budget) == ("afed_gan", None, 0.02)
    assert (given.name, given.lam, given.budget) == ("afed_gan", 0.5, None)
    assert resolve({"method.penalty": "printed"}).method.lam == 0.8


def test_steering_settles_on_the_lambda_that_meets_the_budget():
    control, gap = adaptive(), 0.25
    for round in range(200):
        lam = control.update(decisions(gap, 0.5), round)["lam"]
        gap += 0.2 * (0.25 - 0.4 * lam - gap)
    assert (gap, lam) == (pytest.approx(0.05, abs=0.005), pytest.approx(0.5, abs=0.02))
    assert control.costs()[0, 0] < 0 < control.costs()[1, 0]


def test_a_ramp_reaches_the_budget_without_closing_the_gap_further_on_the_way():
    def gaps(control):
        """Of a model that follows λ three rounds late."""
        lams, gaps = [0, 0, 0], [0.25]
        for round in range(200):
            lams.append(control.update(decisions(gaps[-1], 0.5), round)["lam"])
            gaps.append(max(gaps[-1] + 0.3 * (0.25 - 0.6 * lams[-4] - gaps[-1]), 0))
        return np.array(gaps)

    ramped = gaps(adaptive(ramp=0.5))
    assert gaps(adaptive()).min() < 0.01 < 0.045 < ramped.min()
    assert ramped[-1] == pytest.approx(0.05, abs=0.002)


def test_steering_backs_off_when_the_model_loses_its_lead_over_chance():
    control = adaptive()
    for round in range(30):
        before = control.update(decisions(0.2, 0.5), round)
    for round in range(30, 60):
        after = control.update(decisions(0.2, 0.05), round)
    assert (before["backing_off"], after["backing_off"]) == (0, 1)
    assert after["lam"] < before["lam"] / 2


@pytest.mark.parametrize("groups", [2, 12])
def test_each_group_bears_its_own_cost_however_many_pairs_there_are(groups):
    counts = torch.arange(1.0, groups + 2).unsqueeze(-1).expand(-1, 2)
    shares = counts[:-1, 0] / counts[:-1, 0].sum()
    costs = torch.linspace(-1, 2, groups).square()
    costs -= shares @ costs
    drawn = (
        shares.unsqueeze(-1)
        * pair_weights(costs.unsqueeze(-1).expand(-1, 2), counts, Cells(groups, "dp"))
        / (groups - 1)
    )
    assert_close(drawn.sum(1), shares * costs / 2)
    assert_close(-drawn.sum(0), shares * costs / 2)


def test_afed_with_no_lambda_ends_near_the_gap_that_it_is_given(tmp_path):
    keys = {"method.name": "afed_g", "method.budget": 0.15, "train.rounds": 100, "train.local_steps": 1}
    keys |= {"train.batch_size": 512, "server.lr": 0.03}
    result = train(tmp_path, keys, data=applicants((3000, 2000), favour=3))
    new = applicants((8000,), seed=1, favour=3)
    found = result.model.evaluate(new)
    assert 0.1 < found["dp_gap"] < 0.25 < 0.45 < np.ptp((new.hired == "yes").groupby(new.sex).mean())
    assert found["accuracy"] > 0.78


def test_afed_steers_the_gap_at_the_share_that_it_will_select(tmp_path):
    def spread(size, seed):
        """The groups are alike at the median, and men fill both tails."""
        rows = applicants((size, size), seed=seed, favour=0)
        merit = rows.skill * np.where(rows.sex == "m", 1.6, 0.6)
        return rows.assign(
            skill=merit,
            hired=np.where(merit + np.random.default_rng(seed).logistic(size=2 * size) / 2 > 0, "yes", "no"),
        )

    keys = {"method.name": "afed_g", "method.budget": 0.03, "decision.share": 0.15, "train.rounds": 100}
    keys |= {"train.local_steps": 1, "train.batch_size": 512, "server.lr": 0.03, "data.validation": 0.2}
    steered, plain = (
        train(tmp_path / str(at_share), keys, {"method.steer_at_share": at_share}, data=spread(2000, 0)).model.evaluate(
            spread(4000, 1)
        )
        for at_share in (True, False)
    )
    assert steered["selection_rate"] == pytest.approx(0.15, abs=0.03)
    assert steered["dp_gap"] < 0.08 < 0.15 < plain["dp_gap"]
    assert steered["precision"] > 0.8


def test_the_final_threshold_meets_the_limit_where_it_can_and_never_by_a_collapse():
    def chosen(shift):
        """Positives score 1 higher than negatives, and the second group `shift` higher than the first."""
        logits = np.log(EDGES[1:-1] / (1 - EDGES[1:-1]))
        means = np.array([[-0.5, 0.5], [-0.5 + shift, 0.5 + shift], [0, 0]])[..., None]
        histogram = np.diff(norm.cdf(logits - means), prepend=0, append=1) * np.array([1000, 1000, 0])[:, None, None]
        threshold = adaptive().threshold(histogram)
        rates = norm.sf(np.log(threshold / (1 - threshold)) - means[:2, :, 0])
        return np.ptp(rates.mean(1)), rates.mean()

    assert chosen(0) == pytest.approx((0, 0.5), abs=1e-3)
    assert chosen(0.2)[0] == pytest.approx(0.05, abs=2e-3)
    gap, selected = chosen(1)
    assert (gap > 0.05, min(selected, 1 - selected)) == (True, pytest.approx(0.1, abs=0.005))
