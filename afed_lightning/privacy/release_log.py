"""The noisy answers of one job. Nothing is paid for twice, and nothing past the job's budget."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.requests import Arguments, Response
from afed_lightning.federation.wire import from_bytes, to_bytes
from afed_lightning.files import replacing
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.noise import Release

#: All of the budget, with room for the rounding of its shares.
WHOLE = 1 + 1e-10


class ReleaseLog:
    """In memory, and also in a folder once it has one: a file for each answer, written before the answer is used."""

    def __init__(
        self, terms: PrivacyBudget, folder: Path | None = None, charge: Callable[[float], None] | None = None
    ) -> None:
        """`charge` is called with each new answer's share before it is given, and may refuse it."""
        self.terms, self.charge = terms, charge
        self.folder: Path | None = None
        self._entries: dict[str, dict[str, Any]] = {}
        if folder:
            self.keep_in(folder)

    @property
    def spent(self) -> float:
        """The share of the budget that has gone."""
        return math.fsum(release.share for _, _, release in self.releases())

    def releases(self) -> list[tuple[str, str, Release]]:
        """Each field that was released, in order, as (question, field, release)."""
        entries = sorted(self._entries.values(), key=lambda entry: entry["number"])
        return [(e["question"], name, Release(*own)) for e in entries for name, own in e["releases"].items()]

    def keep_in(self, folder: Path) -> None:
        """Take in the answers that the folder holds, and from now on write every answer there."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        stored = {path.stem: self._read(path) for path in folder.glob("[!.]*.bin")}
        for key in self._entries.keys() - stored.keys():
            self._write(key, self._entries[key])
        self._entries |= stored

    def once(
        self, request: str, arguments: Arguments, releases: dict[str, Release], ask: Callable[[], Response]
    ) -> Response:
        """The stored answer, or else that of `ask` if the budget allows it.

        Notices differ when a job is resumed, so a question that is asked twice must differ in its own arguments.
        """
        key = hashlib.sha256(to_bytes([request, dict(arguments)])).hexdigest()[:32]
        if key not in self._entries:
            share = math.fsum(release.share for release in releases.values())
            if self.spent + share > WHOLE:
                raise TrainingError(
                    f"Answering {request!r} would spend more than privacy.epsilon {self.terms.epsilon:g}: "
                    f"{self.spent:.0%} of the budget has gone. A resumed private run must keep its settings."
                )
            if self.charge:
                self.charge(share)
            entry = {
                "number": len(self._entries),
                "terms": [self.terms.epsilon, self.terms.delta],
                "question": request,
                "releases": releases,
                "answer": ask(),
            }
            self._write(key, entry)
            self._entries[key] = entry
        # A copy, so that no caller can change what a later one is given.
        response: Response = from_bytes(to_bytes(self._entries[key]["answer"]))
        return response

    def _write(self, key: str, entry: dict[str, Any]) -> None:
        if self.folder:
            with replacing(self.folder / f"{key}.bin") as scratch:
                scratch.write_bytes(to_bytes(entry))

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            entry: dict[str, Any] = from_bytes(path.read_bytes())
            terms = PrivacyBudget(*entry["terms"])
        except Exception as error:
            raise InputError(f"{path} is damaged, so what this job has spent is unknown. Start a new one.") from error
        if terms != self.terms:
            raise InputError(f"This job began with ε = {terms.epsilon:g} and δ = {terms.delta:g}, which cannot change.")
        return entry
