"""The sites' end of the boundary."""

from typing import Protocol

from afed_lightning.errors import TrainingError
from afed_lightning.federation.requests import QUESTIONS, Answer, Arguments


class Answerer(Protocol):
    """A `Responder`, or something that wraps one to change its answers on their way out."""

    def answer(self, name: str, arguments: Arguments) -> Answer: ...


class Responder:
    """Answers for the sites that one process holds, summing over them where a field is summed.

    Each of `parts` has a method for each question of one stage, such as settling the columns or training.
    """

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def answer(self, name: str, arguments: Arguments) -> Answer:
        question = QUESTIONS.get(name)
        handler = (question.via or name) if question else ""
        part = next((part for part in self.parts if hasattr(part, handler)), None)
        if question is None or part is None:
            raise TrainingError(f"The question {name!r} is not known at this site.")
        answer = getattr(part, handler)(*([name] if question.via else []), **arguments) or {}
        if undeclared := answer.keys() - question.fields.keys():
            raise TrainingError(f"The answer to {name!r} holds {min(undeclared)!r}, which is not declared.")
        return answer
