"""What runs inside a worker process. Its pipe carries progress to the sweep, and a request to stop from it."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from afed_lightning.jobs.runtime import keep_freed_memory

#: Called with the rounds done so far. A true answer asks for a checkpoint and a stop.
OnRound = Callable[[int], bool | None]
#: Trains one task. Returns None, or why it failed: a line, and then any traceback.
Train = Callable[[Any, OnRound], str | None]

STOP = "stop"

_train: Train
_pipe: Connection
_stopping = threading.Event()


def start(train: Train, pipe: Connection, log: Path) -> None:
    global _train, _pipe
    _train, _pipe = train, pipe
    keep_freed_memory()
    # Ctrl-C reaches every process of a terminal. It is for the sweep, which then asks its workers to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    threading.Thread(target=_watch, daemon=True).start()


def run(task: Any) -> str | None:
    try:
        return _train(task, _on_round)
    except KeyboardInterrupt:
        return "Its worker was told to stop."


def _on_round(rounds: int) -> bool:
    _pipe.send(rounds)
    return _stopping.is_set()


def _watch() -> None:
    """The pipe closes when the sweep dies, and a worker must not outlive it: it holds a run's lock."""
    with suppress(EOFError, OSError):
        while _pipe.recv() == STOP:
            _stopping.set()
    os._exit(1)
