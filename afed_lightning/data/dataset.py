"""What the data layer hands to training: a profile for the server, and encoded rows for the sites."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

if TYPE_CHECKING:
    from afed_lightning.data.columns.schema import Schema

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


class Features(Protocol):
    """Rows kept compact, and expanded only when asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        """A new array for these row numbers: float32 [rows, width], or uint8 [rows, size, size, 3]."""


@dataclass(kw_only=True)
class DataProfile:
    """All that the server knows of the data. It holds no row."""

    schema: "Schema"
    #: Every site of the federation, in an order that does not depend on who holds it.
    sites: list[str]
    #: Training rows by site. A site that has only test rows has 0.
    sizes: np.ndarray
    #: All sites' rows by [split, group, label]. The last group is the rows that have none.
    totals: np.ndarray
    #: The same for each site that shares them, as every simulated site does.
    by_site: dict[str, np.ndarray]
    #: Changes when the schema does, or the rows or splits of a site that shares its own digest.
    digest: str
    #: Sentences on what the user should know: rows left out, a site that lacks a group, a leaking column.
    warnings: list[str] = field(default_factory=list)
    #: What each column that is no input is for, or why it is left out.
    roles: dict[str, str] = field(default_factory=dict)
    #: The requests that inferring the schema took.
    exchanges: int = 0
    #: Under differential privacy, the standard deviation of the noise on each of `totals`.
    noise: float = 0

    @cached_property
    def counts(self) -> np.ndarray:
        """Rows by [site, split, group, label]. Unless all sites share theirs, each is taken to have the overall mix."""
        if self.by_site.keys() == set(self.sites):
            return np.stack([self.by_site[site] for site in self.sites])
        return np.multiply.outer(self.sizes / self.sizes.sum(), self.totals)


@dataclass(kw_only=True)
class LocalDataset:
    """The encoded rows of the sites that one process holds."""

    schema: "Schema"
    features: Features
    #: For each row of `features`, an index into `schema.classes`.
    label: np.ndarray
    #: An index into `schema.groups`. A row with no group has `len(schema.groups)`.
    group: np.ndarray
    #: A random uint64 for each row, which the rows of one unit share. None if every row stands alone.
    unit: np.ndarray | None = None
    #: Under `data.weight`, each row's weight. The training rows of all sites have a mean of 1.
    weights: np.ndarray | None = None
    #: Under `data.control`, an index into `schema.control.parts`. A missing or rare value has `len(parts)`.
    strata: np.ndarray | None = None
    #: Row numbers by site and split.
    held: dict[str, dict[Split, np.ndarray]]


@dataclass(kw_only=True)
class Dataset(DataProfile, LocalDataset):
    """Both halves, for a process that holds every site."""

    @property
    def profile(self) -> DataProfile:
        """The server's half alone."""
        return DataProfile(**{key.name: getattr(self, key.name) for key in fields(DataProfile)})
