"""Finding a column's common values without seeing its rare ones.

Sites first count their rows by a hash of the value. Only the values whose hash turns out to be common are then named.
Under differential privacy no site names anything: each row spells its value into a noisy sum, where the letters that
many rows agree on stand out.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Interval
from typing_extensions import TypedDict

from afed_lightning.data import requests
from afed_lightning.data.columns.context import MOST_VALUES, SchemaContext, denoised
from afed_lightning.data.spelling import value_key
from afed_lightning.federation.arguments import Array, ColumnName


class Hashes(TypedDict):
    """The hashes that a request is about: those that leave one of `residues` when divided by `modulus`."""

    modulus: Annotated[int, Interval(ge=1, le=2**32)]
    residues: Annotated[np.ndarray, Array(int, None, low=0, high=2**32)]


Buckets = dict[ColumnName, Hashes]

_MOST_BUCKETS, _PRIVATE_BUCKETS, _FORMAT_1_BUCKETS = 2**14, 2**12, 2**16
#: A common bucket is split into up to this many, so that a rare value hardly ever passes for a common one.
_MOST_PARTS = 256
#: The symbol that closes a spelt name.
_END = 16
#: A label or a sensitive column with more values than this is about to be refused, so they are not fetched ahead.
_MOST_PREFETCHED = 1000


def hashes_of(keys: Sequence[str] | np.ndarray) -> np.ndarray:
    return pd.util.hash_array(np.array(keys, object), categorize=False)


def bucket_of(keys: Sequence[str] | np.ndarray, modulus: int, residues: np.ndarray) -> np.ndarray:
    """For each key, the place of its hash's remainder among `residues`. -1 for none, and for a gap."""
    places = pd.Index(residues).get_indexer(pd.Index((hashes_of(keys) % np.uint64(modulus)).astype(np.int64)))
    return np.where(np.array(keys, object) == "", -1, places)


def symbols_of(name: str) -> list[int]:
    """Empty for a name that is too long to spell."""
    symbols = [*(int(digit, 16) for digit in name.encode(errors="replace").hex()), _END]
    return symbols if len(symbols) <= requests.SPELLING_SHAPE[0] else []


def _read_spelling(letters: np.ndarray) -> str:
    symbols = [*letters.argmax(axis=1).tolist(), _END]
    digits = symbols[: symbols.index(_END) // 2 * 2]
    return bytes.fromhex("".join(f"{digit:x}" for digit in digits)).decode(errors="replace")


@dataclass(frozen=True)
class HashCounts:
    """How a column's rows fall into the buckets `hash % len(counts)`."""

    counts: np.ndarray
    gaps: int
    #: An estimate, which is all but exact for a few hundred values.
    distinct: int

    @property
    def filled(self) -> int:
        return int(self.counts.sum())


def prefetch(context: SchemaContext, names: Sequence[str]) -> None:
    """Count these columns' values over all rows now, so that the label, the groups and the strata share exchanges."""
    if names and not context.private:
        columns = count_hashes(context, names, training=False)
        few = {name: hashed for name, hashed in columns.items() if hashed.distinct <= _MOST_PREFETCHED}
        spellings = common_values(context, few, training=False)
        context.known |= {name: (few[name], spellings[name]) for name in few}


def _prefetched(context: SchemaContext, names: Iterable[str], training: bool) -> bool:
    """Whether no exchange is needed. A private run makes even its empty requests, since stored runs did."""
    return not context.private and all(name in context.known and not training for name in names)


def count_hashes(context: SchemaContext, names: Sequence[str], *, training: bool) -> dict[str, HashCounts]:
    """How the training rows, or else all rows, fall into buckets by the hash of their value in each column."""
    if _prefetched(context, names, training):
        return {name: context.known[name][0] for name in names}
    buckets = _parts(len(names), _PRIVATE_BUCKETS if context.private else _MOST_BUCKETS)
    buckets = _FORMAT_1_BUCKETS if context.data.format_1 else buckets
    everything = {name: {"modulus": 1, "residues": np.zeros(1, np.int64)} for name in names}
    sums, noise = context.sum(requests.COUNT_HASHES, columns=everything, parts=buckets, training=training)
    hashed = {}
    for name in names:
        # A bucket that noise made up is harmless among the inputs, but would pass for a further label or group.
        counts = denoised(sums[name], noise, 4 if training else 6)
        taken = int(np.count_nonzero(counts[:-1]))
        # Linear counting (Whang et al. 1990) allows for values that share a bucket.
        distinct = round(-buckets * math.log1p(-taken / buckets)) if taken < buckets else int(counts[:-1].sum())
        hashed[name] = HashCounts(counts[:-1], int(counts[-1]), taken if context.data.format_1 else distinct)
    return hashed


def common_values(
    context: SchemaContext, columns: Mapping[str, HashCounts], *, training: bool
) -> dict[str, Counter[str]]:
    """Training rows by key, for the common keys. Or else all rows by spelling, with the rare ones that sites share."""
    if _prefetched(context, columns, training):
        return {name: context.known[name][1] for name in columns}
    common: Buckets = {
        name: {"modulus": len(hashed.counts), "residues": np.flatnonzero(hashed.counts >= context.data.min_count)}
        for name, hashed in columns.items()
    }
    if context.private:
        rows = {name: columns[name].counts[buckets["residues"]] for name, buckets in common.items()}
        return _spelt(context, common, rows, training)
    return count_values(context, _named(context, common, training), training=training)


def count_values(
    context: SchemaContext, columns: Mapping[str, Iterable[str]], *, training: bool
) -> dict[str, Counter[str]]:
    """Training rows by these keys, or else all rows by these spellings."""
    listed = {name: sorted(values) for name, values in columns.items()}
    sums, noise = context.sum(requests.COUNT_VALUES, columns=listed, training=training)
    return {
        name: +Counter(dict(zip(values, denoised(sums[name], noise).tolist(), strict=True)))
        for name, values in listed.items()
    }


def _parts(cells: int, most: int) -> int:
    """Into how many parts each of these cells can be divided, as a power of two."""
    return min(most, 2 ** max(int(math.log2(MOST_VALUES / max(cells, 1))), 1))


def _named(context: SchemaContext, coarse: Buckets, training: bool) -> dict[str, set[str]]:
    parts = _parts(sum(len(buckets["residues"]) for buckets in coarse.values()), _MOST_PARTS)
    sums = context.request(requests.COUNT_HASHES, columns=coarse, parts=parts, training=training)["counts"]
    fine: Buckets = {}
    for name, buckets in coarse.items():
        bucket, part = np.divmod(np.flatnonzero(sums[name][:-1] >= context.data.min_count), parts)
        residues = buckets["residues"][bucket] + buckets["modulus"] * part
        fine[name] = {"modulus": buckets["modulus"] * parts, "residues": residues}
    response = context.request(requests.NAME_VALUES, columns=fine, training=training)
    lists = [*response["common"].values(), *response["rare"].values()]
    # `NA` is counted however rare it is, since it may be a gap.
    always = {"na"} if training else set()
    return {name: always.union(*(named[name] for named in lists)) for name in coarse}


def _spelt(
    context: SchemaContext, common: Buckets, rows: dict[str, np.ndarray], training: bool
) -> dict[str, Counter[str]]:
    sums, _ = context.sum(requests.SPELL_VALUES, columns=common, sizes=rows, training=training)
    spelt = {}
    for name, buckets in common.items():
        texts = [_read_spelling(letters) for letters in sums[name]]
        keys = texts if training else [value_key(text) for text in texts]
        # A name that noise has garbled no longer has its bucket's hash.
        sound = np.flatnonzero(bucket_of(keys, **buckets) == np.arange(len(keys)))
        spelt[name] = Counter({texts[i]: int(rows[name][i]) for i in sound})
    return spelt
