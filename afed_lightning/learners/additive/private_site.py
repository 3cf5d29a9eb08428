"""What a private run requests after its schema is inferred, and the sites' responses before noise.

What a row adds depends on that row and the arguments alone, and is a whole number, so the sums are exact. Each bound
holds whatever the arguments are.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from annotated_types import Interval
from scipy import sparse
from scipy.special import expit, softmax

from afed_lightning.config import Config
from afed_lightning.data.dataset import SPLITS, LocalDataset, Split
from afed_lightning.federation.arguments import Array, BadRequest, Count
from afed_lightning.federation.requests import Field, Response, declare
from afed_lightning.learners.additive.basis import LABEL, STEPS, Basis, whitening
from afed_lightning.learners.base import Worker
from afed_lightning.metrics.confusion import confusion_counts

#: One row's gradient has a length of at most 1, which is this many whole units.
GRADIENT_UNITS = 2**19
#: A scorecard's output for a group is this many times the chance of that group, so it is as steep as a softmax.
LINEAR_SCALE = 2

TERM_COUNTS = declare(
    "term_counts",
    "Before the first round of a private run",
    rows=Field(
        "Training rows by bin or category",
        unit=1 / STEPS,
        bound=lambda arguments: arguments["most"] ** 0.5,
        shape=("terms",),
    ),
)
GRADIENT = declare(
    "gradient",
    "Each round of a private run",
    sum=Field(
        "The sum of the training rows' gradients",
        unit=1 / GRADIENT_UNITS,
        bound=lambda _: 1,
        shape=("terms", "outputs"),
    ),
)
RULE_COUNTS = declare(
    "rule_counts",
    "Each step of a private run's search for its rule",
    rows=Field("Training rows by group, label and prediction", bound=lambda _: 1, shape=("groups+1", 2, 2)),
)
HELD_OUT_COUNTS = declare(
    "held_out_counts",
    "At the end of a private run",
    rows=Field(
        "Validation and test rows by group, label and prediction", bound=lambda _: 1, shape=(2, "groups+1", 2, 2)
    ),
)
REQUESTS = (TERM_COUNTS, GRADIENT, RULE_COUNTS, HELD_OUT_COUNTS)

_Weights = Annotated[np.ndarray, Array(float, "terms", "outputs")]
_Gains = Annotated[np.ndarray, Array(float, None, 2)]


class Rows(NamedTuple):
    terms: sparse.csr_array
    squares: sparse.csr_array
    label: np.ndarray
    group: np.ndarray


class PrivateSite(Worker):
    """A part for a `Dispatcher`. `weights` is [terms, outputs]: the label's logit, then any for the groups."""

    def __init__(self, config: Config, dataset: Callable[[], LocalDataset], name: str) -> None:
        super().__init__(dataset, name)
        self._config = config

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"terms": len(self._basis)}

    @cached_property
    def _basis(self) -> Basis:
        return Basis.under(self.dataset().schema, self._config)

    @cached_property
    def _rows(self) -> dict[Split, Rows]:
        dataset, rows = self.dataset(), {}
        for split in SPLITS:
            numbers = np.concatenate([np.empty(0, np.int64), *(held[split] for held in dataset.held.values())])
            label, group = dataset.label[numbers].astype(np.int64), dataset.group[numbers].astype(np.int64)
            terms = self._basis.terms(dataset.features, numbers, dataset.label)
            rows[split] = Rows(terms, terms.power(2), label, group)
        return rows

    def term_counts(self, most: Annotated[float, Interval(gt=0, le=1e6)]) -> Response:
        """A row whose squared length is over `most` is left out, though an honest server's value allows them all."""
        rows = self._rows["train"]
        return {"rows": ((rows.squares.sum(1) <= most * STEPS**2) @ rows.terms).astype(np.int64)}

    def admit_gradient(self, weights: np.ndarray, gains: np.ndarray | None = None, **_: Any) -> None:
        """The outputs are the label's, with or without every group's. Gains are for all groups alike, or for each."""
        groups = weights.shape[1] - 1
        if groups not in (0, len(self.dataset().schema.groups)) or (
            gains is not None and len(gains) not in (1, groups or 1)
        ):
            raise BadRequest("Its weights or gains do not fit the job's groups.")

    admit_rule_counts = admit_held_out_counts = admit_gradient

    def gradient(
        self,
        weights: _Weights,
        frequencies: Annotated[np.ndarray, Array(float, "terms")],
        attribute_weight: Annotated[float, Interval(ge=0)],
        round: Count,
    ) -> Response:
        """Σ over rows of (the whitened terms, at length 1) ⊗ (the residuals, at length 1 or less)."""
        rows = self._rows["train"]
        centre, scale = whitening(frequencies)
        squared = rows.squares @ scale**2 - 2 * (rows.terms @ (centre * scale**2)) + np.square(centre * scale).sum()
        # The length as if the label were at its furthest, since weighing rows by their label would bias the scores.
        by_label = np.square(scale[LABEL] * (np.array([0, STEPS]) - centre[LABEL]))
        length = np.sqrt(squared - by_label[rows.label] + by_label.max())

        with np.errstate(all="ignore"):
            residuals = _residuals(rows, weights, attribute_weight, linear=self._basis.layout is not None)
            residuals = np.nan_to_num(residuals, posinf=0, neginf=0)
            residuals /= np.linalg.norm(residuals, axis=1, keepdims=True).clip(min=1)
        whole = np.trunc(residuals * ((GRADIENT_UNITS - 1) / length)[:, None])
        return {"sum": (scale[:, None] * (rows.terms.T @ whole - np.outer(centre, whole.sum(0)))).astype(np.int64)}

    def rule_counts(self, weights: _Weights, gains: _Gains, step: Count) -> Response:
        return {"rows": self.counts("train", weights, gains)}

    def held_out_counts(self, weights: _Weights, gains: _Gains) -> Response:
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
        return confusion_counts(margin > 0, rows.label, rows.group, len(self.dataset().schema.groups))


def _unlabelled(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """The logits without the label's term, [rows, outputs]."""
    weights = np.array(weights, np.float64)
    weights[LABEL] = 0
    logits: np.ndarray = rows.terms @ weights / STEPS
    return logits


def _residuals(rows: Rows, weights: np.ndarray, attribute_weight: float, linear: bool) -> np.ndarray:
    """Probability less outcome, over the longest that it could be for this row under any outcome.

    The divisor does not depend on the outcome, so scores stay calibrated. Clipping would push them to the extremes.
    A scorecard's outputs for the groups are `linear`: a least-squares fit, which favours the rows in doubt.
    """
    logits = _unlabelled(rows, weights)
    score = expit(logits[:, :1])
    label = (score - rows.label[:, None]) / np.maximum(score, 1 - score)
    if not (groups := weights.shape[1] - 1):
        return label
    outputs, grouped = logits[:, 1:] + np.outer(rows.label, weights[LABEL, 1:]), rows.group < groups
    if linear:
        chance, scale = outputs / LINEAR_SCALE, grouped * 2 * np.sqrt(score * (1 - score))[:, 0]
    else:
        chance = softmax(outputs, axis=1)
        scale = grouped / np.sqrt(np.square(chance).sum(1) - 2 * chance.min(1) + 1)
    group = (chance - np.equal.outer(rows.group, range(groups))) * scale[:, None]
    return np.hstack([label, attribute_weight * group]) / np.hypot(1, attribute_weight)
