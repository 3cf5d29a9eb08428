"""Seconds a round for AFed, pfl, a plain PyTorch loop and the bare matmuls.

    pip install ".[benchmark]" && python benchmarks/rounds.py [--against CHECKOUT] [--cpu]

Each contender has a process and one thread, and they take turns round by round, so that all meet the same machine.
"""

import argparse
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import contenders

WARM_UP = 3
ADULT = {
    "data": {"name": "adult", "numeric": "standard"},
    "train": {"rounds": 50, "schedule": "constant", "threads": 1},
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
GAN = {"method.name": "afed_gan", "method.lam": 0.8}

DEFAULT = ["adult", {"fabric.accelerator": "cpu", "wandb.mode": "disabled"}]

#: For each workload: its config, and who runs it beside AFed.
RACES = {
    "Silos": ([ADULT, SILOS | FEDAVG], ["pfl", "plain", "matmuls"]),
    "Many": ([ADULT, MANY | FEDAVG], ["pfl", "plain", "matmuls"]),
    "Many, afed_gan": ([ADULT, MANY | GAN], []),
    "Many, unstacked": ([ADULT, MANY | GAN, {"train.stack": False, "train.rounds": 15}], []),
    "Adult, afed_gan": (DEFAULT, []),
}


def contend(function: str, layers: list[Any], turn: Connection) -> None:
    def pause(accuracy: float) -> None:
        turn.send((accuracy, time.process_time()))
        turn.recv()

    getattr(contenders, function)(layers, pause)


def race(layers: list[Any], names: list[str], against: Path | None, cpu: bool) -> dict[str, tuple[float, float]]:
    """Each contender's median seconds a round, and its last validation accuracy."""
    # Each contender imports this file anew, and another checkout may have no such module.
    from afed_lightning.runs.resolve import resolve

    context, turns, processes, path = multiprocessing.get_context("spawn"), {}, [], sys.path
    entries = {name: (name, []) for name in names}
    entries |= {"other checkout": ("afed", [str(against), str(against / "callbacks")])} if against else {}
    for name, (function, folders) in entries.items():
        turns[name], theirs = context.Pipe()
        # pfl sets itself up only in a process of this name.
        processes.append(
            context.Process(target=contend, args=(function, layers, theirs), name="MainProcess", daemon=True)
        )
        sys.path = [*folders, *path]
        processes[-1].start()
        sys.path = path
        theirs.close()
    try:
        results = take_turns(turns, resolve(*layers).train.rounds, cpu)
    finally:
        # A contender that is still waiting for its turn ends when its pipe closes.
        for turn in turns.values():
            turn.close()
    for process in processes:
        process.join()
    return results


def take_turns(turns: dict[str, Connection], rounds: int, cpu: bool) -> dict[str, tuple[float, float]]:
    latest = {name: turn.recv() for name, turn in turns.items()}
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(rounds - 1):
        for name, turn in turns.items():
            started, used = time.perf_counter(), latest[name][1]
            turn.send(None)
            latest[name] = turn.recv()
            seconds[name].append(latest[name][1] - used if cpu else time.perf_counter() - started)
    for turn in turns.values():
        turn.send(None)
    return {name: (median(seconds[name][WARM_UP:]), latest[name][0]) for name in turns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="Another checkout of AFed, to run beside this one.")
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES), help="The workloads to run.")
    parser.add_argument("--cpu", action="store_true", help="Count CPU time, which a busy machine disturbs less.")
    parser.add_argument("--rounds", type=int, help="Rounds in each race, in place of the workload's own number.")
    options = parser.parse_args()
    for workload in options.only:
        layers, others = RACES[workload]
        layers = [*layers, {"train.rounds": options.rounds}] if options.rounds else layers
        results = race(layers, ["afed", *others], options.against and options.against.absolute(), options.cpu)
        first, _ = results["afed"]
        for name, (seconds, accuracy) in results.items():
            print(
                f"{workload:<17}{name:<16}{seconds:7.3f} s {seconds / first:6.2f}×   accuracy {accuracy:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
