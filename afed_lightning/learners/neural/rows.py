"""A process's rows as tensors, and the batches that its sites draw from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from afed_lightning.data.dataset import LocalDataset, Split
from afed_lightning.federation.randomness import stream
from afed_lightning.learners.neural.client import Client
from afed_lightning.learners.neural.matmuls import with_nonzeros
from afed_lightning.learners.neural.protocol import Batch, Phase

#: A split that takes no more than this many values is expanded once and kept on the device.
RESIDENT_VALUES = 2**26
#: Values in one piece of a measurement: small enough to stay in the processor's cache.
_PIECE_VALUES = 2**19
#: In training no row weighs less, since a batch whose rows all weigh nothing would have no mean.
_LEAST_WEIGHT = 1e-9
PADDING = -1


class BatchPlan(NamedTuple):
    """The rows and the noise that one site uses at each step of one phase."""

    #: Positions among the site's rows, [steps, width]. The short last batch of an epoch ends in `PADDING`.
    positions: np.ndarray
    #: Each [steps, width, ...].
    noise: dict[str, np.ndarray]


def draw_plan(phase: Phase, rows: int, rng: np.random.Generator) -> BatchPlan:
    """A phase's batches at a site with this many rows."""
    steps, width = phase.extent(rows)
    if width == rows:
        positions = np.broadcast_to(np.arange(rows), (steps, rows))
    elif phase.epochs:
        positions = np.full((phase.epochs, steps // phase.epochs * width), PADDING)
        for epoch in positions:
            epoch[:rows] = rng.permutation(rows)
    elif steps * width <= rows:
        positions = rng.choice(rows, steps * width, replace=False)
    else:
        positions = np.stack([rng.permutation(rows)[:width] for _ in range(steps)])
    return BatchPlan(positions.reshape(steps, width), phase.noise(rng, (steps, width)))


class SplitRows:
    """One split of some sites, one site after another. `sites` gives each one's index among all sites."""

    def __init__(self, dataset: LocalDataset, split: Split, sites: dict[str, int], client: Client) -> None:
        self._dataset, self._split, self._seed = dataset, split, client.method.config.seed
        self.as_tensor, self.folds = client.as_tensor, client.method.folds
        self.positions = sites
        self.sizes = {site: len(dataset.held[site][split]) for site in sites}
        edges = np.cumsum([0, *self.sizes.values()]).tolist()
        self.spans = {site: slice(*ends) for site, ends in zip(sites, pairwise(edges), strict=True)}
        self.numbers = np.concatenate([np.empty(0, np.int64), *(dataset.held[site][split] for site in sites)])
        self._width = prod(dataset.schema.shape)
        self._wholes: dict[str, Tensor] = {}

        self.y, self.a = (self.as_tensor(values[self.numbers]).long() for values in (dataset.label, dataset.group))
        #: Each row's site, as an index among these sites and among all.
        slot = np.repeat(np.arange(len(sites)), list(self.sizes.values()))
        self.slot, self.site = self.as_tensor(slot), self.as_tensor(np.array([*sites.values()], np.int64)[slot])
        weights = np.ones(len(self)) if dataset.weights is None else dataset.weights[self.numbers]
        self.weight, self.mask = self.as_tensor(weights), self.as_tensor(weights.clip(min=_LEAST_WEIGHT))
        #: Each site's summed weight, which without `data.weight` is its number of rows.
        self.site_weights = np.bincount(slot, weights.clip(min=_LEAST_WEIGHT), len(sites))
        self._unit = None if dataset.unit is None else self.as_tensor(dataset.unit[self.numbers].view(np.int64))

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def fold(self) -> Tensor:
        """The fold of each training row, which a unit's rows share. Held-out rows are in none, and have -1."""
        if self._split != "train" or self.folds == 1 or not len(self):
            return torch.full_like(self.y, -1)
        if self._unit is not None:
            # The low bits of a unit's hash chose its split.
            return (self._unit >> 32) % self.folds
        orders = [stream(self._seed, 0, f"fold/{site}").permutation(size) for site, size in self.sizes.items()]
        return self.as_tensor(np.concatenate(orders) % self.folds)

    @cached_property
    def unit_rows(self) -> Tensor:
        """For each row, how many rows its unit has at its site."""
        if self._unit is None:
            return torch.ones_like(self.y)
        _, unit, rows = (self._unit + self.site).unique(return_inverse=True, return_counts=True)
        return rows[unit]

    def x(self, index: Tensor | slice) -> Tensor:
        """Inputs for a slice of the rows, or for positions of any shape."""
        if isinstance(index, slice):
            return self._expand(index) if self._resident is None else self._resident[index]
        flat = index.flatten()
        x = self._expand(flat.cpu().numpy()) if self._resident is None else self._resident.index_select(0, flat)
        return x.unflatten(0, index.shape)

    def blank(self) -> Tensor:
        """One row of zeros."""
        schema = self._dataset.schema
        return self.as_tensor(np.zeros((1, *schema.shape), np.float32 if len(schema.shape) == 1 else np.uint8))

    def pieces(self, spans: Iterable[slice]) -> Iterator[slice]:
        """Slices that cover these spans of the rows, each small enough to score at once."""
        length = max(_PIECE_VALUES // self._width, 64)
        for span in spans:
            for start in range(span.start, span.stop, length):
                yield slice(start, min(start + length, span.stop))

    def batches(self, sites: Sequence[str], plans: Sequence[BatchPlan]) -> Iterator[Batch]:
        """A batch for each step, [sites, width, ...], or [width, ...] for a lone site.

        The sites come largest first, so those that still have a step to take are always the first ones.
        """
        if len(sites) == 1 and plans[0].positions.shape[1] == self.sizes[sites[0]]:
            yield from self._whole_batches(sites[0], plans[0])
            return
        positions = _padded([plan.positions for plan in plans], PADDING)
        starts, real = np.array([self.spans[site].start for site in sites]), positions != PADDING
        # Padding points at the site's own first row, so that nothing of one site can reach another.
        index = self.as_tensor(positions.clip(min=0) + starts[:, None])
        noise = {name: self.as_tensor(_padded([plan.noise[name] for plan in plans], 0)) for name in plans[0].noise}
        noise |= {"fold": self.fold.take(index)} if self.folds > 1 else {}
        y, a, mask = self.y.take(index), self.a.take(index), self.as_tensor(real.astype(np.float32))
        mask = mask if self._dataset.weights is None else mask * self.mask.take(index)
        for step, sizes in enumerate(real.sum(2)):
            now = (step, 0 if len(sites) == 1 else slice(np.count_nonzero(sizes)), slice(sizes.max()))
            yield Batch(self.x(index[now]), y[now], a[now], mask[now], {name: noise[name][now] for name in noise})

    def batch(self, span: slice, draws: dict[str, np.ndarray], x: Tensor | None = None) -> Batch:
        """A span of one site's rows as a batch, with these draws for its noise."""
        noise = {name: self.as_tensor(values) for name, values in draws.items()}
        noise |= {"fold": self.fold[span]} if self.folds > 1 else {}
        return Batch(self.x(span) if x is None else x, self.y[span], self.a[span], self.mask[span], noise)

    def _whole_batches(self, site: str, plan: BatchPlan) -> Iterator[Batch]:
        """Every step uses all of a site's rows, so nothing is gathered, and their non-zeros are worth listing."""
        if self._resident is not None and site not in self._wholes:
            self._wholes[site] = with_nonzeros(self.x(self.spans[site]))
        x = self._wholes[site] if site in self._wholes else self.x(self.spans[site])
        for step in range(len(plan.positions)):
            yield self.batch(self.spans[site], {name: draws[step] for name, draws in plan.noise.items()}, x)

    @cached_property
    def _resident(self) -> Tensor | None:
        return self._expand(slice(None)) if 0 < len(self) * self._width <= RESIDENT_VALUES else None

    def _expand(self, index: np.ndarray | slice) -> Tensor:
        return self.as_tensor(self._dataset.features[self.numbers[index]])


def pooled(dataset: LocalDataset, first: str) -> LocalDataset:
    """Move all training rows to the first site. Held-out rows stay, so results are still given by site."""
    everything = np.concatenate([splits["train"] for splits in dataset.held.values()])
    held = {site: splits | {"train": everything[:0]} for site, splits in dataset.held.items()}
    held[first]["train"] = everything
    return replace(dataset, held=held)  # type: ignore[arg-type]


def augmented(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Shift each of [rows, size, size, 3] by up to an eighth, with reflected edges, and mirror half, as MOON does."""
    rows, size = images.shape[:2]
    reach = size // 8
    padded = np.pad(np.arange(size), reach, mode="reflect")
    down, across = padded[rng.integers(2 * reach + 1, size=(2, rows, 1)) + np.arange(size)]
    across = np.where(rng.random((rows, 1)) < 0.5, across[:, ::-1], across)
    # Whole lines, then places within a line, is several times faster than one index for each pixel.
    lines = torch.as_tensor(down + size * np.arange(rows)[:, None], device=images.device).flatten()
    places = torch.as_tensor(3 * across[..., None] + np.arange(3), device=images.device).view(rows, 1, -1)
    shifted = images.reshape(rows * size, -1).index_select(0, lines).view(rows, size, -1)
    return shifted.gather(2, places.expand_as(shifted)).view_as(images)


def _padded(arrays: list[np.ndarray], fill: int) -> np.ndarray:
    """Each [steps, width, ...], the first being the largest → [steps, sites, width, ...]."""
    if len(arrays) == 1:
        return arrays[0][:, None]
    steps, *rest = arrays[0].shape
    stack = np.full((steps, len(arrays), *rest), fill, arrays[0].dtype)
    for site, array in enumerate(arrays):
        stack[: array.shape[0], site, : array.shape[1]] = array
    return stack
