"""`budget`'s constraints and solver, on rows whose true probabilities are known."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pytest
from scipy.optimize import linprog

from afed_lightning.config.methods import BudgetConfig
from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.fairness.constraints import constraints
from afed_lightning.fairness.multipliers import RowsChanged, Search, opening, solve

WORTH = np.array([-1.0, 1.0])


def grouping(*sizes, separate=False):
    attributes = [Attribute(f"column{n}", list(map(str, range(size)))) for n, size in enumerate(sizes)]
    return Grouping(attributes, [list(parts) for parts in np.ndindex(sizes)], separate)


@dataclass
class Rows:
    """`p` is P(y = 1 | x), and `belief` is P(a | x), [rows, groups]."""

    p: np.ndarray
    belief: np.ndarray
    a: np.ndarray
    y: np.ndarray
    site: np.ndarray

    def ask(self, gains):
        (rules, sites, groups, _), q = (
            gains.shape,
            self.belief[:, :, None] * np.stack([1 - self.p, self.p], -1)[:, None],
        )
        counts = np.zeros((rules, sites, groups + 1, 2, 2), int)
        for site in range(sites):
            own = self.site == site
            selected = gains[:, site].reshape(rules, -1) @ q[own].reshape(own.sum(), -1).T > 0
            cells = np.arange(rules)[:, None] * 4 * (groups + 1) + 4 * self.a[own] + 2 * self.y[own] + selected
            counts[:, site] = np.bincount(cells.ravel(), minlength=counts[:, 0].size).reshape(rules, -1, 2, 2)
        return counts


def draw(size, lifts, seed=0, sites=1, known=True):
    """Each group's logits are raised by its lift, which changes sign from one site to the next."""
    rng, groups = np.random.default_rng(seed), len(lifts)
    a, site = rng.integers(groups, size=size), rng.integers(sites, size=size)
    p = 1 / (1 + np.exp(-2 * rng.normal(size=size) - np.array(lifts)[a] * (-1) ** site))
    belief = np.eye(groups)[a] if known else rng.dirichlet(np.full(groups, 20), size)
    return Rows(p, belief, a, (rng.random(size) < p).astype(int), site)


def solved(rows, groups, whole_front=False, **settings):
    opened = rows.ask(opening(WORTH, rows.site.max() + 1, len(groups.names)))
    search = Search(constraints(BudgetConfig(**settings), groups, opened[0].sum(-1)), WORTH, opened, whole_front)
    solve([search], rows.ask, 300)
    return search


def accuracy(counts):
    return counts.reshape(-1, 2, 2).sum(0).trace() / counts.sum()


def rates(counts):
    """Selection rates, from counts [..., groups + 1, label, prediction]."""
    return counts[..., :-1, :, 1].sum(-1) / counts[..., :-1, :, :].sum((-2, -1))


def test_the_solver_comes_close_to_a_linear_programme_over_the_rows():
    rows = draw(4000, [-1, 0, 1])
    search = solved(rows, grouping(3), whole_front=True, budget=0.05)
    means = (rows.a == np.arange(3)[:, None]) / np.bincount(rows.a)[:, None]
    pairs = (means[:, None] - means).reshape(9, -1)
    best = linprog(1 - 2 * rows.p, pairs, np.full(9, 0.05), bounds=(0, 1)).x
    assert (np.ptp(rates(search.counts[:, 0]), axis=1) <= search.budgets + 1e-12).all()
    assert accuracy(search.counts[search.named]) > np.mean(np.where(rows.y, best, 1 - best)) - 0.003


def test_a_gap_and_a_ratio_both_hold_whichever_is_tighter():
    rows = draw(4000, [-2, 0])
    for budget, ratio in [(0.02, 0.8), (0.15, 0.9)]:
        low, high = sorted(rates(solved(rows, grouping(2), budget=budget, ratio=ratio).counts[0, 0]))
        assert high - low <= budget
        assert low / high >= ratio
        assert high - low > budget - 0.01 or low / high < ratio + 0.02


def test_separate_limits_hold_for_each_column_and_leave_the_intersections_free():
    counts = solved(draw(6000, [-2, 1, 1, 0]), grouping(2, 2, separate=True), budget=0.03).counts[0, 0]
    cells = counts[:-1].reshape(2, 2, 2, 2)
    for column in (cells.sum(0), cells.sum(1)):
        assert 0.02 < np.ptp(column[..., 1].sum(1) / column.sum((1, 2))) <= 0.03
    assert np.ptp(rates(counts)) > 0.2


@pytest.mark.parametrize("others", [{}, {"budget": 0.02}])
def test_twenty_small_sites_all_meet_their_limit_at_once(others):
    rows = draw(6000, [-1, 1], sites=20)
    counts = solved(rows, grouping(2), site_budget=0.05, **others).counts[0]
    assert np.ptp(rates(counts), axis=1).max() <= 0.05
    assert np.ptp(rates(counts), axis=1).mean() > 0.03
    assert accuracy(counts) > 0.75


def test_a_promise_is_kept_about_as_often_as_it_says_and_a_target_half_the_time():
    population, kept = draw(60_000, [-1, 1], seed=99), {None: 0, 0.9: 0}
    for seed in range(30):
        for confidence in kept:
            search = solved(draw(2000, [-1, 1], seed), grouping(2), budget=0.06, confidence=confidence)
            kept[confidence] += np.ptp(rates(population.ask(search.best))) <= 0.06
    assert kept[0.9] >= 27
    assert 8 <= kept[None] <= 22


def test_the_rows_that_a_promise_needs_follow_from_the_standard_error_of_a_gap():
    counts = np.array([[[[[50, 50], [50, 50]]] * 2 + [[[0, 0], [0, 0]]]]])
    settings = BudgetConfig(budget=0.05, confidence=0.9)
    (single,), (in_fours,) = (constraints(settings, grouping(2), counts[0].sum(-1), size) for size in (1, 4))
    margin = NormalDist().inv_cdf(0.95) * (2 * 0.25 / 200) ** 0.5
    assert single.shortfall(counts) == pytest.approx((margin / (0.9 * 0.05)) ** 2)
    assert in_fours.shortfall(counts) == pytest.approx(4 * single.shortfall(counts))


def test_chance_differences_among_many_groups_are_not_chased():
    rows = draw(4000, [0] * 20, known=False)
    free, found, exact = (
        accuracy(solved(rows, grouping(20), budget=budget, slack=slack).counts)
        for budget, slack in [(1, 1), (0.03, 1), (0.03, 0)]
    )
    assert found > free - 0.005
    assert exact < free - 0.05


def test_a_small_group_that_the_inputs_give_away_gets_no_slack():
    rows = draw(6000, [-2, 0, 0, 0, 0, 0, 0, 0, 0, 0])
    assert np.ptp(rates(solved(rows, grouping(10), budget=0.03).counts[0, 0])) <= 0.03


def test_the_search_stops_when_a_site_leaves_in_the_middle():
    rows, fewer = draw(1000, [-1, 1]), draw(900, [-1, 1])
    opened = rows.ask(opening(WORTH, 1, 2))
    search = Search(constraints(BudgetConfig(), grouping(2), opened[0].sum(-1)), WORTH, opened)
    with pytest.raises(RowsChanged):
        solve([search], fewer.ask, 10)
