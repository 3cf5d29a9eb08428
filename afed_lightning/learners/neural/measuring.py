"""The sites' half of a measurement: score the rows, apply a function, and sum its values by group and label."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from afed_lightning.errors import TrainingError
from afed_lightning.fairness.decision import Decision
from afed_lightning.learners.base import Predictions
from afed_lightning.learners.neural.client import Client
from afed_lightning.learners.neural.margins import select
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.learners.neural.products import quick_products
from afed_lightning.learners.neural.protocol import UNIT, Bins, RowFunction, Scored
from afed_lightning.learners.neural.rows import SplitRows


class Measuring:
    """Measures one split. The rows' scores are kept until the weights change."""

    def __init__(self, client: Client, rows: SplitRows, stack: bool) -> None:
        self.client, self.rows, self.method = client, rows, client.method
        self._pieces = list(rows.pieces(across_sites=stack and not self.method.personal))
        self._slot = rows.as_tensor(np.repeat(np.arange(len(rows.sizes)), list(rows.sizes.values())))
        self._scored: list[Scored] = []

    def forget(self) -> None:
        self._scored = []

    @torch.no_grad()
    def counts(self, weights: Tensors) -> np.ndarray:
        """Rows by group, label and prediction, through the client's own validation step."""
        self.client.validation.reset()
        for _, scored in self._score(weights):
            self.client.validation_step(scored)
        return self.client.validation.counts.cpu().numpy()

    @torch.no_grad()
    def predict(self, weights: Tensors, decisions: Sequence[Decision]) -> Predictions:
        """Each row's logit, and its predicted class under each decision."""
        logits, predicted = [], []
        for _, rows in self._score(weights):
            logits.append(rows.logit)
            predicted.append(rows.y.new_empty(len(rows.y), len(decisions)))
            for column, decision in enumerate(decisions):
                predicted[-1][:, column] = select(decision, self.client.nets, rows.z, rows.logit, rows.site)
        numbers = {site: self.rows.numbers[span] for site, span in self.rows.spans.items()}
        return Predictions(numbers, torch.cat(logits).cpu().numpy(), torch.cat(predicted).cpu().numpy())

    @torch.no_grad()
    def sums(
        self, function: RowFunction, weights: Tensors, *, by_site: bool, whole: bool = False
    ) -> tuple[dict[str, np.ndarray], set[str]]:
        """Integers by [held site or 1, group, label, ...], and the names of those that count in `UNIT`s."""
        shape = (len(self.rows.sizes) if by_site else 1, *self.method.counts.shape[1:])
        cells = self.rows.a * shape[2] + self.rows.y + (self._slot * prod(shape[1:]) if by_site else 0)
        pieces = self._score(weights)
        sums: Tensors = {}
        fractions = set()
        for piece, scored in [(slice(None), _joined([part for _, part in pieces]))] if whole else pieces:
            for name, values in function(self.client.nets, scored).items():
                if isinstance(values, Bins):
                    found = (cells[piece] * values.size + values.bin).bincount(minlength=prod(shape) * values.size)
                    sums[name] = found.view(prod(shape), values.size) + sums.get(name, 0)
                    continue
                if values.is_floating_point():
                    fractions.add(name)
                    values = (values.double() / UNIT).round()
                if name not in sums:
                    sums[name] = cells.new_zeros(prod(shape), *values.shape[1:])
                sums[name].index_add_(0, cells[piece], values.long())
        return {name: total.view(*shape, *total.shape[1:]).cpu().numpy() for name, total in sums.items()}, fractions

    def _score(self, weights: Tensors) -> Iterator[tuple[slice, Scored]]:
        self.client.eval()
        if not self.method.personal:
            self.client.take(weights)
        if not self._pieces:
            # With no rows the answer is all zeros, but it still needs its shape.
            z, logit = self.method.score(self.client.nets, self.rows.blank(), self.rows.y.new_full((1,), -1))
            yield slice(0), self._described(z[:0], logit[:0], slice(0))
        for number, piece in enumerate(self._pieces):
            if self.method.personal:
                self.client.take({name: value[self.rows.site[piece.start]] for name, value in weights.items()})
            if number == len(self._scored):
                with quick_products(piece.stop - piece.start):
                    z, logit = self.method.score(self.client.nets, self.rows.x(piece), self.rows.fold[piece])
                if logit.isnan().any():
                    raise TrainingError("The model gives scores that are not numbers. Try a lower train.lr.")
                self._scored.append(self._described(z, logit, piece))
            yield piece, self._scored[number]

    def _described(self, z: Tensor, logit: Tensor, piece: slice) -> Scored:
        rows = self.rows
        return Scored(z, logit, *(column[piece] for column in (rows.y, rows.a, rows.site, rows.fold, rows.unit_rows)))


def _joined(pieces: list[Scored]) -> Scored:
    return Scored(*map(torch.cat, zip(*pieces, strict=True)))
