"""What a real site's files have spent, over jobs and restarts, and the most that the site allows."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from afed_lightning.errors import InputError
from afed_lightning.files import write_json
from afed_lightning.privacy.accountant import PrivacyBudget, epsilon_of
from afed_lightning.privacy.release_log import WHOLE, ReleaseLog

#: The accountant's searches end within 10⁻⁷ of σ, so a job at exactly the limit may come out just above it.
_TOLERANCE = 1e-5


class Ledger:
    """A file is known by its path and by its content, so neither an edit nor a move gives it a fresh budget."""

    def __init__(self, folder: Path, files: Sequence[Path], limit: PrivacyBudget | None = None) -> None:
        """`limit` is the most that any file may spend in all. It is remembered, and holds until another is given."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self.path = folder, folder / "ledger.json"
        self._marks = {mark for file in files for mark in (str(file.resolve()), _digest(file))}
        with self._opened() as book:
            if limit:
                book["limit"] = asdict(limit)
            self.limit = PrivacyBudget(**book["limit"]) if book["limit"] else None

    def admit(self, job: str, terms: PrivacyBudget | None) -> str:
        """A sentence for the consent. Raises `InputError` if the whole job would go past the limit."""
        if terms is None:
            if self.limit:
                raise InputError(
                    f"This site allows ε = {self.limit.epsilon:g} in all, and the job has no privacy.epsilon."
                )
            return "No differential privacy: the sums and the model are exact."
        with self._opened() as book:
            before, after = self._total(book, job, terms, 0), self._checked(book, job, terms, 1)
        allowed = f"of the {self.limit.epsilon:g} that this site allows" if self.limit else "and this site has no limit"
        return (
            f"Differential privacy for each row, with ε = {terms.epsilon:g} and δ = {terms.delta:g}. Private jobs have "
            f"spent ε = {before:.3g} of this file. With this one it is {after:.3g}, {allowed}."
        )

    def release_log(self, job: str, terms: PrivacyBudget) -> ReleaseLog:
        """The job's stored answers. Each new one is entered here before it is given."""
        key = _key(job, terms)

        def charge(share: float) -> None:
            with self._opened() as book:
                # Added up and checked here too: stored answers can be lost, and two processes can spend at once.
                entry = book["jobs"].get(key, {"files": [], "share": 0})
                spent, files = entry["share"] + share, sorted({*entry["files"], *self._marks})
                if spent > WHOLE:
                    raise InputError(f"The job has spent its ε = {terms.epsilon:g} at this site, by {self.path}.")
                self._checked(book, job, terms, spent)
                book["jobs"][key] = {"job": job, **asdict(terms), "share": spent, "files": files}

        return ReleaseLog(terms, self.folder / "answers" / key, charge)

    def _checked(self, book: dict[str, Any], job: str, terms: PrivacyBudget, share: float) -> float:
        total = self._total(book, job, terms, share)
        limit = book["limit"]
        if limit and total > limit["epsilon"] * (1 + _TOLERANCE):
            raise InputError(
                f"The job would take this file to ε = {total:.3g} at δ = {limit['delta']:g}, and this site allows "
                f"{limit['epsilon']:g}. {self.path} lists what has been spent."
            )
        return total

    def _total(self, book: dict[str, Any], job: str, terms: PrivacyBudget, share: float) -> float:
        """The ε of these files once the job has spent this share."""
        jobs, marks = dict(book["jobs"]), set(self._marks)
        own = jobs.pop(_key(job, terms), {"share": 0})
        spent = [(terms, max(share, own["share"]))]
        # A file that was edited and later moved is still the same file.
        while related := [key for key, entry in jobs.items() if marks.intersection(entry["files"])]:
            for entry in map(jobs.pop, related):
                marks.update(entry["files"])
                spent.append((PrivacyBudget(entry["epsilon"], entry["delta"]), entry["share"]))
        return epsilon_of(spent, book["limit"]["delta"] if book["limit"] else terms.delta)

    @contextmanager
    def _opened(self) -> Iterator[dict[str, Any]]:
        with FileLock(self.folder / ".lock"):
            try:
                book = json.loads(self.path.read_bytes()) if self.path.exists() else {"limit": None, "jobs": {}}
            except ValueError:
                raise InputError(f"{self.path} is damaged, so what was spent is unknown. Restore it.") from None
            yield book
            write_json(self.path, book)


def _key(job: str, terms: PrivacyBudget) -> str:
    """The coordinator chooses the job's name, so it is no safe name for a folder."""
    return hashlib.sha256(repr((job, float(terms.epsilon), terms.delta)).encode()).hexdigest()[:32]


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
