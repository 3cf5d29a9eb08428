"""A holder's half of the survey: from its files to encoded rows, by the server's notices."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from afed_lightning.config import Config
from afed_lightning.data import readers
from afed_lightning.data.cache import cache_folder
from afed_lightning.data.columns.encoding import Numeric, TableFeatures, unreadable
from afed_lightning.data.columns.label import MISSING, Label
from afed_lightning.data.columns.schema import Pictures, Schema
from afed_lightning.data.columns.statistics import ColumnStatistics
from afed_lightning.data.columns.weights import read_base
from afed_lightning.data.dataset import SPLITS, LocalDataset
from afed_lightning.data.images import depth, encoder, features, store
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.images.containers import Container, base_name
from afed_lightning.data.images.features import FrozenFeatures
from afed_lightning.data.images.store import PictureFeatures, Progress
from afed_lightning.data.placement import draws, splits
from afed_lightning.data.placement.partition import partitioned
from afed_lightning.data.placement.rows import LEFT_OUT, TEST, TRAIN, VALIDATION, RowTable, by_value
from afed_lightning.data.placement.sites import Placement
from afed_lightning.data.raw import InMemory, RawData
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Response

#: The keys that a known set may choose for itself, and that a holder therefore tells the server.
_COMPLETED = ("label", "positive", "sensitive", "groups", "site", "drop", "columns", "sheet", "image", "categorical")


class Preprocessor(ColumnStatistics, Placement):
    """A part for `Dispatcher`, with a method for each of `questions`. It reads its files when it is first asked.

    `name` is the holder's, such as `rank 1`. At a `real` site it is the site's, and all rows are that site's.
    Without `decode`, pictures are only listed.
    """

    #: The encoded rows, once the schema is settled.
    dataset: LocalDataset

    def __init__(
        self,
        config: Config,
        frame: pd.DataFrame | Mapping[str, pd.DataFrame] | InMemory | None = None,
        *,
        name: str,
        progress: Progress | None = None,
        real: bool = False,
        decode: bool = True,
    ) -> None:
        super().__init__(name=name, real=real)
        self.private = config.privacy.epsilon is not None
        self.config, self.progress, self.decode = config, progress, decode
        self.given = frame if isinstance(frame, InMemory) else InMemory(frame)

    @cached_property
    def raw(self) -> RawData:
        """The cells as they were read, with the columns that the settings name."""
        data = self.config.data
        data = replace(data, site=None) if self.real else data
        frames = self.given.rows is not None or self.given.test is not None
        if frames and data.name not in ("table", "images"):
            raise InputError(f"A DataFrame was given, so data.name must be table or images, not {data.name}.")
        read = import_module(f"afed_lightning.data.sets.{data.name}").read
        raw: RawData = read(data, self.config.seed, self.given) if frames else read(data, self.config.seed)
        if self.given.partition or self.config.partition.by == "function":
            raw = partitioned(raw, self.given)
        _check_roles(raw, self.config.model.base)
        return raw

    def introduce(self) -> Response:
        raw = self.raw
        table = raw.table.without_files(_test_files(raw))
        introduction = {
            "real": self.real,
            "columns": {key: table.names[key] for key in sorted({key for file in table.files for key in file.keys})},
            "settings": {key: getattr(raw.data, key) for key in _COMPLETED},
            "pictures": raw.container is not None,
            "files": [] if self.real else _file_names(raw),
            "file_sites": [] if self.real else [file.site for file in table.files if file.site is not None],
        }
        return {"holder": {self.name: introduction}}

    def compare_files(self) -> Response:
        table = self.raw.table
        return {"digests": {self.name: [readers.digest(file, table) for file in table.files]}}

    def start_survey(self, copies: Mapping[str, list[str]]) -> None:
        """Start afresh. `copies` are, for each holder, the files that another one counts."""
        raw = self.raw
        rows = RowTable.of(replace(raw.table, isolated=self.private))
        rows.counted = ~np.isin(_file_names(raw), copies.get(self.name, []))[raw.table.origin]
        # Under cross-validation every row is tested once, whichever split the data set puts it in.
        pooled = raw.data.fold or raw.data.test_site
        if not pooled:
            rows.split = raw.split.copy()
        if self.real:
            rows.site[:], rows.sites = 0, [self.name]
        # A split that the data set brings is not drawn again.
        validation = raw.data.validation * (VALIDATION not in rows.split)
        test = raw.data.test * (TEST not in rows.split and not pooled)
        if raw.data.unit and (most := self.config.privacy.unit_rows):
            sites = (
                0
                if self.real
                else pd.factorize(np.array([file.site or "" for file in rows.table.files]))[0][rows.table.origin]
            )
            rows.leave_out(~splits.first_of_units(rows.table, raw.data.unit, most, self.config.seed, sites), "unit")
        site = None if self.private else raw.data.site
        self.look_at(rows, replace(raw.data, site=site, validation=validation, test=test))

    def adopt_label(self, label: dict[str, Any]) -> None:
        outcome, rows = Label.from_json(label), self.rows
        rows.label, rows.classes = outcome.read(self.column(outcome.column)), len(outcome.classes)
        rows.leave_out(rows.label == MISSING, "label")

    def adopt_groups(self, grouping: dict[str, Any]) -> None:
        groups = self.grouping(grouping)
        self.rows.group, self.rows.groups = groups.read(self.rows.table)[0], len(groups.names)
        if self.data.imbalance:
            self._widen_gap()
        if self.raw.container:
            self.digests = self._read_pictures(self.raw.container)

    def _widen_gap(self) -> None:
        """Thin out the first group's negatives and the others' positives, by `data.imbalance`."""
        rows, chance = self.rows, np.empty(len(self.rows))
        for file, own in zip(rows.table.files, by_value(rows.table.origin, len(rows.table.files)), strict=True):
            chance[own] = draws.generator(self.config.seed, "imbalance", file.site or "").random(len(own))
        against = ((rows.group == 0) != (rows.label == 1)) & (rows.group < rows.groups)
        rows.keep(~against | (chance >= self.data.imbalance))

    def _read_pictures(self, container: Container) -> np.ndarray:
        """Each picture's digest. Leaves out those that cannot be read."""
        names, data, rows = self.raw.pictures, self.data, self.rows
        if self.decode:
            self._pixels, digests = store.cached(container, names, data.size, cache_folder(data), self.progress)
        else:
            self._pixels, digests = Path(), store.digests_only(container, names, self.progress)
        unread = digests[rows.place] == b""
        broken = sorted(names[i] for i in rows.place[unread])
        if broken and unread.all():
            raise InputError(f"None of the pictures can be read. The first is {container.path / broken[0]}.")
        rows.leave_out(unread, "picture", [base_name(name) for name in broken])
        return digests

    def count_rows(self) -> Response:
        return {"totals": self.rows.tally(self.rows.split, len(SPLITS), self.rows.counted)}

    def count_depths(self) -> Response:
        if not self.decode:
            return {"counts": depth.range_counts(np.zeros((0, 3), np.uint8))}
        return {"counts": store.range_counts(self._pixels, self.rows.place[self.rows.training])}

    def sum_features(self, pictures: dict[str, Any]) -> Response:
        return {"total": encoder.summed(self._frozen(Pictures.from_json(pictures))[self.rows.training])}

    def _pictures(self, settled: Pictures) -> PictureFeatures:
        assert self.digests is not None
        places = self.rows.place
        return PictureFeatures(self._pixels, settled.size, places, self.digests[places], settled.levels)

    def _frozen(self, settled: Pictures) -> np.ndarray:
        """The holder's own config says where the backbone is, and the server only which one it must be."""
        backbone = Backbone.find(self.config.model.backbone, settled.backbone.digest if settled.backbone else None)
        folder, accelerator = cache_folder(self.data), self.config.fabric.accelerator
        return features.cached(backbone, self._pictures(settled), folder, accelerator, self.progress)

    def adopt_schema(self, schema: dict[str, Any]) -> None:
        settled, rows = Schema.from_json(schema), self.rows
        self._review: Response = {"by_label": {}, "by_group": {}, "unreadable": np.zeros(len(settled.inputs), np.int64)}
        #: For the holder's own eyes: what the readers passed over, what was left out, and a cell of each odd column.
        self.notes: dict[str, Any] = {"files": rows.table.notes, "left_out": rows.examples, "unreadable": {}}
        self._features: TableFeatures | PictureFeatures | FrozenFeatures
        if settled.pictures:
            self._features = self._pictures(settled.pictures)
            if settled.backbone and settled.backbone.frozen:
                values = settled.backbone.standardised(self._frozen(settled.pictures))
                self._features = FrozenFeatures(values, self._features.digests)
        else:
            self._features = self._encode(settled)
        held = {
            site: {split: own[rows.split[own] == number] for number, split in enumerate(SPLITS)}
            for site, own in zip(rows.sites, by_value(rows.site, len(rows.sites)), strict=True)
            if len(own) or self.real or self.private
        }
        self.dataset = LocalDataset(
            schema=settled,
            features=self._features,
            label=rows.label,
            group=rows.group,
            unit=rows.unit,
            held=held,
            weights=settled.weight.read(rows.table) if settled.weight else None,
            strata=settled.control.strata(rows.table) if settled.control else None,
        )
        self.files, self.rows_read = [file.name for file in self.raw.table.files], len(self.raw.table)
        # The cells take several times the memory of the encoded rows. A new survey reads them again.
        rows.table, rows.columns, rows.parsed = replace(rows.table, cells={}), {}, {}
        del self.raw
        pa.default_memory_pool().release_unused()

    def _encode(self, schema: Schema) -> TableFeatures:
        rows, encoded = self.rows, []
        names = [column.name for column in schema.inputs]
        for i, column in enumerate(schema.inputs):
            rows.table.require(column.name, "other files have it; data.drop leaves it out of all", beside=names)
            if isinstance(column, Numeric):
                values = self.numbers(column.name, column.notation, keep=False)
                cells = column.encode(values)
                if np.isnan(values).any():
                    text = self.column(column.name)
                    odd = unreadable(text, values) & rows.counted
                    self._review["unreadable"][i] = odd.sum()
                    self.notes["unreadable"][column.name] = sorted(text.spellings(odd))[:1]
            else:
                cells = column.encode(self.column(column.name))
            encoded.append(cells)
            counts = rows.tally(cells.slot.astype(np.int64), column.slots, rows.training)
            self._review["by_label"][column.name] = counts.sum(axis=1)
            self._review["by_group"][column.name] = counts.sum(axis=2)[:, :-1]
        return TableFeatures(schema.inputs, encoded, read_base(schema.base, rows.table) if schema.base else None)

    def review_rows(self) -> Response:
        rows, sites = self.rows, self.rows.sites
        shape = (len(sites), len(SPLITS), rows.groups + 1, rows.classes)
        index = np.ravel_multi_index((rows.site, rows.split, rows.group, rows.label), shape)
        by_site = np.bincount(index, minlength=np.prod(shape)).reshape(shape)
        dataset, counts, digests = self.dataset, {}, {}
        by_row = [array for array in (index, dataset.weights, dataset.strata) if array is not None]
        for site, own, own_counts in zip(sites, by_value(rows.site, len(sites)), by_site, strict=True):
            if self.real or (len(own) and rows.counted[own[0]]):
                counts[site] = own_counts
                content = self._features.content(own) + b"".join(array[own].tobytes() for array in by_row)
                digests[site] = hashlib.sha256(content).hexdigest()
        return self._review | {
            "left_out": np.array([rows.left_out[reason] for reason in LEFT_OUT]),
            "sizes": {site: int(own[TRAIN].sum()) for site, own in counts.items()},
            "counts": counts,
            "digests": digests,
            "notes": {} if self.real else {self.name: self.notes},
        }


def _test_files(raw: RawData) -> set[int]:
    with_test_rows = set(np.unique(raw.table.origin[raw.split == TEST]).tolist()) if raw.data.test_path else set()
    return raw.test_files or with_test_rows


def _file_names(raw: RawData) -> list[str]:
    """Names that are the same on every host, wherever it keeps the files."""
    tests = _test_files(raw)
    return [
        ("data.test_path" if i in tests else "data.path") + (f", site {file.site!r}" if file.site else "")
        for i, file in enumerate(raw.table.files)
    ]


def _check_roles(raw: RawData, base: str | None) -> None:
    table, data = raw.table, raw.data
    # Format 1 took the second of two columns of one name for a column of its own.
    beside = list(table.names.values()) if data.format_1 else []
    seen: dict[str, str] = {}
    roles = [("data.label", data.label), *(("data.sensitive", name) for name in data.sensitive)]
    for key, name in [*roles, ("data.weight", data.weight), ("data.control", data.control), ("model.base", base)]:
        if name:
            table.require(name, key, beside)
            if name_key(name) in seen:
                raise InputError(f"{name!r} is named twice: in {seen[name_key(name)]} and in {key}.")
            seen[name_key(name)] = key
    training = table.without_files(_test_files(raw))
    for key in ("site", "unit", "time"):
        if name := getattr(data, key):
            training.require(name, f"data.{key}", list(table.names.values()))
            if seen.get(name_key(name)) == "data.label":
                raise InputError(f"{name!r} is named twice: in data.label and in data.{key}.")
    dropped = set(map(name_key, data.drop))
    for key in {first for file in table.files for first in file.namesakes.values()} - dropped:
        if all(key in file.keys for file in table.files):
            table.require(table.names[key], "it stands twice", [*beside, *data.drop])
