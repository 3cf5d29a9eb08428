"""Giving every row its site and its split."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from afed_lightning.config import Config, DataConfig
from afed_lightning.data import limits
from afed_lightning.data.census import Census
from afed_lightning.data.columns.quantities import settle_quantity
from afed_lightning.data.placement import draws, partition, splits
from afed_lightning.data.placement.rows import OPEN, TEST, TRAIN, VALIDATION, Rows, by_value
from afed_lightning.data.spelling import commonest, listing, name_key, value_key
from afed_lightning.errors import InputError


@dataclass
class Placement:
    """Fills in `rows.site` and `rows.split`, and leaves out the rows that have no place."""

    rows: Rows
    census: Census
    config: Config
    data: DataConfig
    groups: int
    #: Every site's name, in the order that `rows.site` counts them.
    names: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def place(self, *, named: bool, copies: np.ndarray | None) -> None:
        """`named` says that the data has sites of its own. `copies` is equal for pictures that are."""
        if named:
            self._read_sites()
        unit = self._units(copies)
        self._split(unit)
        if named:
            self._keep_sites_that_train()
            self._adopt_loose_rows()
        else:
            self._simulate(unit)

    def _read_sites(self) -> None:
        """Take sites from the site column, or else from file names. A test file may have neither."""
        rows, table = self.rows, self.rows.table
        if self.data.site:
            column = table[self.data.site]
            limits.check(len(column.distinct), 2 * limits.SITES, "values", repr(column.name), "Is it the site?")
            texts, codes = column.text.to_pylist(), column.codes
            says = np.array([name_key(self.data.site) in file.keys for file in table.files])[table.origin]
        else:
            texts, codes = [file.site or "" for file in table.files], table.origin
            says = np.array([file.site is not None for file in table.files])[table.origin]
        # A file's name is taken as it is: 01.csv and 1.csv are two sites.
        keys = [value_key(text) for text in texts] if self.data.site else texts
        spellings: Counter[tuple[str, str]] = Counter()
        for key, text, count in zip(keys, texts, np.bincount(codes[rows.speaks]).tolist(), strict=False):
            spellings[key, text] += count if key else 0
        sites = commonest(+self.census.total(spellings))
        limits.check(len(sites), limits.SITES, "sites", "The data", "Merge the smallest.")

        index = {key: number for number, key in enumerate(sites)}
        rows.site = np.array([index.get(key, OPEN) for key in keys], np.int64)[codes]
        self.names = list(sites.values())
        self.warnings += rows.leave_out(says & (rows.site == OPEN), "no site", self.census)

    def _units(self, copies: np.ndarray | None) -> np.ndarray | None:
        """A random number for each row, which the rows of one unit share."""
        if not self.data.unit:
            return (
                None
                if copies is None
                else draws.hashes(self.config.seed, copies.astype(str).tolist())[self.rows.picture]
            )
        column = self.rows.table[self.data.unit]
        unit = draws.hashes(self.config.seed, column.keys)[column.codes]
        # A row with no id is a unit of its own.
        alone = np.flatnonzero(column.lookup(lambda key: not key))
        for site, own in zip(["", *self.names], by_value(self.rows.site[alone] + 1, len(self.names) + 1), strict=True):
            if len(own):
                unit[alone[own]] = draws.generator(self.config.seed, "unit", site).integers(2**63, size=len(own))
        return unit

    def _split(self, unit: np.ndarray | None) -> None:
        rows, data = self.rows, self.data
        given = self.census.add(np.bincount(rows.split + 1, minlength=4))[1:] > 0
        shares = (
            0 if given[VALIDATION] else data.validation,
            0 if given[TEST] or data.test_path else data.test,
        )
        if data.time:
            time = settle_quantity(rows.table[data.time], rows.speaks, self.census, data)
            if time is None:
                raise InputError(f"data.time names {data.time!r}, which holds neither dates nor numbers.")
            splits.split_by_site(rows, self.names, shares, self.config.seed, time.values)
        elif unit is None:
            splits.split_by_site(rows, self.names, shares, self.config.seed)
        else:
            splits.split_by_unit(rows, unit, shares, self.census)

    def _trained(self) -> np.ndarray:
        """Training rows by [site, cell]."""
        rows, cells = self.rows, 2 * (self.groups + 1)
        index = (rows.site * cells + rows.cell)[rows.speaks & (rows.split == TRAIN)]
        return self.census.add(np.bincount(index, minlength=len(self.names) * cells)).reshape(-1, cells)

    def _keep_sites_that_train(self) -> None:
        trains = self._trained().any(axis=1)
        if not trains.any():
            raise InputError(" ".join(["No rows are left to train on.", *self.warnings]))
        idle = np.flatnonzero(~trains)
        reason = f"no training rows at their site: {listing(self.names[i] for i in idle)}"
        self.warnings += self.rows.leave_out(np.isin(self.rows.site, idle), reason, self.census)
        self.rows.site = np.append(np.cumsum(trains) - 1, OPEN)[self.rows.site]
        self.names = [self.names[i] for i in np.flatnonzero(trains)]

    def _adopt_loose_rows(self) -> None:
        """Deal out test rows that name no site. Each process keeps those of the sites that it holds."""
        rows = self.rows
        sizes = np.bincount(rows.site[rows.site != OPEN], minlength=len(self.names))
        spoken = self.census.claim({f"the site {self.names[i]!r}": str(sizes[i]) for i in np.flatnonzero(sizes)})
        loose = rows.site == OPEN
        rows.site[loose] = partition.follow(self._trained(), rows.cell[loose], self._random("held out"))
        rows.speaks = np.array([f"the site {name!r}" in spoken for name in self.names])[rows.site]
        rows.keep(sizes[rows.site] > 0)

    def _simulate(self, unit: np.ndarray | None) -> None:
        rows, settings = self.rows, self.config.partition
        train = rows.split == TRAIN
        if settings.by != "identity":
            rows.site[train] = partition.deal(
                settings, rows.group[train], rows.label[train], self.groups, self._random("train")
            )
        elif unit is None or not self.data.unit:
            raise InputError(
                "partition.by identity needs data.unit: the column that says whose each row is. "
                "CelebA has it in identity_CelebA.txt."
            )
        else:
            rows.site[train] = partition.deal_units(settings, unit[train])
        self.names = [f"client {number + 1}" for number in range(rows.site.max() + 1)]
        trained = self._trained()
        for split in (VALIDATION, TEST):
            held = rows.split == split
            if settings.by == "identity" and unit is not None:
                rows.site[held] = partition.deal_units(settings, unit[held], len(self.names))
            else:
                rows.site[held] = partition.follow(trained, rows.cell[held], self._random(f"held out {split}"))

    def _random(self, purpose: str) -> np.random.Generator:
        return draws.generator(self.config.seed, "partition", purpose)
