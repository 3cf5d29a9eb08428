"""The sites' half of validation and of a measurement: score the rows, and sum what a function makes of them."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from afed_lightning.errors import TrainingError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.requests import Response
from afed_lightning.learners.base import Predictions
from afed_lightning.learners.neural.margins import select_each
from afed_lightning.learners.neural.matmuls import fast_matmuls
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.learners.neural.protocol import UNIT, Bins, RowFunction, Scored
from afed_lightning.learners.neural.requests import VALIDATE
from afed_lightning.learners.neural.rows import SplitRows
from afed_lightning.learners.neural.training import SiteTrainer


class Scorer:
    """Scores one split of a trainer's sites. The scores are kept until the weights change."""

    def __init__(self, trainer: SiteTrainer, rows: SplitRows) -> None:
        self.trainer, self.client, self.method, self.rows = trainer, trainer.client, trainer.method, rows
        # Pieces that keep to one site round the same wherever that site is placed.
        across_sites = trainer.stack and not trainer.personal
        self._pieces = list(rows.pieces([slice(0, len(rows))] if across_sites else rows.spans.values()))
        self._weights: Tensors = {}
        self._scored: list[Scored] = []

    def use(self, weights: Tensors) -> None:
        """Score with these shared weights from now on, and with each site's personal parts as they now stand."""
        self._weights, self._scored = weights, []

    @torch.no_grad()
    def validate(self) -> Response:
        """The fields of `VALIDATE`, through the client's own validation step."""
        counts, logged = self.client.validate(scored for _, scored in self._score())
        unit = VALIDATE.fields["logged"].unit
        sums = {name: np.rint(pair / unit).astype(np.int64) for name, pair in logged.items()}
        return {"counts": counts.numpy(force=True), "by_site": self._accuracies()} | ({"logged": sums} if sums else {})

    def _accuracies(self) -> dict[str, list[float]]:
        """For each site, its rows that are predicted rightly, those that are not, and its weighted accuracy."""
        rows, sites = self.rows, len(self.rows.sizes)
        predicted = torch.cat([rows.y[:0], *(self.method.predicted(scored.logit) for scored in self._scored)])
        cells = (2 * rows.slot + (predicted != rows.y)).numpy(force=True)
        counts = np.bincount(cells, minlength=2 * sites).reshape(sites, 2).tolist()
        weights = np.bincount(cells, rows.weight.numpy(force=True), 2 * sites).reshape(sites, 2).tolist()
        return {
            site: [*count, right / (right + wrong or 1)]
            for site, count, (right, wrong) in zip(rows.sizes, counts, weights, strict=True)
        }

    @torch.no_grad()
    def predict(self, decisions: Sequence[Decision]) -> Predictions:
        """Each row's logit, and its predicted class under each decision."""
        logits, predicted = [], []
        for _, rows in self._score():
            logits.append(rows.logit)
            predicted.append(select_each(decisions, self.client.nets, rows.z, rows.logit, rows.site))
        numbers = {site: self.rows.numbers[span] for site, span in self.rows.spans.items()}
        return Predictions(numbers, torch.cat(logits).cpu().numpy(), torch.cat(predicted).cpu().numpy())

    @torch.no_grad()
    def sums(
        self, function: RowFunction, *, by_site: bool, whole: bool = False
    ) -> tuple[dict[str, np.ndarray], set[str]]:
        """Integers by [held site or 1, group, label, ...], and the names of those that count in `UNIT`s."""
        shape = (len(self.rows.sizes) if by_site else 1, *self.method.counts.shape[1:])
        cells = self.rows.a * shape[2] + self.rows.y + (self.rows.slot * prod(shape[1:]) if by_site else 0)
        pieces = self._score()
        sums: Tensors = {}
        fractions = set()
        for piece, scored in [(slice(None), _joined([part for _, part in pieces]))] if whole else pieces:
            for name, result in function(self.client.nets, scored).items():
                if isinstance(result, Bins):
                    values = torch.ones_like(scored.y) if result.weight is None else result.weight
                    index, each = cells[piece] * result.size + result.bin, [result.size]
                else:
                    values, index, each = result, cells[piece], list(result.shape[1:])
                if values.is_floating_point():
                    fractions.add(name)
                    values = (values.double() / UNIT).round()
                if name not in sums:
                    sums[name] = cells.new_zeros(prod(shape), *each)
                total = sums[name].view(-1) if isinstance(result, Bins) else sums[name]
                total.index_add_(0, index, values.long())
        return {name: total.view(*shape, *total.shape[1:]).cpu().numpy() for name, total in sums.items()}, fractions

    def _score(self) -> Iterator[tuple[slice, Scored]]:
        self.client.eval()
        self.client.load_weights(self._weights)
        if not self._pieces:
            # With no rows the response is all zeros, but it still needs its shape.
            z, logit = self.method.score(self.client.nets, self.rows.blank(), self.rows.y.new_full((1,), -1))
            yield slice(0), self._described(z[:0], logit[:0], slice(0))
        for number, piece in enumerate(self._pieces):
            if self.trainer.personal:
                self.client.load_weights(self.trainer.personal_weights(self.rows.slot[piece.start]))
            if number == len(self._scored):
                with fast_matmuls(piece.stop - piece.start):
                    z, logit = self.method.score(self.client.nets, self.rows.x(piece), self.rows.fold[piece])
                if logit.isnan().any():
                    raise TrainingError("The model gives scores that are not numbers. Try a lower train.lr.")
                self._scored.append(self._described(z, logit, piece))
            yield piece, self._scored[number]

    def _described(self, z: Tensor, logit: Tensor, piece: slice) -> Scored:
        rows = self.rows
        columns = (rows.y, rows.a, rows.site, rows.fold, rows.unit_rows, rows.weight)
        return Scored(z, logit, *(column[piece] for column in columns))


def _joined(pieces: list[Scored]) -> Scored:
    return Scored(*map(torch.cat, zip(*pieces, strict=True)))
