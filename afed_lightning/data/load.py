"""From a config to a `Dataset`: read, settle the label and the groups, place the rows, encode them."""

import hashlib
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from afed_lightning.config import Config, DataConfig
from afed_lightning.data import limits
from afed_lightning.data.cache import cache_folder
from afed_lightning.data.census import Census
from afed_lightning.data.columns.checks import check_columns, check_counts
from afed_lightning.data.columns.encoding import TableFeatures, width_of
from afed_lightning.data.columns.groups import settle_groups
from afed_lightning.data.columns.inference import Inference
from afed_lightning.data.columns.label import MISSING, settle_label
from afed_lightning.data.columns.schema import Pictures, Schema
from afed_lightning.data.dataset import SPLITS, Dataset, Gather
from afed_lightning.data.pictures import store
from afed_lightning.data.pictures.albums import Album, base_name
from afed_lightning.data.pictures.store import PictureFeatures, Progress
from afed_lightning.data.placement import draws
from afed_lightning.data.placement.rows import OPEN, TEST, Rows, by_value
from afed_lightning.data.placement.sites import Placement
from afed_lightning.data.readers.typed import FRAME, with_digest
from afed_lightning.data.source import Source
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.errors import InputError


@dataclass
class Account:
    """What became of the files and their columns, for `afed data`."""

    files: list[str] = field(default_factory=list)
    rows_read: int = 0
    #: What each column that is no input is for, or why it is left out.
    roles: dict[str, str] = field(default_factory=dict)
    #: Training rows with no value, by input.
    missing: dict[str, int] = field(default_factory=dict)


def load_dataset(
    config: Config,
    frame: pd.DataFrame | None = None,
    gather: Gather | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Read and prepare the data. With `gather`, all processes call this; each may hold only some sites."""
    census = Census(gather)
    with census.failing_together():
        source = _read(config, frame)
        if gather and source.table.files[0].name == FRAME:
            source.table = with_digest(source.table)
        return _Preparation(source, config, census, progress).run()


def survey(config: Config, progress: Progress | None = None) -> tuple[Dataset, Account]:
    """The data set as training would get it, except that no picture is decoded, and how it came about."""
    preparation = _Preparation(_read(config, None), config, Census(), progress, decode=False)
    return preparation.run(), preparation.account


def _read(config: Config, frame: pd.DataFrame | None) -> Source:
    data = config.data
    if frame is not None and data.name not in ("table", "images"):
        raise InputError(f"A DataFrame was given, so data.name must be table or images, not {data.name}.")
    module = import_module(f"afed_lightning.data.sets.{data.name}")
    source: Source = module.read(data, config.seed) if frame is None else module.read(data, config.seed, frame)
    return source


class _Preparation:
    def __init__(
        self, source: Source, config: Config, census: Census, progress: Progress | None, decode: bool = True
    ) -> None:
        self.source, self.config, self.census = source, config, census
        self.progress, self.decode = progress, decode
        self.data: DataConfig = source.data
        self.account = Account([file.name for file in source.table.files], len(source.table))
        self.warnings: list[str] = []

    def run(self) -> Dataset:
        data, census = self.data, self.census
        columns = check_columns(self.source, census)
        rows = self._claim_rows()

        outcome = settle_label(str(data.label), rows.table[str(data.label)], rows.speaks, census, data.positive)
        rows.label = outcome.read(rows.table[outcome.column])
        self.warnings += rows.leave_out(rows.label == MISSING, "no label", census)
        grouping = settle_groups(rows.table, rows.speaks, census, data)
        rows.group = grouping.read(rows.table)[0]
        self._exaggerate(rows, len(grouping.names))
        pixels, copies = self._read_pictures(rows, self.source.album) if self.source.album else (None, None)

        placement = Placement(rows, census, self.config, data, len(grouping.names), warnings=self.warnings)
        placement.place(named=bool(data.site) or rows.table.files[0].site is not None, copies=copies)

        schema = Schema(data.name, outcome, grouping, data.site, header=data.columns, sheet=data.sheet)
        features: TableFeatures | PictureFeatures
        if pixels is None or copies is None:
            inference = self._infer(rows, columns)
            schema = replace(schema, inputs=inference.inputs)
            features = TableFeatures(inference.inputs, inference.encoded)
        else:
            schema = replace(schema, pictures=Pictures(str(data.image), data.size))
            features = PictureFeatures(pixels, data.size, rows.picture, copies[rows.picture])
        roles = self._roles()
        self.account.roles |= {name: roles[key] for key, name in columns.items() if key in roles}
        return self._assemble(rows, schema, features, placement.names)

    def _claim_rows(self) -> Rows:
        """Processes on one host read the same files, and only one of them may count each."""
        table, split = self.source.table, self.source.split
        tests = set(table.origin[split == TEST].tolist()) if self.data.test_path else set()
        names = [
            ("data.test_path" if i in tests else "data.path") + (f", site {file.site!r}" if file.site else "")
            for i, file in enumerate(table.files)
        ]
        spoken = self.census.claim({name: file.digest for name, file in zip(names, table.files, strict=True)})
        speaks = np.array([name in spoken for name in names])[table.origin]
        site, label, group = np.full((3, len(table)), OPEN)
        return Rows(table, speaks, split.copy(), site, label, group, np.arange(len(table)))

    def _read_pictures(self, rows: Rows, album: Album) -> tuple[Path, np.ndarray]:
        """The file of decoded pictures, and each one's digest. Leaves out those that cannot be read."""
        names, data = self.source.pictures, self.data
        if self.decode:
            pixels, digests = store.cached(album, names, data.size, cache_folder(data), self.progress)
        else:
            pixels, digests = Path(), store.digests_only(album, names, self.progress)
        broken = digests[rows.picture] == b""
        own = [names[i] for i in rows.picture[broken & rows.speaks]]
        everywhere = sorted(name for answer in self.census.ask(own) for name in answer)
        if not self.census.count(~broken):
            raise InputError(f"None of the pictures can be read. The first is {album.path / everywhere[0]}.")
        reason = f"a picture that cannot be read: {listing(map(base_name, everywhere))}"
        self.warnings += rows.leave_out(broken, reason, self.census)
        return pixels, digests

    def _exaggerate(self, rows: Rows, groups: int) -> None:
        """Thin out the first group's negatives and the others' positives, to widen the label's gap."""
        if not self.data.imbalance:
            return
        chance = np.empty(len(rows))
        for file, own in zip(rows.table.files, by_value(rows.table.origin, len(rows.table.files)), strict=True):
            chance[own] = draws.generator(self.config.seed, "imbalance", file.site or "").random(len(own))
        against = ((rows.group == 0) != (rows.label == 1)) & (rows.group < groups)
        rows.keep(~against | (chance >= self.data.imbalance))

    def _roles(self) -> dict[str, str]:
        """The columns that the settings keep from being inputs, by key."""
        data = self.data
        roles = dict.fromkeys(map(name_key, data.drop), "left out: dropped")
        if not data.sensitive_as_feature:
            roles |= dict.fromkeys(map(name_key, data.sensitive), "sensitive attribute")
        for role in ("unit", "time", "site", "label"):
            if name := getattr(data, role):
                roles[name_key(name)] = role
        return roles

    def _infer(self, rows: Rows, columns: dict[str, str]) -> Inference:
        data, roles = self.data, self._roles()
        codes = set(map(name_key, data.sensitive)) - set(map(name_key, data.cuts))
        inference = Inference(rows, self.census, data, warnings=self.warnings)
        for key, name in columns.items():
            if key not in roles:
                inference.add(name, codes=key in codes)
        for column in inference.inputs:
            rows.table.require(column.name, "other files have it; data.drop leaves it out of all")
        inference.check_notations()
        self.account.roles |= {name: f"left out: {reason}" for name, reason in inference.left_out.items()}
        self.account.missing = inference.missing
        if not inference.inputs:
            reasons = "".join(f" {name!r} is {why}." for name, why in list(self.account.roles.items())[:5])
            raise InputError(f"No column is left to predict from.{reasons}")
        limits.check(width_of(inference.inputs), limits.WIDTH, "inputs", "An encoded row", "Drop some columns.")
        return inference

    def _assemble(
        self, rows: Rows, schema: Schema, features: TableFeatures | PictureFeatures, sites: list[str]
    ) -> Dataset:
        shape = (len(sites), len(SPLITS), len(schema.groups) + 1, 2)
        index = np.ravel_multi_index((rows.site, rows.split, rows.group, rows.label), shape)
        counts = self.census.add(np.bincount(index[rows.speaks], minlength=np.prod(shape))).reshape(shape)

        held, digests = {}, {}
        for site, own in zip(sites, by_value(rows.site, len(sites)), strict=True):
            if len(own):
                held[site] = {split: own[rows.split[own] == number] for number, split in enumerate(SPLITS)}
                if rows.speaks[own[0]]:
                    digests[site] = hashlib.sha256(features.content(own) + index[own].tobytes()).hexdigest()
        digests = self.census.merge(digests)
        content = repr([schema.meaning(), [(site, digests[site]) for site in sites]])
        digest = hashlib.sha256(content.encode()).hexdigest()
        warnings = self.warnings + check_counts(counts, sites, schema, self.data)
        return Dataset(
            schema=schema,
            features=features,
            label=rows.label,
            group=rows.group,
            held=held,
            sites=sites,
            sizes=counts[:, 0].sum((1, 2)),
            totals=counts.sum(0),
            by_site=dict(zip(sites, counts, strict=True)),
            digest=digest,
            warnings=warnings,
        )
