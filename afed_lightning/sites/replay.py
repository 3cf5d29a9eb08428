"""Settling the columns only once, so that a resumed run has the same ones whichever sites are there."""

import hashlib
from collections.abc import MutableMapping, Sequence
from contextlib import suppress

from afed_lightning.federation.requests import Answer, Arguments, Question
from afed_lightning.federation.transport import Link
from afed_lightning.federation.wire import BadMessage, from_bytes, to_bytes


class Replay(Link):
    """Passes on every notice, but only the questions whose answers it has not stored."""

    def __init__(self, link: Link, stored: MutableMapping[str, bytes]) -> None:
        super().__init__()
        self.link, self.stored = link, stored
        self._notices = hashlib.sha256()

    def tell(self, notice: Question, arguments: Arguments) -> None:
        self._notices.update(to_bytes([notice.name, dict(arguments)]))
        self.link.tell(notice, arguments)

    def exchange(self, question: Question, arguments: Arguments, sites: Sequence[str] | None) -> Answer:
        key = hashlib.sha256(self._notices.digest() + to_bytes([question.name, dict(arguments)])).hexdigest()
        # A kill can cut a file short.
        with suppress(KeyError, BadMessage):
            return dict(from_bytes(self.stored[key]))
        answer = self.link.exchange(question, arguments, sites)
        self.stored[key] = to_bytes(answer)
        return answer
