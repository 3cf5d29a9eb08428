"""Randomness that depends on the seed and on names, never on which process asks or in what order."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd


def _digest(seed: int, *names: str) -> str:
    return hashlib.sha256(repr((seed, *names)).encode()).hexdigest()


def generator(seed: int, *names: str) -> np.random.Generator:
    return np.random.default_rng(int(_digest(seed, *names), 16))


def hashes(seed: int, keys: Sequence[str]) -> np.ndarray:
    """A random uint64 for each key; equal keys get the same one."""
    return pd.util.hash_array(np.array(keys, object), hash_key=_digest(seed)[:16], categorize=False)
