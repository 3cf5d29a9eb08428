"""What each of a real site's rows has spent, over jobs and restarts, and the most that the site allows.

`ledger.json` has an entry for each private job, and `rows/` the fingerprints of the rows that took part in it. A row's
ε is that of all the jobs that it was in, whichever file it was in then.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from filelock import FileLock
from typing_extensions import TypedDict

from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Column, Table
from afed_lightning.errors import InputError
from afed_lightning.federation.wire import BadMessage, checked
from afed_lightning.files import replacing, write_json
from afed_lightning.privacy.accountant import PrivacyBudget, epsilon_of
from afed_lightning.privacy.release_log import WHOLE, ReleaseLog

#: The accountant's searches end within 10⁻⁷ of σ, so a job at exactly the limit may come out just above it.
_TOLERANCE = 1e-5

Book = dict[str, Any]


class _Entry(TypedDict):
    job: str
    epsilon: float
    delta: float
    #: How much of that budget the job has spent.
    share: float
    #: Format 2 knew the files by their paths and hashes, and no rows.
    files: list[str]
    unit: NotRequired[str | None]


class Ledger:
    """A site's ledger, opened for the rows that one job would use.

    Args:
        folder: Where it is kept.
        files: The files that hold the rows. An entry of format 2 knows only files, by their paths and hashes.
        tables: Gives the rows. If it gives none, the job counts as sharing rows with every other.
        limit: The most that any row may spend in all. It is remembered, and holds until another is given.
        policy_limit: A further limit, which the site's policy remembers.
    """

    def __init__(
        self,
        folder: Path,
        files: Sequence[Path],
        tables: Callable[[], Iterable[Table]],
        limit: PrivacyBudget | None = None,
        policy_limit: PrivacyBudget | None = None,
    ) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self.path, self._files, self._tables = folder, folder / "ledger.json", files, tables
        self._took_part: dict[str, np.ndarray] = {}
        with self._opened() as book:
            if limit:
                book["limit"] = {"epsilon": limit.epsilon, "delta": limit.delta}
            limits = [book["limit"] and PrivacyBudget(**book["limit"]), policy_limit]
        self.limits: list[PrivacyBudget] = sorted(filter(None, limits), key=lambda limit: limit.epsilon)

    def admit(self, job: str, budget: PrivacyBudget, runs: int = 1) -> str:
        """Take on a job, and return a sentence for the consent. Raises `InputError` if it would go past a limit.

        Args:
            job: The job's id. A resumed job keeps it, and is not charged again.
            budget: What each of its runs may spend.
            runs: How many runs it makes over the same rows, such as folds.
        """
        self._job, self._budget, self._runs, self._key = job, budget, runs, _key(job, budget)
        with self._opened() as book:
            # A job that leaves out `data.unit` must not give the people of earlier jobs a fresh budget.
            units = [budget.unit, *(entry.get("unit") for entry in book["jobs"].values())]
            self._rows = fingerprints(self._tables(), list(dict.fromkeys(filter(None, units))))
            self._adopt_format_2(book)
            self._check(book, runs)
            delta = (self.limits or [budget])[0].delta
            before, after = (self._epsilon(book, share, delta) for share in (0, runs))
        allowed = "and this site has no limit"
        if self.limits:
            allowed = f"of the {self.limits[0].epsilon:g} that this site allows"
        return f"Private jobs have spent ε = {before:.3g} of these rows. With this one it is {after:.3g}, {allowed}."

    def release_log(self, run: str = "") -> ReleaseLog:
        """The stored responses of one run of the admitted job. Each new one is entered here before it is given."""
        return ReleaseLog(self._budget, self.folder / "answers" / self._key / run, self._charge)

    def _charge(self, share: float) -> None:
        budget = self._budget
        with self._opened() as book:
            # Added up and checked here too: stored responses can be lost, and two processes can spend at once.
            entry = book["jobs"].get(self._key, {"files": [], "share": 0})
            if (spent := entry["share"] + share) > WHOLE * self._runs:
                raise InputError(f"The job has spent its ε = {budget.epsilon:g} at this site, by {self.path}.")
            self._check(book, spent)
            if self._key not in self._took_part:
                self._add_rows(self._key)
            spending = {"job": self._job, "epsilon": budget.epsilon, "delta": budget.delta, "unit": budget.unit}
            book["jobs"][self._key] = spending | {"share": spent, "files": entry["files"]}

    def _check(self, book: Book, share: float) -> None:
        for limit in self.limits:
            if (total := self._epsilon(book, share, limit.delta)) > limit.epsilon * (1 + _TOLERANCE):
                raise InputError(
                    f"The job would take some of these rows to ε = {total:.3g} at δ = {limit.delta:g}, and this site "
                    f"allows {limit.epsilon:g}. {self.path} lists what has been spent."
                )

    def _epsilon(self, book: Book, share: float, delta: float) -> float:
        """The largest ε of any row, once the job has spent this share of a run's budget."""
        jobs, budget = dict(book["jobs"]), self._budget
        share = max(share, jobs.pop(self._key, {"share": 0})["share"])
        others = sum(
            self._rows_in(key, entry) * entry["share"] * _mu_squared(entry["epsilon"], entry["delta"])
            for key, entry in jobs.items()
        )
        return epsilon_of([(budget, share + float(np.max(others)) / budget.mu**2)], delta)

    def _rows_in(self, key: str, entry: _Entry) -> np.ndarray:
        """Which of these rows took part in another job."""
        if key not in self._took_part:
            stored = self._stored_rows(key)
            if stored is None or not len(self._rows):
                # Unknown rows may be anyone's. But an entry of format 2 would have adopted these if they were its own.
                matches = np.array([stored is not None or not entry["files"]])
            else:
                matches = np.asarray(np.isin(self._rows, stored).any(axis=1))
                for people in self._rows.T[2:]:
                    matches = np.isin(people, people[matches])
            self._took_part[key] = matches
        return self._took_part[key]

    def _adopt_format_2(self, book: Book) -> None:
        """An entry that knows a file by its path or hash charges all its rows, and follows them from then on."""
        entries = {key: entry for key, entry in book["jobs"].items() if entry["files"]}
        # A file that was edited and later moved is still the same file.
        while related := [key for key, entry in entries.items() if self._file_marks.intersection(entry["files"])]:
            for key in related:
                self._file_marks.update(entries.pop(key)["files"])
                self._add_rows(key)

    @cached_property
    def _file_marks(self) -> set[str]:
        return {mark for file in self._files for mark in (str(file.resolve()), _digest(file))}

    def _add_rows(self, key: str) -> None:
        self._took_part[key] = np.ones(1, bool)
        if len(self._rows):
            stored = self._stored_rows(key)
            (self.folder / "rows").mkdir(mode=0o700, exist_ok=True)
            with replacing(self.folder / "rows" / f"{key}.npy") as scratch:
                np.save(scratch, np.unique(self._rows) if stored is None else np.union1d(stored, self._rows))

    def _stored_rows(self, key: str) -> np.ndarray | None:
        try:
            return np.load(self.folder / "rows" / f"{key}.npy")
        except (OSError, ValueError, EOFError):
            return None

    @contextmanager
    def _opened(self) -> Iterator[Book]:
        with FileLock(self.folder / ".lock"):
            try:
                book = json.loads(self.path.read_bytes()) if self.path.exists() else {"limit": None, "jobs": {}}
                checked(book, limit=dict[str, float] | None, jobs=dict[str, _Entry])
            except (ValueError, BadMessage):
                raise InputError(f"{self.path} is damaged, so what was spent is unknown. Restore it.") from None
            yield book
            write_json(self.path, book)


def fingerprints(tables: Iterable[Table], units: Sequence[str]) -> np.ndarray:
    """[rows, 2 + units]: hashes of each row's cells by column name and by column position, then of each of its ids.

    A row is recognised by any of them, so neither renaming the columns nor reordering them makes it a new row.
    """
    parts = [np.zeros((0, 2 + len(units)), np.uint64)]
    for table in tables:
        cells = {key: _hashed_cells(table[key]) for key in table.cells}
        by_name, by_position = np.zeros((2, len(table)), np.uint64)
        for position, (key, hashes) in enumerate(cells.items()):
            by_name += np.where(hashes, _mixed(hashes ^ _hash(key)), 0)
            by_position += np.where(hashes, _mixed(hashes ^ np.uint64(position)), 0)
        ids = [cells.get(name_key(unit), 0 * by_name) for unit in units]
        parts.append(np.stack([by_name, by_position, *(np.where(hashes, hashes, by_name) for hashes in ids)], axis=1))
    return np.concatenate(parts)


def _hashed_cells(column: Column) -> np.ndarray:
    """0 for an empty cell. A number hashes alike however a program has written it."""

    def hashed(key: str) -> np.uint64:
        with suppress(ValueError):
            key = key if key.isdecimal() else f"{float(key):.12g}"
        return _hash(key) if key else np.uint64(0)

    return np.array([hashed(key) for key in column.keys], np.uint64)[column.codes]


def _hash(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()))


def _mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. It is written out, since stored fingerprints must outlive any library's version."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


@cache
def _mu_squared(epsilon: float, delta: float) -> float:
    return PrivacyBudget(epsilon, delta).mu ** 2


def _key(job: str, budget: PrivacyBudget) -> str:
    """The coordinator chooses the job's name, so it is no safe name for a folder."""
    return hashlib.sha256(repr((job, float(budget.epsilon), budget.delta)).encode()).hexdigest()[:32]


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
