"""What a user is told about the limits: which groups were not held to them, and what the rows are too few for."""

import json
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.data.spelling import counted, listing, name_key
from afed_lightning.fairness.constraints import Constraint
from afed_lightning.metrics.limits import meets, named

_HOPELESS = 1e9


def small_groups(limits: Sequence[Constraint], grouping: Grouping, data: DataConfig, sites: Sequence[str]) -> list[str]:
    """A sentence for each set of groups that has too few rows, with the setting that would merge them."""
    return list(dict.fromkeys(note for limit in limits for note in _small_groups(limit, grouping, data, sites)))


def too_few_rows(limits: Sequence[Constraint], counts: np.ndarray, confidence: float) -> list[str]:
    """A sentence for each limit that the rows are too few to hold with this confidence. `counts` is one rule's."""
    rows = round(counts.sum())
    return [
        f"The rows are too few to hold the {named(limit.limit)} with confidence {confidence:g}. "
        + (
            f"That would take about {float(f'{rows * times:.2g}'):,.0f} like the {rows:,} that fixed the rule. "
            if times < _HOPELESS
            else "No number of rows would do for so tight a limit. "
        )
        + "The rule aims as far inside it as it can."
        for limit in limits
        if (times := limit.shortfall(counts).max()) > 1
    ]


def left_to_chance(limits: Sequence[Constraint], counts: np.ndarray) -> list[str]:
    """A sentence for each limit that the rule with these counts passes, because the gap may be chance."""
    return [
        f"On the training rows {limit.limit['figure']} is {level:.3f}, which is within sampling error of the "
        f"{named(limit.limit)}. Closing it further would fit noise, at a high cost. To do so, set method.slack to 0."
        for limit in limits
        if limit.least_stray and not meets(level := float(limit.level(counts)), limit.value, limit.kind)
    ]


def _small_groups(limit: Constraint, grouping: Grouping, data: DataConfig, sites: Sequence[str]) -> Iterator[str]:
    rows, small = limit.rows.min(1), limit.small.any(1) & (limit.rows.sum(1) > 0)
    if not small.any():
        return
    thing = {"dp": "row", "eo": "positive row", "eodds": "row"}[limit.fairness]
    few = f"under {counted(limit.min_rows, thing)}" + (" of a label" if limit.fairness == "eodds" else "")
    if limit.fairness == "eo" and limit.classes > 2:
        few = f"under {counted(limit.min_rows, 'row')} of a class"
    if limit.sample.unit_size > 1:
        few += " (counting a unit's rows as one)"
    by = f" of {limit.attribute!r}" if limit.attribute else ""
    if limit.kind == "site":
        where = [f"{limit.parts[part]} at {sites[site]}" for site, part in np.argwhere(small)]
        yield (
            f"These groups{by} have {few} at a site, too few for a limit there to mean much: {listing(where, 10)}. "
            "At each site only the two largest groups are held to it regardless."
        )
        return
    held = limit.held[0].all(0)
    for chosen, outcome in ((small[0] & ~held, "are not held to the limit"), (small[0] & held, "hold it only loosely")):
        if chosen.any():
            sizes = ", ".join(f"{limit.parts[part]!r} ({rows[0, part]:,.0f})" for part in np.flatnonzero(chosen)[:20])
            more = f" and {chosen.sum() - 20:,} more" if chosen.sum() > 20 else ""
            fix = _merging(limit, chosen, grouping, data)
            yield f"With {few} to train on, these groups{by} {outcome}: {sizes}{more}.{fix}"


def _merging(limit: Constraint, small: np.ndarray, grouping: Grouping, data: DataConfig) -> str:
    """Merge one column's values that make up the small groups. Of several, the one with fewest such rows."""
    sizes, in_small = limit.sample.rows.sum((0, 2))[:-1], limit.members[small].any(0)
    options = []
    for attribute, (column, parts, part_of_group) in zip(grouping.attributes, grouping.by_attribute(), strict=True):
        rows = np.equal.outer(range(len(parts)), part_of_group) @ sizes
        merged = np.isin(range(len(parts)), part_of_group[in_small])
        for part in np.argsort(rows):
            if merged.sum() < 2 or rows[merged].sum() < limit.min_rows:
                merged[part] = True
        if limit.attribute in (None, column) and not merged.all():
            options.append((rows[merged].sum(), column, _merged(attribute, merged)))
    if not options:
        intersected = limit.attribute is None and len(grouping.attributes) > 1
        return " To compare each column's groups instead, set data.separate." if intersected else ""
    _, column, groups = min(options, key=lambda option: option[0])
    others = {name: merges for name, merges in data.groups.items() if name_key(name) != name_key(column)}
    return f" To merge them: --data.groups {shlex.quote(json.dumps(others | {column: groups}, ensure_ascii=False))}"


def _merged(attribute: Attribute, merged: np.ndarray) -> dict[str, list[str]]:
    """The column's entry in `data.groups`. It repeats the merges that are in force."""
    values = [
        [key for key, member_of in attribute.members.items() if member_of == part] or [name]
        for part, name in enumerate(attribute.parts)
    ]
    kept = {
        name: values[part]
        for part, name in enumerate(attribute.parts)
        if not merged[part] and list(map(name_key, values[part])) != [name_key(name)]
    }
    parts = np.flatnonzero(merged)
    name = " or ".join(attribute.parts[part] for part in parts) if len(parts) <= 3 else "others"
    return kept | {name: [value for part in parts for value in values[part]]}
