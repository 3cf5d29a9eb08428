"""What the server refuses, and warns of, once it has the counts."""

from collections.abc import Iterator, Mapping

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data import limits
from afed_lightning.data.columns import comparison
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import Categorical, Numeric
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.placement.rows import LEFT_OUT, TEST, TRAIN, VALIDATION
from afed_lightning.data.spelling import counted, listing, name_key, natural
from afed_lightning.errors import InputError, nearest
from afed_lightning.federation.requests import Response

#: A rate measured on fewer rows than this has a 95% interval wider than ±0.18.
_FEW_ROWS = 30
#: A column can match a group of fewer training rows than this by chance.
_FEW_TO_COPY = 10


def check_named_columns(data: DataConfig, columns: Mapping[str, str]) -> None:
    """Refuse settings that name no column."""
    for key in ("drop", "categorical", "continuous", "ordered"):
        for name in getattr(data, key):
            if name_key(name) not in columns:
                raise InputError(f"data.{key} names {name!r}, which is no column.{nearest(name, columns.values())}")
    for key in ("categorical", "ordered"):
        if both := set(map(name_key, getattr(data, key))) & set(map(name_key, data.continuous)):
            raise InputError(f"{columns[min(both)]!r} is in both data.{key} and data.continuous. Keep one.")


def check_trainable(totals: np.ndarray, context: SchemaContext) -> None:
    """Refuse a training set with one class or one group."""
    advice = f"Hold out fewer rows, or add more.{context.hidden_by_noise}"
    if not totals[TRAIN].any():
        raise InputError(f"No rows are left to train on. {advice}")
    if np.count_nonzero(totals[TRAIN].sum(axis=0)) < 2:
        if np.count_nonzero(totals.sum(axis=(0, 1))) > 1:
            raise InputError(f"All training rows have the same {context.data.label!r}. {advice}")
        raise InputError(f"data.positive leaves all rows with the same {context.data.label!r}. Choose another.")
    if context.data.sensitive and np.count_nonzero(totals[TRAIN, :-1].sum(axis=1)) < 2:
        raise InputError(f"The training rows have only one group. {advice}")


def of_counts(totals: np.ndarray, by_site: Mapping[str, np.ndarray], schema: Schema, data: DataConfig) -> list[str]:
    """Warnings on where the rows are thin."""
    groups, warnings = np.array(schema.groups, object), []
    if untrained := [name for name, rows in zip(schema.classes, totals[TRAIN].sum(axis=0), strict=True) if not rows]:
        warnings.append(f"Classes with no training rows, which the model cannot learn: {listing(untrained)}.")
    if schema.groups and schema.noisy_rows is None and (none := totals[:, -1].sum()):
        warnings.append(f"Rows with no group: {none:,}. They train the label, and count towards no gap.")
    training = {site: counts[TRAIN] for site, counts in by_site.items() if counts[TRAIN].any()}
    sites, trained = np.array(list(training), object), np.array([rows[:-1].any(axis=1) for rows in training.values()])
    gaps = [(group, sites[~has]) for group, has in zip(groups, trained.T, strict=False) if not has.all()]
    for group, where in gaps[:4]:
        warnings.append(f"The group {group!r} has no training rows at {counted(len(where), 'site')}: {listing(where)}.")
    if gaps[4:]:
        warnings.append(f"Further groups are absent from some sites: {listing(group for group, _ in gaps[4:])}.")
    tested = totals[TEST, :-1].sum(axis=1)
    if tested.any() and (tested < _FEW_ROWS).any() and not (data.fold or data.test_site):
        warnings.append(
            f"Gaps will be rough, with under {_FEW_ROWS} test rows in: {listing(groups[tested < _FEW_ROWS])}."
        )
    for split, name, share in ((VALIDATION, "validation", data.validation), (TEST, "test", data.test)):
        if share and not totals[split].any():
            warnings.append(f"There are too few rows or units to hold any out for {name}.")
    return warnings


def of_noisy_counts(totals: np.ndarray, noise: float, schema: Schema) -> list[str]:
    """Under differential privacy, warnings on the rows that noise kept out of the groups, bins and categories."""
    warnings, rows = [], max(totals.sum(), 1)
    if schema.groups:
        share, error = max(totals[:, -1].sum(), 0) / rows, 2 * noise * totals[:, -1].size ** 0.5 / rows
        warnings.append(
            f"About {share:.1%} of the rows (± {error:.1%}) are in no named group, and count towards no gap. They have "
            "no group, or one too small to be found under privacy.epsilon."
        )
    for column in schema.inputs:
        counts, trained = column.counts or [], schema.noisy_rows or 1
        if isinstance(column, Numeric):
            kept, edges = sum(counts), [column.notation.show(column.edges[end]) for end in (0, -1)]
            fate = f"lie outside its bins, which run from {edges[0]} to {edges[1]}, or where noise hid them"
        else:
            kept, fate = sum(counts) - counts[-2], "have a category too rare to be named, which counts for nothing"
        if (share := 1 - kept / trained) >= max(0.02, 8 * noise / trained):
            warnings.append(
                f"In {column.name!r}, about {share:.0%} of the rows {fate}. A larger privacy.epsilon loses fewer."
            )
    return warnings


def of_review(review: Response, schema: Schema, data: DataConfig) -> list[str]:
    """Warnings on the rows that were left out, and on the inputs."""
    notes = list(review["notes"].values())
    warnings = list(dict.fromkeys(note for worker in notes for note in worker["files"]))
    for (key, reason), rows in zip(LEFT_OUT.items(), review["left_out"].tolist(), strict=True):
        named = sorted({name for worker in notes for name in worker["left_out"].get(key, [])})
        if rows:
            warnings.append(f"Left out {counted(rows, 'row')} with {reason}{f': {listing(named)}' if named else ''}.")
    warnings += _of_unlike_sites(review, schema)
    declared = set(map(name_key, [*data.continuous, *data.ordered]))
    for column, odd in zip(schema.inputs, review["unreadable"].tolist(), strict=True):
        name, by_label, ordered = column.name, review["by_label"][column.name], isinstance(column, Numeric)
        for attribute, parts, part_of_group in [] if data.sensitive_as_feature else schema.grouping.by_attribute():
            counts = review["by_group"][name] @ np.equal.outer(part_of_group, range(len(parts)))
            if (how := _copied(counts, parts, ordered)) is not None:
                warnings.append(
                    f"{name!r} is nearly a copy of {attribute!r}{how}. To hide that from the model, use data.drop."
                )
        if _gives_away(by_label, ordered):
            warnings.append(f"{name!r} is nearly a copy of the label. If it is known only later, put it in data.drop.")
        if not isinstance(column, Numeric):
            continue
        if column.notation.whole_up_to and name_key(name) not in declared and _jumps(by_label[:-1]):
            warnings.append(
                f"{name!r} is read as a quantity, but the label's rate jumps between neighbouring values. "
                "If they are codes, name it in data.categorical. If not, data.continuous ends this hint."
            )
        if odd:
            cells = sorted(cell for worker in notes for cell in worker["unreadable"].get(name, []))
            example = f", such as {listing(cells[:1])}" if cells else ""
            warnings.append(
                f"{name!r} has {counted(odd, 'cell')} with no {column.notation.type} to read{example}, taken as "
                "missing. If the column holds codes, name it in data.categorical."
            )
    return warnings


def _of_unlike_sites(review: Response, schema: Schema) -> Iterator[str]:
    """Warnings on the sites that found a column of theirs to be in other units or codes."""
    unlike, sizes = review["unlike"], review["sizes"]
    categories = {column.name: column.categories for column in schema.inputs if isinstance(column, Categorical)}
    for name in dict.fromkeys([*schema.sensitive, *(column.name for column in schema.inputs)]):
        sites = sorted((site for site, columns in unlike.items() if name in columns), key=natural)
        if len(sites) == len(unlike) > 2:
            values = categories.get(name, [])
            if len(values) >= 2 * len(sites) and len({value.isdigit() for value in values}) == 1:
                # Each site has values of its own, as it may have its own towns.
                continue
            # One site with about half of all rows makes every other site look odd.
            sites = [site for site in sites if sizes.get(site, 0) >= 0.45 * sum(sizes.values())] or sites
        if sites:
            yield f"At {listing(sites)}, {comparison.advice(name, schema.grouping.attributes)}"


def _copied(counts: np.ndarray, parts: list[str], ordered: bool) -> str | None:
    """From rows by [slot, part]: None if a column does not copy the attribute, or else words for what it shows."""
    if _gives_away(counts, ordered):
        return ""
    sizes = counts.sum(axis=0)
    for part in np.flatnonzero(sizes >= _FEW_TO_COPY):
        if _gives_away(np.column_stack([counts[:, part], counts.sum(axis=1) - counts[:, part]]), ordered):
            return f", for it shows who is {parts[part]!r}"
    # A flag for several parts together shows none of them alone, but follows from the part.
    varies = counts.sum() - counts.sum(axis=1).max() >= _FEW_TO_COPY
    return ", for it follows from the group" if varies and _gives_away(counts.T, False) else None


def _jumps(counts: np.ndarray) -> bool:
    """From rows by [slot, class]: whether the commonest class's rate zigzags along the slots, as it does for codes."""
    many, counts = len(counts) > limits.CODES + 2, counts[counts.sum(axis=1) >= _FEW_ROWS]
    rows = counts.sum(axis=1)
    # An amount that is mostly zero has spikes of its own, such as capital gains.
    if len(rows) < 5 or (many and rows.max() > rows.sum() / 3):
        return False
    rate = counts[:, counts.sum(axis=0).argmax()] / rows
    mean, steps = np.average(rate, weights=rows), np.diff(rate)
    # A clear step is over three standard errors, and about a sixth of the label's standard deviation.
    clear = steps[steps**2 > mean * (1 - mean) * np.maximum(9 / rows[1:] + 9 / rows[:-1], 1 / 40)]
    turns = np.count_nonzero(np.diff(np.sign(clear)))
    return bool(turns >= 3 and np.abs(clear).sum() >= 2.5 * np.ptp(rate))


def _gives_away(counts: np.ndarray, ordered: bool) -> bool:
    """From rows by [part, value]: whether guessing by the part makes under 2% of the errors of a constant guess."""
    total = counts.sum(axis=0)
    # Parts of a few rows each agree with the value by chance. One threshold over ordered parts does not.
    right = counts.max(axis=1).sum() if total.sum() >= 4 * counts.any(axis=1).sum() else total.max()
    if ordered:
        below = counts.cumsum(axis=0)
        right = max(right, (below.max(axis=1) + (total - below).max(axis=1)).max())
    return total.sum() - right < 0.02 * (total.sum() - total.max())
