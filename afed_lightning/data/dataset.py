"""What the data layer hands to training: encoded rows, and which site holds which."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

if TYPE_CHECKING:
    from afed_lightning.data.schema import Schema

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")

#: Sends this process's message to all the others, and returns every process's message in rank order.
Gather = Callable[[Any], list[Any]]


class Features(Protocol):
    """Rows kept compact, and expanded only when asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        """A new array for these row numbers: float32 [rows, width], or uint8 [rows, size, size, 3]."""


@dataclass
class Dataset:
    schema: "Schema"
    features: Features
    #: 0 or 1 for each row of `features`.
    label: np.ndarray
    #: An index into `schema.groups`. A row with no group has `len(schema.groups)`.
    group: np.ndarray
    #: Row numbers by split, for the sites that this process holds.
    held: dict[str, dict[Split, np.ndarray]]
    #: Every site of the federation, held here or not, in an order that all processes share.
    sites: list[str]
    #: Rows by [site, split, group, label]. The last group is the rows that have none.
    counts: np.ndarray
    #: Changes when any site's rows or splits do; equal on all processes.
    digest: str
    #: Sentences on what the user should know: rows left out, a site that lacks a group, a leaking column.
    warnings: list[str]
