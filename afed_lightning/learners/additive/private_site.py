"""A site's answers in a private run, before noise.

What a row adds depends on that row and the arguments alone, and is a whole number, so the sums are exact.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from afed_lightning.data.dataset import SPLITS, Split
from afed_lightning.federation.requests import Response
from afed_lightning.learners.additive.basis import LABEL, STEPS, Basis, whitening
from afed_lightning.learners.additive.requests import GRADIENT_UNITS
from afed_lightning.learners.base import Worker
from afed_lightning.metrics.evaluation import count


class Rows(NamedTuple):
    terms: sparse.csr_array
    squares: sparse.csr_array
    label: np.ndarray
    group: np.ndarray


class PrivateSite(Worker):
    """A part for a `Dispatcher`. `weights` is [terms, outputs]: the label's logit, then any for the groups."""

    @cached_property
    def _rows(self) -> dict[Split, Rows]:
        dataset, rows = self.dataset(), {}
        basis = Basis.under(dataset.schema)
        for split in SPLITS:
            own = np.concatenate([np.empty(0, np.int64), *(held[split] for held in dataset.held.values())])
            label, group = dataset.label[own].astype(np.int64), dataset.group[own].astype(np.int64)
            terms = basis.terms(dataset.features, own, dataset.label)
            rows[split] = Rows(terms, terms.power(2), label, group)
        return rows

    def term_counts(self, most: float) -> Response:
        """A row whose squared length is over `most` is left out, though the server's own value allows them all."""
        rows = self._rows["train"]
        return {"rows": ((rows.squares.sum(1) <= most * STEPS**2) @ rows.terms).astype(np.int64)}

    def gradient(self, weights: np.ndarray, frequencies: np.ndarray, attribute_weight: float, round: int) -> Response:
        """Σ over rows of (the whitened terms, at length 1) ⊗ (the residuals, at length 1 or less)."""
        rows = self._rows["train"]
        centre, scale = whitening(frequencies)
        squared = rows.squares @ scale**2 - 2 * (rows.terms @ (centre * scale**2)) + np.square(centre * scale).sum()
        # The length as if the label were at its furthest, since weighing rows by their label would bias the scores.
        apart = np.square(scale[LABEL] * (np.array([0, STEPS]) - centre[LABEL]))
        length = np.sqrt(squared - apart[rows.label] + apart.max())

        with np.errstate(all="ignore"):
            residuals = np.nan_to_num(_residuals(rows, weights, attribute_weight), posinf=0, neginf=0)
            residuals /= np.linalg.norm(residuals, axis=1, keepdims=True).clip(min=1)
        whole = np.trunc(residuals * ((GRADIENT_UNITS - 1) / length)[:, None])
        return {"sum": (scale[:, None] * (rows.terms.T @ whole - np.outer(centre, whole.sum(0)))).astype(np.int64)}

    def rule_counts(self, weights: np.ndarray, gains: np.ndarray, step: int) -> Response:
        return {"rows": self.counts("train", weights, gains)}

    def held_out_counts(self, weights: np.ndarray, gains: np.ndarray) -> Response:
        return {"rows": np.stack([self.counts(split, weights, gains) for split in SPLITS[1:]])}

    def counts(self, split: Split, weights: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """[groups + 1, label, prediction] under ŷ = 1 where Σ q(a, y | x)·gains[a, y] > 0.

        Gains of shape [1, label] are the same for every group, and need only the label's logit.
        """
        rows = self._rows[split]
        with np.errstate(all="ignore"):
            logits = _unlabelled(rows, weights)
            margin = np.zeros(len(logits))
            for y, sign in enumerate((-1, 1)):
                group = softmax(logits[:, 1:] + y * weights[LABEL, 1:], axis=1) if len(gains) > 1 else 1
                margin += expit(sign * logits[:, 0]) * (group * gains[None, :, y]).sum(1)
        return count(margin > 0, rows.label, rows.group, len(self.dataset().schema.groups))["counts"]


def _unlabelled(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """The logits without the label's term, [rows, outputs]."""
    weights = np.array(weights, np.float64)
    weights[LABEL] = 0
    logits: np.ndarray = rows.terms @ weights / STEPS
    return logits


def _residuals(rows: Rows, weights: np.ndarray, attribute_weight: float) -> np.ndarray:
    """Probability less outcome, over the longest that it could be for this row under any outcome.

    The divisor does not depend on the outcome, so scores stay calibrated. Clipping would push them to the extremes.
    """
    logits = _unlabelled(rows, weights)
    score = expit(logits[:, :1])
    label = (score - rows.label[:, None]) / np.maximum(score, 1 - score)
    if not (groups := weights.shape[1] - 1):
        return label
    chance = softmax(logits[:, 1:] + np.outer(rows.label, weights[LABEL, 1:]), axis=1)
    longest = np.sqrt(np.square(chance).sum(1) - 2 * chance.min(1) + 1)
    group = (chance - np.equal.outer(rows.group, range(groups))) * ((rows.group < groups) / longest)[:, None]
    return np.hstack([label, attribute_weight * group]) / np.hypot(1, attribute_weight)
