"""What a data set hands over to be prepared: its cells, and what it already knows about them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import Container
from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Table

WHITE_OR_NOT = {"race": {"white": ["White"], "non-white": []}}


@dataclass(frozen=True)
class InMemory:
    """What a Python caller gave as objects, which a config cannot hold.

    Args:
        rows: In place of `data.path`: a DataFrame, or a dict of them by site.
        test: In place of `data.test_path`, likewise.
        partition: In place of `partition.by`: takes a DataFrame of all rows, and returns a site's name for each.
    """

    rows: Any = None
    test: Any = None
    partition: Callable[[Any], Any] | None = None


#: Rows in place of `data.path`.
Frames: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame] | InMemory | None


@dataclass
class RawData:
    """A data set's cells, as they were read."""

    table: Table
    #: For each row, the split that the data set itself puts it in, or `OPEN`.
    split: np.ndarray
    #: The user's settings, completed with the data set's own.
    data: DataConfig
    #: For images: where they are, and each row's name there.
    container: Container | None = None
    pictures: list[str] = field(default_factory=list)
    #: Which of the table's files are from `data.test_path`.
    test_files: set[int] = field(default_factory=set)


def with_defaults(data: DataConfig, **defaults: Any) -> DataConfig:
    """A known set's choices, for the keys that the user left open."""
    if data.label and name_key(data.label) != name_key(defaults["label"]):
        defaults.pop("positive", None)
    sensitive = {name_key(name) for name in data.sensitive or defaults["sensitive"]}
    sensitive -= {name_key(name) for name in (*data.groups, *data.cuts)}
    groups = {name: parts for name, parts in defaults.pop("groups", {}).items() if name_key(name) in sensitive}
    chosen = {key: getattr(data, key) or value for key, value in defaults.items()}
    chosen["drop"] = [*defaults.get("drop", []), *data.drop]
    return replace(data, **chosen, groups=groups | data.groups)
