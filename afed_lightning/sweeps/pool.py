"""Running jobs side by side, in worker processes.

The workers are plain subprocesses. Unlike `multiprocessing`, they need no `__main__` guard in the user's
script, and one that dies takes only its own run with it.
"""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, cast

import cloudpickle
import pandas as pd

from afed_lightning.methods.base import registry
from afed_lightning.sweeps.plan import Job
from afed_lightning.sweeps.worker import Worker

#: Hears of a job: the rounds it has done, None once it has finished, or why it failed.
Listener = Callable[[Job, int | str | None], None]

#: Each worker holds torch and the data, so more than these have to be asked for.
_MOST_WORKERS = 8
_SECONDS_TO_CHECKPOINT = 60


def visible_gpus() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, found without importing torch."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu.strip() not in ("", "-1")]
    if shutil.which("nvidia-smi") is None:
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(
    places: dict[Job, Path], workers: int | None, frame: pd.DataFrame | None, logs: Path, listener: Listener
) -> None:
    """Train each job into its folder. No `workers` means one a GPU, or else a core; 0 is this process."""
    if workers == 0:
        worker = Worker(frame)
        for job, folder in places.items():
            listener(job, worker.train(job.keys, folder, partial(listener, job)))
        return

    gpus = visible_gpus() if any(job.config.fabric.accelerator != "cpu" for job in places) else []
    workers = workers or len(gpus) or min(usable_cores(), _MOST_WORKERS)
    # By value where need be, since a method may be defined in a script or a notebook.
    setup = cloudpickle.dumps((registry.registered({job.config.method.name for job in places}), frame))
    waiting = deque(places.items())
    news: SimpleQueue[tuple[Job, int | str | None]] = SimpleQueue()
    lanes = [
        _Lane(setup, gpus[index % len(gpus)] if gpus else None, logs / f"worker-{index}.log", waiting, news)
        for index in range(min(workers, len(places)))
    ]
    for earlier in logs.glob("worker-*.log"):
        earlier.unlink()
    try:
        for lane in lanes:
            lane.start()
        left = len(places)
        while left:
            job, message = news.get()
            left -= not isinstance(message, int)
            listener(job, message)
    finally:
        waiting.clear()
        for lane in lanes:
            lane.stop()
        for lane in filter(threading.Thread.is_alive, lanes):
            lane.join(_SECONDS_TO_CHECKPOINT)


class _Lane(threading.Thread):
    """Feeds waiting jobs to one worker process, and starts another if it dies."""

    def __init__(
        self,
        setup: bytes,
        gpu: str | None,
        log: Path,
        waiting: deque[tuple[Job, Path]],
        news: SimpleQueue[tuple[Job, int | str | None]],
    ) -> None:
        super().__init__(daemon=True)
        self._setup, self._gpu, self._log, self._waiting, self._news = setup, gpu, log, waiting, news
        self._process: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        while order := self._take():
            try:
                outcome = self._train(*order)
            # Whatever went wrong, the sweep is waiting to hear of this job.
            except Exception as error:
                status = self._close()
                cause = error if status is None else f"status {status}"
                hint = " Was it out of memory? Try fewer --workers." if status == -9 else ""
                outcome = f"Its worker ended early ({cause}); see logs/{self._log.name}.{hint}"
            self._news.put((order[0], outcome))
        self._close()

    def stop(self) -> None:
        """A run in progress answers SIGTERM with a checkpoint."""
        if process := self._process:
            process.terminate()

    def _take(self) -> tuple[Job, Path] | None:
        with suppress(IndexError):
            return self._waiting.popleft()
        return None

    def _train(self, job: Job, folder: Path) -> str | None:
        order = pickle.dumps((job.keys, folder))
        if self._process is None:
            self._process, order = self._spawn(), self._setup + order
        orders, answers = cast(BinaryIO, self._process.stdin), cast(BinaryIO, self._process.stdout)
        orders.write(order)
        orders.flush()
        while isinstance(answer := pickle.load(answers), int):
            self._news.put((job, answer))
        return answer

    def _spawn(self) -> subprocess.Popen[bytes]:
        environment = {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        if self._gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = self._gpu
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", Worker.__module__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                # Ctrl-C reaches the sweep alone, which then sends each worker one signal.
                start_new_session=True,
            )

    def _close(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(OSError):
            process.communicate()
        return process.wait()
