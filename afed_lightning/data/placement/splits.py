"""Holding rows out for validation and testing."""

import numpy as np

from afed_lightning.data.placement import draws
from afed_lightning.data.placement.rows import OPEN, TEST, TRAIN, VALIDATION, RowTable, by_value
from afed_lightning.data.spelling import value_key

UNIT_BUCKETS = 2**16


def split_by_site(rows: RowTable, shares: tuple[float, float], seed: int, time: np.ndarray | None) -> None:
    """Hold out the (validation, test) shares of each site's open rows: at random, or the latest ones."""
    free = np.flatnonzero(rows.split == OPEN)
    # Rows with no site yet are split as one, so that every partition of them has the same test rows.
    for site, own in zip(["", *rows.sites], by_value(rows.site[free] + 1, len(rows.sites) + 1), strict=True):
        if not len(own):
            continue
        random = draws.generator(seed, "split", value_key(site))
        order = free[random.permutation(own)]
        if time is not None:
            order = order[np.argsort(np.nan_to_num(time[order], nan=-np.inf), kind="stable")]
        # Rounding at random keeps the shares right over many tiny sites.
        validation, test = (len(order) * np.array(shares) + random.random(2)).astype(int)
        test = min(test, len(order) - 1)
        validation = min(validation, len(order) - 1 - test)
        rows.split[order] = np.repeat([TRAIN, VALIDATION, TEST], [len(order) - validation - test, validation, test])


def split_by_unit(rows: RowTable, unit: np.ndarray, counts: np.ndarray, shares: tuple[float, float]) -> None:
    """Hold out whole units, by all sites' `counts` of their hashes. One seen at several is on the same side at all."""
    middle = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    split_by_chance(rows, middle[unit % UNIT_BUCKETS], shares)


def split_by_chance(rows: RowTable, chance: np.ndarray, shares: tuple[float, float]) -> None:
    """By a number between 0 and 1 for each row."""
    free = rows.split == OPEN
    rows.split[free] = np.searchsorted([1 - sum(shares), 1 - shares[1]], chance[free])
