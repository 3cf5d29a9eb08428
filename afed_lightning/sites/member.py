"""A site's side of a job: dial the coordinator, decide, answer, and wait while the coordinator is away."""

import secrets
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from afed_lightning.data.table import MissingColumn
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.requests import Handler
from afed_lightning.federation.wire import BadMessage, checked, from_bytes, to_bytes
from afed_lightning.sites import keys
from afed_lightning.sites.cell import answers_to_another_authority, open_cell, split_address
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.job import VERSION, Job, Refusal
from afed_lightning.sites.policy_filter import PolicyFilter
from afed_lightning.sites.response_log import ResponseLog
from afed_lightning.sites.roster import sign_sum_key
from afed_lightning.sites.transport import say

#: Given the job on offer, returns what the site agrees to and what will answer, or raises.
Decide = Callable[[Job], tuple[Consent, Handler]]

_HELLO_SECONDS = 0.25
_DIAGNOSIS_SECONDS = 3.0


class Member:
    def __init__(self, address: str, folder: Path, roster: Path, wait: float, say: Callable[[str], None] = say) -> None:
        split_address(address, "The coordinator's address")
        self.address, self.folder, self.wait, self.say = address, folder, wait, say
        self._key, self.roster, self.site = keys.open_site(folder, roster)
        self._inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._session = ""

    def take_part(self, decide: Decide, log: ResponseLog) -> None:
        """Returns when the job is done. All the work is done on the calling thread."""
        self.say(f"Roster fingerprint: {self.roster.fingerprint}")
        self.say(
            f"This is {self.site}, of {', '.join(self.roster.sites)}. Calling {self.roster.host} at {self.address}."
        )
        certificate, key = self.roster.sites[self.site], self.folder / keys.KEY
        with open_cell(
            self.address, self.roster, certificate, key, lambda _, content: self._inbox.put(content)
        ) as send:
            self._send = lambda **message: send(keys.COORDINATOR, to_bytes({"session": self._session, **message}))
            try:
                job = self._await_offer()
                policy_filter = PolicyFilter(self.site, self.roster, *decide(job), log)
                agreed = {"site": self.site, "roster": self.roster.fingerprint, "share": policy_filter.consent.share}
                log.write(
                    "consent", job=asdict(job), requests=[q.name for q in policy_filter.consent.requests], **agreed
                )
                while not self._answer(policy_filter):
                    self.say(f"The coordinator is away. Waiting up to {self.wait:g} s for it to resume.")
                    if self._await_offer() != job:
                        raise Refusal("The coordinator now offers another job than this site agreed to. Join again.")
                log.write("end", job=job.id)
            except BaseException as error:
                self._send(step="leave", reason=_reason(error))
                log.write("leave", reason=_reason(error))
                raise

    def _await_offer(self) -> Job:
        self._session = secrets.token_hex(8)
        start = checked_at = time.monotonic()
        while (now := time.monotonic()) < start + self.wait:
            self._send(step="hello", version=VERSION, roster=self.roster.fingerprint)
            try:
                message = self._receive(_HELLO_SECONDS)
            except Empty:
                if now > checked_at + _DIAGNOSIS_SECONDS:
                    checked_at = now
                    if answers_to_another_authority(self.address, self.roster):
                        raise InputError(
                            f"The certificate at {self.address} is not that of this roster's coordinator, or it "
                            "has expired. Check the address and this machine's clock, and get the current roster."
                        ) from None
                continue
            if message is None:
                self._session = secrets.token_hex(8)
            elif message["step"] == "offer" and message.get("session") == self._session:
                return Job.read(message.get("job"))
        raise TrainingError(f"No coordinator answered at {self.address} for {self.wait:g} s (--wait).")

    def _answer(self, policy_filter: PolicyFilter) -> bool:
        """Serve one session. Returns whether the job is done."""
        policy_filter.begin_session()
        self._send(
            step="ready", **sign_sum_key(self._key, policy_filter.consent.job.id, policy_filter.masker.public_key)
        )
        self.say("Joined.")
        while (message := self._receive(None)) and message["step"] != "pause":
            if message["step"] != "offer" and message.get("session") == self._session:
                self._send(
                    step="reply", request=checked(message, request=str)["request"], **policy_filter.reply(message)
                )
                if message["step"] == "end":
                    return True
        return False

    def _receive(self, seconds: float | None) -> dict[str, Any] | None:
        """The next message, or None if the connection was lost."""
        content = self._inbox.get(timeout=seconds)
        if content is None:
            return None
        message = checked(from_bytes(content), step=str)
        if message["step"] in ("refuse", "abort"):
            raise (InputError if message["step"] == "refuse" else TrainingError)(checked(message, reason=str)["reason"])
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
