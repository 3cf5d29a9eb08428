"""Integrated gradients (Sundararajan, Taly and Yan 2017): how much each column moves a row's margin."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from afed_lightning.data.columns.encoding import NO_INDICATOR, Encoded, Input, Numeric, TableFeatures
from afed_lightning.data.dataset import Features
from afed_lightning.learners.predictor import contrast, lead

if TYPE_CHECKING:
    from afed_lightning.learners.neural.predictor import NeuralPredictor

_DRAWS = 1024
#: On Adult, the first reason is then that of 256 steps for over 99% of rows.
_STEPS = 6


def integrated_gradients(margin: Callable[[Tensor], Tensor], x: Tensor, baseline: Tensor) -> Tensor:
    """(x − b)·∫₀¹ ∇m(b + t·(x − b)) dt by the midpoint rule. x is [rows, width], as is the result; b is [width]."""
    change, slope = x - baseline, torch.zeros_like(x)
    with torch.enable_grad():
        for step in range(_STEPS):
            point = baseline.add(change, alpha=(step + 0.5) / _STEPS).requires_grad_()
            slope += torch.autograd.grad(margin(point).sum(), point)[0]
    return slope.mul_(change).div_(_STEPS)


def completed(parts: Tensor, total: Tensor) -> Tensor:
    """Share out what the midpoint rule missed, by the parts' sizes, so that [rows, columns] add up to [rows]."""
    sizes = parts.abs().clamp_min(1e-300)
    return parts + (total - parts.sum(1))[:, None] * (sizes / sizes.sum(1, keepdim=True))


class Attribution:
    """Integrated gradients from the mean training row, added up by column."""

    def __init__(self, predictor: "NeuralPredictor") -> None:
        self._predictor, self._inputs = predictor, predictor.schema.inputs
        # Three decimals are shown, and float32 takes half the time.
        self._classifier = deepcopy(predictor.classifier).float()
        generator = np.random.default_rng(0)
        self._drawn = TableFeatures(self._inputs, [_draw(column, generator) for column in self._inputs])
        self._baseline = torch.stack([x.sum(0) for _, x, _ in predictor.batches(self._drawn, None)]).sum(0) / _DRAWS
        widths = [column.levels for column in self._inputs] + [column.indicators for column in self._inputs]
        self._column = torch.arange(len(self._inputs)).repeat(2).repeat_interleave(torch.tensor(widths))

    def contributions(self, features: Features, positions: np.ndarray | None, margin: np.ndarray) -> np.ndarray:
        sites, contrasts = None if positions is None else torch.as_tensor(positions), torch.from_numpy(contrast(margin))
        total = lead(torch.from_numpy(margin) - self._base(sites), contrasts)
        return completed(self._parts(features, sites, contrasts), total).numpy()

    def importance(self) -> np.ndarray:
        """Measured on rows whose columns are drawn independently."""
        count = len(self._predictor.decision.sites)
        sites = np.arange(_DRAWS) % count if count else None
        contrasts = torch.from_numpy(contrast(self._predictor.outputs(self._drawn, sites)[1]))
        return (
            self._parts(self._drawn, None if sites is None else torch.as_tensor(sites), contrasts).abs().mean(0).numpy()
        )

    def _parts(self, features: Features, sites: Tensor | None, contrasts: Tensor) -> Tensor:
        parts = torch.zeros(len(features), len(self._inputs))
        with self._predictor.threads():
            for rows, x, site in self._predictor.batches(features, sites):
                leads = partial(self._lead, site=site, contrasts=contrasts[rows].float())
                parts[rows].index_add_(1, self._column, integrated_gradients(leads, x, self._baseline))
        return parts.double()

    def _lead(self, x: Tensor, site: Tensor | None, contrasts: Tensor) -> Tensor:
        return lead(self._classifier(x, site).margin, contrasts)

    def _base(self, sites: Tensor | None) -> Tensor:
        """The mean row's margin, under each row's own site's rule."""
        if sites is None:
            return self._predictor.classifier(self._baseline.double()[None]).margin
        distinct, index = sites.unique(return_inverse=True)
        return self._predictor.classifier(self._baseline.double().expand(len(distinct), -1), distinct).margin[index]


def _draw(column: Input, generator: np.random.Generator) -> Encoded:
    """Cells in the training rows' proportions. Format 1 stored none, so there it is the median, or each category."""
    slots = np.arange(_DRAWS) % (column.slots - 2)
    if column.counts and sum(column.counts):
        shares = np.cumsum(column.counts) / sum(column.counts)
        slots = generator.permutation(np.searchsorted(shares, (np.arange(_DRAWS) + 0.5) / _DRAWS))
    if isinstance(column, Numeric):
        return column.encode(_values(column)[slots] if column.counts else np.full(_DRAWS, column.fill))
    missing = len(column.categories) if column.flags_missing else NO_INDICATOR
    return Encoded(None, np.array([*range(len(column.categories)), NO_INDICATOR, missing])[slots])


def _values(column: Numeric) -> np.ndarray:
    """One for each slot. Edges are values that rows hold, and often most of a bin's rows, as with a gain of 0."""
    return np.array([column.edges[0], *column.edges, np.nan])
