"""All the state of a run between two rounds."""

from dataclasses import dataclass
from typing import Any

from afed_lightning.learners.neural.networks import Tensors


@dataclass
class Snapshot:
    round: int
    #: By owner: the server's `weights` and optimizer `moments`, the `method`'s state, and simulated `sites`' own.
    tensors: dict[str, Tensors]
    history: list[dict[str, Any]]
    dropped: list[dict[str, Any]]
    data_digest: str
    #: The settled columns, and the config's dotted keys. Format 1 stored neither.
    schema: dict[str, Any] | None = None
    keys: dict[str, Any] | None = None
