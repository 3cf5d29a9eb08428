"""The coordinator's record of which sites are present, and its requests to them.

    site: hello ─▶ hub: offer ─▶ site: ready ─▶ (hub: request ─▶ site: reply)* ─▶ hub: end

A site may `leave` at any point, and the hub may `refuse` or `abort`. A site that reconnects starts again at hello.
"""

import secrets
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import TrainingError
from afed_lightning.federation.wire import BadMessage, checked, from_bytes, to_bytes
from afed_lightning.sites.job import VERSION, Job
from afed_lightning.sites.roster import Roster, identity

_REASON_LENGTH = 400
#: A wait that is shorter than this is not announced.
_GRACE_SECONDS = 1


@dataclass
class Session:
    """One connection of a site."""

    name: str
    #: `deciding` covers reading its file and giving consent. An `overdue` site is not asked until it has replied.
    state: Literal["deciding", "ready", "overdue"] = "deciding"
    #: Its key for the secure sum, and its signature of that.
    signed_key: dict[str, str] = field(default_factory=dict)
    #: How many of the link's notices it has been sent.
    told: int = 0
    request: str | None = None
    reply: dict[str, Any] | None = None


class Hub:
    def __init__(self, roster: Roster, job: Job, config: ServeConfig, say: Callable[[str], None]) -> None:
        self.roster, self.job, self.config, self.say = roster, job, config, say
        self.sessions: dict[str, Session] = {}
        #: Why each site that is not ready is not.
        self.reasons = dict.fromkeys(roster.sites, "has not joined")
        #: Called during every wait, so that it can raise.
        self.interrupt: Callable[[], None] = lambda: None
        self.send: Callable[[str, bytes], None] = lambda peer, content: None
        self._peers = {site: identity(certificate.public_key()) for site, certificate in roster.sites.items()}
        self._sites = {peer: site for site, peer in self._peers.items()}
        self._refused: set[str] = set()
        self._changed = threading.Condition()
        self._closed = False

    def present(self) -> dict[str, Session]:
        with self._changed:
            return {site: session for site, session in sorted(self.sessions.items()) if session.state == "ready"}

    def gather(self) -> None:
        """Wait for the sites at the start. Once there are enough, the others get one timeout to show up."""
        with self._changed:
            self._wait(lambda: len(self.present()) >= self.job.min_sites, self.config.patience)
            self._require(())
            if not self._wait(lambda: not self._expected(), min(_GRACE_SECONDS, self.config.timeout)):
                self.say(f"Waiting up to {self.config.timeout:g} s for {', '.join(sorted(self._expected()))}.")
                self._wait(lambda: not self._expected(), self.config.timeout)
            self._wait(lambda: all(s.state != "deciding" for s in self.sessions.values()), self.config.patience)
            for site in sorted(self._expected() | (self.sessions.keys() - self.present().keys())):
                self.say(f"Starting without {site}: it {self.reasons[site]}. It can still join.")

    def quorum(self, needed: Collection[str] = ()) -> dict[str, Session]:
        """The sites that are present, after a pause if they are too few or lack one of `needed`."""
        with self._changed:
            if lack := self._lack(needed):
                self.say(f"Paused for up to {self.config.patience:g} s. {lack}")
                self._wait(lambda: not self._lack(needed), self.config.patience)
                self._require(needed)
                self.say("Going on.")
            return self.present()

    def request(self, sessions: Mapping[str, Session], compose: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
        """Send each site its message, and return the replies that come in time. A site that dies costs no wait."""
        name = secrets.token_hex(8)

        def awaited() -> list[str]:
            return [site for site, s in sessions.items() if s.reply is None and self.sessions.get(site) is s]

        with self._changed:
            for session in sessions.values():
                session.request, session.reply = name, None
        for site, session in sessions.items():
            self._tell(site, session=session.name, request=name, **compose(site))
        with self._changed:
            self._changed.wait_for(lambda: not awaited(), self.config.timeout)
            for site in awaited():
                sessions[site].state = "overdue"
                self._leave_out(site, f"did not answer within {self.config.timeout:g} s")
            return {site: session.reply for site, session in sessions.items() if session.reply is not None}

    def dismiss(self, site: str, reason: str) -> None:
        """End a site's session. It can join again."""
        self._tell(site, step="abort", reason=f"The coordinator left this site out: it {reason}.")
        with self._changed:
            self.sessions.pop(site, None)
            self._leave_out(site, reason)

    def ban(self, site: str) -> None:
        if self._sites.pop(self._peers[site], None):
            self.dismiss(site, "was removed from the roster")

    def close(self, step: str, reason: str, sites: Collection[str] | None = None) -> None:
        """Send a last word, and take no further notice of anyone."""
        with self._changed:
            self._closed = True
            for site in self.sessions if sites is None else sites:
                self._tell(site, step=step, reason=reason)

    def receive(self, peer: str, content: bytes | None) -> None:
        with self._changed:
            site = self._sites.get(peer)
            if self._closed:
                return
            if site is None:
                if content is not None:
                    self._refuse(peer, "A site that is not on the roster", "It is not on the coordinator's roster.")
            elif content is None:
                if self.sessions.pop(site, None):
                    self._leave_out(site, "lost its connection")
            else:
                try:
                    self._take(site, checked(from_bytes(content), step=str, session=str))
                except BadMessage:
                    self.dismiss(site, "sent a malformed message")
            self._changed.notify_all()

    def _take(self, site: str, message: dict[str, Any]) -> None:
        session = self.sessions.get(site)
        if message["step"] == "hello":
            self._greet(site, checked(message, version=str, roster=str))
        elif session is None or session.name != message["session"]:
            return
        elif message["step"] == "ready":
            checked(message, key=str, signature=str)
            session.signed_key = {"key": message["key"], "signature": message["signature"]}
            # Its peers would refuse a key that is not signed, and one site must not be able to end them all.
            self.roster.sum_key(site, self.job.id, session.signed_key)
            self._welcome(site, session, "joined")
        elif message["step"] == "leave":
            del self.sessions[site]
            self._leave_out(
                site, f"left, saying: {checked(message, reason=str)['reason'][:_REASON_LENGTH].rstrip('.')}"
            )
        elif checked(message, request=str)["request"] == session.request:
            session.reply = message
            if session.state == "overdue":
                self._welcome(site, session, "is back")

    def _greet(self, site: str, hello: dict[str, Any]) -> None:
        if hello["version"] != VERSION:
            reason = f"It runs AFed {hello['version'][:40]}, and the coordinator {VERSION}. Install the same version."
        elif hello["roster"] != self.roster.fingerprint:
            reason = (
                f"Its roster has the fingerprint {hello['roster'][:40]}, and the coordinator's has "
                f"{self.roster.fingerprint}. It needs the coordinator's current roster.json."
            )
        else:
            if site not in self.sessions or self.sessions[site].name != hello["session"]:
                self.sessions[site] = Session(hello["session"])
                self.reasons[site] = "has not yet agreed to the job"
            self._tell(site, step="offer", session=hello["session"], job=asdict(self.job))
            return
        self.reasons[site] = f"was refused. {reason.rstrip('.')}"
        self._refuse(self._peers[site], site, reason)

    def _refuse(self, peer: str, who: str, reason: str) -> None:
        self.send(peer, to_bytes({"step": "refuse", "reason": f"The coordinator refused this site. {reason}"}))
        if peer + reason not in self._refused:
            self._refused.add(peer + reason)
            self.say(f"{who} was refused. {reason}")

    def _welcome(self, site: str, session: Session, event: str) -> None:
        session.state = "ready"
        self.reasons.pop(site, None)
        self.say(f"{site} {event} ({len(self.present())} of {len(self._sites)} sites).")

    def _leave_out(self, site: str, reason: str) -> None:
        self.reasons[site] = reason
        self.say(f"{site} is left out: it {reason}.")

    def _tell(self, site: str, **message: Any) -> None:
        self.send(self._peers[site], to_bytes(message))

    def _expected(self) -> set[str]:
        return {site for site, reason in self.reasons.items() if reason == "has not joined"}

    def _lack(self, needed: Collection[str]) -> str | None:
        present, least = self.present(), self.job.min_sites
        missing = " ".join(f"{site} {reason}." for site, reason in sorted(self.reasons.items()))
        if len(present) < least:
            return f"A sum needs {least} sites (serve.min_sites), and there are {len(present)}: {missing}"
        if gone := sorted(set(needed) - present.keys()):
            way_out = "start a new run" if self.job.private else "remove them from the roster"
            return (
                f"The sites have answered this question with {', '.join(gone)} before, and a sum over other sites "
                f"could be subtracted from that one. Bring back the missing, or {way_out}: {missing}"
            )
        return None

    def _require(self, needed: Collection[str]) -> None:
        if lack := self._lack(needed):
            raise TrainingError(f"Gave up after {self.config.patience:g} s (serve.wait). {lack}")

    def _wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self.interrupt()
            self._changed.wait(min(left, 0.2))
        return done()
