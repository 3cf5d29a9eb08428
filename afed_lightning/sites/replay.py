"""Settling the columns only once, so that a resumed run has the same ones whichever sites are there."""

import hashlib
from collections.abc import MutableMapping, Sequence
from contextlib import suppress

from afed_lightning.federation.requests import Arguments, Request, Response
from afed_lightning.federation.transport import Transport
from afed_lightning.federation.wire import BadMessage, from_bytes, to_bytes


class Replay(Transport):
    """Passes on every notice, but only the questions whose answers it has not stored."""

    def __init__(self, transport: Transport, stored: MutableMapping[str, bytes]) -> None:
        super().__init__()
        self.transport, self.stored = transport, stored
        self._broadcasts = hashlib.sha256()

    def broadcast(self, broadcast: Request, arguments: Arguments) -> None:
        self._broadcasts.update(to_bytes([broadcast.name, dict(arguments)]))
        self.transport.broadcast(broadcast, arguments)

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        key = hashlib.sha256(self._broadcasts.digest() + to_bytes([request.name, dict(arguments)])).hexdigest()
        # A kill can cut a file short.
        with suppress(KeyError, BadMessage):
            return dict(from_bytes(self.stored[key]))
        response = self.transport.exchange(request, arguments, sites)
        self.stored[key] = to_bytes(response)
        return response
