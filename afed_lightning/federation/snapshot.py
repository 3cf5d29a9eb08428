"""All the state of a run between two rounds."""

from dataclasses import dataclass
from typing import Any

from afed_lightning.models.networks import Tensors


@dataclass
class Snapshot:
    round: int
    #: By owner: the server's `weights` and optimizer `moments`, the `method`'s state, and the `sites`' own.
    tensors: dict[str, Tensors]
    history: list[dict[str, Any]]
    dropped: list[dict[str, Any]]
    data_digest: str
