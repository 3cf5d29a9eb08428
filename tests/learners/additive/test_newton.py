"""The pure functions against general-purpose optimisers, and the bins against their rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy.linalg import block_diag
from scipy.special import expit

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.encoding import Categorical, Numeric
from afed_lightning.learners.additive.layout import Layout, Term, binned
from afed_lightning.learners.additive.newton import Posterior, Prior, newton_step


def fitted(sign):
    rng = np.random.default_rng(0)
    number, category = rng.integers(6, size=900), rng.integers(3, size=900)
    y = rng.logistic(size=900) < np.array([-1.5, 0.5, -0.5, 0.5, 1.5, 0])[number] + category - 1
    terms = [
        Term([i], [list(range(bins))], list(range(bins)), np.bincount(cells).tolist(), ordered, sign * bool(ordered))
        for i, (cells, bins, ordered) in enumerate([(number, 6, 5), (category, 3, 0)])
    ]
    x, prior = np.column_stack([np.ones(900), np.eye(6)[number], np.eye(3)[category]]), Prior.of(Layout(terms))
    u, precision = np.zeros(len(prior.group)), prior.start
    for _ in range(60):
        p = expit(x @ (prior.points(u)))
        hessian = x.T @ (x * (p * (1 - p))[:, None])
        step, precision, _ = newton_step(prior, hessian, x.T @ (y - p), u, precision)
        u = u + step

    def loss(u):
        logit = x @ (prior.points(u))
        return (np.logaddexp(0, logit) - y * logit).sum() + precision[prior.group] @ u**2 / 2

    return Posterior(prior, prior.information(hessian), precision), hessian, u, loss


@pytest.mark.parametrize("sign", [0, 1])
def test_newton_steps_end_at_the_least_penalised_loss_within_the_order(sign):
    posterior, _, u, loss = fitted(sign)
    basis = block_diag(*posterior.prior.blocks)
    rising = {"type": "ineq", "fun": lambda u: np.diff((basis @ u)[1:6])}
    best = optimize.minimize(loss, 0 * u, method="SLSQP", constraints=[rising] * sign, options={"ftol": 1e-12})
    np.testing.assert_allclose(basis @ u, basis @ best.x, atol=1e-4)
    assert (np.diff((basis @ u)[1:6]).min() > -1e-9) == bool(sign)


def test_errors_and_leaving_out_follow_the_inverse_of_the_penalised_hessian():
    posterior, hessian, u, _ = fitted(0)
    prior, basis = posterior.prior, block_diag(*posterior.prior.blocks)
    covariance = np.linalg.inv(basis.T @ hessian @ basis + np.diag(posterior.precision[prior.group]))
    np.testing.assert_allclose(posterior.covariance(), basis @ covariance @ basis.T, atol=1e-12)
    kept = prior.term != 1
    precision = np.linalg.inv(covariance)
    nearest = np.linalg.solve(precision[kept][:, kept], (precision @ u)[kept])
    np.testing.assert_allclose(posterior.without(u, ~kept)[kept], nearest, atol=1e-9)


@given(st.lists(st.integers(0, 4) | st.integers(0, 500), min_size=4, max_size=40), st.integers(1, 12), st.data())
def test_no_bin_holds_a_few_rows_and_bins_in_order_stay_in_order(counts, bins, data):
    counts[1] += 5
    names, ordered = list(map(str, range(len(counts) - 2))), data.draw(st.integers(0, len(counts) - 2))
    number = Numeric("x", Notation("number"), list(map(float, names)), 0.0, True, counts=counts)
    for column in (number, Categorical("x", names, True, counts, ordered)):
        term = binned(0, column, bins, bins, 5)
        assert sum(term.rows) == sum(counts)
        assert all(rows >= 5 or rows == 0 for rows in term.rows)
        assert term.ordered <= bins
        assert set(np.diff(term.parts[0][: column.ordered_slots])) <= {0, 1}


def test_a_value_that_many_rows_share_has_a_bin_to_itself():
    counts = [0, *[10] * 20, 5000, *[10] * 20, 0]
    column = Numeric("x", Notation("number"), list(map(float, range(41))), 0.0, False, counts=counts)
    assert binned(0, column, 9, 9, 5).rows == [50] * 4 + [5000] + [50] * 4
