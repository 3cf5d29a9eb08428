"""The rows that one process holds, and which process holds which site."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import Tensor

from afed_lightning.data.dataset import Dataset, Split
from afed_lightning.models.nonzeros import with_nonzeros

#: A split that takes no more than this many values is expanded once and kept on the device.
RESIDENT_VALUES = 2**26
#: Values in one piece of a measurement: small enough to stay in the processor's cache.
_PIECE_VALUES = 2**19


class Rows:
    """One split of some sites, one site after another."""

    def __init__(
        self, dataset: Dataset, split: Split, sites: list[int], device: torch.device, dtype: torch.dtype
    ) -> None:
        numbers = [dataset.held[dataset.sites[site]][split] for site in sites]
        sizes = [len(part) for part in numbers]
        edges = np.cumsum([0, *sizes]).tolist()
        self.spans = {site: slice(*ends) for site, ends in zip(sites, pairwise(edges), strict=True)}
        self._numbers = np.concatenate([np.empty(0, np.int64), *numbers])
        self._features, self._device, self._dtype = dataset.features, device, dtype
        self._width = prod(dataset.schema.shape)

        self.y, self.a = (torch.tensor(v[self._numbers], device=device).long() for v in (dataset.label, dataset.group))
        self.site = torch.tensor(np.repeat(sites, sizes), device=device).long()
        self._wholes: dict[int, Tensor] = {}
        self._resident = self._expand(slice(None)) if 0 < len(self) * self._width <= RESIDENT_VALUES else None

    def __len__(self) -> int:
        return len(self._numbers)

    def x(self, index: Tensor | slice) -> Tensor:
        """Inputs for a slice of the rows, or for positions of any shape."""
        if isinstance(index, slice):
            return self._expand(index) if self._resident is None else self._resident[index]
        flat = index.flatten()
        x = self._expand(flat.cpu().numpy()) if self._resident is None else self._resident.index_select(0, flat)
        return x.unflatten(0, index.shape)

    def whole(self, site: int) -> Tensor:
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

    def _expand(self, index: np.ndarray | slice) -> Tensor:
        x = torch.from_numpy(self._features[self._numbers[index]]).to(self._device)
        return x.to(self._dtype) if x.is_floating_point() else x


def place(costs: dict[str, int], holdings: list[list[str]]) -> dict[str, int]:
    """Give each site to one of the ranks that hold its rows: the dearest first, to the least loaded."""
    holders = [set(held) for held in holdings]
    loads, owners = [0] * len(holdings), {}
    for site in sorted(costs, key=lambda site: -costs[site]):
        owners[site] = min((rank for rank, held in enumerate(holders) if site in held), key=loads.__getitem__)
        loads[owners[site]] += costs[site]
    return owners


def pooled(dataset: Dataset) -> Dataset:
    """Move all training rows to the first site. Held-out rows stay, so results are still given by site."""
    everything = np.concatenate([dataset.held[site]["train"] for site in dataset.sites])
    held = {site: splits | {"train": everything[:0]} for site, splits in dataset.held.items()}
    held[dataset.sites[0]]["train"] = everything
    counts = dataset.counts.copy()
    counts[:, 0], counts[0, 0] = 0, dataset.counts[:, 0].sum(0)
    return replace(dataset, held=held, by_site=dict(zip(dataset.sites, counts, strict=True)))  # type: ignore[arg-type]
