"""How time and memory grow with ten times the sites, rows or columns: `python benchmarks/clients.py`."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np
import pandas as pd

from afed_lightning import fit
from afed_lightning.jobs.runtime import keep_freed_memory

ROUNDS = 6
#: Sites, rows a site, and columns.
SHAPES = [(200, 100, 10), (2000, 100, 10), (200, 1000, 10), (200, 100, 100), (2000, 100, 100)]


def measure(method: str, sites: int, each: int, columns: int) -> str:
    keep_freed_memory()
    rows = pd.DataFrame(np.random.default_rng(0).standard_normal((sites * each, columns), np.float32)).add_prefix("x")
    rows = rows.assign(y=rows.x0 + rows.x1 > 0, a=rows.x1 + rows.x2 > 0, site=np.arange(len(rows)) % sites)
    data = {"label": "y", "sensitive": "a", "site": "site", "numeric": "standard"}
    train = {"rounds": ROUNDS, "local_epochs": 1, "batch_size": 32, "threads": 1}
    with tempfile.TemporaryDirectory() as out:
        config = {"data": data, "train": train, "method.name": method, "wandb.mode": "disabled", "out": out}
        started = time.perf_counter()
        rounds = fit(config, data=rows, progress=False).history.seconds
        rest = time.perf_counter() - started - rounds.sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{method:<9}{sites:>6}{each:>6}{columns:>8}{median(rounds):>10.3f}{rest:>11.1f}{peak:>9.2f}"


def main() -> None:
    print("method    sites  rows columns s a round s the rest  peak GB")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for method in ("fedavg", "afed_gan"):
            for shape in SHAPES:
                print(fresh.submit(measure, method, *shape).result(), flush=True)


if __name__ == "__main__":
    main()
