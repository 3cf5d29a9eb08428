"""AUC, calibration and thresholds from score histograms, which add up over sites."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from afed_lightning.metrics.intervals import wilson

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

#: Bins are even in the logit, so that the scores of a rare outcome do not all share one.
BINS, _REACH = 2048, 12.0
EDGES = 1 / (1 + np.exp(-np.linspace(-_REACH, _REACH, BINS + 1)))
_CENTRES = (EDGES[:-1] + EDGES[1:]) / 2


def score_bin(logit: Array) -> Array:
    place = ((logit + _REACH) * (BINS / (2 * _REACH))).clip(0, BINS - 1)
    return place.astype(np.int64) if isinstance(place, np.ndarray) else place.long()


def chosen(margin: Array) -> Array:
    """Whether each row is selected, or with more than two classes, the index of its class."""
    return margin > 0 if margin.ndim == 1 else margin.argmax(-1)


def likeliest(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of [rows, classes]: each row's likeliest class, and its log odds. Its calibration stands for all classes'."""
    others = np.exp(logits - logits.max(1, keepdims=True)).sum(1) - 1
    return logits.argmax(1), -np.log(others.clip(min=1e-12))


def with_scores(figures: dict[str, Any], histogram: np.ndarray, unit_size: float = 1) -> dict[str, Any]:
    """Add the AUC and the calibration to figures. `histogram` is [label, bins]."""
    table = _calibration(histogram)
    error = sum(row["rows"] * abs(row["score"] - row["observed"]) for row in table) / max(histogram.sum(), 1)
    calibration = {"calibration_error": float(error) if table else None, "calibration": table}
    if not histogram.sum(1).all():
        return without_scores(figures, "the rows do not have both labels") | calibration
    auc, interval = _auc(histogram / unit_size)
    return figures | calibration | {"auc": auc, "intervals": figures["intervals"] | {"auc": interval}}


def without_scores(figures: dict[str, Any], reason: str) -> dict[str, Any]:
    return without_auc(figures | {"calibration_error": None, "calibration": []}, reason)


def without_auc(figures: dict[str, Any], reason: str) -> dict[str, Any]:
    return figures | {
        "auc": None,
        "intervals": figures["intervals"] | {"auc": None},
        "undefined": figures["undefined"] | {"auc": reason},
    }


def threshold_for(share: float, histogram: np.ndarray) -> float:
    """The score above which this share of the rows lies. `histogram` is [bins]."""
    below = np.concatenate([[0], histogram.cumsum()]) / histogram.sum()
    return float(np.interp(1 - share, below, EDGES))


def _auc(histogram: np.ndarray) -> tuple[float, list[float]]:
    """Rows in one bin count as ties. The interval is Wilson's, at the size that DeLong's variance implies."""
    rows = histogram.sum(1)
    negative, positive = histogram / rows[:, None]
    beats, beaten_by = negative.cumsum() - negative / 2, 1 - positive.cumsum() + positive / 2
    auc = float(np.clip(positive @ beats, 0, 1))
    variance = positive @ (beats - auc) ** 2 / rows[1] + negative @ (beaten_by - auc) ** 2 / rows[0]
    size = auc * (1 - auc) / variance if variance > 1e-15 else rows.min()
    _, low, high = wilson(np.array(auc * size), np.array(size))
    return auc, [float(low), float(high)]


def _calibration(histogram: np.ndarray) -> list[dict[str, Any]]:
    """Mean score against the share of positives, for each tenth of the scale that holds rows."""
    tenth, total = (_CENTRES * 10).astype(int), histogram.sum(0)
    rows, scores, positives = (np.bincount(tenth, weights) for weights in (total, total * _CENTRES, histogram[1]))
    return [
        {"score": float(scores[i] / rows[i]), "observed": float(positives[i] / rows[i]), "rows": int(rows[i])}
        for i in np.flatnonzero(rows)
    ]
