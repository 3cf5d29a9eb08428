"""Giving each of a holder's rows its site and its split."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from afed_lightning.config import Config, DataConfig
from afed_lightning.data import limits
from afed_lightning.data.placement import draws, partition, splits
from afed_lightning.data.placement.rows import (
    IDLE_SITE,
    NO_SITE,
    OPEN,
    TEST,
    TRAIN,
    VALIDATION,
    RowTable,
    by_value,
    tally,
)
from afed_lightning.data.spelling import name_key, value_key
from afed_lightning.errors import InputError


@dataclass
class Placement:
    """Fills in `rows.site` and `rows.split`, and leaves out the rows that have no place."""

    rows: RowTable
    config: Config
    data: DataConfig
    groups: int
    #: For pictures, a digest of each one in the files.
    digests: np.ndarray | None = None
    #: Every site's name, in the order that `rows.site` counts them.
    names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._private = self.config.privacy.epsilon is not None

    def named_sites(self) -> list[str]:
        """The sites that its rows name, in every spelling."""
        texts, keys, codes, _ = self._site_cells()
        used = range(len(texts)) if self._private else np.unique(codes)
        return sorted({texts[code] for code in used if keys[code]})

    def take_sites(self, names: list[str]) -> None:
        _, keys, codes, says = self._site_cells()
        index = {value_key(name) if self.data.site else name: number for number, name in enumerate(names)}
        self.rows.site, self.names = np.array([index.get(key, OPEN) for key in keys], np.int64)[codes], names
        self.rows.leave_out(says & (self.rows.site == OPEN), NO_SITE)

    def _site_cells(self) -> tuple[list[str], list[str], np.ndarray, np.ndarray]:
        """From the site column or the files' names: texts, keys, each row's index, and whether its file has sites."""
        table = self.rows.table
        if not self.data.site:
            # A file's name is taken as it is: 01.csv and 1.csv are two sites.
            texts = [file.site or "" for file in table.files]
            return texts, texts, table.origin, np.array([bool(text) for text in texts])[table.origin]
        column = table[self.data.site]
        limits.check(len(column.distinct), 2 * limits.SITES, "values", repr(column.name), "Is it the site?")
        says = np.array([name_key(self.data.site) in file.keys for file in table.files])[table.origin]
        return column.text.to_pylist(), column.keys, column.codes, says

    def count_units(self) -> np.ndarray:
        unit = self._units()
        assert unit is not None
        free = (self.rows.split == OPEN) & self.rows.counted
        return np.bincount((unit[free] % splits.UNIT_BUCKETS).astype(np.intp), minlength=splits.UNIT_BUCKETS)

    def _units(self) -> np.ndarray | None:
        """A random number for each row, which the rows of one unit share. Copies of a picture are one unit."""
        if not self.data.unit:
            if self.digests is None:
                return None
            return draws.hashes(self.config.seed, self.digests.astype(str).tolist())[self.rows.place]
        column = self.rows.table[self.data.unit]
        unit = draws.hashes(self.config.seed, column.keys)[column.codes]
        # A row with no id is a unit of its own.
        alone = np.flatnonzero(column.lookup(lambda key: not key))
        for site, own in zip(["", *self.names], by_value(self.rows.site[alone] + 1, len(self.names) + 1), strict=True):
            if len(own):
                unit[alone[own]] = draws.generator(self.config.seed, "unit", site).integers(2**63, size=len(own))
        return unit

    def split(self, shares: tuple[float, float], time: np.ndarray | None, unit_counts: np.ndarray | None) -> None:
        """Hold out the (validation, test) shares. If the data names no sites, deal the rows to simulated ones."""
        rows, unit = self.rows, self._units()
        rows.unit = unit if self.data.unit else None
        if self._private:
            self._place_by_chance(shares, draws.row_hashes(self.config.seed, rows.table) if unit is None else unit)
            return
        if unit is None or unit_counts is None:
            splits.split_by_site(rows, self.names, shares, self.config.seed, time)
        else:
            splits.split_by_unit(rows, unit, unit_counts, shares)
        if not self.names:
            self._simulate(unit)

    def _place_by_chance(self, shares: tuple[float, float], draw: np.ndarray) -> None:
        """Under differential privacy, where a row goes may depend on no other row."""
        splits.split_by_chance(self.rows, (draw >> 32) / 2**32, shares)
        self.names = self.names or partition.client_names(self.config.partition.clients)
        self.rows.site = np.where(self.rows.site == OPEN, (draw % len(self.names)).astype(np.int64), self.rows.site)

    def trained(self, among: np.ndarray | bool = True) -> np.ndarray:
        """Training rows by [site, group, label]."""
        rows, shape = self.rows, (len(self.names), self.groups + 1, self.rows.classes)
        own = among & (rows.split == TRAIN)
        return tally((rows.site[own], rows.group[own], rows.label[own]), shape)

    def share_out(self, trained: np.ndarray, own: Collection[str], counted: Collection[str]) -> None:
        """Drop the sites that no holder trains, deal out test rows that name no site, and keep its `own` sites."""
        rows, trains = self.rows, trained.any(axis=(1, 2))
        idle = np.flatnonzero(~trains)
        rows.leave_out(np.isin(rows.site, idle), IDLE_SITE, [self.names[i] for i in idle])
        rows.site = np.append(np.cumsum(trains) - 1, OPEN)[rows.site]
        self.names = [self.names[i] for i in np.flatnonzero(trains)]
        if (loose := rows.site == OPEN).any():
            rows.site[loose] = partition.follow(trained[trains], rows.cell[loose], self._random("held out"))
        rows.counted = np.array([name in counted for name in self.names])[rows.site]
        rows.keep(np.array([name in own for name in self.names])[rows.site])

    def _simulate(self, unit: np.ndarray | None) -> None:
        rows, settings = self.rows, self.config.partition
        train = rows.split == TRAIN
        if settings.by != "identity":
            shape = (self.groups + 1, rows.classes)
            rows.site[train] = partition.deal(settings, rows.cell[train], shape, self._random("train"))
        elif unit is None or not self.data.unit:
            raise InputError(
                "partition.by identity needs data.unit: the column that says whose each row is. "
                "CelebA has it in identity_CelebA.txt."
            )
        else:
            rows.site[train] = partition.deal_units(settings, unit[train])
        self.names = partition.client_names(rows.site.max() + 1)
        trained = self.trained()
        for split in (VALIDATION, TEST):
            held = rows.split == split
            if settings.by == "identity" and unit is not None:
                rows.site[held] = partition.deal_units(settings, unit[held], len(self.names))
            else:
                rows.site[held] = partition.follow(trained, rows.cell[held], self._random(f"held out {split}"))

    def _random(self, purpose: str) -> np.random.Generator:
        return draws.generator(self.config.seed, "partition", purpose)
