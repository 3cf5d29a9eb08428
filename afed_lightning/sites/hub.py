"""The coordinator's record of which sites are present, and its messages to them.

    site: hello ─▶ hub: offer ─▶ site: ready ─▶ (hub: request ─▶ site: reply)* ─▶ hub: end

A site may `leave` at any point, and the hub may `refuse` or `abort`. A site that reconnects starts again at hello.
"""

import secrets
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.wire import BadMessage, checked, from_bytes, to_bytes
from afed_lightning.sites.cell import identity_of
from afed_lightning.sites.job import VERSION, Job
from afed_lightning.sites.roster import Roster, SignedKey, identity, lapse

#: Asks a site's process whether it is alive, when another has come with the same key.
PING = to_bytes({"step": "ping"})

_PING_SECONDS = 3
_REASON_LENGTH = 400
#: A wait that is shorter than this is not announced.
_GRACE_SECONDS = 1
_NOT_JOINED = "has not joined"


@dataclass
class Session:
    """One connection of a site."""

    name: str
    #: The process that holds it.
    peer: str
    #: `deciding` covers reading its file and giving consent. An `overdue` site is not asked until it has replied.
    state: Literal["deciding", "ready", "overdue"] = "deciding"
    signed_key: SignedKey | None = None
    #: How many of the transport's broadcasts had been made when it was last sent any.
    heard: int = 0
    #: The id of the latest message that awaits a reply, and that reply.
    awaited: str | None = None
    reply: dict[str, Any] | None = None
    #: Another process that has come with the same key, and when it did.
    rival: tuple[str, float] | None = None


class Hub:
    """Its `receive` is called on the connections' threads, and everything else on the job's."""

    def __init__(self, roster: Roster, job: Job, config: ServeConfig, say: Callable[[str], None]) -> None:
        self.roster, self.job, self.config, self.say = roster, job, config, say
        self.sessions: dict[str, Session] = {}
        lapsed = {site: reason for site, certificate in roster.sites.items() if (reason := lapse(certificate))}
        #: Why each site that is not ready is not.
        self.reasons = dict.fromkeys(roster.sites, _NOT_JOINED)
        self.reasons |= {site: f"has a certificate that {reason}" for site, reason in lapsed.items()}
        #: The sites that have agreed to the job at some time.
        self.joined: set[str] = set()
        #: Called during every wait, so that it can raise.
        self.interrupt: Callable[[], None] = lambda: None
        self.send: Callable[[str, bytes], None] = lambda peer, content: None
        self._sites = {identity(certificate.public_key()): site for site, certificate in roster.sites.items()}
        #: The sites that have refused the job, or that cannot join it.
        self._declined = set(lapsed)
        self._announced: set[str] = set()
        self._changed = threading.Condition()
        self._closed = False

    def present(self) -> dict[str, Session]:
        with self._changed:
            return {site: session for site, session in sorted(self.sessions.items()) if session.state == "ready"}

    def gather(self, only: Collection[str] | None = None) -> None:
        """Wait for the sites at the start. Once there are enough, the others get one timeout to show up.

        Args:
            only: The sites to wait for, if no sum will be made. Then one is enough, and none is no error.
        """
        wanted = set(self.roster.sites if only is None else only)

        def expected() -> list[str]:
            return sorted(site for site in wanted if self.reasons.get(site) == _NOT_JOINED)

        with self._changed:
            if only is None:
                self._await_quorum()
            elif not self._wait(lambda: len(expected()) < len(wanted), self.config.patience):
                return
            if not self._wait(lambda: not expected(), min(_GRACE_SECONDS, self.config.timeout)):
                self.say(f"Waiting up to {self.config.timeout:g} s for {', '.join(expected())}.")
                self._wait(lambda: not expected(), self.config.timeout)
            self._wait(lambda: all(s.state != "deciding" for s in self.sessions.values()), self.config.patience)
            for site in sorted({*expected(), *(self.sessions.keys() - self.present().keys())}):
                self.say(f"Starting without {site}: it {self.reasons[site]}. It can still join.")

    def quorum(self, needed: Collection[str] = (), same_sites: bool = False) -> dict[str, Session]:
        """The sites that are present, after a pause if they are too few or lack one that is `needed`.

        Args:
            needed: Sites without which the others will not make this sum.
            same_sites: Whether that is because of a site's policy, and not of an earlier sum.
        """
        with self._changed:
            if lack := self._lack(needed, same_sites):
                self.say(f"Paused for up to {self.config.patience:g} s. {lack}")
                self._await_quorum(needed, same_sites)
                self.say("Going on.")
            return self.present()

    def request(self, sessions: Mapping[str, Session], compose: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
        """Send each site its message, and return the replies that come in time. A site that dies costs no wait."""
        message_id = secrets.token_hex(8)

        def awaited() -> list[str]:
            return [site for site, s in sessions.items() if s.reply is None and self.sessions.get(site) is s]

        with self._changed:
            for session in sessions.values():
                session.awaited, session.reply = message_id, None
        for site, session in sessions.items():
            self._send_to(session, session=session.name, id=message_id, **compose(site))
        with self._changed:
            self._changed.wait_for(lambda: not awaited(), self.config.timeout)
            for site in awaited():
                sessions[site].state = "overdue"
                self._leave_out(site, f"did not answer within {self.config.timeout:g} s")
            return {site: session.reply for site, session in sessions.items() if session.reply is not None}

    def dismiss(self, site: str, reason: str) -> None:
        """End a site's session. It can join again."""
        with self._changed:
            if session := self.sessions.pop(site, None):
                self._send_to(session, step="abort", reason=f"The coordinator left this site out: it {reason}.")
            self._leave_out(site, reason)

    def ban(self, site: str) -> None:
        if self._sites.pop(identity(self.roster.sites[site].public_key()), None):
            self.dismiss(site, "was removed from the roster")

    def close(self, step: str, reason: str, sites: Collection[str] | None = None) -> None:
        """Send a last message, and ignore whatever comes after."""
        with self._changed:
            self._closed = True
            for site, session in self.sessions.items():
                if sites is None or site in sites:
                    self._send_to(session, step=step, reason=reason)

    def receive(self, peer: str, content: bytes | None) -> None:
        """Take a peer's message, or None once it has disconnected."""
        with self._changed:
            site = self._sites.get(identity_of(peer))
            if self._closed:
                return
            if site is None:
                if content is not None:
                    self._refuse(peer, "A site that is not on the roster", "It is not on the coordinator's roster.")
            elif content is None:
                if site in self.sessions and self.sessions[site].peer == peer:
                    del self.sessions[site]
                    self._leave_out(site, "lost its connection")
            else:
                try:
                    self._take(site, peer, checked(from_bytes(content), step=str, session=str))
                except BadMessage:
                    self.dismiss(site, "sent a malformed message")
            self._changed.notify_all()

    def _take(self, site: str, peer: str, message: dict[str, Any]) -> None:
        session = self.sessions.get(site)
        if message["step"] == "hello":
            self._greet(site, peer, checked(message, version=str, roster=str))
        elif session is None or session.name != message["session"]:
            return
        elif message["step"] == "alive":
            if session.rival:
                reason = "Another `afed join` is taking part with this site's key. Stop that one first."
                self._refuse(session.rival[0], f"A second process of {site}", reason)
                session.rival = None
        elif message["step"] == "ready":
            session.signed_key = signed_key = checked(message, signed_key=SignedKey)["signed_key"]
            # Its peers would refuse a key that is not signed, and one site must not be able to end them all.
            self.roster.sum_key(site, self.job.id, signed_key)
            self._welcome(site, session, "joined")
        elif message["step"] == "leave":
            reason = checked(message, reason=str, declined=bool)["reason"][:_REASON_LENGTH].rstrip(".")
            del self.sessions[site]
            if message["declined"]:
                self._declined.add(site)
            self._leave_out(site, f"left, saying: {reason}")
        elif checked(message, id=str)["id"] == session.awaited:
            session.reply = message
            if session.state == "overdue":
                self._welcome(site, session, "is back")

    def _greet(self, site: str, peer: str, hello: dict[str, Any]) -> None:
        session = self.sessions.get(site)
        if reason := self._mismatch(hello):
            if not session:
                self.reasons[site] = f"was refused. {reason.rstrip('.')}"
            self._refuse(peer, site, reason)
            return
        if session and session.peer != peer:
            # The process that came first keeps its place, unless it has hung.
            if not session.rival or session.rival[0] != peer:
                session.rival = peer, time.monotonic()
                self.send(session.peer, PING)
            if time.monotonic() < session.rival[1] + _PING_SECONDS:
                return
            self.dismiss(site, "was replaced by another `afed join` with the same key")
        if not session or session.name != hello["session"]:
            session = self.sessions[site] = Session(hello["session"], peer)
            self.reasons[site] = "has not yet agreed to the job"
            self._declined.discard(site)
        self._send_to(session, step="offer", session=session.name, job=asdict(self.job))

    def _mismatch(self, hello: dict[str, Any]) -> str | None:
        if hello["version"] != VERSION:
            return f"It runs AFed {hello['version'][:40]}, and the coordinator {VERSION}. Install the same version."
        if hello["roster"] != self.roster.fingerprint:
            return (
                f"Its roster has the fingerprint {hello['roster'][:40]}, and the coordinator's has "
                f"{self.roster.fingerprint}. It needs the coordinator's current roster.json."
            )
        return None

    def _refuse(self, peer: str, who: str, reason: str) -> None:
        self.send(peer, to_bytes({"step": "refuse", "reason": f"The coordinator refused this site. {reason}"}))
        if peer + reason not in self._announced:
            self._announced.add(peer + reason)
            self.say(f"{who} was refused. {reason}")

    def _welcome(self, site: str, session: Session, event: str) -> None:
        session.state = "ready"
        self.joined.add(site)
        self.reasons.pop(site, None)
        self.say(f"{site} {event} ({len(self.present())} of {len(self._sites)} sites).")

    def _leave_out(self, site: str, reason: str) -> None:
        self.reasons[site] = reason
        self.say(f"{site} is left out: it {reason}.")

    def _send_to(self, recipient: Session, **message: Any) -> None:
        self.send(recipient.peer, to_bytes(message))

    def _lack(self, needed: Collection[str], same_sites: bool) -> str | None:
        present, least = self.present(), self.job.min_sites
        if len(present) < least:
            return f"A sum needs {least} sites (serve.min_sites), and there are {len(present)}: {self._whereabouts()}"
        if gone := ", ".join(sorted(set(needed) - present.keys())):
            why = (
                f"A site's policy has the rule same_sites, so no sum is made without {gone}."
                if same_sites
                else f"The sites have answered this request with {gone} before, and a sum over other sites could be "
                "subtracted from that one."
            )
            way_out = "start a new run" if self.job.private or same_sites else "remove them from the roster"
            return f"{why} Bring back the missing, or {way_out}: {self._whereabouts()}"
        return None

    def _whereabouts(self) -> str:
        return " ".join(f"{site} {reason}." for site, reason in sorted(self.reasons.items()))

    def _await_quorum(self, needed: Collection[str] = (), same_sites: bool = False) -> None:
        def all_declined() -> bool:
            return self._declined.issuperset(self._sites.values())

        self._wait(lambda: all_declined() or not self._lack(needed, same_sites), self.config.patience)
        if all_declined():
            raise InputError(f"Every site refused the job. {self._whereabouts()}")
        if lack := self._lack(needed, same_sites):
            raise TrainingError(f"Gave up after {self.config.patience:g} s (serve.wait). {lack}")

    def _wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self.interrupt()
            self._changed.wait(min(left, 0.2))
        return done()
