"""The coordinator's link to real sites. A summed field reaches it only through the secure sum."""

import re
import secrets
import sys
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.requests import Arguments, Request, Response
from afed_lightning.federation.transport import Transport
from afed_lightning.federation.wire import BadMessage, checked, from_bytes, to_bytes
from afed_lightning.privacy import secure_sum
from afed_lightning.sites import keys
from afed_lightning.sites.cell import check_free, open_cell
from afed_lightning.sites.hub import Hub, Session
from afed_lightning.sites.job import Job
from afed_lightning.sites.roster import ROSTER, Roster, lapse
from afed_lightning.terminal import printable


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def open_transport(config: ServeConfig, job: Job, say: Callable[[str], None] = say) -> Iterator["SitesTransport"]:
    """Listen for the roster's sites. The first question waits for them, and a clean exit ends their part."""
    if not config.keys or not config.address:
        raise InputError("A job across real sites needs both serve.keys and serve.address.")
    folder = Path(config.keys).expanduser()
    key, roster = keys.open_coordinator(folder)
    lapsed = {site: reason for site, certificate in roster.sites.items() if (reason := lapse(certificate))}
    advice = [f"The certificate of {site} {reason}: admit its request again." for site, reason in lapsed.items()]
    if len(roster.sites) - len(lapsed) < config.min_sites:
        found = f"the roster in {folder} has {len(roster.sites) - len(lapsed)} that can join"
        raise InputError(" ".join([f"serve.min_sites is {config.min_sites}, but {found}.", *advice]))
    check_free(config.address)

    hub = Hub(roster, replace(job, min_sites=config.min_sites), config, say)
    hub.reasons |= {site: f"has a certificate that {reason}" for site, reason in lapsed.items()}
    transport = SitesTransport(hub, folder / ROSTER)
    with open_cell(
        config.address, roster, keys.coordinator_certificate(key, roster), folder / keys.KEY, hub.receive
    ) as send:
        hub.send = send
        say(f"Roster fingerprint: {roster.fingerprint}")
        say(" ".join([f"Listening at {config.address} for {', '.join(roster.sites)}.", *advice]))
        try:
            yield transport
            transport.finish()
        except BaseException as error:
            if job.resumable and not isinstance(error, InputError):
                hub.close("pause", "The coordinator stopped.")
            else:
                cause = error if isinstance(error, InputError | TrainingError) else "it was stopped."
                hub.close("abort", f"The coordinator ended the job: {cause}")
            raise


class SitesTransport(Transport):
    def __init__(self, hub: Hub, roster: Path) -> None:
        super().__init__()
        self.hub, self.sites = hub, sorted(hub.roster.sites)
        #: Requests that waited for replies. A sum takes two, and one more if a site dies in the second.
        self.round_trips = 0
        self._roster, self._roster_time = roster, roster.stat().st_mtime_ns
        #: By name in first-told order: how many notices had been told when it was, and its bytes.
        self._broadcasts: dict[str, tuple[int, np.ndarray]] = {}
        self._told = 0
        #: Each sum by its question's digest, in case it is needed again when its sites are not all there.
        self.sums: MutableMapping[str, bytes] = {}
        #: The digests of the sums that were given, in order.
        self.given: list[str] = []

    def broadcast(self, broadcast: Request, arguments: Arguments) -> None:
        self._told += 1
        self._broadcasts[broadcast.name] = self._told, _packed(broadcast, arguments)

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        if not self.round_trips:
            self.hub.gather()
        self._ban_removed()
        # Every attempt bears the same name, so a site works out its answer once.
        ask = {"step": "ask", "exchange": secrets.token_hex(8), "question": _packed(request, arguments)}
        summed = any(field.seen == "sum" for field in request.fields.values())
        apart: dict[str, dict[str, Any]] = {}
        without_sum: set[str] = set()
        fixed: list[str] = []
        for _ in range(3 * len(self.sites)):
            members = {
                site: session
                for site, session in self.hub.quorum(fixed).items()
                if (sites is None or site in sites) and site not in without_sum and (not fixed or site in fixed)
            }
            if summed and len(members) < max(self.hub.job.min_sites, len(fixed)):
                return self._answer(request, {}, {s: apart[s] for s in without_sum}, without_sum, sites)
            replies = self._ask(request, ask | {"sum": secrets.token_hex(16)}, members)
            digest = next((reply["digest"] for reply in replies.values()), "")
            if earlier := next((reply["only"] for reply in replies.values() if "only" in reply), None):
                if not set(earlier) <= members.keys() and (response := self._stored(digest)):
                    return response
                fixed = earlier
                continue
            apart |= {site: reply["apart"] for site, reply in replies.items()}
            without_sum |= {site for site, reply in replies.items() if "masked" not in reply}
            if not summed or without_sum >= members.keys() == replies.keys():
                return self._answer(request, {}, apart, set(apart), sites)
            complete = all("masked" in replies.get(site, ()) for site in members)
            if complete and (sums := self._unmask(members, replies)) is not None:
                answered = {site: apart[site] for site in (*members, *without_sum)}
                response = self._answer(request, sums, answered, set(members), sites)
                self.sums[digest] = to_bytes([response, self.absent])
                self.given.append(digest)
                return response
        raise TrainingError(f"No sum of {request.name!r} could be completed, as sites kept dropping out.")

    def finish(self) -> None:
        """Deliver the last notices, which may hold the model."""
        self._ban_removed()
        present = self.hub.present()
        replies = self._request(present, lambda site: {"step": "end", "notices": self._news(present[site])})
        others = set(self.hub.sessions) - present.keys()
        self.hub.close("abort", "The job ended while this site was away. The coordinator has the results.", others)
        if missing := sorted(self.hub.roster.sites.keys() - replies.keys()):
            self.hub.say(f"The job ended without {', '.join(missing)}.")

    def _stored(self, digest: str) -> Response | None:
        try:
            response, self.absent = from_bytes(self.sums[digest])
        except (KeyError, BadMessage):
            return None
        self.given.append(digest)
        return dict(response)

    def _ask(self, request: Request, ask: dict[str, Any], members: dict[str, Session]) -> dict[str, Any]:
        """The well-formed replies. A site that differs from most is dismissed, since its masks would not cancel."""
        signed = {site: session.signed_key for site, session in members.items()}
        replies = self._request(members, lambda site: ask | {"members": signed, "notices": self._news(members[site])})
        self._keep_valid(replies, lambda site, reply: _check_answer(request, reply, set(members) - {site}))
        for entry, fault in (("digest", "after other notices"), ("layout", "in another shape")):
            found = {site: repr(reply[entry]) for site, reply in replies.items() if entry in reply}
            for usual, _ in Counter(found.values()).most_common(1):
                for site in [site for site, own in found.items() if own != usual]:
                    self.hub.dismiss(site, f"answered {request.name!r} {fault} than the others")
                    del replies[site]
        return replies

    def _unmask(self, members: dict[str, Session], masked: dict[str, Any]) -> Response | None:
        """The sums, or None if so many sites have gone that their seeds cannot be recovered."""
        names = sorted(members)
        replies = self._request(members, lambda site: {"step": "reveal"})
        self._keep_valid(replies, lambda site, reply: _check_seeds([checked(reply, seed=np.uint8)["seed"]]))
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

    def _answer(
        self, request: Request, sums: Response, apart: dict[str, Any], counted: set[str], sites: Sequence[str] | None
    ) -> Response:
        """The sums with the per-site fields, which are filed under the names that TLS vouches for."""
        wanted = self.sites if sites is None else sites
        self.absent = {
            site: self.hub.reasons.get(site, "could not be part of the sum") for site in wanted if site not in counted
        }
        named = {name for fields in apart.values() for name in fields}
        return sums | {
            name: {site: apart[site][name] for site in sorted(apart) if name in apart[site]} for name in named
        }

    def _request(self, sessions: dict[str, Session], compose: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
        self.round_trips += 1
        return self.hub.request(sessions, compose)

    def _keep_valid(self, replies: dict[str, Any], check: Callable[[str, Any], None]) -> None:
        for site in list(replies):
            try:
                check(site, replies[site])
            except BadMessage:
                self.hub.dismiss(site, "sent a malformed answer")
                del replies[site]

    def _news(self, session: Session) -> list[np.ndarray]:
        """The notices that a site has not had. A new session gets the latest of each name, in first-told order."""
        news = [broadcast for broadcast in self._broadcasts.values() if broadcast[0] > session.told]
        if session.told:
            news.sort(key=lambda broadcast: broadcast[0])
        session.told = self._told
        return [content for _, content in news]

    def _ban_removed(self) -> None:
        """`afed keys remove` takes effect at once. A site that is added has to wait for the next start."""
        with suppress(OSError, InputError):
            if (changed := self._roster.stat().st_mtime_ns) != self._roster_time:
                self._roster_time, current = changed, Roster.read(self._roster)
                for site, certificate in self.hub.roster.sites.items():
                    if site not in current.sites or current.sites[site].public_key() != certificate.public_key():
                        self.hub.ban(site)


def _packed(request: Request, arguments: Arguments) -> np.ndarray:
    """As bytes of its own: the arguments may change later, and a site tells questions apart by their hash."""
    return np.frombuffer(to_bytes({"name": request.name, "arguments": dict(arguments)}), np.uint8)


def _check_answer(request: Request, reply: dict[str, Any], peers: set[str]) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", checked(reply, digest=str)["digest"]):
        raise BadMessage("An answer does not name its question.")
    if "only" in reply:
        checked(reply, only=[str])
        return
    summed = {name for name, field in request.fields.items() if field.seen == "sum"}
    if not checked(reply, apart=dict)["apart"].keys() <= request.fields.keys() - summed:
        raise BadMessage("An answer holds a field that is not declared.")
    if "masked" in reply:
        checked(reply, masked=np.uint64, layout=[list], sealed={str: str})
        try:
            fields = secure_sum.unflatten(reply["masked"].view(np.int64), reply["layout"])
            vector, layout = secure_sum.flatten(fields)
        except (ValueError, TypeError, OverflowError) as error:
            raise BadMessage("A masked answer does not have the shapes that it names.") from error
        fits = layout == reply["layout"] and len(vector) == len(reply["masked"])
        if not (fits and fields.keys() <= summed and reply["sealed"].keys() == peers):
            raise BadMessage("A masked answer does not fit its question.")


def _check_seeds(seeds: Any) -> None:
    if not all(isinstance(seed, np.ndarray) and seed.nbytes == secure_sum.SEED_BYTES for seed in seeds):
        raise BadMessage("A seed or a share is missing, or has the wrong length.")
