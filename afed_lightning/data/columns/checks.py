"""What the server refuses, and warns of, once it has the counts."""

from collections.abc import Mapping

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import Numeric
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.placement.rows import LEFT_OUT, TEST, TRAIN, VALIDATION
from afed_lightning.data.spelling import counted, listing, name_key
from afed_lightning.errors import InputError, nearest
from afed_lightning.federation.requests import Response

#: A rate measured on fewer rows than this has a 95% interval wider than ±0.18.
_FEW_ROWS = 30


def check_named_columns(data: DataConfig, columns: Mapping[str, str]) -> None:
    for key in ("drop", "categorical", "continuous"):
        for name in getattr(data, key):
            if name_key(name) not in columns:
                raise InputError(f"data.{key} names {name!r}, which is no column.{nearest(name, columns.values())}")
    if both := set(map(name_key, data.categorical)) & set(map(name_key, data.continuous)):
        raise InputError(f"{columns[min(both)]!r} is in both data.categorical and data.continuous. Keep one.")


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
    if schema.groups and (none := totals[:, -1].sum()):
        warnings.append(f"Rows with no group: {none:,}. They train the label, and count towards no gap.")
    sites = np.array(list(by_site), object)
    trained = np.array([counts[TRAIN, :-1].any(axis=1) for counts in by_site.values()], bool)
    gaps = [(group, sites[~has]) for group, has in zip(groups, trained.T, strict=False) if not has.all()]
    for group, where in gaps[:4]:
        warnings.append(f"The group {group!r} has no training rows at {counted(len(where), 'site')}: {listing(where)}.")
    if gaps[4:]:
        warnings.append(f"Further groups are absent from some sites: {listing(group for group, _ in gaps[4:])}.")
    tested = totals[TEST, :-1].sum(axis=1)
    if tested.any() and (tested < _FEW_ROWS).any():
        warnings.append(
            f"Gaps will be rough, with under {_FEW_ROWS} test rows in: {listing(groups[tested < _FEW_ROWS])}."
        )
    for split, name, share in ((VALIDATION, "validation", data.validation), (TEST, "test", data.test)):
        if share and not totals[split].any():
            warnings.append(f"There are too few rows or units to hold any out for {name}.")
    return warnings


def of_review(review: Response, schema: Schema, data: DataConfig) -> list[str]:
    """Warnings on the rows that were left out, and on the inputs."""
    notes = list(review["notes"].values())
    warnings = list(dict.fromkeys(note for own in notes for note in own["files"]))
    for (key, reason), rows in zip(LEFT_OUT.items(), review["left_out"].tolist(), strict=True):
        named = sorted({name for own in notes for name in own["left_out"].get(key, [])})
        if rows:
            warnings.append(f"Left out {counted(rows, 'row')} with {reason}{f': {listing(named)}' if named else ''}.")
    for column, odd in zip(schema.inputs, review["unreadable"].tolist(), strict=True):
        ordered = isinstance(column, Numeric)
        for name, parts, part_of_group in [] if data.sensitive_as_feature else schema.grouping.by_attribute():
            if _gives_away(review["by_group"][column.name] @ np.equal.outer(part_of_group, range(len(parts))), ordered):
                warnings.append(f"{column.name!r} all but copies {name!r}. To hide that from the model, use data.drop.")
        if _gives_away(review["by_label"][column.name], ordered):
            warnings.append(
                f"{column.name!r} all but copies the label. If it is known only later, put it in data.drop."
            )
        if odd and isinstance(column, Numeric):
            cells = sorted(cell for own in notes for cell in own["unreadable"].get(column.name, []))
            example = f", such as {listing(cells[:1])}" if cells else ""
            warnings.append(
                f"{column.name!r} has {counted(odd, 'cell')} with no {column.notation.type} to read{example}, taken as "
                "missing. If the column holds codes, name it in data.categorical."
            )
    return warnings


def _gives_away(counts: np.ndarray, ordered: bool) -> bool:
    """From rows by [part, value]: whether guessing by the part makes under 2% of the errors of a constant guess."""
    total = counts.sum(axis=0)
    # Parts of a few rows each agree with the value by chance. One threshold over ordered parts does not.
    right = counts.max(axis=1).sum() if total.sum() >= 4 * counts.any(axis=1).sum() else total.max()
    if ordered:
        below = counts.cumsum(axis=0)
        right = max(right, (below.max(axis=1) + (total - below).max(axis=1)).max())
    return total.sum() - right < 0.02 * (total.sum() - total.max())
