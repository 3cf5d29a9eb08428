"""Randomness that depends on the seed and on names, never on which process asks or in what order."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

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
