"""Finding a column's common values without seeing its rare ones.

Sites first count their rows by a hash of the value. Only the values whose hash turns out to be common are then named.
Under differential privacy no site names anything: each row spells its value into a noisy sum, where the letters that
many rows agree on stand out.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from afed_lightning.data import questions
from afed_lightning.data.columns.inquiry import MOST_VALUES, Inquiry, denoised
from afed_lightning.data.spelling import value_key

_MOST_BUCKETS, _PRIVATE_BUCKETS, _FORMAT_1_BUCKETS = 2**14, 2**12, 2**16
#: A common bucket is split into up to this many, so that a rare value hardly ever passes for a common one.
_MOST_PARTS = 256
#: A name is spelt in hexadecimal digits, and closed by a seventeenth symbol. That fits 48 bytes.
SPELLING_SHAPE = (97, 17)
_END = 16


def hashes_of(keys: Sequence[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(keys, object), categorize=False)


def bucket_of(hashes: np.ndarray, modulus: int, residues: np.ndarray) -> np.ndarray:
    """For each hash, the place of its remainder among `residues`, or -1."""
    return pd.Index(residues).get_indexer(pd.Index((hashes % np.uint64(modulus)).astype(np.int64)))


def spell(name: str) -> np.ndarray:
    """What one row of this name adds: a 1 for each symbol, scaled to the declared norm."""
    letters = np.zeros(SPELLING_SHAPE, np.int64)
    symbols = [*(int(digit, 16) for digit in name.encode(errors="replace").hex()), _END]
    if len(symbols) <= len(letters):
        letters[np.arange(len(symbols)), symbols] = int(questions.SPELLING_WEIGHT / math.sqrt(len(symbols)))
    return letters


def _read_spelling(letters: np.ndarray) -> str:
    symbols = [*letters.argmax(axis=1).tolist(), _END]
    digits = symbols[: symbols.index(_END) // 2 * 2]
    return bytes.fromhex("".join(f"{digit:x}" for digit in digits)).decode(errors="replace")


@dataclass(frozen=True)
class Spread:
    """How a column's rows fall into the buckets `hash % len(counts)`."""

    counts: np.ndarray
    gaps: int
    #: An estimate, which is all but exact for a few hundred values.
    distinct: int

    @property
    def filled(self) -> int:
        return int(self.counts.sum())


def spreads(inquiry: Inquiry, names: Sequence[str], share: float, *, training: bool) -> dict[str, Spread]:
    buckets = _parts(len(names), _PRIVATE_BUCKETS if inquiry.private else _MOST_BUCKETS)
    buckets = _FORMAT_1_BUCKETS if inquiry.format_1 else buckets
    everything = {name: {"modulus": 1, "residues": np.zeros(1, np.int64)} for name in names}
    sums, noise = inquiry.sum(questions.COUNT_HASHES, share, columns=everything, parts=buckets, training=training)
    found = {}
    for name in names:
        counts = denoised(sums[name], noise)
        taken = int(np.count_nonzero(counts[:-1]))
        # Linear counting (Whang et al. 1990) allows for values that share a bucket.
        distinct = round(-buckets * math.log1p(-taken / buckets)) if taken < buckets else int(counts[:-1].sum())
        found[name] = Spread(counts[:-1], int(counts[-1]), taken if inquiry.format_1 else distinct)
    return found


def common_keys(inquiry: Inquiry, columns: Mapping[str, Spread], share: float) -> dict[str, Counter[str]]:
    """Training rows by key, for the keys that are common among them."""
    if inquiry.private:
        return _spelt(inquiry, columns, share, training=True)
    named = _named(inquiry, columns, training=True)
    return count_values(inquiry, {name: {"na", *keys} for name, keys in named.items()}, training=True)


def common_spellings(inquiry: Inquiry, columns: Mapping[str, Spread], share: float) -> dict[str, Counter[str]]:
    """All rows by spelling, for the common values and for the rare ones that simulated sites tell."""
    if inquiry.private:
        return _spelt(inquiry, columns, share, training=False)
    return count_values(inquiry, _named(inquiry, columns, training=False), training=False)


def count_values(inquiry: Inquiry, columns: Mapping[str, Iterable[str]], *, training: bool) -> dict[str, Counter[str]]:
    """Training rows by these keys, or else all rows by these spellings."""
    listed = {name: sorted(values) for name, values in columns.items()}
    sums, noise = inquiry.sum(questions.COUNT_VALUES, 0.002, columns=listed, training=training)
    return {
        name: +Counter(dict(zip(values, denoised(sums[name], noise).tolist(), strict=True)))
        for name, values in listed.items()
    }


def _parts(cells: int, most: int) -> int:
    """Into how many parts each of these cells can be divided, as a power of two."""
    return min(most, 2 ** max(int(math.log2(MOST_VALUES / max(cells, 1))), 1))


def _common_buckets(inquiry: Inquiry, columns: Mapping[str, Spread]) -> dict[str, dict[str, Any]]:
    return {
        name: {"modulus": len(spread.counts), "residues": np.flatnonzero(spread.counts >= inquiry.data.min_count)}
        for name, spread in columns.items()
    }


def _named(inquiry: Inquiry, columns: Mapping[str, Spread], *, training: bool) -> dict[str, set[str]]:
    coarse = _common_buckets(inquiry, columns)
    parts = _parts(sum(len(buckets["residues"]) for buckets in coarse.values()), _MOST_PARTS)
    sums = inquiry.ask(questions.COUNT_HASHES, columns=coarse, parts=parts, training=training)["counts"]
    fine = {}
    for name, buckets in coarse.items():
        bucket, part = np.divmod(np.flatnonzero(sums[name][:-1] >= inquiry.data.min_count), parts)
        residues = buckets["residues"][bucket] + buckets["modulus"] * part
        fine[name] = {"modulus": buckets["modulus"] * parts, "residues": residues}
    answer = inquiry.ask(questions.NAME_VALUES, columns=fine, training=training)
    lists = [*answer["common"].values(), *answer["rare"].values()]
    return {name: {value for own in lists for value in own[name]} for name in columns}


def _spelt(inquiry: Inquiry, columns: Mapping[str, Spread], share: float, *, training: bool) -> dict[str, Counter[str]]:
    common = _common_buckets(inquiry, columns)
    sums, _ = inquiry.sum(questions.SPELL_VALUES, share, columns=common, training=training)
    found = {}
    for name, buckets in common.items():
        texts = [_read_spelling(letters) for letters in sums[name]]
        keys = texts if training else [value_key(text) for text in texts]
        # A name that noise has garbled no longer has its bucket's hash.
        sound = np.flatnonzero(bucket_of(hashes_of(keys), **buckets) == np.arange(len(keys)))
        counts = columns[name].counts[buckets["residues"]]
        found[name] = Counter({texts[i]: int(counts[i]) for i in sound if keys[i]})
    return found
