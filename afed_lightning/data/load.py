"""From a config to a `Dataset`: read, settle the label and the groups, place the rows, encode them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
import pandas as pd

from afed_lightning.config import Config, DataConfig
from afed_lightning.data import draws, limits
from afed_lightning.data.census import Census
from afed_lightning.data.checks import check_columns, check_counts
from afed_lightning.data.dataset import SPLITS, Dataset, Gather
from afed_lightning.data.encoding import TableFeatures, width_of
from afed_lightning.data.groups import settle_groups
from afed_lightning.data.inference import Inference
from afed_lightning.data.label import MISSING, settle_label
from afed_lightning.data.readers.typed import FRAME, with_digest
from afed_lightning.data.rows import OPEN, TEST, Rows, by_value
from afed_lightning.data.schema import Schema
from afed_lightning.data.sites import Placement
from afed_lightning.data.source import Source
from afed_lightning.data.spelling import counted, listing, name_key
from afed_lightning.errors import InputError

#: Told what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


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
    """Read and prepare the data. With `gather`, every process calls this, and each may hold only some sites."""
    census = Census(gather)
    with census.failing_together():
        source = _read(config, frame)
        if gather and source.table.files[0].name == FRAME and len(source.table.files) == 1:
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
    source: Source = (
        module.read(data, config.seed) if frame is None else module.read(data, config.seed, frame)
    )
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

        outcome = settle_label(rows.table[str(data.label)], rows.speaks, census, data.positive)
        rows.label = outcome.read(rows.table[outcome.column])
        self._leave_out(rows, rows.label == MISSING, "no label")
        grouping = settle_groups(rows.table, rows.speaks, census, data)
        rows.group = grouping.read(rows.table)[0]
        self._exaggerate(rows, len(grouping.names))

        placement = Placement(rows, census, self.config, data, len(grouping.names), warnings=self.warnings)
        placement.place(named=bool(data.site) or rows.table.files[0].site is not None, copies=None)

        inference = self._infer(rows, columns)
        schema = Schema(
            data.name, outcome, grouping, data.site, inference.inputs, None, data.columns, data.sheet
        )
        return self._assemble(
            rows, schema, TableFeatures(inference.inputs, inference.encoded), placement.names
        )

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

    def _leave_out(self, rows: Rows, mask: np.ndarray, reason: str) -> None:
        if count := self.census.add(np.sum(mask & rows.speaks)):
            self.warnings.append(f"Left out {counted(count, 'row')} with {reason}.")
        rows.keep(~mask)

    def _exaggerate(self, rows: Rows, groups: int) -> None:
        """Thin out the first group's negatives and the other groups' positives, which widens the label's gap."""
        if not self.data.imbalance:
            return
        chance = np.empty(len(rows))
        for file, own in zip(
            rows.table.files, by_value(rows.table.origin, len(rows.table.files)), strict=True
        ):
            chance[own] = draws.generator(self.config.seed, "imbalance", file.site or "").random(len(own))
        against = ((rows.group == 0) != (rows.label == 1)) & (rows.group < groups)
        rows.keep(~against | (chance >= self.data.imbalance))

    def _infer(self, rows: Rows, columns: dict[str, str]) -> Inference:
        data = self.data
        roles = dict.fromkeys(map(name_key, data.drop), "left out: in data.drop")
        if not data.sensitive_as_feature:
            roles |= dict.fromkeys(map(name_key, data.sensitive), "sensitive attribute")
        for role, name in (
            ("unit", data.unit),
            ("time", data.time),
            ("site", data.site),
            ("label", data.label),
        ):
            if name:
                roles[name_key(name)] = role
        codes = set(map(name_key, data.sensitive)) - set(map(name_key, data.cuts))

        inference = Inference(rows, self.census, data, warnings=self.warnings)
        for key, name in columns.items():
            if key in roles:
                self.account.roles[name] = roles[key]
            else:
                inference.add(name, codes=key in codes)
        inference.check_notations()
        self.account.roles |= {name: f"left out: {reason}" for name, reason in inference.left_out.items()}
        self.account.missing = inference.missing
        if not inference.inputs:
            reasons = listing(f"{name} ({role})" for name, role in self.account.roles.items())
            raise InputError(f"No column is left to predict from: {reasons}.")
        limits.check(
            width_of(inference.inputs), limits.WIDTH, "inputs", "An encoded row", "Drop some columns."
        )
        return inference

    def _assemble(self, rows: Rows, schema: Schema, features: TableFeatures, sites: list[str]) -> Dataset:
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
        content = json.dumps([schema.to_json(), [(site, digests[site]) for site in sites]])
        digest = hashlib.sha256(content.encode()).hexdigest()
        warnings = self.warnings + check_counts(counts, sites, schema, self.data)
        return Dataset(schema, features, rows.label, rows.group, held, sites, counts, digest, warnings)
