"""The rows that one process trains and measures on, as tensors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import Tensor

from afed_lightning.data.dataset import LocalDataset, Split
from afed_lightning.federation.randomness import stream
from afed_lightning.learners.neural.client import Client
from afed_lightning.learners.neural.nonzeros import with_nonzeros

#: A split that takes no more than this many values is expanded once and kept on the device.
RESIDENT_VALUES = 2**26
#: Values in one piece of a measurement: small enough to stay in the processor's cache.
_PIECE_VALUES = 2**19


class SplitRows:
    """One split of some sites, one site after another. `sites` gives each one's index among all sites."""

    def __init__(self, dataset: LocalDataset, split: Split, sites: dict[str, int], client: Client) -> None:
        self._dataset, self._split, self._seed = dataset, split, client.method.config.seed
        self.as_tensor, self.folds = client.as_tensor, client.method.folds
        self.sizes = {site: len(dataset.held[site][split]) for site in sites}
        edges = np.cumsum([0, *self.sizes.values()]).tolist()
        self.spans = {site: slice(*ends) for site, ends in zip(sites, pairwise(edges), strict=True)}
        self.numbers = np.concatenate([np.empty(0, np.int64), *(dataset.held[site][split] for site in sites)])
        self._width = prod(dataset.schema.shape)
        self._wholes: dict[str, Tensor] = {}

        self.y, self.a = (self.as_tensor(values[self.numbers]).long() for values in (dataset.label, dataset.group))
        self.site = self.as_tensor(np.repeat(list(sites.values()), list(self.sizes.values()))).long()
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

    def whole(self, site: str) -> Tensor:
        """All of a site's inputs, for a batch that every step will use."""
        if self._resident is None:
            return self.x(self.spans[site])
        if site not in self._wholes:
            self._wholes[site] = with_nonzeros(self.x(self.spans[site]))
        return self._wholes[site]

    def pieces(self, across_sites: bool) -> Iterator[slice]:
        """Slices that cover the rows. Pieces that keep to one site round the same wherever that site is placed."""
        length = max(_PIECE_VALUES // self._width, 64)
        for span in [slice(0, len(self))] if across_sites else self.spans.values():
            for start in range(span.start, span.stop, length):
                yield slice(start, min(start + length, span.stop))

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
