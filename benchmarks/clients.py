"""How time and memory grow from 200 clients to 2,000, with the same rows a client.

python benchmarks/clients.py
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import psutil

from afed_callbacks import Callback
from afed_lightning import fit

ROWS_A_CLIENT, ROUNDS = 100, 20


class Memory(Callback):
    def __init__(self) -> None:
        self.megabytes: list[float] = []

    def on_round_end(self, run: Any, record: dict[str, Any]) -> None:
        self.megabytes.append(psutil.Process().memory_info().rss / 2**20)


def measure(method: str, clients: int) -> str:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(clients * ROWS_A_CLIENT, 20))).add_prefix("x")
    rows = rows.assign(y=rows.x0 + rows.x1 > 0, a=rows.x1 + rows.x2 > 0, site=np.arange(len(rows)) % clients)
    data = {"label": "y", "sensitive": "a", "site": "site", "numeric": "standard"}
    train = {"rounds": ROUNDS, "local_epochs": 1, "batch_size": 32, "threads": 1}
    memory = Memory()
    with tempfile.TemporaryDirectory() as out:
        config = {"data": data, "train": train, "method.name": method, "wandb.mode": "disabled", "out": out}
        seconds = median(fit(config, data=rows, callbacks=[memory], progress=False).history.seconds)
    half = ROUNDS // 2
    early, late = max(memory.megabytes[:half]), max(memory.megabytes[half:])
    return (
        f"{method:<9}{clients:>6} clients {seconds:7.3f} s a round, {early:.0f} MB to round {half}, {late:.0f} MB after"
    )


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for method in ("fedavg", "afed_gan"):
            for clients in (200, 2000):
                print(fresh.submit(measure, method, clients).result(), flush=True)


if __name__ == "__main__":
    main()
