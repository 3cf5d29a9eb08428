"""`afed predict` on a million Adult rows, start-up included, against pandas reading the input and writing the output.

    python benchmarks/predict.py [RUN]...

With no run it first trains the default Adult model and a scorecard.
A tenth of the rows shows whether memory grows with them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.data import sets

ROWS = 1_000_000


def afed(*arguments: object) -> tuple[float, float, float]:
    """Seconds, CPU seconds and the peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "afed_lightning", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"afed {arguments[0]} failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def with_pandas(rows: Path, predictions: Path) -> tuple[float, float]:
    written = pd.read_csv(predictions)
    start, cpu = time.perf_counter(), time.process_time()
    pd.read_csv(rows)
    written.to_csv(predictions, index=False)
    return time.perf_counter() - start, time.process_time() - cpu


def main(folder: Path, runs: list[str]) -> None:
    if not runs:
        runs = [str(folder / method) for method in ("afed_gan", "scorecard")]
        for run in runs:
            afed("fit", "--config", "adult", "--method.name", Path(run).name, "--wandb.mode", "disabled", "--out", run)
    table = sets.read(DataConfig(name="adult"), 0).table
    tenth = pd.DataFrame({name: table[name].text.take(table[name].codes).to_pandas() for name in table.names.values()})
    tenth = tenth.sample(ROWS // 10, replace=True, random_state=0)
    tenth.to_csv(folder / "tenth.csv", index=False)
    # Appending keeps this process small: a child's peak memory starts from its parent's.
    for part in range(10):
        tenth.to_csv(folder / "rows.csv", index=False, header=not part, mode="a")

    out = folder / "out.csv"
    measured = [
        [afed("predict", run, folder / rows, "--out", out) for rows in ("tenth.csv", "rows.csv")] for run in runs
    ]
    seconds, cpu = with_pandas(folder / "rows.csv", out)
    print(f"pandas: {seconds:.1f} s, {cpu:.1f} CPU s")
    for run, (few, many) in zip(runs, measured, strict=True):
        print(
            f"{Path(run).name}: {many[0]:.1f} s ({many[0] / seconds:.1f}× pandas), "
            f"{many[1]:.1f} CPU s ({many[1] / cpu:.1f}×), {many[2]:.0f} MB; "
            f"a tenth of the rows: {few[0]:.1f} s, {few[2]:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
