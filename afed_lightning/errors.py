"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class InputError(ValueError):
    """A user's mistake. The message names the cause and the fix; the command ends with status 2."""


class TrainingError(RuntimeError):
    """A run cannot go on. Its last checkpoint is intact; the command ends with status 1."""


class Stopped(Exception):
    """A signal or a callback ended the run early, after a checkpoint."""

    def __init__(self, folder: Path, rounds: int, signal: int = 0) -> None:
        super().__init__(folder, rounds, signal)
        self.folder, self.rounds, self.signal = folder, rounds, signal

    def __str__(self) -> str:
        return f"the run in {self.folder} stopped after round {self.rounds}"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests what a misspelt name meant, with a leading space; empty if nothing is close."""
    spellings = {option.casefold(): option for option in known}
    close = get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
