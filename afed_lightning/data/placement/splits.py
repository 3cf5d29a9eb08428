"""Holding rows out for validation and testing.

Every draw depends on the seed and on names, never on which process makes it or in what order.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.data.placement.rows import OPEN, TEST, TRAIN, UNIT_BUCKETS, VALIDATION, RowTable, by_value
from afed_lightning.data.spelling import value_key
from afed_lightning.data.table import Table


def _digest(seed: int, *names: str) -> str:
    return hashlib.sha256(repr((seed, *names)).encode()).hexdigest()


def generator(seed: int, *names: str) -> np.random.Generator:
    return np.random.default_rng(int(_digest(seed, *names), 16))


def hashes(seed: int, keys: Sequence[str]) -> np.ndarray:
    """A random uint64 for each key; equal keys get the same one."""
    return pd.util.hash_array(np.array(keys, object), hash_key=_digest(seed)[:16], categorize=False)


def row_hashes(seed: int, table: Table) -> np.ndarray:
    """A random uint64 for each row, from its own cells. Equal rows are numbered, so that they do not all go one way."""
    content = hashes(seed, [file.site or "" for file in table.files])[table.origin]
    for key in sorted(table.cells):
        column = table[table.names[key]]
        content = pd.util.hash_array(content ^ hashes(seed, column.text.to_pylist())[column.codes])
    repeat = pd.Series(content).groupby(content).cumcount().to_numpy()
    return pd.util.hash_array(content + repeat.astype(np.uint64))


def split_by_site(rows: RowTable, data: DataConfig, seed: int, time: np.ndarray | None) -> None:
    """Hold out the shares of each site's open rows: at random, or the latest ones. Folds are stratified."""
    free, shares = np.flatnonzero(rows.split == OPEN), (data.validation, data.test)
    # Rows with no site yet are split as one, so that every partition of them has the same test rows.
    for site, members in zip(["", *rows.sites], by_value(rows.site[free] + 1, len(rows.sites) + 1), strict=True):
        random = generator(seed, "split", value_key(site))
        order = free[random.permutation(members)]
        if time is not None:
            order = order[np.argsort(np.nan_to_num(time[order], nan=-np.inf), kind="stable")]
        if data.fold:
            k, n = data.fold
            if time is None:
                rank = np.lexsort((rows.group[order], rows.label[order])).argsort()
                fold = (rank + random.integers(n)) % n
            else:
                fold = np.arange(len(order)) * n // len(order)
            rows.split[order[fold == k - 1]], order = TEST, order[fold != k - 1]
        if not len(order):
            continue
        # Rounding at random keeps the shares right over many tiny sites.
        validation, test = (len(order) * np.array(shares) + random.random(2)).astype(int)
        test = min(test, len(order) - 1)
        validation = min(validation, len(order) - 1 - test)
        rows.split[order] = np.repeat([TRAIN, VALIDATION, TEST], [len(order) - validation - test, validation, test])


def split_by_counts(rows: RowTable, data: DataConfig, unit: np.ndarray, counts: np.ndarray) -> None:
    """Hold out whole units, by all sites' `counts` of their hashes. One seen at several is on the same side at all."""
    middle = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    _split_by_chance(rows, data, middle[unit % UNIT_BUCKETS])


def split_by_hash(rows: RowTable, data: DataConfig, hashes: np.ndarray) -> None:
    """Place each row by its own hash, or its unit's, so that no other row has a say."""
    _split_by_chance(rows, data, ((hashes >> 32) + 0.5) / 2**32)


def _split_by_chance(rows: RowTable, data: DataConfig, chance: np.ndarray) -> None:
    if data.fold:
        fold, chance = np.divmod(chance * data.fold[1], 1)
        rows.split[fold == data.fold[0] - 1] = TEST
    free = rows.split == OPEN
    rows.split[free] = np.searchsorted([1 - (data.validation + data.test), 1 - data.test], chance[free])


def first_of_units(table: Table, unit: str, most: int, seed: int, sites: np.ndarray | int = 0) -> np.ndarray:
    """Which rows to keep, so that no unit has more than `most` at one site. The choice rests on its own rows alone."""
    column, order = table[unit], np.argsort(row_hashes(seed, table))
    ids = pd.DataFrame({"unit": hashes(seed, column.keys)[column.codes], "site": sites}).iloc[order]
    rank = ids.groupby(["unit", "site"]).cumcount().sort_index().to_numpy()
    return (rank < most) | (column.lookup(lambda key: not key) > 0)
