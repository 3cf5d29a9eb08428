"""The sites' half of a measurement: score the rows, put the question, and sum the result by group and label."""

from collections.abc import Iterator
from math import prod

import torch
from torch import Tensor

from afed_lightning.federation.client import Client
from afed_lightning.federation.rows import Rows
from afed_lightning.methods.base.protocol import Bins, Question, Scored
from afed_lightning.models.networks import Tensors

#: Fractions travel as integers in this unit, so their sums are exact in any order and on any device.
UNIT = 2.0**-30


class Measuring:
    """Answers questions about one split. Latents are kept until the weights change."""

    def __init__(self, client: Client, rows: Rows, sites: int) -> None:
        self.client, self.rows, self.sites = client, rows, sites
        method = client.method
        self._pieces = list(rows.pieces(across_sites=bool(method.config.train.stack) and not method.personal))
        self._scored: list[Scored] | None = None

    def forget(self) -> None:
        self._scored = None

    @torch.no_grad()
    def answer(self, question: Question, weights: Tensors, by_site: bool) -> tuple[Tensors, set[str]]:
        """Integer sums by [site, group, label, ...], and the names of those that count in `UNIT`s."""
        shape = (self.sites if by_site else 1, self.client.method.groups + 1, 2)
        cells = self.rows.a * 2 + self.rows.y + (self.rows.site * prod(shape[1:]) if by_site else 0)
        sums: Tensors = {}
        fractions = set()
        for piece, scored in self._score(weights):
            for name, values in question(self.client.nets, scored).items():
                if isinstance(values, Bins):
                    found = (cells[piece] * values.size + values.bin).bincount(minlength=prod(shape) * values.size)
                    sums[name] = found.view(-1, values.size) + sums.get(name, 0)
                    continue
                if values.is_floating_point():
                    fractions.add(name)
                    values = (values.double() / UNIT).round()
                if name not in sums:
                    sums[name] = cells.new_zeros(prod(shape), *values.shape[1:])
                sums[name].index_add_(0, cells[piece], values.long())
        return {name: total.unflatten(0, shape).cpu() for name, total in sums.items()}, fractions

    def _score(self, weights: Tensors) -> Iterator[tuple[slice, Scored]]:
        self.client.eval()
        personal = self.client.method.personal
        if not personal:
            self.client.take(weights)
        if not self._pieces:
            # With no rows the answer is all zeros, but it still needs its shape.
            z = self.client.as_tensor(torch.empty(0, self.client.method.config.model.latent))
            yield slice(0), self._from_latents(z, self.rows.y)
        scored = []
        for number, piece in enumerate(self._pieces):
            if personal:
                self.client.take({name: value[self.rows.site[piece.start]] for name, value in weights.items()})
            if self._scored is None:
                scored.append(self._from_latents(self.client.nets.extractor(self.rows.x(piece)), self.rows.y[piece]))
            yield piece, (self._scored or scored)[number]
        self._scored = self._scored or scored

    def _from_latents(self, z: Tensor, y: Tensor) -> Scored:
        return Scored(z, self.client.nets.label_head(z).nan_to_num(), y)
