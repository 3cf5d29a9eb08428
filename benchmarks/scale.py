"""How time and memory grow with the rows of a table: `python benchmarks/scale.py`.

Writes tables of 30 columns, one of them with 500 categories, and runs `afed fit` on each in a process of its
own. Ends with status 1 if the largest takes 3 GB, or if time or memory grows faster than the rows.
Options that it does not know are passed on to `afed fit`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MOST_BYTES = 3e9
PIECE = 100_000


def write_table(path: Path, rows: int) -> None:
    """Label, group and site; 12 fractional and 8 whole numbers; 6 columns of 8 categories and one of 500."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    for start in range(0, rows, PIECE):
        count = min(PIECE, rows - start)
        group, numbers = random.integers(2, size=count), random.normal(size=(12, count))
        columns = {f"amount {i}": (1000 * values).round(2) for i, values in enumerate(numbers + group / 4)}
        columns |= {f"count {i}": random.poisson(10 * i + 2, count) for i in range(8)}
        for i, levels in enumerate([8] * 6 + [500]):
            columns[f"kind {i}"] = random.choice([f"level {j}" for j in range(levels)], count)
        columns["y"] = numbers[:3].sum(axis=0) + group + random.normal(size=count) > 0.5
        columns |= {"group": group, "site": random.integers(10, size=count)}
        pd.DataFrame(columns).to_csv(path, mode="a", header=not start, index=False)


def measure(table: Path, options: list[str]) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and peak resident bytes of one run."""
    keys = {"path": table, "label": "y", "sensitive": "group", "site": "site"}
    command = [sys.executable, "-m", "afed_lightning", "fit", "--wandb.mode=disabled"]
    command += [f"--out={table.with_suffix('')}", *(f"--data.{key}={value}" for key, value in keys.items())]
    start = time.perf_counter()
    log = table.with_suffix(".log")
    with log.open("wb") as output:
        process = subprocess.Popen([*command, *options], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"afed fit failed on {table.name}:\n{log.read_text('utf-8')}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000], metavar=("FEW", "MANY"))
    arguments, options = parser.parse_known_args()

    print(f"{'rows':>10} {'wall s':>8} {'CPU s':>8} {'peak GB':>8}")
    results = []
    # A child starts with its parent's peak memory on record, so the tables are written by another process.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        for rows in arguments.rows:
            table = Path(folder) / f"{rows}.csv"
            writer.submit(write_table, table, rows).result()
            wall, cpu, peak = measure(table, options)
            results.append((rows, cpu, peak))
            print(f"{rows:>10,} {wall:>8.1f} {cpu:>8.1f} {peak / 1e9:>8.2f}", flush=True)

    more_rows, more_time, more_memory = (many / few for few, many in zip(*results, strict=True))
    print(f"{more_rows:.0f}× the rows took {more_time:.1f}× the CPU time and {more_memory:.1f}× the memory.")
    return int(results[-1][-1] >= MOST_BYTES or max(more_time, more_memory) > more_rows)


if __name__ == "__main__":
    sys.exit(main())
