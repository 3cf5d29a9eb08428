"""The server's side of settling the columns: a link, the settings, and what there is to warn of."""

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

#: Hundredths of the survey's privacy budget, by question and by whether it is on the inputs' training rows.
#: Questions on all rows may come twice, for the label and for the groups, and the intervals are counted three times.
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

    def __post_init__(self) -> None:
        for key, reason in _NOT_UNDER_PRIVACY.items():
            if self.private and getattr(self.data, key):
                raise InputError(f"data.{key} cannot be used with privacy.epsilon: {reason}. Remove one of the two.")

    @property
    def hidden_by_noise(self) -> str:
        """To follow a message that something was not found."""
        return " privacy.epsilon may be too small for so few rows: raise it, or add rows." * self.private

    def request(self, request: Request, **arguments: Any) -> Response:
        return self.transport.request(request, arguments)

    def broadcast(self, broadcast: Request, **arguments: Any) -> None:
        self.transport.broadcast(broadcast, arguments)

    def sum(self, request: Request, **arguments: Any) -> tuple[Any, float]:
        """A question's only field, and the deviation of its noise."""
        (name,) = request.fields
        if self.private:
            arguments["share"] = SCHEMA_SHARE * _SHARES[request, arguments.get("training", False)] / 100
        return self.transport.request(request, arguments)[name], self.transport.noise(request, arguments)[name]


def denoised(counts: np.ndarray, noise: float, deviations: float = 4) -> np.ndarray:
    """With zero for each count that noise alone could have made."""
    return np.where(counts > deviations * noise, counts, 0)
