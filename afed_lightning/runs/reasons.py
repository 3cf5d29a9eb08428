"""Which columns moved a row's margin, and which matter most overall."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from afed_lightning.data.apply import Chunk
from afed_lightning.data.columns.encoding import NO_INDICATOR, Encoded, Input, Numeric, TableFeatures
from afed_lightning.data.dataset import Features
from afed_lightning.learners.neural.attribution import completed, integrated_gradients
from afed_lightning.learners.neural.predictor import Predictor
from afed_lightning.metrics.scores import Array

_DRAWS = 1024


def contrast(margin: np.ndarray) -> np.ndarray:
    """What each margin counts in a row's lead. Of more than two classes: 1 for the predicted, and −1 for the next."""
    if margin.ndim == 1:
        return np.ones_like(margin)
    order, one_hot = np.argsort(-margin, kind="stable"), np.eye(margin.shape[1])
    return one_hot[order[:, 0]] - one_hot[order[:, 1]]


def lead(margin: Array, contrasts: Array) -> Array:
    """The one number for each row that reasons explain."""
    return margin if margin.ndim == 1 else (margin * contrasts).sum(1)


class Reasons:
    """Integrated gradients from the mean training row, added up by column."""

    def __init__(self, predictor: Predictor) -> None:
        self._scorer, self._inputs = predictor, predictor.schema.inputs
        # Three decimals are shown, and float32 takes half the time.
        self._classifier = deepcopy(predictor.classifier).float()
        generator = np.random.default_rng(0)
        self._drawn = TableFeatures(self._inputs, [_draw(column, generator) for column in self._inputs])
        self._baseline = torch.stack([x.sum(0) for _, x, _ in predictor.batches(self._drawn, None)]).sum(0) / _DRAWS
        widths = [column.levels for column in self._inputs] + [column.indicators for column in self._inputs]
        self._column = torch.arange(len(self._inputs)).repeat(2).repeat_interleave(torch.tensor(widths))

    def columns(self, chunk: Chunk, margin: np.ndarray, most: int) -> dict[str, pd.Series]:
        """`reason_1` and so on, each as `age = 23 (-0.412)`. All columns' parts add up to the lead on the mean row."""
        sites, contrasts = self._scorer.sites(chunk), torch.from_numpy(contrast(margin))
        total = lead(torch.from_numpy(margin) - self._base(sites), contrasts)
        parts = completed(self._parts(chunk.features, sites, contrasts), total).numpy()
        cells = pa.concat_arrays([_cells(chunk, column.name) for column in self._inputs])
        found, rows = {}, np.arange(len(margin))
        for rank, column in enumerate(np.argsort(-np.abs(parts), kind="stable").T[:most], start=1):
            text = pc.binary_join_element_wise(cells.take(column * len(rows) + rows), _signed(parts[rows, column]), " ")
            found[f"reason_{rank}"] = text.to_pandas()
        return found

    def importance(self) -> list[dict[str, Any]]:
        """Each column's share of the mean size of the parts, on rows whose columns are drawn independently."""
        count = len(self._classifier.sites)
        sites = torch.arange(_DRAWS) % count if count else None
        contrasts = torch.from_numpy(contrast(self._scorer.outputs(self._drawn, sites)[1]))
        sizes = self._parts(self._drawn, sites, contrasts).abs().mean(0)
        shares = (sizes / sizes.sum()).tolist() if sizes.any() else []
        found = [{"column": column.name, "share": share} for column, share in zip(self._inputs, shares, strict=False)]
        return sorted(found, key=lambda entry: -entry["share"])

    def _parts(self, features: Features, sites: Tensor | None, contrasts: Tensor) -> Tensor:
        parts = torch.zeros(len(features), len(self._inputs))
        with self._scorer.threads():
            for rows, x, site in self._scorer.batches(features, sites):
                leads = partial(self._lead, site=site, contrasts=contrasts[rows].float())
                parts[rows].index_add_(1, self._column, integrated_gradients(leads, x, self._baseline))
        return parts.double()

    def _lead(self, x: Tensor, site: Tensor | None, contrasts: Tensor) -> Tensor:
        return lead(self._classifier(x, site).margin, contrasts)

    def _base(self, sites: Tensor | None) -> Tensor:
        """The mean row's margin, under each row's own site's rule."""
        if sites is None:
            return self._scorer.classifier(self._baseline.double()[None]).margin
        distinct, index = sites.unique(return_inverse=True)
        return self._scorer.classifier(self._baseline.double().expand(len(distinct), -1), distinct).margin[index]


def _cells(chunk: Chunk, name: str) -> pa.Array:
    column = chunk.table[name]
    shown = pc.if_else(pc.equal(column.text, ""), "empty", column.text)
    return pc.binary_join_element_wise(name, shown, " = ").take(column.codes)


def _signed(parts: np.ndarray) -> pa.Array:
    distinct, index = np.unique(parts.round(3) + 0.0, return_inverse=True)
    return pa.array([f"({part:+.3f})" for part in distinct.tolist()], pa.string()).take(index)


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
