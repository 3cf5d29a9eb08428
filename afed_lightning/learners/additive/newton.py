"""Fitting a penalised additive logistic model from sums over rows, as pure functions.

X [rows, cells] is the rows' indicator matrix, β [cells] the points, p = σ(Xβ) and W = diag(p(1 − p)). The sites sum
H = XᵀWX and g = Xᵀ(y − p). The points are β = Tu, where u [unknowns] is made of groups of independent normals, and
group j has the precision λⱼ. Given the rows, u is about normal with the precision A = TᵀHT + diag(λ).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse

from afed_lightning.learners.additive.layout import Layout, Term

#: The precision with which each kind of group starts, and toward which it is held. A walk's is for each of its bins.
_INTERCEPT, _SLOPE, _WALK, _OFFSETS, _MISSING, _CATEGORIES, _PAIR = 1e-6, 30.0, 10.0, 300.0, 3.0, 8.0, 30.0
#: Of an existing model's score, and of a backbone's features, for each feature.
_BASE, _FEATURES = 0.1, 0.25
_SMOOTHING_UPDATES = 2
#: Bins that separate the labels would drive their group's precision toward 0, and their points up without end.
_LEAST_PRECISION = 0.02
_PAIR_PRECISIONS = np.array([5.0, 25.0, 125.0])


@dataclass(frozen=True)
class Prior:
    """What is believed of the points before any row is seen.

    Attributes:
        blocks: Those on the diagonal of T. Every term is centred on its training rows.
        group: Each unknown's group, [unknowns].
        start: Each group's first precision λ⁰, [groups].
        differences: D, [constraints, cells], such that Dβ ≥ 0 says that every monotone column holds.
        term: Each unknown's term, or -1, [unknowns].
    """

    blocks: list[np.ndarray]
    group: np.ndarray
    start: np.ndarray
    differences: sparse.csr_array
    term: np.ndarray

    @classmethod
    def of(cls, layout: Layout, *, base_alone: bool = False) -> Self:
        """With `base_alone`, the terms have no unknowns, and so no points."""
        groups = [(-1, 1, _INTERCEPT)]
        if layout.features:
            groups.append((-1, layout.features, _BASE if layout.base else _FEATURES * layout.features))
        blocks, steps = [np.eye(1 + layout.features)], [sparse.csr_array((0, 1 + layout.features))]
        for number, term in enumerate(layout.terms):
            shapes, bins = [] if base_alone else list(_shapes(term)), len(term.rows)
            groups += [(number, shape.shape[1], precision) for shape, precision in shapes]
            block = np.hstack([np.empty((bins, 0)), *(shape for shape, _ in shapes)])
            blocks.append(block - np.array(term.rows) @ block / sum(term.rows))
            constrained = term.ordered if term.sign and not base_alone else 1
            steps.append(sparse.csr_array(term.sign * np.diff(np.eye(constrained, bins), axis=0)))
        terms, sizes, start = map(np.array, zip(*groups, strict=True))
        differences = sparse.csr_array(sparse.block_diag(steps))
        return cls(blocks, np.arange(len(sizes)).repeat(sizes), start, differences, terms.repeat(sizes))

    def points(self, unknowns: np.ndarray) -> np.ndarray:
        """T·unknowns: [unknowns, ...] → [cells, ...]."""
        return _block_product(self.blocks, unknowns)

    def pulled_back(self, sums: np.ndarray) -> np.ndarray:
        """Tᵀ·sums: [cells, ...] → [unknowns, ...]."""
        return _block_product([block.T for block in self.blocks], sums)

    def information(self, hessian: np.ndarray) -> np.ndarray:
        """TᵀHT, [unknowns, unknowns]."""
        return self.pulled_back(self.pulled_back(hessian).T)

    def penalty(self, unknowns: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """½ Σ λu² for each column of `unknowns` [unknowns, models]. `precision` is λ, [groups]."""
        return precision[self.group] @ np.square(unknowns) / 2


def _block_product(blocks: list[np.ndarray], right: np.ndarray) -> np.ndarray:
    parts = np.split(right, np.cumsum([block.shape[1] for block in blocks[:-1]], dtype=int))
    return np.concatenate([block @ part for block, part in zip(blocks, parts, strict=True)])


def _shapes(term: Term) -> Iterator[tuple[np.ndarray, float]]:
    """A term's groups, each as its columns of T [bins, unknowns] and its first precision."""
    bins, ordered = len(term.rows), term.ordered
    if ordered > 1:
        share, offsets = np.array(term.rows[:ordered]) / sum(term.rows[:ordered]), np.eye(bins, ordered)
        # These are centred on the ordered bins, so that they say nothing of the missing values.
        rank, walk = (share.cumsum() - share / 2)[:, None] * 12**0.5, np.tri(ordered, ordered - 1, -1)
        yield offsets @ (rank - share @ rank), _SLOPE
        yield offsets @ (walk - share @ walk), _WALK * ordered
        yield offsets, _OFFSETS
    if bins > ordered:
        precision = _PAIR if len(term.columns) > 1 else _MISSING if ordered else _CATEGORIES
        yield np.eye(bins)[:, ordered:], precision


class Posterior:
    """The normal approximation to the unknowns, given the rows.

    Args:
        prior: The basis and its groups.
        information: TᵀHT, [unknowns, unknowns].
        precision: λ, [groups].
    """

    def __init__(self, prior: Prior, information: np.ndarray, precision: np.ndarray) -> None:
        self.prior, self.precision = prior, precision
        # A is symmetric, so its transpose is A in the order in which LAPACK can factor it in place.
        matrix = information.copy().T
        matrix[np.diag_indices_from(matrix)] += precision[prior.group]
        self._factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """A⁻¹·right, for [unknowns, ...]."""
        return linalg.cho_solve((self._factor, True), right, check_finite=False)

    @cached_property
    def _root(self) -> np.ndarray:
        """R, such that A⁻¹ = RᵀR."""
        return linalg.lapack.dtrtri(self._factor, lower=True)[0]

    def smoothed(self, unknowns: np.ndarray) -> np.ndarray:
        """λⱼ ← (edfⱼ + 1) / (‖uⱼ‖² + 1/λⱼ⁰), where edfⱼ = Σ (1 − λⱼ·A⁻¹ᵢᵢ) over the group.

        This is the Fellner-Schall update of the marginal likelihood (Wood and Fasiolo 2017), held toward its start.
        """
        group, variance = self.prior.group, np.einsum("ij,ij->j", self._root, self._root)
        freedom = np.bincount(group, 1 - self.precision[group] * variance)
        precision = (freedom + 1) / (np.bincount(group, unknowns**2) + 1 / self.prior.start)
        return precision.clip(min=np.minimum(self.prior.start, _LEAST_PRECISION))

    def constrained(self, unknowns: np.ndarray) -> np.ndarray:
        """The most probable u with DTu ≥ 0, which is u + A⁻¹Cᵀν for C = DT.

        The multipliers ν ≥ 0 minimise ½νᵀCA⁻¹Cᵀν + νᵀCu, which is a non-negative least squares problem.
        """
        if (self.prior.differences @ self.prior.points(unknowns) >= 0).all():
            return unknowns
        from scipy.optimize import nnls

        constraints = self.prior.pulled_back(self.prior.differences.T.toarray()).T
        pulls = self.solve(constraints.T)
        factor = linalg.cholesky(constraints @ pulls, lower=True)
        target = -linalg.solve_triangular(factor, constraints @ unknowns, lower=True)
        return unknowns + pulls @ nnls(factor.T, target, maxiter=30 * len(target))[0]

    def covariance(self) -> np.ndarray:
        """V = TA⁻¹Tᵀ, [cells, cells]."""
        return self.prior.points(self.prior.points(self._inverse).T)

    def regressions(self, sums: np.ndarray) -> np.ndarray:
        """V·XᵀWc, the additive fit of a value c among the rows that W favours. Both are [cells, values]."""
        return self.prior.points(self.solve(self.prior.pulled_back(sums)))

    def without(self, unknowns: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        """The nearest u, in A's metric, whose entries J (a mask) are 0: u − A⁻¹[:, J]·A⁻¹[J, J]⁻¹·u[J]."""
        columns = self._inverse[:, left_out]
        return ~left_out * (unknowns - columns @ np.linalg.solve(columns[left_out], unknowns[left_out]))

    @cached_property
    def _inverse(self) -> np.ndarray:
        return self._root.T @ self._root


def newton_step(
    prior: Prior, hessian: np.ndarray, gradient: np.ndarray, unknowns: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """One step toward u = A⁻¹Tᵀ(HTu + g), which also chooses how smooth each term is.

    Args:
        prior: The basis, its groups and the monotone columns.
        hessian: H at `unknowns`, [cells, cells].
        gradient: g at `unknowns`, [cells].
        unknowns: u, [unknowns].
        precision: λ so far, [groups].

    Returns:
        The step Δ [unknowns], the new λ, and the Newton decrement ΔᵀAΔ, which is twice the loss that Δ should save.
    """
    curvature = prior.information(hessian)
    target = curvature @ unknowns + prior.pulled_back(gradient)
    posterior = Posterior(prior, curvature, precision)
    for _ in range(_SMOOTHING_UPDATES):
        posterior = Posterior(prior, curvature, posterior.smoothed(posterior.solve(target)))
    step = posterior.constrained(posterior.solve(target)) - unknowns
    return step, posterior.precision, float(step @ curvature @ step + posterior.precision[prior.group] @ step**2)


def pair_evidence(residuals: np.ndarray, weights: np.ndarray) -> float:
    """Twice the log Bayes factor for giving a pair points: the most, over a few λ, of Σ g²/(h + λ) − ln(1 + h/λ).

    g and h [bins] are the sums of y − p and of p(1 − p) in each of the pair's bins.
    """
    precision = _PAIR_PRECISIONS[:, None]
    return float((residuals**2 / (weights + precision) - np.log1p(weights / precision)).sum(1).max())
