"""The sites' end of the boundary."""

from typing import Protocol

from afed_lightning.errors import TrainingError
from afed_lightning.federation.requests import REQUESTS, Arguments, Response


class Handler(Protocol):
    """A `Dispatcher`, or something that wraps one to change its answers on their way out."""

    def handle(self, name: str, arguments: Arguments) -> Response: ...


class Dispatcher:
    """Answers for the sites that one process holds, summing over them where a field is summed.

    Each of `parts` has a method for each question of one stage, such as settling the columns or training.
    """

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def handle(self, name: str, arguments: Arguments) -> Response:
        request = REQUESTS.get(name)
        handler = (request.via or name) if request else ""
        part = next((part for part in self.parts if hasattr(part, handler)), None)
        if request is None or part is None:
            raise TrainingError(f"The question {name!r} is not known at this site.")
        response = getattr(part, handler)(*([name] if request.via else []), **arguments) or {}
        if undeclared := response.keys() - request.fields.keys():
            raise TrainingError(f"The answer to {name!r} holds {min(undeclared)!r}, which is not declared.")
        return response
