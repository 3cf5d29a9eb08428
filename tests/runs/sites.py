"""Several real sites in one process, with no network."""

from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import Transport, combine
from afed_lightning.federation.wire import from_bytes, to_bytes


class Sites(Transport):
    """Each request travels as bytes, and is checked as a real site checks it. So is each response."""

    def __init__(self, *parts):
        super().__init__()
        self.parts = parts

    def broadcast(self, request, arguments):
        self.exchange(request, arguments, None)

    def exchange(self, request, arguments, sites):
        responses = []
        for part in self.parts:
            assert request in part.requests
            sent, site = from_bytes(to_bytes(arguments)), Dispatcher(part)
            admitted = site.admit(request.name, sent)
            responses.append(from_bytes(to_bytes(site.handle(request.name, sent))))
            admitted.check(responses[-1])
        return combine(request, responses)
