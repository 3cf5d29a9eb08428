"""The noisy responses of one job. Nothing is paid for twice, and nothing past the job's privacy budget."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from afed_lightning.errors import InputError
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import Arguments, Response
from afed_lightning.federation.wire import from_bytes, to_bytes
from afed_lightning.files import replacing
from afed_lightning.privacy.accountant import PrivacyBudget

#: All of the budget, with room for the rounding of its shares.
WHOLE = 1 + 1e-10


class Release(NamedTuple):
    """One field of one response."""

    #: Its L2 sensitivity.
    bound: float
    #: The noise on each value, from the fewest sites that a sum may have.
    sigma: float
    share: float


class ReleaseLog:
    """In memory, and also in a folder once it has one: a file for each response, written before the response is used.

    Args:
        budget: The most that the responses may spend together.
        folder: Where they are stored. `keep_in` can give it later.
        charge: Called with each new response's share before the response is stored. It may raise to refuse it.
    """

    def __init__(
        self, budget: PrivacyBudget, folder: Path | None = None, charge: Callable[[float], None] | None = None
    ) -> None:
        self.budget, self.charge = budget, charge
        self.folder: Path | None = None
        self._entries: dict[str, dict[str, Any]] = {}
        if folder:
            self.keep_in(folder)

    @property
    def spent(self) -> float:
        """The share of the budget that has gone."""
        return math.fsum(release.share for _, _, release in self.releases())

    def releases(self) -> list[tuple[str, str, Release]]:
        """Each field that was released, in order, as (request, field, release)."""
        entries = sorted(self._entries.values(), key=lambda entry: entry["number"])
        return [(e["question"], name, Release(*release)) for e in entries for name, release in e["releases"].items()]

    def keep_in(self, folder: Path) -> None:
        """Take in the responses that the folder holds, and from now on write every response there."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        stored = {path.stem: self._read(path) for path in folder.glob("[!.]*.bin")}
        for key in self._entries.keys() - stored.keys():
            self._write(key, self._entries[key])
        self._entries |= stored

    def once(
        self, request: str, arguments: Arguments, releases: dict[str, Release], respond: Callable[[], Response]
    ) -> Response:
        """The stored response, or else that of `respond` if the budget allows it.

        Broadcasts differ when a job is resumed, so a request that is made twice must differ in its own arguments.
        """
        key = hashlib.sha256(to_bytes([request, dict(arguments)])).hexdigest()[:32]
        if key not in self._entries:
            share = math.fsum(release.share for release in releases.values())
            if self.spent + share > WHOLE:
                raise BadRequest(
                    f"Answering {request!r} would spend more than privacy.epsilon {self.budget.epsilon:g}: "
                    f"{self.spent:.0%} of the budget has gone. A resumed private run must keep its settings."
                )
            entry = {
                "number": len(self._entries),
                "terms": self._terms,
                "question": request,
                "releases": releases,
                "answer": respond(),
            }
            # Charged only now, so that a site which is killed while it works does not pay twice.
            if self.charge:
                self.charge(share)
            self._write(key, entry)
            self._entries[key] = entry
        # A copy, so that no caller can change what a later one is given.
        response: Response = from_bytes(to_bytes(self._entries[key]["answer"]))
        return response

    @property
    def _terms(self) -> list[Any]:
        budget = self.budget
        return [budget.epsilon, budget.delta, *([budget.unit, budget.unit_rows] if budget.unit else [])]

    def _write(self, key: str, entry: dict[str, Any]) -> None:
        if self.folder:
            with replacing(self.folder / f"{key}.bin") as scratch:
                scratch.write_bytes(to_bytes(entry))

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            entry: dict[str, Any] = from_bytes(path.read_bytes())
            began = PrivacyBudget(*entry["terms"])
        except Exception as error:
            raise InputError(f"{path} is damaged, so what this job has spent is unknown. Start a new one.") from error
        if entry["terms"] != self._terms:
            whom = f"{began.unit_rows} rows of each {began.unit}" if began.unit else "each row"
            raise InputError(
                f"This job began with ε = {began.epsilon:g} and δ = {began.delta:g} for {whom}, which cannot change."
            )
        return entry
