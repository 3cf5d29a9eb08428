"""A site's record of all that it agreed to, heard and sent: one JSON object a line, on disk before anything leaves."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

RESPONSES = "answers.jsonl"
#: In the key folder: each job's commitments, which must outlive any one `--out`.
JOBS = "jobs"
#: A larger array is logged by its shape and SHA-256.
MAX_VALUES = 256

_COMMITMENTS = ("consent", "unmask", "leave")


@dataclass
class Commitments:
    """What a site has done in one job, and must stay true to when the job is resumed."""

    #: The entry of its latest consent.
    consent: dict[str, Any] | None = None
    #: By a request's digest, the sites over which it has helped to unmask the sum.
    summed_over: dict[str, list[str]] = field(default_factory=dict)
    #: The sites of every sum, once one of them has had the rule `same_sites`.
    same_sites: list[str] | None = None
    #: The digest of the rows that it has contributed.
    rows: str | None = None

    def take(self, entry: dict[str, Any]) -> None:
        if entry["event"] == "consent":
            self.consent = entry
        elif entry["event"] == "unmask":
            self.summed_over[entry["digest"]], self.rows = entry["sites"], entry.get("rows")
            self.same_sites = entry["sites"] if entry.get("same_sites") else self.same_sites
        elif entry.get("fault_in_rows"):
            # The site may mend its file and join again.
            self.rows = None


class ResponseLog:
    """The log at `path`. A job's commitments are also kept in the `keys` folder, unless that is read-only."""

    def __init__(self, path: Path, keys: Path) -> None:
        self.path, self._keys = path, keys
        self._job_path: Path | None = None
        self.commitments = Commitments()
        #: The id of the job that this site last agreed to in this folder.
        self.job: str | None = next((job for job, _ in reversed(list(_entries(path)))), None)

    def recall(self, job: str) -> Commitments:
        """Turn to the job of this id, and return what the site has done in it so far."""
        self.commitments, path = Commitments(), self._keys / JOBS / f"{job}.jsonl"
        for other, entry in (*_entries(self.path), *_entries(path)):
            if other == job:
                self.commitments.take(entry)
        self._job_path = path if os.access(self._keys, os.W_OK) else None
        return self.commitments

    def write(self, event: str, **entries: Any) -> None:
        entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **entries}
        line = json.dumps(entry, default=_described)
        _append(self.path, line)
        if event in _COMMITMENTS:
            self.commitments.take(entry)
            if self._job_path and self.commitments.consent:
                self._job_path.parent.mkdir(mode=0o700, exist_ok=True)
                _append(self._job_path, line)


def _entries(path: Path) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """Each commitment in a log, with the id of its job."""
    job = None
    for line in path.read_bytes().splitlines() if path.exists() else []:
        # A crash can cut a line short. Its message was then never sent.
        with suppress(ValueError):
            entry = json.loads(line)
            job = entry["job"]["id"] if entry["event"] == "consent" else job
            if entry["event"] in _COMMITMENTS:
                yield job, entry


def _append(path: Path, line: str) -> None:
    with open(path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        # A log of format 2 was readable by all.
        with suppress(OSError):
            path.chmod(0o600)
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            # A crash has cut the last line short.
            file.write(b"\n")
        file.write(f"{line}\n".encode())
        file.flush()
        os.fsync(file.fileno())


def _described(value: Any) -> Any:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.size <= MAX_VALUES:
        return array.tolist()
    return {"shape": array.shape, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
