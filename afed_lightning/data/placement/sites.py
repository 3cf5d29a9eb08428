"""Giving each of a worker's rows its site and its split."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from afed_lightning.config import Config, DataConfig
from afed_lightning.data import limits
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.placement import partition, splits
from afed_lightning.data.placement.rows import OPEN, TEST, TRAIN, UNIT_BUCKETS, VALIDATION, RowTable, by_value
from afed_lightning.data.spelling import listing, value_key
from afed_lightning.errors import InputError, nearest
from afed_lightning.federation.arguments import Array, BadRequest, Like
from afed_lightning.federation.requests import Response


class Placement:
    """Handles the requests that fill in `rows.site` and `rows.split`, and leaves out the rows that have no place."""

    name: str
    config: Config
    private: bool
    data: DataConfig
    rows: RowTable
    #: For images, a digest of each one in the files.
    digests: np.ndarray | None = None

    def name_sites(self) -> Response:
        """The sites that its rows name, in every spelling."""
        texts, keys, codes, has_sites = self._site_cells()
        used = range(len(texts)) if self.private else np.unique(codes)
        names = {texts[code] for code in used if keys[code]}
        if not (self.private or self.data.as_format or has_sites.all()):
            names.add(partition.TEST_SET)
        return {"sites": {self.name: sorted(names)}}

    def adopt_sites(self, names: list[str]) -> None:
        _, keys, codes, has_sites = self._site_cells()
        index = {value_key(name) if self.data.site else name: number for number, name in enumerate(names)}
        self.rows.site, self.rows.sites = np.array([index.get(key, OPEN) for key in keys], np.int64)[codes], names
        self.rows.site[~has_sites] = index.get(partition.TEST_SET, OPEN)
        self.rows.leave_out(has_sites & (self.rows.site == OPEN), "site")

    def _site_cells(self) -> tuple[list[str], list[str], np.ndarray, np.ndarray]:
        """From the site column or the files' names: texts, keys, each row's index, and whether its file has sites."""
        table = self.rows.table
        if not self.data.site:
            # A file's name is taken as it is: 01.csv and 1.csv are two sites.
            texts = [file.site or "" for file in table.files]
            return texts, texts, table.origin, np.array([bool(text) for text in texts])[table.origin]
        column = table[self.data.site]
        limits.check(len(column.distinct), 2 * limits.SITES, "values", repr(column.name), "Is it the site?")
        return column.text.to_pylist(), column.keys, column.codes, table.rows_with(self.data.site)

    def count_units(self) -> Response:
        unit = self._units()
        assert unit is not None
        buckets = unit[(self.rows.split == OPEN) & self.rows.counted] % UNIT_BUCKETS
        return {"counts": np.bincount(buckets.astype(np.intp), minlength=UNIT_BUCKETS)}

    def admit_count_units(self) -> None:
        data = self.config.data
        if self.private or not (data.unit_split == "counts" if data.unit else data.kind == "images" and data.as_format):
            raise BadRequest("This job splits each unit by its own hash, so no hash leaves the site.")

    def _units(self) -> np.ndarray | None:
        """A random number for each row, which the rows of one unit share. Copies of an image are one unit."""
        rows, seed = self.rows, self.config.seed
        if not self.data.unit:
            return None if self.digests is None else splits.hashes(seed, self.digests.astype(str).tolist())[rows.place]
        column = rows.table[self.data.unit]
        unit = splits.hashes(seed, column.keys)[column.codes]
        # A row with no id is a unit of its own.
        alone = np.flatnonzero(column.lookup(lambda key: not key))
        by_counts = self.data.unit_split == "counts"
        if len(alone) and (self.private or not by_counts):
            # Format 2 drew these from the lower half, which under privacy are training rows. They stay so.
            unit[alone] = splits.row_hashes(seed, rows.table)[alone] >> np.uint64(by_counts)
            return unit
        for site, members in zip(["", *rows.sites], by_value(rows.site[alone] + 1, len(rows.sites) + 1), strict=True):
            if len(members):
                unit[alone[members]] = splits.generator(seed, "unit", site).integers(2**63, size=len(members))
        return unit

    def split_rows(
        self,
        time: Annotated[dict[str, Any], Like(Notation)] | None,
        unit_counts: Annotated[np.ndarray, Array(int, UNIT_BUCKETS, low=0)] | None,
    ) -> None:
        """Hold out rows for validation and testing. If the data names no sites, deal the rows to simulated ones."""
        rows, data, seed, unit = self.rows, self.data, self.config.seed, self._units()
        rows.unit = unit if data.unit else None
        if self.private:
            # Where a row goes may depend on no other row.
            unit = splits.row_hashes(seed, rows.table) if unit is None else unit
            rows.sites = rows.sites or partition.client_names(self.config.partition.clients)
            rows.site = np.where(rows.site == OPEN, (unit % len(rows.sites)).astype(np.int64), rows.site)
        if data.test_site:
            if not rows.sites:
                self._simulate()
            rows.split[rows.site == self._site_number(data.test_site)] = TEST
        if unit is None or (time and not self.private):
            splits.split_by_site(rows, data, seed, Notation(**time).read(rows.table[str(data.time)]) if time else None)
        elif unit_counts is None:
            splits.split_by_hash(rows, data, unit)
        else:
            splits.split_by_counts(rows, data, unit, unit_counts)
        if not rows.sites:
            self._simulate()

    def admit_split_rows(self, time: dict[str, Any] | None, unit_counts: np.ndarray | None) -> None:
        if (time is None) != (self.config.data.time is None) or self.config.data.test_site:
            raise BadRequest("The job holds out its rows in another way.")
        if unit_counts is not None:
            self.admit_count_units()

    def _site_number(self, name: str) -> int:
        sites = self.rows.sites
        keys = [value_key(site) for site in sites]
        if value_key(name) not in keys:
            hint = nearest(name, sites) or f" The sites are {listing(sites, 12)}."
            raise InputError(f"data.test_site names {name!r}, which is no site.{hint}")
        return sites.index(name) if name in sites else keys.index(value_key(name))

    def count_sites(self) -> Response:
        rows = self.rows
        held = np.bincount(rows.site[rows.site != OPEN], minlength=len(rows.sites))
        return {"trained": rows.tally(rows.site, len(rows.sites), rows.training), "held": {self.name: held}}

    def share_out(
        self, trained: np.ndarray, kept: list[bool], held: Mapping[str, list[int]], counted: Mapping[str, list[int]]
    ) -> None:
        """Deal out test rows that name no site, keep the sites that it `held`, and drop those that are not `kept`."""
        rows, trains = self.rows, trained.any(axis=(1, 2))
        idle = np.flatnonzero(np.logical_not(kept))
        rows.leave_out(np.isin(rows.site, idle), "idle", [rows.sites[i] for i in idle])
        if (loose := rows.site == OPEN).any():
            dealt = partition.follow(trained[trains], rows.cell[loose], self._random("held out"))
            rows.site[loose] = np.flatnonzero(trains)[dealt]
        rows.counted = np.isin(rows.site, counted[self.name])
        rows.keep(np.isin(rows.site, held[self.name]))
        rows.site, rows.sites = (np.cumsum(kept) - 1)[rows.site], [rows.sites[i] for i in np.flatnonzero(kept)]

    def _simulate(self) -> None:
        rows, settings = self.rows, self.config.partition
        train, unit = rows.split <= TRAIN, rows.unit if settings.by == "identity" else None
        if unit is not None:
            rows.site[train] = partition.deal_units(settings, unit[train])
        elif settings.by == "identity":
            raise InputError(
                "partition.by identity needs data.unit: the column that says whose each row is. "
                "CelebA has it in identity_CelebA.txt."
            )
        else:
            shape = (rows.groups + 1, rows.classes)
            rows.site[train] = partition.deal(settings, rows.cell[train], shape, self._random("train"))
        rows.sites = partition.client_names(rows.site.max() + 1)
        trained = rows.tally(rows.site, len(rows.sites), train)
        for split in (VALIDATION, TEST):
            held = rows.split == split
            if unit is None:
                rows.site[held] = partition.follow(trained, rows.cell[held], self._random(f"held out {split}"))
            else:
                rows.site[held] = partition.deal_units(settings, unit[held], len(rows.sites))

    def _random(self, purpose: str) -> np.random.Generator:
        return splits.generator(self.config.seed, "partition", purpose)
