"""The server's side of settling the columns: a link, the settings, and what there is to warn of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.config.privacy import SURVEY_SHARE
from afed_lightning.data import requests as questions
from afed_lightning.federation.requests import Answer, Question
from afed_lightning.federation.transport import Link

#: The most values that one sum should hold, over all columns. A secure sum of this many takes about a second.
MOST_VALUES = 2**20

#: Hundredths of the survey's privacy budget, by question and by whether it is on the inputs' training rows.
#: Questions on all rows may come twice, for the label and for the groups, and the intervals are counted three times.
_SHARES = {
    (questions.COUNT_VALUES, False): 1,
    (questions.DESCRIBE_CELLS, False): 1,
    (questions.COUNT_HASHES, False): 3,
    (questions.SPELL_VALUES, False): 6,
    (questions.COUNT_GROUPS, False): 2,
    (questions.COUNT_ROWS, False): 8,
    (questions.COUNT_DEPTHS, False): 5,
    (questions.SUM_FEATURES, False): 60,
    (questions.DESCRIBE_CELLS, True): 3,
    (questions.COUNT_HASHES, True): 10,
    (questions.SPELL_VALUES, True): 26,
    (questions.COUNT_INTERVALS, False): 10,
}


@dataclass
class Inquiry:
    link: Link
    data: DataConfig
    #: Under differential privacy, only bounded sums may be asked for, and they are noisy.
    private: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def hidden_by_noise(self) -> str:
        """To follow a message that something was not found."""
        return " privacy.epsilon may be too small for so few rows: raise it, or add rows." * self.private

    def ask(self, question: Question, **arguments: Any) -> Answer:
        return self.link.ask(question, arguments)

    def tell(self, notice: Question, **arguments: Any) -> None:
        self.link.tell(notice, arguments)

    def sum(self, question: Question, **arguments: Any) -> tuple[Any, float]:
        """A question's only field, and the deviation of its noise."""
        (name,) = question.fields
        if self.private:
            arguments["share"] = SURVEY_SHARE * _SHARES[question, arguments.get("training", False)] / 100
        return self.link.ask(question, arguments)[name], self.link.noise(question, arguments)[name]


def denoised(counts: np.ndarray, noise: float, deviations: float = 4) -> np.ndarray:
    """With zero for each count that noise alone could have made."""
    return np.where(counts > deviations * noise, counts, 0)
