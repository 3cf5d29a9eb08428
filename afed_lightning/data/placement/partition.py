"""Dealing rows to simulated sites."""

import math

import numpy as np

from afed_lightning.config import PartitionConfig
from afed_lightning.data import limits
from afed_lightning.data.placement.rows import by_value
from afed_lightning.errors import InputError

#: The site of the rows in `data.test_path`, if they name none while the training rows do.
TEST_SET = "test set"
#: The site column that a function in `partition.by` fills.
BY_FUNCTION = "partition.by"


def client_names(count: int) -> list[str]:
    return [f"client {number + 1}" for number in range(count)]


def deal(
    partition: PartitionConfig, cell: np.ndarray, shape: tuple[int, int], random: np.random.Generator
) -> np.ndarray:
    """A client for each training row, from its cell in [groups + 1, classes]. Every client gets at least one.

    Each stratum (a group, a label, or a cell of both) is shared out by its own draw from a Dirichlet
    distribution, as in Hsu et al. 2019. At alpha 0 each client holds one stratum only.
    """
    clients, count, (group, label) = partition.clients, len(cell), np.unravel_index(cell, shape)
    if clients > count:
        raise InputError(f"partition.clients is {clients:,}, but there are only {count:,} training rows.")
    if partition.by == "iid":
        return random.permutation(count) % clients
    if partition.by == "quantity" and partition.alpha == 0:
        raise InputError("partition.alpha must be above 0 when partition.by is quantity.")
    if partition.by in ("group", "cell") and shape[0] == 1:
        raise InputError(f"partition.by {partition.by} needs data.sensitive.")

    stratum = {"quantity": 0 * label, "group": group, "label": label, "cell": cell}[partition.by]
    site = np.empty(count, np.int64)
    # Rows with no group are no stratum of their own, and go anywhere.
    loose = (group == shape[0] - 1) & (partition.by in ("group", "cell"))
    site[loose] = random.integers(clients, size=loose.sum())
    strata = [random.permutation(np.flatnonzero((stratum == value) & ~loose)) for value in np.unique(stratum[~loose])]
    if partition.alpha == 0:
        for rows, owners in zip(strata, _owners(partition, [len(rows) for rows in strata]), strict=True):
            site[rows] = np.resize(owners, len(rows))
    else:
        for rows in strata:
            site[rows] = _apportion(len(rows), random.dirichlet(np.full(clients, partition.alpha)), random)
    _fill_empty(site, clients, random)
    return site


def deal_units(partition: PartitionConfig, unit: np.ndarray, clients: int | None = None) -> np.ndarray:
    """A client for each row, with each unit's rows together. `unit` is a hash, so its order is random."""
    units, index = np.unique(unit, return_inverse=True)
    if clients is None and partition.units:
        needed = math.ceil(len(units) / partition.units)
        limits.check(needed, limits.SITES, "sites", "The partition", "Raise partition.units.")
        return index // partition.units
    if clients is None and partition.clients > len(units):
        raise InputError(f"partition.clients is {partition.clients:,}, but only {len(units):,} units train.")
    return index % (clients or partition.clients)


def follow(trained: np.ndarray, cell: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A site for each held-out row, so that a site's share of each cell is as in `trained` [site, group, label]."""
    site = np.empty(len(cell), np.int64)
    for (group, label), rows in zip(np.ndindex(trained.shape[1:]), by_value(cell, trained[0].size), strict=True):
        weights = next(w for w in (trained[:, group, label], trained[:, group].sum(1), trained.sum((1, 2))) if w.any())
        site[random.permutation(rows)] = _apportion(len(rows), weights, random)
    return site


def _apportion(count: int, weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Systematic sampling: each index comes within one of its exact share of `count`."""
    bounds = np.cumsum(weights)
    return np.searchsorted(bounds[:-1], (np.arange(count) + random.random()) / count * bounds[-1], side="right")


def _owners(partition: PartitionConfig, sizes: list[int]) -> list[np.ndarray]:
    """The clients of each stratum: one at least, and the rest wherever clients would be largest."""
    if partition.clients < len(sizes):
        raise InputError(
            f"At partition.alpha 0 each client holds one {partition.by}, so partition.clients must be "
            f"at least {len(sizes)}."
        )
    seats = np.ones(len(sizes), int)
    for _ in range(partition.clients - len(sizes)):
        seats[np.argmax(sizes / seats)] += 1
    return np.split(np.arange(partition.clients), np.cumsum(seats)[:-1])


def _fill_empty(site: np.ndarray, clients: int, random: np.random.Generator) -> None:
    """Give each client that drew no rows one from a client that can spare it."""
    order = random.permutation(len(site))
    taken, firsts = np.unique(site[order], return_index=True)
    empty = np.setdiff1d(np.arange(clients), taken)
    site[np.delete(order, firsts)[: len(empty)]] = empty
