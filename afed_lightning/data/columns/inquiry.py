"""The server's side of settling the columns: a link, the settings, and what there is to warn of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from afed_lightning.boundary.link import Link
from afed_lightning.boundary.question import Answer, Question
from afed_lightning.config import DataConfig

#: The most values that one sum should hold, over all columns. A secure sum of this many takes about a second.
MOST_VALUES = 2**20


@dataclass
class Inquiry:
    link: Link
    data: DataConfig
    #: Under differential privacy, only bounded sums may be asked for, and they are noisy.
    private: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def format_1(self) -> bool:
        """Whether every choice must be the one that a run of format 1 made."""
        return self.data.quantiles == "sketch"

    @property
    def hidden_by_noise(self) -> str:
        """To follow a message that something was not found."""
        return " privacy.epsilon may be too small for so few rows: raise it, or add rows." * self.private

    def ask(self, question: Question, **arguments: Any) -> Answer:
        return self.link.ask(question, arguments)

    def tell(self, notice: Question, **arguments: Any) -> None:
        self.link.tell(notice, arguments)

    def sum(self, question: Question, share: float, **arguments: Any) -> tuple[Any, float]:
        """A question's only field, and the deviation of its noise. It spends `share` of the run's privacy budget."""
        (name,) = question.fields
        paid = arguments | {"share": share}
        noise = self.link.noise(question, paid)[name] if self.private else 0.0
        return self.link.ask(question, paid if noise else arguments)[name], noise


def denoised(counts: np.ndarray, noise: float, deviations: float = 4) -> np.ndarray:
    """With zero for each count that noise alone could have made."""
    return np.where(counts > deviations * noise, counts, 0)
