"""The coordinator's transport to real sites. A summed field reaches it only through the secure sum."""

import hashlib
import re
import secrets
import sys
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np

from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.requests import Arguments, Request, Response, declare
from afed_lightning.federation.transport import Transport
from afed_lightning.federation.wire import BadMessage, Bytes, Masked, checked, from_bytes, to_bytes
from afed_lightning.privacy import secure_sum
from afed_lightning.sites import keys
from afed_lightning.sites.cell import check_free, open_cell
from afed_lightning.sites.hub import Hub, Session
from afed_lightning.sites.job import Job
from afed_lightning.sites.roster import ROSTER, Roster, lapse
from afed_lightning.terminal import printable

T = TypeVar("T")

START_AGAIN = declare("start_again", "If a site is lost while the schema is inferred")

#: Beside the stored sums: the sites that were left out, and the number and the sites of the latest attempt at `once`.
_MISSING, _ATTEMPT = "missing", "attempt"


class _SiteLost(Exception):
    pass


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def open_transport(config: ServeConfig, job: Job, say: Callable[[str], None] = say) -> Iterator["SitesTransport"]:
    """Listen for the roster's sites. The first request waits for them, and a clean exit ends their part.

    Args:
        config: The coordinator's `serve.*` keys.
        job: What the sites are offered.
        say: Shows the coordinator's operator a line.
    """
    if not config.keys or not config.address:
        raise InputError("A job across real sites needs both serve.keys and serve.address.")
    folder = Path(config.keys).expanduser()
    authority_key, roster = keys.open_coordinator(folder)
    advice = [
        f"The certificate of {site} {reason}: admit its request again."
        for site, certificate in roster.sites.items()
        if (reason := lapse(certificate))
    ]
    if (able := len(roster.sites) - len(advice)) < config.min_sites:
        too_few = f"serve.min_sites is {config.min_sites}, but the roster in {folder} has {able} that can join."
        raise InputError(" ".join([too_few, *advice]))
    check_free(config.address)

    hub = Hub(roster, replace(job, min_sites=config.min_sites), config, say)
    transport = SitesTransport(hub, folder / ROSTER)
    with TemporaryDirectory(prefix="afed-") as scratch:
        server_key = Path(scratch, keys.KEY)
        certificate = keys.server_certificate(authority_key, roster, server_key)
        del authority_key
        say(f"Roster fingerprint: {roster.fingerprint}")
        with open_cell(config.address, roster, certificate, server_key, hub.receive) as hub.send:
            say(" ".join([f"Listening at {config.address} for {', '.join(roster.sites)}.", *advice]))
            try:
                yield transport
                transport.finish()
            except BaseException as error:
                if job.trains and not isinstance(error, InputError):
                    hub.close("pause", "The coordinator stopped.")
                else:
                    cause = error if isinstance(error, InputError | TrainingError) else "it was stopped."
                    hub.close("abort", f"The coordinator ended the job: {cause}")
                raise


class SitesTransport(Transport):
    """To the sites that have joined a `Hub`. `roster` is the roster's file, which is watched for removals."""

    def __init__(self, hub: Hub, roster: Path) -> None:
        super().__init__()
        self.hub, self.sites = hub, sorted(hub.roster.sites)
        #: Messages that waited for replies. A sum takes two, and one more if a site dies in the second.
        self.round_trips = 0
        #: Each sum by its request's digest, in case it is needed again when its sites are not all there.
        self.sums: MutableMapping[str, bytes] = {}
        #: The digests of the sums that were given, in order.
        self.given: list[str] = []
        #: The sites that have taken the job's last message.
        self.finished: set[str] = set()
        self._roster, self._roster_time = roster, roster.stat().st_mtime_ns
        #: By name, in the order in which the names were first sent: the latest one's number, and its bytes.
        self._broadcasts: dict[str, tuple[int, np.ndarray]] = {}
        self._sent = 0
        #: During `once`, the running hash of the broadcasts.
        self._replayed: Any = None

    def broadcast(self, request: Request, arguments: Arguments) -> None:
        if self._replayed:
            self._replayed.update(to_bytes([request.name, dict(arguments)]))
        self._sent += 1
        self._broadcasts[request.name] = self._sent, _packed(request, arguments)

    @property
    def broadcasts(self) -> list[np.ndarray]:
        """What a site that joined now would be sent."""
        return [content for _, content in self._broadcasts.values()]

    def restart(self, broadcasts: Sequence[np.ndarray] = ()) -> None:
        """Have both ends forget every broadcast, and go on from these, which an earlier sitting has stored."""
        self._broadcasts = {str(number): (number, content) for number, content in enumerate(broadcasts, start=1)}
        self._sent = len(broadcasts)
        for session in list(self.hub.sessions.values()):
            session.heard = 0

    def once(self, work: Callable[[], T]) -> T:
        """Do work that compares the totals of several requests, as inferring the schema does, once for the whole run.

        A resume is given the stored responses, whichever sites are there. If a site is lost on the way, the work starts
        again without it. A private job cannot pay twice, so there it goes on, and the gap counts as more noise.
        """
        before = self.broadcasts
        while True:
            self._replayed = hashlib.sha256()
            attempt, _ = self._load(_ATTEMPT) or (0, None)
            if attempt:
                self.restart(before)
                self.broadcast(START_AGAIN, {"attempt": attempt})
            try:
                return work()
            except _SiteLost:
                self.hub.say(f"Inferring the schema again, without {', '.join(self.absent)}.")
                self.sums[_ATTEMPT] = to_bytes([attempt + 1, None])
            finally:
                self._replayed = None

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        if self._replayed:
            return self._replay(request, arguments)
        response, missing = self._exchange(request, arguments, sites), self.missing
        if not self.absent.keys() <= missing.keys():
            self.sums[_MISSING] = to_bytes(self.absent | missing)
        return response

    @property
    def missing(self) -> dict[str, str]:
        """The sites that a response since `forget_missing` has left out, each with the reason. A resume keeps them."""
        return self._load(_MISSING) or {}

    def forget_missing(self) -> None:
        self.sums.pop(_MISSING, None)

    def report(self) -> dict[str, Any]:
        return {"missing": dict(sorted(missing.items()))} if (missing := self.missing) else {}

    def finish(self) -> None:
        """Deliver the last broadcasts, which may hold the model."""
        self._ban_removed()
        present = self.hub.present()
        self.finished |= self._request(present, lambda site: {"step": "end", **self._news(present[site])}).keys()
        others = set(self.hub.sessions) - present.keys()
        self.hub.close("abort", "The job ended while this site was away. The coordinator has the results.", others)
        if missing := [site for site in self.sites if site not in self.finished]:
            self.hub.say(f"The job ended without {', '.join(missing)}.")

    def _replay(self, request: Request, arguments: Arguments) -> Response:
        key = hashlib.sha256(self._replayed.digest() + to_bytes([request.name, dict(arguments)])).hexdigest()
        if (response := self._load(key)) is None:
            attempt, members = self._load(_ATTEMPT) or (0, None)
            response = self._exchange(request, arguments, members)
            if members and self.absent:
                raise _SiteLost
            if not members and not self.hub.job.private:
                self.sums[_ATTEMPT] = to_bytes([attempt, [site for site in self.sites if site not in self.absent]])
            self.sums[key] = to_bytes(response)
        return response

    def _exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        if not self.round_trips:
            self.hub.gather()
        self._ban_removed()
        # Every attempt bears the same name, so a site works out its response once.
        message = {"step": "request", "exchange": secrets.token_hex(8), "content": _packed(request, arguments)}
        summed = any(field.seen == "sum" for field in request.fields.values())
        per_site: dict[str, dict[str, Any]] = {}
        # The sites that responded with no summed field, and those to which the sites have tied this sum.
        without_sum: set[str] = set()
        tied: list[str] = []
        same_sites = False
        for _ in range(3 * len(self.sites)):
            members = {
                site: session
                for site, session in self.hub.quorum(tied, same_sites).items()
                if (sites is None or site in sites) and site not in without_sum and (not tied or site in tied)
            }
            if summed and len(members) < max(self.hub.job.min_sites, len(tied)):
                return self._response({}, {site: per_site[site] for site in without_sum}, without_sum, sites)
            replies = self._replies(request, message | {"sum": secrets.token_hex(16)}, members)
            if members and not replies:
                continue
            digest = next((reply["digest"] for reply in replies.values()), "")
            if objections := [reply for reply in replies.values() if "only" in reply]:
                strictest = min(objections, key=lambda reply: len(reply["only"]))
                tied, same_sites = strictest["only"], strictest["same_sites"]
                if not set(tied) <= members.keys() and (stored := self._load(digest)):
                    response, self.absent = stored
                    self.given.append(digest)
                    return response
                continue
            per_site |= {site: reply["per_site"] for site, reply in replies.items()}
            without_sum |= {site for site, reply in replies.items() if "masked" not in reply}
            if not summed or without_sum >= members.keys() == replies.keys():
                return self._response({}, per_site, set(per_site), sites)
            complete = all("masked" in replies.get(site, ()) for site in members)
            if complete and (sums := self._unmask(members, replies)) is not None:
                responded = {site: per_site[site] for site in (*members, *without_sum)}
                response = self._response(sums, responded, set(members), sites)
                self.sums[digest] = to_bytes([response, self.absent])
                self.given.append(digest)
                return response
        raise TrainingError(f"No sum of {request.name!r} could be completed, as sites kept dropping out.")

    def _load(self, key: str) -> Any:
        """None if nothing is stored under the key, or if a kill has cut its file short."""
        try:
            return from_bytes(self.sums[key])
        except (KeyError, BadMessage):
            return None

    def _replies(self, request: Request, message: dict[str, Any], members: dict[str, Session]) -> dict[str, Any]:
        """The well-formed replies. A site that differs from most is dismissed, since its masks would not cancel."""
        message = message | {"members": {site: session.signed_key for site, session in members.items()}}
        replies = self._request(members, lambda site: message | self._news(members[site]))
        self._keep_valid(replies, lambda site, reply: _check_reply(request, reply, set(members) - {site}))
        for entry, fault in (("binding", "after other broadcasts"), ("layout", "in another shape")):
            by_site = {site: repr(reply[entry]) for site, reply in replies.items() if entry in reply}
            for usual, _ in Counter(by_site.values()).most_common(1):
                for site in [site for site, value in by_site.items() if value != usual]:
                    self.hub.dismiss(site, f"answered {request.name!r} {fault} than the others")
                    del replies[site]
        return replies

    def _unmask(self, members: dict[str, Session], masked: dict[str, Any]) -> Response | None:
        """The sums, or None if so many sites have gone that their seeds cannot be recovered."""
        names = sorted(members)
        replies = self._request(members, lambda site: {"step": "reveal"})
        self._keep_valid(replies, lambda site, reply: _check_seeds([reply.get("seed")]))
        seeds = [reply["seed"].tobytes() for reply in replies.values()]
        if gone := [site for site in names if site not in replies]:
            replies = self._request(
                {site: members[site] for site in replies},
                lambda site: {"step": "unseal", "sealed": {peer: masked[peer]["sealed"][site] for peer in gone}},
            )
            self._keep_valid(
                replies, lambda _, reply: _check_seeds(map(checked(reply, shares=dict)["shares"].get, gone))
            )
            if len(replies) < secure_sum.threshold(names):
                return None
            for peer in gone:
                seeds.append(secure_sum.recover({s: r["shares"][peer].tobytes() for s, r in replies.items()}, names))
        total = secure_sum.unmask((reply["masked"] for reply in masked.values()), seeds)
        return secure_sum.unflatten(total, masked[names[0]]["layout"])

    def _response(
        self, sums: Response, per_site: dict[str, Any], counted: set[str], sites: Sequence[str] | None
    ) -> Response:
        """The sums with the per-site fields, which are filed under the names that TLS vouches for."""
        wanted = self.sites if sites is None else sites
        self.absent = {
            site: self.hub.reasons.get(site, "could not be part of the sum") for site in wanted if site not in counted
        }
        named = {name for fields in per_site.values() for name in fields}
        return sums | {
            name: {site: per_site[site][name] for site in sorted(per_site) if name in per_site[site]} for name in named
        }

    def _request(self, sessions: dict[str, Session], compose: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
        self.round_trips += 1
        return self.hub.request(sessions, compose)

    def _keep_valid(self, replies: dict[str, Any], check: Callable[[str, Any], None]) -> None:
        for site in list(replies):
            try:
                check(site, replies[site])
            except BadMessage:
                self.hub.dismiss(site, "sent a malformed response")
                del replies[site]

    def _news(self, session: Session) -> dict[str, Any]:
        """The broadcasts that a site has not had. A new session starts afresh, with the latest of each name."""
        news = [broadcast for broadcast in self._broadcasts.values() if broadcast[0] > session.heard]
        if session.heard:
            news.sort(key=lambda broadcast: broadcast[0])
        restart, session.heard = not session.heard, self._sent
        return {"restart": restart, "broadcasts": [content for _, content in news]}

    def _ban_removed(self) -> None:
        """`afed keys remove` takes effect at once. A site that is added has to wait for the next start."""
        with suppress(OSError, InputError):
            if (changed := self._roster.stat().st_mtime_ns) != self._roster_time:
                self._roster_time, current = changed, Roster.read(self._roster)
                for site, certificate in self.hub.roster.sites.items():
                    if site not in current.sites or current.sites[site].public_key() != certificate.public_key():
                        self.hub.ban(site)


def _packed(request: Request, arguments: Arguments) -> np.ndarray:
    """As bytes of its own: the arguments may change later, and a site binds its masks to their hash."""
    return np.frombuffer(to_bytes({"name": request.name, "arguments": dict(arguments)}), np.uint8)


def _check_reply(request: Request, reply: dict[str, Any], peers: set[str]) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", checked(reply, digest=str, binding=str)["digest"]):
        raise BadMessage("A response does not name its request.")
    if "only" in reply:
        checked(reply, only=list[str], same_sites=bool)
        return
    summed = {name for name, field in request.fields.items() if field.seen == "sum"}
    if not checked(reply, per_site=dict)["per_site"].keys() <= request.fields.keys() - summed:
        raise BadMessage("A response holds a field that is not declared.")
    if "masked" in reply:
        checked(reply, masked=Masked, layout=list[list], sealed=dict[str, Bytes])
        try:
            fields = secure_sum.unflatten(reply["masked"].view(np.int64), reply["layout"])
            vector, layout = secure_sum.flatten(fields)
        except (ValueError, TypeError, OverflowError) as error:
            raise BadMessage("A masked response does not have the shapes that it names.") from error
        fits = layout == reply["layout"] and len(vector) == len(reply["masked"])
        if not (fits and fields.keys() <= summed and reply["sealed"].keys() == peers):
            raise BadMessage("A masked response does not fit its request.")


def _check_seeds(seeds: Any) -> None:
    if not all(isinstance(seed, np.ndarray) and seed.nbytes == secure_sum.SEED_BYTES for seed in seeds):
        raise BadMessage("A seed or a share is missing, or has the wrong length.")
