"""What the server's steps of schema inference share: the transport, the settings and the warnings so far."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.config.privacy import SCHEMA_SHARE
from afed_lightning.data import requests
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Request, Response
from afed_lightning.federation.transport import Transport

#: The most values that one sum should hold, over all columns. A secure sum of this many takes about a second.
MOST_VALUES = 2**20

#: Hundredths of schema inference's privacy budget, by request and by whether it is on the inputs' training rows.
#: Requests on all rows may come twice, for the label and for the groups, and the intervals are counted three times.
_SHARES = {
    (requests.COUNT_VALUES, False): 1,
    (requests.DESCRIBE_CELLS, False): 1,
    (requests.COUNT_HASHES, False): 3,
    (requests.SPELL_VALUES, False): 6,
    (requests.COUNT_GROUPS, False): 2,
    (requests.COUNT_ROWS, False): 8,
    (requests.COUNT_DEPTHS, False): 5,
    (requests.SUM_FEATURES, False): 60,
    (requests.DESCRIBE_CELLS, True): 3,
    (requests.COUNT_HASHES, True): 10,
    (requests.SPELL_VALUES, True): 26,
    (requests.COUNT_INTERVALS, False): 10,
}
_NOT_UNDER_PRIVACY = {
    "weight": "the noise is sized for rows that count once each, and would not hide a heavy row",
    "control": "the noise would drown the counts of each group within each stratum",
}


@dataclass
class SchemaContext:
    transport: Transport
    data: DataConfig
    #: Under differential privacy, only bounded sums may be asked for, and they are noisy.
    private: bool = False
    warnings: list[str] = field(default_factory=list)
    #: The share of the job's privacy budget that the hundredths above divide.
    share: float = SCHEMA_SHARE
    #: By column, what `values.prefetch` has counted already.
    known: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.private:
            check_private(self.data)

    @property
    def hidden_by_noise(self) -> str:
        """To follow a message that something was not found."""
        return " privacy.epsilon may be too small for so few rows: raise it, or add rows." if self.private else ""

    def request(self, request: Request, **arguments: Any) -> Response:
        return self.transport.request(request, arguments)

    def broadcast(self, broadcast: Request, **arguments: Any) -> None:
        self.transport.broadcast(broadcast, arguments)

    def sum(self, request: Request, **arguments: Any) -> tuple[Any, float]:
        """A request's only field, and the deviation of its noise."""
        (name,) = request.fields
        if self.private:
            arguments["share"] = self.share * _SHARES[request, arguments.get("training", False)] / 100
        return self.transport.request(request, arguments)[name], self.transport.noise(request, arguments)[name]


def check_private(data: DataConfig) -> None:
    """Refuse the settings that differential privacy does not cover."""
    for key, reason in _NOT_UNDER_PRIVACY.items():
        if getattr(data, key):
            raise InputError(f"data.{key} cannot be used with privacy.epsilon: {reason}. Remove one of the two.")


def denoised(counts: np.ndarray, noise: float, deviations: float = 4) -> np.ndarray:
    """With zero for each count that noise alone could have made."""
    return np.where(counts > deviations * noise, counts, 0)
