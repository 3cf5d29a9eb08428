"""95% intervals for rates, and for the differences and ratios between them."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

Interval = tuple[float, float]


class Rates(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def of(self, groups: np.ndarray | int) -> "Rates":
        """Some entries of the last axis."""
        return Rates(*(array[..., groups] for array in self))


def z_score(comparisons: float = 1) -> float:
    """How many standard errors an interval reaches, so that `comparisons` of them hold together (Bonferroni)."""
    return NormalDist().inv_cdf(1 - 0.025 / comparisons)


def wilson(rate: np.ndarray, rows: np.ndarray, comparisons: int = 1) -> Rates:
    """Wilson's score interval for a rate among this many independent rows."""
    z = z_score(comparisons)
    centre = (rate * rows + z**2 / 2) / (rows + z**2)
    half = z * np.sqrt(rows * np.maximum(rate * (1 - rate), 0) + z**2 / 4) / (rows + z**2)
    return Rates(rate, np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1))


def mean_interval(rates: Rates) -> Interval:
    """For the mean of independent rates, from their own intervals (Zou and Donner's MOVER)."""
    value, low, high = rates
    below, above = np.linalg.norm(value - low), np.linalg.norm(high - value)
    return float((value.sum() - below) / len(value)), float((value.sum() + above) / len(value))


def gap_interval(rates: Rates) -> Interval:
    """For the largest difference between two rates on the last axis: Newcombe's interval for each ordered pair."""
    value, low, high = (array[..., :, None] for array in rates)
    difference = value - value.mT
    below = np.hypot(value - low, (high - value).mT)
    pairs = ~np.eye(value.shape[-2], dtype=bool)
    lowest = (difference - below)[..., pairs].max()
    highest = (difference + below.mT)[..., pairs].max()
    return float(max(lowest, 0)), float(min(highest, 1))


def ratio_interval(rates: Rates) -> Interval:
    """For the smallest ratio of two rates: Donner and Zou's MOVER-R interval for each ordered pair."""
    value, low, high = (array[:, None] for array in rates)
    product, spare_low, spare_high = value * value.T, low * (2 * value - low), high * (2 * value - high)
    with np.errstate(divide="ignore", invalid="ignore"):
        lows = np.nan_to_num(spare_low / (product + np.sqrt(np.maximum(product**2 - spare_low * spare_high.T, 0))))
        highs = 1 / lows.T
    pairs = ~np.eye(len(value), dtype=bool)
    return float(np.clip(lows[pairs].min(), 0, 1)), float(np.clip(highs[pairs].min(), 0, 1))
