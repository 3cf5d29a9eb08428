"""Comparing each site with all the others, to find one that writes a column in other units or other codes.

A site needs only its own rows and the schema's counts for this. Sites often differ honestly, so the rules ask for
values that hardly overlap at all.
"""

import json
import math
import shlex
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from afed_lightning.data.columns.encoding import Categorical, Numeric
from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.data.spelling import listing, value_key

#: A site, or the rest, with fewer rows than this in a column is not compared.
_FEWEST = 15
#: Nor is a site with more than this share of all rows. The others are still compared with it.
_LARGEST_SHARE = 0.95
#: More values than this are no code list: each site may well have towns or wards of its own.
_MOST_CODES = 12
#: Pounds for kilograms, at 2.2, is the smallest factor between units that are often mixed.
_LEAST_FACTOR = 1.8
#: A sample of this many rows gives the sites' quantiles, and no table by site and category has more cells than this.
_MOST_ROWS, _MOST_CELLS = 200_000, 2**22


class Sites:
    """Compares the sites of one worker, a column at a time.

    Args:
        names: The sites' names. An empty one stands for the rows that have none.
        site: Each row's index into `names`.
        training: Which rows are among the schema's counts.
    """

    def __init__(self, names: list[str], site: np.ndarray, training: np.ndarray) -> None:
        # Only the sites that are large enough are numbered, and all others share the last number.
        large = (np.bincount(site, minlength=len(names)) >= _FEWEST) & np.array(list(map(bool, names)))
        self._site, self._training = np.where(large, large.cumsum() - 1, large.sum())[site], training
        #: For each site that is compared, the columns in which it is unlike the others.
        self.unlike: dict[str, list[str]] = {name: [] for name, kept in zip(names, large, strict=True) if kept}

    def compare_numbers(self, column: Numeric, values: np.ndarray, slot: Any, unreadable: np.ndarray) -> None:
        """Flag the sites that have words in place of numbers, other numeric codes, or other units."""
        if not column.counts:
            return
        here, rest = self._counts(slot, column.counts[:-1])
        unlike = np.bincount(self._site[unreadable], minlength=len(here)) > np.maximum(here.sum(1), _FEWEST)
        if column.notation.whole_up_to and len(column.edges) < _MOST_CODES:
            unlike |= _other_codes(here, rest, ["0"] * here.shape[1])
        if column.notation.type == "number" and len(column.edges) > 5 and rest.any():
            unlike |= _other_units(np.array(column.edges), values, self._site, here, rest)
        self._note(column.name, unlike)

    def compare_categories(self, column: Categorical, slot: Any) -> None:
        if column.counts and len(self.unlike) * column.slots <= _MOST_CELLS:
            self._note(column.name, _other_codes(*self._counts(slot, column.counts[:-2]), column.categories))

    def compare_groups(self, grouping: Grouping, group: np.ndarray, joint: np.ndarray) -> None:
        for attribute, (name, parts, part_of_group) in zip(grouping.attributes, grouping.by_attribute(), strict=True):
            if not attribute.notation:
                members = np.equal.outer(part_of_group, range(len(parts)))
                here, rest = self._counts(group, joint)
                self._note(name, _other_codes(here @ members, rest @ members, parts))

    def _counts(self, slot: np.ndarray, joint: Any) -> tuple[np.ndarray, np.ndarray]:
        """Rows by [site, slot]: all of each site's, and the other sites' training rows, in the slots of `joint`."""
        shape, known = (len(self.unlike) + 1, len(joint)), slot < len(joint)
        cell = self._site * len(joint) + slot
        here = np.bincount(cell[known], minlength=math.prod(shape)).reshape(shape)
        trained = np.bincount(cell[known & self._training], minlength=math.prod(shape)).reshape(shape)
        # Under privacy, a site that holds nearly every row would otherwise be compared with the noise.
        has_others = trained.sum(1, keepdims=True) <= _LARGEST_SHARE * np.sum(joint)
        return here, np.maximum(joint - trained, 0) * has_others

    def _note(self, column: str, unlike: np.ndarray) -> None:
        for columns in compress(self.unlike.values(), unlike):
            if column not in columns:
                columns.append(column)


def _other_codes(here: np.ndarray, rest: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Which sites use other codes, from rows by [site, value] at each site and at all the others."""
    rows, others = here.sum(1, keepdims=True), rest.sum(1, keepdims=True)
    share, usual, held = here / np.maximum(rows, 1), rest / np.maximum(others, 1), here > 0
    # Values that are common elsewhere never occur here, and others stand in their place.
    absent, foreign = (usual * ~held).sum(1), (share * (usual < share / 20)).sum(1)
    replaced = (absent * foreign > 0.03) & (absent * rows[:, 0] >= 5) & (len(names) <= _MOST_CODES)
    # That misses several sites with the same codes. So also look for numbers among words, and for abbreviations.
    joint, digits = (here + rest) / np.maximum(rows + others, 1), np.array([name.isdigit() for name in names])
    retyped = [~held[:, kind].any(1) & (joint[:, kind].sum(1) >= 0.45) for kind in (digits, ~digits)]
    unlike = (replaced | retyped[0] | retyped[1]) & (held.sum(1) > 1)
    for pair in _abbreviations(names):
        for one, other in (pair, pair[::-1]):
            unlike |= (share[:, one] > 0.05) & ~held[:, other] & (joint[:, other] >= 0.8 * joint[:, one])
    return np.asarray(unlike & (rows[:, 0] >= _FEWEST) & (others[:, 0] >= _FEWEST))


def _abbreviations(names: Sequence[str]) -> list[tuple[int, int]]:
    """The places of pairs such as `F` and `Female`."""
    keys = [value_key(name) for name in names] if len(names) <= _MOST_CODES else []
    return [
        (i, j)
        for i, short in enumerate(keys)
        for j, long in enumerate(keys)
        if short.isalpha() and len(short) <= 3 and len(long) > len(short) + 1 and long.startswith(short)
    ]


def _other_units(
    edges: np.ndarray, values: np.ndarray, site: np.ndarray, here: np.ndarray, rest: np.ndarray
) -> np.ndarray:
    """Which sites use other units, from each row's value and site, and from the counts that `_other_codes` takes."""
    # Zero is the same in every unit.
    nonzero = np.append(True, edges != 0)
    here, rest, rows = here * nonzero, rest * nonzero, np.flatnonzero(np.abs(values) > 0)
    sample = rows[:: 1 + len(rows) // _MOST_ROWS]
    by_site = pd.Series(values[sample]).groupby(site[sample])
    enough, every_site = by_site.size() >= _FEWEST, range(len(here))
    low, median, high = (by_site.quantile(q)[enough].reindex(every_site).to_numpy() for q in (0.1, 0.5, 0.9))

    def beyond(counts: np.ndarray, factor: float) -> np.ndarray:
        """The larger of the shares of these rows that lie this far below a site's range, and this far above it."""
        below = counts * (np.append(edges, np.inf) <= low[:, None] / factor)
        above = counts * (np.append(-np.inf, edges) > high[:, None] * factor)
        return np.maximum(below.sum(1), above.sum(1)) / np.maximum(counts.sum(1), 1)

    middle_slot = (rest.cumsum(1) >= rest.sum(1, keepdims=True) / 2).argmax(1)
    smaller, larger = np.sort(np.abs([median, np.append(edges[0], edges)[middle_slot]]), axis=0)
    unlike_the_rest = (beyond(rest, 1) >= 0.85) & (larger >= _LEAST_FACTOR * smaller)
    # This finds several sites with the same units, each of which has the others among its `rest`.
    far_from_most = (beyond(here + rest, 10) >= 0.45) & (low > 0)
    return np.asarray((unlike_the_rest | far_from_most) & (high > low) & (rest.sum(1) >= _FEWEST))


def advice(column: str, attributes: Sequence[Attribute]) -> str:
    """What a warning says of a column that a site writes in its own way. It quotes only the schema."""
    attribute = next((attribute for attribute in attributes if attribute.column == column), None)
    if attribute is None or attribute.notation:
        return (
            f"{column!r} seems to be in other units or codes than at the other sites. Write it in one way at every "
            "site, or leave it out with data.drop."
        )
    parts, problem = attribute.parts, f"{column!r} seems to have other names for its groups than at the other sites."
    if not (pairs := _abbreviations(parts)):
        form = shlex.quote(json.dumps({column: {"NAME": ["ONE", "OTHER"]}}, ensure_ascii=False))
        return f"{problem} Say which of {listing(parts, 8)} are the same, as in --data.groups {form}"
    merged = {parts[long]: [parts[short], parts[long]] for short, long in pairs}
    return f"{problem} If so, merge them: --data.groups {shlex.quote(json.dumps({column: merged}, ensure_ascii=False))}"
