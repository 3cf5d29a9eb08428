"""A worker trains one run after another, so that it imports torch once and reads shared rows once.

As a program it takes pickled orders on its standard input and answers on its standard output. It ends when
its input does, so it cannot outlive the sweep.
"""

import os
import pickle
import shutil
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, BinaryIO

import pandas as pd

from afed_callbacks import Callback
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.methods.base import registry
from afed_lightning.runs.resolve import resolve
from afed_lightning.sweeps.plan import rows_of

if TYPE_CHECKING:
    from afed_lightning.federation.orchestrator import Orchestrator


class Worker:
    def __init__(self, frame: pd.DataFrame | None) -> None:
        self._frame = frame
        self._datasets: dict[str, Dataset] = {}

    def train(self, keys: dict[str, Any], folder: Path, on_round: Callable[[int], None]) -> str | None:
        """Start the run, or go on with it. Returns None, or why it failed: a line, and then any traceback."""
        from afed_lightning.launch.fit import fit

        try:
            if (folder / "config.yaml").exists():
                sources = [{"resume": folder}]
            else:
                shutil.rmtree(folder, ignore_errors=True)
                sources = [keys, {"out": folder}]
            fit(*sources, data=self._dataset(keys), callbacks=[_Rounds(on_round)], progress=False)
        except Stopped:
            raise KeyboardInterrupt from None
        except (InputError, TrainingError) as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        return None

    def _dataset(self, keys: dict[str, Any]) -> Dataset:
        config = resolve(keys)
        if rows_of(config) not in self._datasets:
            self._datasets.clear()
            self._datasets[rows_of(config)] = load_dataset(config, self._frame)
        return self._datasets[rows_of(config)]


@dataclass
class _Rounds(Callback):
    report: Callable[[int], None]

    def on_round_end(self, run: "Orchestrator", record: dict[str, float | None]) -> None:
        self.report(len(run.history))


def _serve(orders: BinaryIO, answers: BinaryIO) -> None:
    """First comes (methods, frame), then any number of (keys, folder).

    Each of those is answered with the rounds done, as they pass, and then with what `Worker.train` returns.
    """
    methods, frame = pickle.load(orders)
    for name, method in methods.items():
        registry.adopt(name, method)
    waiting: SimpleQueue[tuple[dict[str, Any], Path]] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                waiting.put(pickle.load(orders))
        finally:
            os._exit(0)

    def answer(message: int | str | None) -> None:
        pickle.dump(message, answers)
        answers.flush()

    threading.Thread(target=listen, daemon=True).start()
    worker = Worker(frame)
    while True:
        answer(worker.train(*waiting.get(), on_round=answer))


if __name__ == "__main__":
    # What a library prints must go to the log, not into the answers.
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(sys.stderr.fileno(), 1)
    try:
        _serve(*pipes)
    except KeyboardInterrupt:
        os._exit(0)
