"""AUC, calibration and thresholds, from sums that add up over sites."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from afed_lightning.metrics.confusion import SQUARES, WEIGHT, ConfusionCounts

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

#: Bins are even in the logit, so that the scores of a rare outcome do not all share one.
BINS, _REACH = 2048, 12.0
EDGES = 1 / (1 + np.exp(-np.linspace(-_REACH, _REACH, BINS + 1)))
#: Calibration is measured over this many equal bands of the score.
BANDS = 10
_EDGES_A_STEP = 2**16
#: More than `edges_for` ever asks about.
MOST_EDGES = 2 * _EDGES_A_STEP


def score_bin(logit: Array) -> Array:
    place = ((logit + _REACH) * (BINS / (2 * _REACH))).clip(0, BINS - 1)
    return place.astype(np.int64) if isinstance(place, np.ndarray) else place.long()


def chosen(margin: Array) -> Array:
    """Whether each row is selected, or with more than two classes, the index of its class."""
    return margin > 0 if margin.ndim == 1 else margin.argmax(-1)


def probabilities(logit: np.ndarray) -> np.ndarray:
    """The sigmoid of [rows], or the softmax of [rows, classes]."""
    logit = logit.astype(np.float64)
    if logit.ndim == 1:
        return 0.5 + np.tanh(logit / 2) / 2
    odds = np.exp(logit - logit.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def threshold_for(share: float, histogram: np.ndarray) -> float:
    """The score above which this share of the rows lies. `histogram` is [bins]."""
    below = np.concatenate([[0], histogram.cumsum()]) / histogram.sum()
    return float(np.interp(1 - share, below, EDGES))


def edges_for(count: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Bin edges for scores on any scale, between which the AUC is within `1 / BINS` of the exact one.

    Rows in one bin count as ties, which matters only where a bin holds much of both labels. Such bins are split until
    they no longer do, or hold a single number. Floats are ordered as their bits are, so that takes at most 16 steps.

    Args:
        count: Edges → the weight of the scores by [label, bin]. A bin includes its lower edge.
    """

    def numbers(bits: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(bits).view(np.float64), bits)

    bits = np.array([-1, 0, 1]) * np.array(np.finfo(float).max).view(np.int64)
    while True:
        histogram = count(numbers(bits))[:, 1:-1]
        shares = histogram / histogram.sum(1, keepdims=True).clip(min=1e-100)
        low, width = bits[:-1], np.diff(bits)
        crowded = (shares.min(0) > 1 / BINS) & (width > 1)
        # Neighbouring bins that hold next to nothing are joined, so that the edges stay few.
        steps = np.diff(np.floor(np.append(0, shares.sum(0).cumsum()) * BINS)) > 0
        bits = bits[np.append(True, steps) | np.append(steps, True)]
        if not crowded.any():
            return numbers(bits)
        parts = int(np.clip(_EDGES_A_STEP // crowded.sum(), 16, 2**12))
        bits = np.union1d(bits, low[crowded, None] + (width[crowded] // parts).clip(min=1)[:, None] * np.arange(parts))


class ScoreSums(NamedTuple):
    """All that the metrics of one group's scores need. A site sends these in place of its own histogram.

    Added over folds, they give the mean of the folds' metrics.
    """

    #: The weight of all pairs of a positive and a negative row, and of those in which the positive row scores higher.
    pairs: float = 0
    concordant: float = 0
    #: The number of independent rows at which a rate would be as precise as the AUC is.
    auc_rows: float = 0
    #: The weight of the rows that have a probability, Σ w·score, and the sum over bands of |Σ w·(score − label)|.
    weight: float = 0
    score: float = 0
    residual: float = 0

    @classmethod
    def of(cls, confusion: ConfusionCounts, group: int) -> "ScoreSums":
        sums, histogram, calibration = cls(), confusion.scores.get("histogram"), confusion.scores.get("calibration")
        if histogram is not None and histogram[:, group].sum(1).all():
            by_label, weight = confusion.totals[:, group].sum(-1), histogram[:, group].sum(1)
            auc, rows = _auc(histogram[:, group], weight * by_label[WEIGHT] / by_label[SQUARES])
            sums = sums._replace(pairs=weight.prod(), concordant=weight.prod() * auc, auc_rows=rows)
        if calibration is not None:
            _, weight, score, label = calibration[:, group]
            sums = sums._replace(weight=weight.sum(), score=score.sum(), residual=np.abs(score - label).sum())
        return sums


def placements(histogram: np.ndarray) -> np.ndarray:
    """[label, bins]: for a row in each bin, the share of the other label's rows that it is ranked rightly against.

    Rows in one bin count as ties. The mean over either label's rows is the AUC (DeLong et al. 1988).
    """
    negative, positive = histogram / histogram.sum(1, keepdims=True)
    return np.stack([1 - positive.cumsum() + positive / 2, negative.cumsum() - negative / 2]).clip(0, 1)


def _auc(histogram: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """The AUC of [label, bins], and the size that DeLong's variance implies, given each label's effective `rows`."""
    shares, placed = histogram / histogram.sum(1, keepdims=True), placements(histogram)
    auc = float(np.clip(shares[1] @ placed[1], 0, 1))
    variance = ((shares * (placed - auc) ** 2).sum(1) / rows).sum()
    return auc, auc * (1 - auc) / variance if variance > 1e-15 else rows.min()


def calibration_curve(calibration: np.ndarray) -> list[dict[str, Any]]:
    """Mean score against the share of positives, for each band of [4, bands] that holds rows."""
    return [
        {"score": score / weight, "observed": label / weight, "rows": round(rows)}
        for rows, weight, score, label in calibration.T.tolist()
        if weight
    ]
