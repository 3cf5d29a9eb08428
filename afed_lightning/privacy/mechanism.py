"""The sites' end of differential privacy: nothing that depends on a row leaves without noise."""

import math
import threading
from typing import Any

import numpy as np

from afed_lightning.errors import TrainingError
from afed_lightning.federation.dispatch import Answerer
from afed_lightning.federation.requests import QUESTIONS, Answer, Arguments, Question
from afed_lightning.privacy.noise import SHARE, Release, gaussian, releases_of
from afed_lightning.privacy.release_log import Journal


class Guard:
    """Wraps the sites of one process. What it does with a field follows from the field's declaration:

    - summed, with a bound: it adds 1 / `parts` of the variance, since at least `parts` guards add to any sum;
    - a bound of 0: public, and sent as it is;
    - `shared`: withheld;
    - any other: the question is refused.
    """

    def __init__(self, sites: Answerer, journal: Journal, parts: int = 1) -> None:
        self.sites, self.journal, self.parts = sites, journal, parts
        self._one_at_a_time = threading.Lock()

    def answer(self, name: str, arguments: Arguments) -> Answer:
        if name not in QUESTIONS:
            raise TrainingError(f"The question {name!r} is not known at this site.")
        question = QUESTIONS[name]
        releases = releases_of(question, arguments, self.journal.terms, self.parts)
        with self._one_at_a_time:
            if not releases:
                return self._noisy(question, arguments, {})
            return self.journal.once(name, arguments, releases, lambda: self._noisy(question, arguments, releases))

    def _noisy(self, question: Question, arguments: Arguments, releases: dict[str, Release]) -> Answer:
        exact = self.sites.answer(question.name, {key: value for key, value in arguments.items() if key != SHARE})
        answer = {}
        for name, field in question.fields.items():
            if field.seen == "shared":
                continue
            if name not in exact:
                raise TrainingError(f"The answer to {question.name!r} lacks {name!r}, and a gap would get no noise.")
            if name in releases:
                answer[name] = _blurred(exact[name], releases[name].sigma / field.unit / math.sqrt(self.parts))
            else:
                answer[name] = exact[name]
        return answer


def _blurred(value: Any, sigma: float) -> Any:
    if isinstance(value, dict):
        return {name: _blurred(inner, sigma) for name, inner in value.items()}
    counts = np.asarray(value).astype(np.int64, casting="safe")
    return np.asarray(counts + gaussian(sigma, counts.shape))
