"""Running tasks side by side in loky's worker processes, which need no `__main__` guard in the user's script.

A pool breaks as a whole when one of its workers dies. So each worker is a pool of one, and costs only its own task.
A worker's pipe carries progress to the sweep, and a request to stop from it.
"""

import os
import re
import shutil
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from loky import BrokenProcessPool, ProcessPoolExecutor

from afed_lightning.jobs.runtime import keep_freed_memory

T = TypeVar("T")
#: Called with the rounds done so far. If it returns true, the run saves a checkpoint and stops.
OnRound = Callable[[int], bool | None]
#: Trains one task. Returns None, or why it failed: a line, and then any traceback.
Train = Callable[[Any, OnRound], str | None]

#: On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
_POLL_SECONDS = 0.25
_SECONDS_TO_CHECKPOINT = 60
_KILLED = "-9"
_STOP = "stop"

# The state of a worker process.
_train: Train
_pipe: Connection
_stopping = threading.Event()


def visible_gpus() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, found without importing torch."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu.strip() not in ("", "-1")]
    if shutil.which("nvidia-smi") is None:
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


def run_in_workers(
    train: Train,
    tasks: Sequence[T],
    gpus: Sequence[str | None],
    logs: Path,
    advance: Callable[[T, int], None],
    end: Callable[[T, str | None], None],
) -> None:
    """Start a worker for each item of `gpus`, and call `train` on every task. Each worker is sent `train` once.

    `advance` is told the rounds that a task has done, and `end`, once for each task, why it failed if it did.
    """
    for earlier in logs.glob("worker-*.log"):
        earlier.unlink()
    workers = [_Worker(train, gpu, logs / f"worker-{index}.log") for index, gpu in enumerate(gpus)]
    waiting, idle = deque(tasks), deque(workers)
    running: dict[Future[str | None], tuple[_Worker, T]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                free, task = idle.popleft(), waiting.popleft()
                running[free.submit(task)] = free, task
            done, _ = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
            for future, (busy, task) in list(running.items()):
                while busy.pipe.poll():
                    advance(task, busy.pipe.recv())
                if future in done:
                    del running[future]
                    idle.append(busy)
                    end(task, busy.failure(future))
    finally:
        _stop(workers, list(running))


def _stop(workers: list["_Worker"], running: list[Future[str | None]]) -> None:
    """Let the runs in progress save a checkpoint. A second Ctrl-C ends the wait."""
    try:
        for each in workers:
            each.pipe.send(_STOP)
        deadline = monotonic() + _SECONDS_TO_CHECKPOINT
        while running and monotonic() < deadline:
            running = list(wait(running, _POLL_SECONDS).not_done)
    finally:
        for each in workers:
            each.close(kill=bool(running))


class _Worker:
    """One process, which starts with its first task, and anew after it has died."""

    def __init__(self, train: Train, gpu: str | None, log: Path) -> None:
        self._train, self._log = train, log
        # A file in the user's folder, such as random.py, must not stand in for a library.
        self._environment = {"PYTHONSAFEPATH": "1", "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}
        # Loky would take the import of torch after a scorecard's run for a leak, and restart the worker.
        self._environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = os.environ.get("LOKY_MAX_MEMORY_LEAK_SIZE", "2e9")
        if gpu is not None:
            self._environment["CUDA_VISIBLE_DEVICES"] = gpu
        self._open()

    def submit(self, task: Any) -> Future[str | None]:
        try:
            return self._executor.submit(_run, task)
        except BrokenProcessPool:
            self.close()
            self._open()
            return self._executor.submit(_run, task)

    def failure(self, future: Future[str | None]) -> str | None:
        try:
            return future.result()
        except BrokenProcessPool as error:
            # Loky gives the exit status only in its message, as {SIGKILL(-9)}, and not on Windows.
            code = re.search(r"\((-?\d+)\)\}", str(error))
            status = f" (status {code[1]})" if code else ""
            hint = " Was it out of memory? Try fewer --workers." if code and code[1] == _KILLED else ""
            return f"Its worker ended early{status}; see logs/{self._log.name}.{hint}"

    def close(self, kill: bool = False) -> None:
        self._executor.shutdown(kill_workers=kill)
        self.pipe.close()

    def _open(self) -> None:
        # With the far end open here too, a dead worker shows in its future alone, and never as a broken pipe.
        self.pipe, self._far_end = Pipe()
        setup = (self._train, self._far_end, self._log)
        self._executor = ProcessPoolExecutor(1, initializer=_start, initargs=setup, env=self._environment)


def _start(train: Train, pipe: Connection, log: Path) -> None:
    """This and the functions below run in a worker process."""
    global _train, _pipe
    _train, _pipe = train, pipe
    keep_freed_memory()
    # Ctrl-C reaches every process of a terminal. It is for the sweep, which then asks its workers to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    threading.Thread(target=_watch, daemon=True).start()


def _run(task: Any) -> str | None:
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
        while _pipe.recv() == _STOP:
            _stopping.set()
    os._exit(1)
