"""A site's record of all that it agreed to and sent: one JSON object a line, written before the message leaves."""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

ANSWERS = "answers.jsonl"
#: A larger array is logged by its shape and SHA-256.
MAX_VALUES = 256


class ResponseLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        #: By a question's digest, the sites over which this one has helped to unmask its sum.
        self.summed_over: dict[str, list[str]] = {}
        #: The id of the job that this site last agreed to.
        self.job: str | None = None
        text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
        for line in text.splitlines():
            # A crash can cut a line short. Its message was then never sent.
            with suppress(ValueError):
                self._remember(json.loads(line))
        self._gap = "\n" if text and not text.endswith("\n") else ""

    def write(self, event: str, **entries: Any) -> None:
        entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **entries}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{self._gap}{json.dumps(entry, default=_described)}\n")
        self._gap = ""
        self._remember(entry)

    def _remember(self, entry: dict[str, Any]) -> None:
        if entry["event"] == "unmask":
            self.summed_over[entry["digest"]] = entry["sites"]
        elif entry["event"] == "consent":
            self.job = entry["job"]["id"]


def _described(value: Any) -> Any:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.size <= MAX_VALUES:
        return array.tolist()
    return {"shape": array.shape, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
