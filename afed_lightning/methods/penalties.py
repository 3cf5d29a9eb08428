"""The terms that several methods share. All keep their shapes fixed, so they run under `vmap`.

A *cell* is a group within a condition: `dp` has one condition, and `eo` and `eodds` have one for each label.
Scores and slopes are [rows], or with more than two classes [rows, classes], of which the widest gap counts.
Every mean is weighted by `batch.mask`, which holds the rows' weights, and 0 for padding.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor

from afed_lightning.config.method import Fairness
from afed_lightning.learners.neural.networks import LabelHead, Tensors
from afed_lightning.learners.neural.protocol import Batch

#: A measurement's argument.
Threshold = Annotated[float, Interval(gt=0, lt=1)]


@dataclass(frozen=True)
class Cells:
    """How rows fall into the cells whose rates a gap compares. Cell = condition × groups + group."""

    groups: int
    fairness: Fairness
    classes: int = 2

    @property
    def conditions(self) -> int:
        return 1 if self.fairness == "dp" else self.classes

    def __len__(self) -> int:
        return self.conditions * self.groups

    def of(self, batch: Batch, group: Tensor | None = None) -> Tensor:
        """Each row's cell, or the one it would have in another group. Rows with no group get a valid one too."""
        group = batch.a.clamp(max=self.groups - 1) if group is None else group
        return group if self.fairness == "dp" else batch.y * self.groups + group

    def known(self, batch: Batch) -> Tensor:
        """The weights of the rows that have a group, and 0 for the others."""
        return batch.mask * (batch.a < self.groups)

    def counted(self, batch: Batch) -> Tensor:
        """The weights of the rows that the gap is about, and 0 for the others."""
        return self.known(batch) * batch.y if self.fairness == "eo" and self.classes == 2 else self.known(batch)

    def compared(self, values: Tensor, batch: Batch) -> Tensor:
        """Scores or slopes as [rows, the classes whose rates are compared]. Under `eo` that is a row's own."""
        if self.classes == 2:
            return values.unsqueeze(-1)
        return values.gather(-1, batch.y.unsqueeze(-1)) if self.fairness == "eo" else values

    def other_group(self, batch: Batch) -> Tensor:
        """A random group for each row that is not its own, from `mixup_noise`."""
        return (batch.a + batch.noise["shift"]) % self.groups


def totals(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sum values [rows, ...] by index into [size, ...]."""
    if not values.is_cpu:
        # On a GPU, scatter_add sums in an order that changes from run to run. A product with one-hots does not.
        return _by_product(values, index, size)
    index = index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    return values.new_zeros(size, *values.shape[1:]).scatter_add(0, index, values)


def or_one(weights: Tensor) -> Tensor:
    """Summed weights as a denominator. Where they are 0, so is whatever is divided by them."""
    return weights.where(weights > 0, 1)


def _by_product(values: Tensor, index: Tensor, size: int) -> Tensor:
    one_hots = torch.arange(size, device=index.device).unsqueeze(-1) == index
    with torch.autocast(values.device.type, enabled=False):
        return torch.tensordot(one_hots.to(values.dtype), values, 1)


def attribute_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy of the group, over the rows that have one. `logits` is [rows, groups]."""
    is_group = batch.a.unsqueeze(-1) == torch.arange(logits.shape[-1], device=logits.device)
    # On so short a last axis, log_softmax is several times slower than on the one before.
    return -batch.mean((logits.mT.log_softmax(-2) * is_group.mT).sum(-2))


def soft_gap(score: Tensor, batch: Batch, cells: Cells) -> Tensor:
    """The largest difference in mean score between two groups of the batch, summed over conditions."""
    counted, cell = cells.counted(batch), cells.of(batch)
    rows = totals(counted, cell, len(cells)).view(-1, 1, cells.groups)
    sums = totals(cells.compared(score, batch) * counted.unsqueeze(-1), cell, len(cells))
    means = sums.view(cells.conditions, cells.groups, -1).mT / or_one(rows)
    both = rows.unsqueeze(-1) * rows.unsqueeze(-2) > 0
    return ((means.unsqueeze(-1) - means.unsqueeze(-2)) * both).amax((-3, -2, -1)).sum()


def mixup_noise(rng: np.random.Generator, shape: tuple[int, int], alpha: float, groups: int) -> dict[str, np.ndarray]:
    """For each row, the mixing weight t and how far away its other group lies."""
    t = rng.random(shape, np.float32) if alpha == 1 else rng.beta(alpha, alpha, shape)
    return {"t": t, "shift": rng.integers(1, groups, shape)}


def mixup_slopes(
    head: LabelHead,
    hidden: Tensor,
    partner: Tensor,
    t: Tensor,
    sharpness: Tensor | float = 1.0,
    centre: Tensor | float = 0.0,
) -> Tensor:
    """⟨∇f(z̄), z − z̃⟩ at z̄ = t·z + (1 − t)·z̃ (AFed, Eqs. 19 and 21).

    `hidden` and `partner` are the head's first layer at z and z̃. It is affine, so mixing after it saves a matmul.
    """
    direction = hidden - partner
    return head.slope(partner + t.unsqueeze(-1) * direction, direction, sharpness, centre)


def oriented_penalty(slopes: Tensor, counted: Tensor, batch: Batch, cells: Cells) -> Tensor:
    """|meanᵢ sᵢ·slopeᵢ| for each pair of groups and each condition, with s = +1 for one group and −1 for the other.

    For uniform t each mean estimates the pair's gap in mean score (AFed, Theorem 3). The pairs are summed and
    divided by groups − 1, so that one λ serves any number of groups.
    """
    pair = cells.of(batch) * cells.groups + cells.other_group(batch)
    sums, rows = (
        totals(values, pair, len(cells) * cells.groups).T.reshape(-1, cells.conditions, cells.groups, cells.groups)
        for values in (cells.compared(slopes, batch) * counted.unsqueeze(-1), counted.unsqueeze(-1))
    )
    return ((sums - sums.mT) / or_one(rows + rows.mT)).abs().amax(0).sum() / (2 * (cells.groups - 1))


def pair_weights(costs: Tensor, counts: Tensor, cells: Cells) -> Tensor:
    """w[cell, other group], such that the mean of w·slope estimates the mean of cost·f over all rows.

    With π a cell's share of the rows, w = (groups − 1)·π_h·(cost_g − cost_h)/2. Half of each group's cost then falls
    on its real rows and half on its fakes, however small it is and however many pairs there are. `costs` is by
    [group, label], and `counts` by [groups + 1, label]. A last axis of classes in `costs` stays last in w.
    """
    if costs.dim() == 3:
        return torch.stack([pair_weights(of_class, counts, cells) for of_class in costs.unbind(-1)], dim=-1)
    rows, costs = (
        (counts[:-1].T.sum(0, keepdim=True), costs.T[:1]) if cells.conditions == 1 else (counts[:-1].T, costs.T)
    )
    shares = rows / or_one(rows.sum(-1, keepdim=True))
    weights = (cells.groups - 1) * shares.unsqueeze(-2) * (costs.unsqueeze(-1) - costs.unsqueeze(-2)) / 2
    return weights.flatten(0, 1)


def fair_mixup(head: LabelHead, hidden: Tensor, batch: Batch, cells: Cells) -> Tensor:
    """Chuang and Mroueh's penalty: each row is mixed with a random real row of another group in the batch.

    `hidden` is the head's first layer. `noise["pick"]` is uniform on [0, 1). A row with no partner counts for nothing.
    """
    counted, cell, wanted = cells.counted(batch), cells.of(batch), cells.of(batch, cells.other_group(batch))
    by_cell = cell.where(counted > 0, len(cells)).argsort(stable=True)
    rows = totals((counted > 0).to(counted.dtype), cell, len(cells))
    place = (rows.cumsum(0) - rows)[wanted] + (batch.noise["pick"] * rows[wanted]).floor()
    partner = by_cell[place.long().clamp(max=len(cell) - 1)]
    # Partners are drawn uniformly, so a pair counts by its partner's weight too, relative to the others in that cell.
    relative = counted[partner] * (rows / or_one(totals(counted, cell, len(cells))))[wanted]
    slopes = mixup_slopes(head, hidden, hidden[partner], batch.noise["t"])
    return oriented_penalty(slopes, counted * relative, batch, cells)


def penalised(label_loss: Tensor, weight: float, penalty: Tensor) -> Tensors:
    """The terms of CE + λ·penalty, as `Method.loss` returns them."""
    return {"loss": label_loss + weight * penalty, "label_loss": label_loss, "penalty": penalty}
