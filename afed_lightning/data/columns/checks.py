"""What is checked before the rows are prepared, and once they are."""

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data.census import Census
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.placement.rows import TEST, TRAIN, VALIDATION
from afed_lightning.data.source import Source
from afed_lightning.data.spelling import counted, listing, name_key, natural
from afed_lightning.errors import InputError, nearest

#: A rate measured on fewer rows than this has a 95% interval wider than ±0.18.
_FEW_ROWS = 30


def check_columns(source: Source, census: Census) -> dict[str, str]:
    """Check the columns that the settings name. Returns all training columns, sorted by key."""
    table, data = source.table, source.data
    named = [("label", data.label), *(("sensitive", name) for name in data.sensitive)]
    seen: dict[str, str] = {}
    for key, name in named:
        table.require(str(name), f"data.{key}")
        if name_key(str(name)) in seen:
            raise InputError(f"{name!r} is named twice: in data.{seen[name_key(str(name))]} and in data.{key}.")
        seen[name_key(str(name))] = key
    training = table.without_files(set(table.origin[source.split == TEST].tolist()) if data.test_path else set())
    for key, name in (("site", data.site), ("unit", data.unit), ("time", data.time)):
        if name:
            training.require(name, f"data.{key}")
            if seen.get(name_key(name)) == "label":
                raise InputError(f"{name!r} is named twice: in data.label and in data.{key}.")

    # The first site's spelling of each name, whichever process holds it.
    first = min((file.site or "" for file in training.files), key=natural)
    present = frozenset().union(*(file.keys for file in training.files))
    columns: dict[str, str] = {}
    for _, names in sorted(
        census.ask((natural(first), {key: table.names[key] for key in present})), key=lambda a: a[0]
    ):
        columns = names | columns
    for key in ("drop", "categorical", "continuous"):
        for name in getattr(data, key):
            if name_key(name) not in columns:
                raise InputError(f"data.{key} names {name!r}, which is no column.{nearest(name, columns.values())}")
    if both := set(map(name_key, data.categorical)) & set(map(name_key, data.continuous)):
        raise InputError(f"{columns[min(both)]!r} is in both data.categorical and data.continuous. Keep one.")
    return dict(sorted(columns.items()))


def check_counts(counts: np.ndarray, sites: list[str], schema: Schema, data: DataConfig) -> list[str]:
    """Refuse a training set with one class or one group, and say where the rows are thin."""
    groups, trained = np.array(schema.groups, object), counts[:, TRAIN, :-1].sum(axis=2)
    if not counts[:, TRAIN].sum(axis=(0, 1)).all():
        raise InputError(f"All training rows have the same {schema.label!r}. Hold out fewer rows, or add more.")
    if np.count_nonzero(trained.sum(axis=0)) < 2:
        raise InputError("The training rows have only one group. Hold out fewer rows, or add more.")

    warnings = []
    if none := counts[:, :, -1].sum():
        warnings.append(f"Rows with no group: {none:,}. They train the label, and count towards no gap.")
    lacking = [[sites[i] for i in np.flatnonzero(column == 0)] for column in trained.T]
    gaps = [(group, where) for group, where in zip(groups, lacking, strict=True) if where]
    for group, where in gaps[:4]:
        warnings.append(f"The group {group!r} has no training rows at {counted(len(where), 'site')}: {listing(where)}.")
    if gaps[4:]:
        warnings.append(f"Further groups are absent from some sites: {listing(group for group, _ in gaps[4:])}.")
    tested = counts[:, TEST, :-1].sum(axis=(0, 2))
    if tested.any() and (tested < _FEW_ROWS).any():
        warnings.append(
            f"Gaps will be rough, with under {_FEW_ROWS} test rows in: {listing(groups[tested < _FEW_ROWS])}."
        )
    for split, name, share in ((VALIDATION, "validation", data.validation), (TEST, "test", data.test)):
        if share and not counts[:, split].any():
            warnings.append(f"There are too few rows or units to hold any out for {name}.")
    return warnings
