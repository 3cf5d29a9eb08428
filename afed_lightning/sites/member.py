"""A site's side of a job: dial the coordinator, decide, respond, and wait while the coordinator is away."""

import secrets
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from afed_lightning.data.table import MissingColumn
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.wire import BadMessage, checked, from_bytes, to_bytes
from afed_lightning.sites import keys
from afed_lightning.sites.cell import diagnose, open_cell, split_address
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.hub import PING
from afed_lightning.sites.job import VERSION, Job, Refusal
from afed_lightning.sites.policy_filter import PolicyFilter, SiteHandler
from afed_lightning.sites.response_log import ResponseLog
from afed_lightning.sites.roster import sign_sum_key
from afed_lightning.sites.transport import say

#: Given the job on offer, returns what the site agrees to and what will handle the requests, or raises.
Decide = Callable[[Job], tuple[Consent, SiteHandler]]

_HELLO_SECONDS = 0.1
_DIAGNOSIS_SECONDS = 3.0


class Member:
    """A site's connection to a coordinator.

    Args:
        address: The coordinator's HOST:PORT.
        folder: The site's key folder.
        roster: The path of the roster.
        wait: How many seconds to wait for the coordinator, at the start and whenever it is away.
        say: Shows the site's operator a line.
    """

    def __init__(self, address: str, folder: Path, roster: Path, wait: float, say: Callable[[str], None] = say) -> None:
        split_address(address, "The coordinator's address")
        self.address, self.folder, self.wait, self.say = address, folder, wait, say
        self._key, self.roster, self.site = keys.open_site(folder, roster)
        self._inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._session, self._joined = "", False

    def take_part(self, decide: Decide, log: ResponseLog) -> None:
        """Returns when the job is done. All the work is done on the calling thread."""
        self.say(f"Roster fingerprint: {self.roster.fingerprint}")
        self.say(f"This site is {self.site}. The roster has {', '.join(self.roster.sites)}.")
        self.say(f"Connecting to the coordinator at {self.address}.")
        certificate, key = self.roster.sites[self.site], self.folder / keys.KEY
        with open_cell(self.address, self.roster, certificate, key, self._deliver) as send:
            self._send = lambda **message: send(keys.COORDINATOR, to_bytes({"session": self._session, **message}))
            try:
                self._serve(self._await_offer(), decide, log)
            except BaseException as error:
                declined = isinstance(error, InputError)
                fault_in_rows = self._joined and declined and not isinstance(error, Refusal)
                log.write("leave", reason=_reason(error), fault_in_rows=fault_in_rows)
                self._send(step="leave", reason=_reason(error), declined=declined)
                raise

    def _serve(self, job: Job, decide: Decide, log: ResponseLog) -> None:
        log.recall(job.id)
        consent, handler = decide(job)
        policy_filter = PolicyFilter(self.site, self.roster, consent, handler, log)
        agreed = {"site": self.site, "roster": self.roster.fingerprint, "share": consent.share}
        log.write("consent", job=asdict(job), questions=[request.name for request in consent.requests], **agreed)
        signed_key = sign_sum_key(self._key, job.id, policy_filter.masker.public_key, consent.same_sites)
        while True:
            self._send(step="ready", signed_key=signed_key)
            self._joined = True
            self.say("Joined.")
            if self._serve_session(policy_filter):
                log.write("end", job=job.id)
                return
            self.say(f"The coordinator is away. Waiting up to {self.wait:g} s for it to resume.")
            if self._await_offer() != job:
                raise Refusal("The coordinator now offers another job than this site agreed to. Join again.")

    def _await_offer(self) -> Job:
        self._session, trouble = secrets.token_hex(8), None
        start = diagnosed = time.monotonic()
        while (now := time.monotonic()) < start + self.wait:
            self._send(step="hello", version=VERSION, roster=self.roster.fingerprint)
            try:
                message = self._receive(_HELLO_SECONDS)
            except Empty:
                if now > diagnosed + _DIAGNOSIS_SECONDS:
                    known, trouble, diagnosed = trouble, diagnose(self.address, self.roster), now
                    if trouble and not known:
                        self.say(f"{trouble} Still trying.")
                continue
            if message is None:
                self._session = secrets.token_hex(8)
            elif message["step"] == "offer" and message.get("session") == self._session:
                return Job.read(message.get("job"))
        silence = f"No coordinator answered at {self.address} for {self.wait:g} s (--wait)."
        raise TrainingError(" ".join(filter(None, [silence, diagnose(self.address, self.roster)])))

    def _serve_session(self, policy_filter: PolicyFilter) -> bool:
        """Reply until the connection is lost or the coordinator pauses. Returns whether the job is done."""
        while (message := self._receive(None)) and message["step"] != "pause":
            if message["step"] != "offer" and message.get("session") == self._session:
                self._send(step="reply", id=checked(message, id=str)["id"], **policy_filter.reply(message))
                if message["step"] == "end":
                    return True
        return False

    def _deliver(self, peer: str, content: bytes | None) -> None:
        """Called on the connection's thread, which can show that the site is alive while the main thread is busy."""
        if content == PING:
            self._send(step="alive")
        else:
            self._inbox.put(content)

    def _receive(self, seconds: float | None) -> dict[str, Any] | None:
        """The next message, or None if the connection was lost."""
        content = self._inbox.get(timeout=seconds)
        if content is None:
            return None
        message = checked(from_bytes(content), step=str)
        if message["step"] in ("refuse", "abort"):
            raise (Refusal if message["step"] == "refuse" else TrainingError)(checked(message, reason=str)["reason"])
        return message


def _reason(error: BaseException) -> str:
    """What the coordinator is told. Most errors may quote a cell, so their text stays here."""
    if isinstance(error, MissingColumn):
        return f"This site's file has no column {error.column!r}."
    if isinstance(error, Refusal):
        return error.told
    if isinstance(error, BadMessage):
        return str(error)
    return "This site was stopped, or met an error that is shown only at the site."
