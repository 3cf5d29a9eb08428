"""The constraints and the search for their multipliers, on rows whose true probabilities are known."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

from afed_lightning import InputError
from afed_lightning.config.methods import BudgetConfig
from afed_lightning.fairness.constraints import Sample, constraints
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.postprocessing import at_share
from afed_lightning.metrics.confusion import confusion_counts
from afed_lightning.metrics.scores import BINS, score_bin
from tests.fairness.populations import draw, grouping, solved, step_for


def accuracy(rows, decision):
    return np.mean(rows.under(decision) == rows.y)


def gap(rows, decision, budget=None):
    return np.ptp(rows.rates(rows.under(decision, budget)))


def programme(rows, budget, share=None):
    """The best randomised decisions for these rows, by a linear programme."""
    groups = rows.belief.shape[1]
    means = (rows.a == np.arange(groups)[:, None]) / np.bincount(rows.a)[:, None]
    pairs = (means[:, None] - means).reshape(groups**2, -1)
    capacity = ([np.ones(len(rows.p))], [share * len(rows.p)]) if share else (None, None)
    return linprog(1 - 2 * rows.p, pairs, np.full(groups**2, budget), *capacity, bounds=(0, 1)).x


@pytest.mark.parametrize(("candidates", "exchanges"), [(3, 25), (1, 120)])
def test_the_search_comes_close_to_a_linear_programme_over_the_rows(candidates, exchanges):
    rows = draw(3000, [-1, 0, 1])
    decision, best = solved(rows, budget=0.05, candidates=candidates), programme(rows, 0.05)
    assert rows.exchanges <= exchanges
    assert all(gap(rows, decision, point["budget"]) <= point["budget"] + 1e-12 for point in decision.front)
    assert accuracy(rows, decision) > np.mean(np.where(rows.y, best, 1 - best)) - 0.003


def test_a_limit_that_does_not_bind_changes_no_decision():
    rows = draw(500, [-1, 1])
    assert (rows.under(solved(rows, budget=1)) == (rows.p > 0.5)).all()


def test_a_gap_and_a_ratio_both_hold_whichever_is_tighter():
    rows = draw(3000, [-2, 0])
    for budget, ratio in [(0.02, 0.8), (0.15, 0.9)]:
        low, high = sorted(rows.rates(rows.under(solved(rows, budget=budget, ratio=ratio))))
        assert high - low <= budget
        assert low / high >= ratio
        assert high - low > budget - 0.01 or low / high < ratio + 0.02


def test_separate_limits_hold_for_each_column_and_leave_the_intersections_free():
    rows = draw(6000, [-2, 1, 1, 0])
    decision = solved(rows, grouping(2, 2, separate=True), budget=0.03)
    for column in np.divmod(rows.a, 2):
        assert 0.02 < gap(replace(rows, a=column), decision) <= 0.03
    assert gap(rows, decision) > 0.2


@pytest.mark.parametrize("others", [{}, {"budget": 0.02}, {"share": 0.3}])
def test_ten_small_sites_all_meet_their_limit_at_once(others):
    rows = draw(3000, [-1, 1], sites=10)
    decision = solved(rows, site_budget=0.05, **others)
    gaps = [gap(rows[rows.block == site], decision) for site in range(10)]
    assert 0.03 < np.mean(gaps) <= max(gaps) <= 0.05
    assert accuracy(rows, decision) > 0.7


def test_a_share_holds_at_every_point_of_the_front_with_the_precision_of_a_linear_programme():
    rows = draw(4000, [-1, 0, 1], base=-4)
    decision, best = solved(rows, share=0.1, budget=0.01), programme(rows, 0.01, 0.1)
    for point in decision.front[1:]:
        assert rows.under(decision, point["budget"]).mean() == pytest.approx(0.1, abs=0.002)
        assert gap(rows, decision, point["budget"]) <= point["budget"]
    assert rows.p[rows.under(decision)].mean() > np.average(rows.p, weights=best) - 0.005
    assert (decision.share, decision.notes) == (0.1, [])


@pytest.mark.parametrize("limit", [{"ratio": 0.9}, {"budget": 0.03, "fairness": "eo"}], ids=str)
def test_a_share_holds_with_the_other_limits(limit):
    rows = draw(4000, [-1, 1], base=-2)
    decision = solved(rows, share=0.15, **limit)
    counted = rows if "ratio" in limit else rows[rows.y == 1]
    low, high = sorted(counted.rates(counted.under(decision)))
    assert 0.9 <= low / high < 0.93 if "ratio" in limit else high - low <= 0.03
    assert rows.under(decision).mean() == pytest.approx(0.15, abs=0.002)


def test_where_ties_rule_out_the_share_the_nearest_is_taken_and_named():
    rows = draw(2000, [0, 0])
    rows.p, rows.belief = np.where(rows.p > 0.8, 0.9, 0.2), np.full((2000, 2), 0.5)
    decision = solved(rows, share=0.05, budget=0.2)
    assert (rows.under(decision) == (rows.p > 0.5)).all()
    assert f"selects {np.mean(rows.p > 0.5):.1%}" in decision.notes[0]


@pytest.mark.parametrize(("share", "nearest"), [(0.05, 0.3), (0.4, 0.3), (0.5, 0.6), (0.95, 1)])
def test_a_threshold_among_tied_scores_selects_the_nearest_share_but_never_nobody(share, nearest):
    logit = np.repeat([-30, 0.3, 30.0], [400, 300, 300]).clip(-14, 14)
    decision = at_share(share, np.bincount(score_bin(logit), minlength=BINS))
    assert np.mean(expit(logit) > decision.threshold) == nearest
    assert "tied scores" in decision.notes[0]


def test_scores_that_are_only_close_are_not_taken_for_ties():
    logit = np.random.default_rng(0).uniform(0, 0.07, 5000)
    histogram = np.bincount(score_bin(logit), minlength=BINS)
    decision = at_share(0.25, histogram, lambda threshold: np.mean(expit(logit) > threshold))
    assert (np.mean(expit(logit) > decision.threshold), decision.notes) == (pytest.approx(0.25, abs=0.012), [])


def test_whole_weights_give_the_rule_of_repeated_rows():
    rows = draw(1500, [-1, 1])
    times = np.where((rows.a == 1) & (rows.p > 0.7), 4, 1)
    weighted = replace(rows, weight=times / times.mean())
    decision, repeated = solved(weighted, budget=0.05), solved(rows[np.arange(1500).repeat(times)], budget=0.05)
    assert np.mean(rows.under(decision) != rows.under(repeated)) < 0.003
    assert 0.04 < gap(weighted, decision) <= 0.05 < gap(rows, decision)


def test_a_group_is_small_by_its_real_rows_whatever_they_weigh():
    rows = draw(1500, [-1, 1, 0])
    rows = rows[(rows.a < 2) | (np.arange(1500) < 60)]
    rows.weight = np.array([1.5, 0.02, 12])[rows.a]
    assert solved(rows, budget=0.05).limits[0]["exempt"] == ["2"]


def stratified(direct):
    """The groups differ in their stratum, which moves the label, and by a `direct` lift within each stratum."""
    rng, rows = np.random.default_rng(1), draw(6000, [-direct, direct])
    rows.block = (rng.random(6000) < np.where(rows.a, 0.75, 0.25)).astype(int)
    rows.p = expit(np.log(rows.p / (1 - rows.p)) + 3 * rows.block - 1.5)
    rows.y = (rng.random(6000) < rows.p).astype(int)
    return rows


@pytest.mark.parametrize("direct", [0, 1])
def test_a_limit_on_the_conditional_gap_leaves_what_the_strata_explain(direct):
    rows = stratified(direct)
    decision = solved(rows, budget=0.02, strata=True)
    strata = [rows[rows.block == stratum] for stratum in (0, 1)]
    rates = np.average([part.rates(part.under(decision)) for part in strata], 0, np.bincount(rows.block))
    assert decision.limits[0]["figure"] == "conditional_gap"
    assert np.ptp(rates) <= 0.02 < 0.2 < gap(rows, decision)
    assert (accuracy(rows, decision) > np.mean((rows.p > 0.5) == rows.y) - 0.003) == (direct == 0)


def test_strata_that_part_the_groups_are_refused():
    rows = draw(500, [-1, 1])
    with pytest.raises(InputError, match="No stratum"):
        solved(replace(rows, block=rows.a), strata=True)


def test_a_confidence_is_kept_about_as_often_as_it_says_and_a_target_half_the_time():
    population, kept = draw(40_000, [-0.4, 0.4], seed=99), {None: 0, 0.9: 0}
    for seed in range(20):
        for confidence in kept:
            kept[confidence] += (
                gap(population, solved(draw(2000, [-0.4, 0.4], seed), budget=0.06, confidence=confidence)) <= 0.06
            )
    assert kept[0.9] >= 18
    assert 5 <= kept[None] <= 15


def test_the_rows_that_a_confidence_needs_follow_from_the_standard_error_of_a_gap():
    counts = np.array([[[[50, 50], [50, 50]]] * 2 + [[[0, 0], [0, 0]]]])
    rows, settings = counts.sum(-1), BudgetConfig(budget=0.05, confidence=0.9)
    # Half the weights being 0 and half 2 leaves half the effective rows.
    samples = [Sample(rows), Sample(rows, unit_size=4), Sample(rows, rows, 2 * rows)]
    single, in_fours, weighted = (constraints(settings, grouping(2), sample)[0].shortfall(counts) for sample in samples)
    margin = NormalDist().inv_cdf(0.95) * (2 * 0.25 / 200) ** 0.5
    assert single == pytest.approx((margin / (0.9 * 0.05)) ** 2)
    assert (in_fours, weighted) == pytest.approx((4 * single, 2 * single))


def test_chance_differences_among_many_groups_are_not_chased():
    rows = draw(4000, [0] * 20, known=False)
    lenient, exact = (accuracy(rows, solved(rows, budget=0.03, slack=slack)) for slack in (1, 0))
    assert lenient > np.mean((rows.p > 0.5) == rows.y) - 0.005
    assert exact < lenient - 0.05


def test_a_small_group_that_the_inputs_give_away_gets_no_slack():
    rows = draw(4000, [-2, 0, 0, 0, 0, 0, 0, 0, 0, 0])
    assert gap(rows, solved(rows, budget=0.03)) <= 0.03


@pytest.mark.parametrize("share", [None, 0.2])
@pytest.mark.parametrize(("away", "remain"), [(range(2, 999), 2000), (range(9, 999), 2000), (range(3, 6), 3000)])
def test_the_search_goes_on_when_a_site_leaves_or_comes_back_and_repeats_no_request(away, remain, share):
    rows, requests = draw(3000, [-0.5, 0.5]), []

    def count(gains):
        requests.append(gains.tobytes())
        return (rows[:2000] if len(requests) in away else rows).count(gains)

    decision = solved(rows, share=share, count=count, budget=0.05)
    assert gap(rows[:remain], decision) <= 0.05
    assert (
        accuracy(rows[:remain], decision)
        > accuracy(rows[:remain], solved(rows[:remain], share=share, budget=0.05)) - 0.003
    )
    assert len(set(requests)) == len(requests) < 50
    assert any("33% fewer rows" in note for note in decision.notes) == (remain == 2000)


def test_the_search_ends_with_a_rule_when_a_site_comes_and_goes_in_every_exchange():
    rows = draw(3000, [-0.5, 0.5])

    def count(gains):
        rows.exchanges += 1
        return rows[: 2000 + 1000 * (rows.exchanges % 2)].count(gains)

    decision = solved(rows, count=count, budget=0.05)
    assert gap(rows, decision) < 0.08
    assert accuracy(rows, decision) > 0.74
    assert rows.exchanges < 50


NOISE = 40


def under_noise(rng, population, present=1.0, **settings):
    """The decision for a sample, of which only a part may respond."""
    sample = population[rng.choice(len(population.p), 10_000)]
    responding = sample[: int(present * 10_000)]

    def count(gains, step):
        selected = responding.selected(gains[None, None])[0]
        return confusion_counts(selected, responding.y, responding.a, 2) + rng.normal(0, NOISE, (3, 2, 2))

    return step_for(sample, **settings).solve_noisy(count, NOISE, lambda gains: {"gains": gains.tolist()})


@pytest.mark.parametrize("present", [1, 0.6])
def test_the_rule_reaches_its_budget_through_noise_also_while_a_site_is_away(present):
    rng, population = np.random.default_rng(0), draw(20_000, [-0.5, 0.5])
    gaps = [gap(population, under_noise(rng, population, present, budget=0.08)) for _ in range(6)]
    assert np.mean(gaps) == pytest.approx(0.08, abs=0.015)


def test_a_share_and_a_budget_hold_together_through_noise():
    rng, population = np.random.default_rng(0), draw(20_000, [-1, 1], base=-5)
    for _ in range(3):
        decision = under_noise(rng, population, share=0.1, budget=0.03)
        assert (population.under(decision).mean(), gap(population, decision)) == pytest.approx((0.1, 0.03), abs=0.015)


def test_a_confidence_holds_through_noise_as_often_as_it_says():
    rng, population = np.random.default_rng(0), draw(20_000, [-0.5, 0.5])
    decisions = [under_noise(rng, population, budget=0.05, confidence=0.9) for _ in range(20)]
    assert sum(gap(population, decision) <= 0.05 for decision in decisions) >= 18


def test_another_threshold_is_refused_until_the_limit_is_lifted_as_the_refusal_says():
    decision = solved(draw(500, [-1, 1]), budget=0.05)
    with pytest.raises(InputError, match=r"budget of 0.05 at a threshold of 0.5.*--decision.share, or add --budget 1 "):
        decision.check_movable("--share")
    decision.within(1).check_movable("--share")
    assert "no limit" in decision.within(1).describe()
    assert decision.within(1).with_threshold(0.3) == Decision(0.3)


def test_lifting_one_of_two_limits_is_not_advised():
    decision = solved(draw(500, [-1, 1]), budget=0.05, ratio=0.8)
    with pytest.raises(InputError, match=r"ratio of 0.8.*--decision.threshold\.$"):
        decision.within(1).check_movable("--threshold")
