"""The only way out of a site: each request is checked against the consent, and each response is masked and logged."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import Admitted, Arguments, Handler, Request, Response
from afed_lightning.federation.wire import BadMessage, Bytes, checked, from_bytes, to_bytes
from afed_lightning.privacy.secure_sum import Masker, flatten
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.job import Refusal
from afed_lightning.sites.response_log import ResponseLog
from afed_lightning.sites.roster import Roster, SignedKey


class SiteHandler(Handler, Protocol):
    """The work of one job at a site."""

    #: Tells apart the runs of a job that makes several, such as its folds.
    run: str

    def restart(self) -> str | None:
        """Forget every broadcast. Returns a digest of the site's rows, if the job depends on their staying the same."""

    def accumulates(self, broadcast: Request) -> bool:
        """Whether a broadcast adds to the site's state, instead of replacing the last one of its name."""

    def admit(self, request: Request, arguments: Arguments) -> Admitted:
        """Check a request before it touches a row. Raises `BadRequest`."""

    def finish(self) -> None:
        """Save the results."""


class PolicyFilter:
    """Turns each of the coordinator's messages into a reply, or raises `Refusal`."""

    def __init__(self, site: str, roster: Roster, consent: Consent, handler: SiteHandler, log: ResponseLog) -> None:
        self.site, self.roster, self.consent, self.handler, self.log = site, roster, consent, handler, log
        self.masker = Masker(site)
        self._rows = log.commitments.rows
        self._verified: dict[tuple[str, str], bytes] = {}
        self._restart()

    def reply(self, message: dict[str, Any]) -> dict[str, Any]:
        match message["step"]:
            case "request":
                return self._respond(
                    checked(message, exchange=str, sum=str, content=Bytes, members=dict[str, SignedKey])
                )
            case "reveal":
                return {"seed": np.frombuffer(self.masker.reveal(self._commit()), np.uint8)}
            case "unseal":
                sealed = {
                    peer: share.tobytes() for peer, share in checked(message, sealed=dict[str, Bytes])["sealed"].items()
                }
                shares = self.masker.unseal(self._commit(recovering=sorted(sealed)), sealed)
                return {"shares": {peer: np.frombuffer(share, np.uint8) for peer, share in shares.items()}}
            case "end":
                self._take_broadcasts(message)
                self.handler.finish()
                return {}
        raise BadMessage("The coordinator sent a message of an unknown kind.")

    def _restart(self) -> None:
        rows = self.handler.restart()
        if self._rows not in (None, rows):
            raise Refusal(
                "This site's file has changed since the job began, so its rows no longer fit the job's counts. Put the "
                "earlier file back, or have the coordinator start a new run."
            )
        self._rows = rows
        #: For the latest broadcast of each name, the hashes of its parsed arguments and of its bytes.
        self._broadcasts: dict[str, tuple[str, str]] = {}
        #: The hash of all the broadcasts that accumulate, in order.
        self._history = ""
        #: The latest response. When a sum is made again without a site, the others do not train or draw noise again.
        self._latest: tuple[tuple[str, str], Response] | None = None
        #: The sum that is masked and not yet abandoned: its name, and the entry that unmasking it will log.
        self._open: tuple[str, dict[str, Any]] | None = None

    def _respond(self, message: dict[str, Any]) -> dict[str, Any]:
        self._open = None
        self._take_broadcasts(message)
        request, arguments, admitted = self._admit(message["content"], broadcast=False)
        digest, sites = self._digest(request, arguments, admitted), sorted(message["members"])
        # The work is done even if the response stays here, so that a replayed round leaves the site as it did before.
        if self._latest is None or self._latest[0] != (message["exchange"], digest):
            with _refusing(request):
                response = self.handler.handle(request.name, arguments)
            admitted.check(response)
            self._latest = (message["exchange"], digest), response

        members = {site: self._sum_key(site, signed) for site, signed in message["members"].items()}
        insisting = [site for site in sites if message["members"][site]["same_sites"]]
        heard = [self._history, self._broadcasts, hashlib.sha256(message["content"]).hexdigest()]
        binding = _hash([self.consent.job.digest, self.roster.fingerprint, *heard])
        reply: dict[str, Any] = {"digest": digest, "binding": binding}
        summed, per_site = self.consent.divide(request, self._latest[1], self.site)
        allowed, same_sites = self._allowed_sites(digest, sites, insisting)
        if summed and allowed != sites:
            self.log.write("refusal", question=request.name, digest=digest, sites=sites, answered_for=allowed)
            return reply | {"only": allowed, "same_sites": same_sites}
        if summed:
            if self.site not in sites or len(sites) < self.consent.job.min_sites:
                raise Refusal(f"The coordinator asked for a sum over fewer than {self.consent.job.min_sites} sites.")
            values, reply["layout"] = flatten(summed)
            reply["masked"], sealed = self.masker.mask(values, message["sum"], binding, members)
            reply["sealed"] = {peer: np.frombuffer(share, np.uint8) for peer, share in sealed.items()}
            self._open = message["sum"], {"digest": digest, "sites": sites, "same_sites": same_sites}
        self.log.write(
            "answer", question=request.name, arguments=arguments, digest=digest, masked=summed, apart=per_site
        )
        return reply | {"per_site": per_site}

    def _digest(self, request: Request, arguments: Arguments, admitted: Admitted) -> str:
        """Two requests with one digest have one response, so their sums over different sites could be subtracted."""
        job = self.consent.job
        if job.private:
            # The release log replays the same noise for exactly these arguments, whatever was broadcast.
            content = to_bytes({"name": request.name, "arguments": dict(arguments)})
            run = [self.handler.run] if self.handler.run else []
            return _hash([job.id, None, run, hashlib.sha256(content).hexdigest()])
        # Broadcasts hold the weights that a request is about. Consent to a new roster frees a run that lost a site.
        state = {name: hashes[0] for name, hashes in self._broadcasts.items() if not self.consent.request(name).setup}
        return _hash([job.id, self.roster.fingerprint, state, _hash_of_request(request, admitted)])

    def _allowed_sites(self, digest: str, sites: list[str], insisting: list[str]) -> tuple[list[str], bool]:
        """The only sites over which this request may be summed, and whether the rule `same_sites` says so."""
        earlier = self.log.commitments
        if earlier.same_sites:
            return earlier.same_sites, True
        if insisting:
            everyone = sorted(self.roster.sites)
            if all(members == everyone for members in earlier.summed_over.values()):
                return everyone, True
            # Sums were made without them, and could be subtracted from any that they joined now.
            sites = [site for site in sites if site not in insisting]
        return earlier.summed_over.get(digest, sites), False

    def _commit(self, **entries: Any) -> str:
        """Before helping to unmask the open sum, record that its request is now tied to these sites."""
        if self._open is None:
            raise Refusal("The coordinator asked to unmask a sum that this site has no part in.")
        name, entry = self._open
        self.log.write("unmask", **entry, rows=self._rows, **entries)
        return name

    def _take_broadcasts(self, message: dict[str, Any]) -> None:
        if checked(message, restart=bool, broadcasts=list[Bytes])["restart"] and self._broadcasts:
            self._restart()
        for content in message["broadcasts"]:
            broadcast, arguments, admitted = self._admit(content, broadcast=True)
            self.log.write("broadcast", question=broadcast.name, arguments=arguments)
            with _refusing(broadcast):
                self.handler.handle(broadcast.name, arguments)
            self._broadcasts[broadcast.name] = (
                _hash_of_request(broadcast, admitted),
                hashlib.sha256(content).hexdigest(),
            )
            if self.handler.accumulates(broadcast):
                self._history = _hash([self._history, self._broadcasts[broadcast.name]])

    def _admit(self, content: np.ndarray, *, broadcast: bool) -> tuple[Request, Arguments, Admitted]:
        message = checked(from_bytes(content.tobytes()), name=str, arguments=dict)
        request = self.consent.request(message["name"])
        with _refusing(request):
            if broadcast == bool(request.fields):
                raise BadRequest("It is not a broadcast." if broadcast else "It is a broadcast.")
            return request, message["arguments"], self.handler.admit(request, message["arguments"])

    def _sum_key(self, site: str, signed: SignedKey) -> bytes:
        known = site, json.dumps(signed)
        if known not in self._verified:
            self._verified[known] = self.roster.sum_key(site, self.consent.job.id, signed)
        return self._verified[known]


@contextmanager
def _refusing(request: Request) -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        raise Refusal(f"This site refuses the request {request.name!r}. {error}") from None


def _hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _hash_of_request(request: Request, admitted: Admitted) -> str:
    """Of the parsed arguments, so that neither the order of keys nor a spelt-out default makes another request."""

    def in_order(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: in_order(value[key]) for key in sorted(value)}
        return [in_order(entry) for entry in value] if isinstance(value, list) else value

    return hashlib.sha256(to_bytes([request.name, in_order(admitted.arguments)])).hexdigest()
