"""Seconds a round for AFed, pfl and a plain PyTorch loop.

    pip install ".[benchmark]" && python benchmarks/rounds.py

Each contender has a process and one thread, and they take turns round by round, so that all meet the same machine.
"""

import multiprocessing
import time
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import contenders

from afed_lightning.runs.resolve import resolve

WARM_UP, ROUNDS = 2, 9
ADULT = {
    "data": {"name": "adult", "numeric": "standard"},
    "train": {"rounds": WARM_UP + ROUNDS, "schedule": "constant", "threads": 1},
    "fabric.accelerator": "cpu",
    "wandb.mode": "disabled",
}
FEDAVG = {"method.name": "fedavg", "server.optimizer": "average"}
SILOS = {
    "partition.clients": 5,
    "train": {"local_epochs": 5, "batch_size": None, "optimizer": "adam", "lr": 0.005},
}
MANY = {
    "partition.clients": 200,
    "train": {"local_epochs": 1, "batch_size": 32, "optimizer": "sgd", "lr": 0.3},
}
GAN = {"method.name": "afed_gan"}

RACES = {
    "Silos": {name: (name, SILOS | FEDAVG) for name in ("afed", "pfl", "plain")},
    "Many": {name: (name, MANY | FEDAVG) for name in ("afed", "pfl", "plain")},
    "Many, afed_gan": {
        "stacked": ("afed", MANY | GAN),
        "one at a time": ("afed", MANY | GAN | {"train.stack": False}),
    },
}


def contend(function: str, layer: dict[str, Any], turn: Connection) -> None:
    def pause(accuracy: float) -> None:
        turn.send(accuracy)
        turn.recv()

    getattr(contenders, function)(resolve(ADULT, layer), pause)


def race(entries: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, tuple[float, float]]:
    """Each entry's median seconds a round, and its last validation accuracy."""
    context, turns, processes = multiprocessing.get_context("spawn"), {}, []
    for name, entry in entries.items():
        turns[name], theirs = context.Pipe()
        # pfl sets itself up only in a process of this name.
        processes.append(context.Process(target=contend, args=(*entry, theirs), name="MainProcess", daemon=True))
        processes[-1].start()
        theirs.close()
    try:
        found = take_turns(turns)
    finally:
        # A contender that is still waiting for its turn ends when its pipe closes.
        for turn in turns.values():
            turn.close()
    for process in processes:
        process.join()
    return found


def take_turns(turns: dict[str, Connection]) -> dict[str, tuple[float, float]]:
    accuracy = {name: turn.recv() for name, turn in turns.items()}
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(WARM_UP + ROUNDS - 1):
        for name, turn in turns.items():
            started = time.perf_counter()
            turn.send(None)
            accuracy[name] = turn.recv()
            seconds[name].append(time.perf_counter() - started)
    for turn in turns.values():
        turn.send(None)
    return {name: (median(seconds[name][-ROUNDS:]), accuracy[name]) for name in turns}


def main() -> None:
    for workload, entries in RACES.items():
        found = race(entries)
        first, _ = next(iter(found.values()))
        for name, (seconds, accuracy) in found.items():
            print(
                f"{workload:<16}{name:<15}{seconds:7.3f} s {seconds / first:6.1f}×   accuracy {accuracy:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
