"""What a data set hands over to be prepared: its cells, and what it already knows about them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Table

if TYPE_CHECKING:
    from afed_lightning.data.pictures.albums import Album


@dataclass
class Source:
    table: Table
    #: For each row, the split that the data set itself puts it in, or `OPEN`.
    split: np.ndarray
    #: The user's settings, completed with the data set's own.
    data: DataConfig
    #: Where the files named in the column `data.image` are.
    album: "Album | None" = None


def with_defaults(data: DataConfig, **defaults: Any) -> DataConfig:
    """A known set's choices, for the keys that the user left open."""
    if data.label and name_key(data.label) != name_key(defaults["label"]):
        defaults.pop("positive", None)
    sensitive = {name_key(name) for name in data.sensitive or defaults["sensitive"]}
    sensitive -= {name_key(name) for name in (*data.groups, *data.cuts)}
    groups = {
        name: parts for name, parts in defaults.pop("groups", {}).items() if name_key(name) in sensitive
    }
    chosen = {key: getattr(data, key) or value for key, value in defaults.items()}
    chosen["drop"] = [*defaults.get("drop", []), *data.drop]
    return replace(data, **chosen, groups=groups | data.groups)
