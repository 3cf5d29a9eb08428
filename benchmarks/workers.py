"""How much faster a sweep is with two workers than with one, start-up and report included.

    python benchmarks/workers.py [options for afed sweep]

By default it times `configs/sweeps/quick.yaml`. Run it on an idle machine with two cores or more.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

TARGET = 1.6


def timed_sweep(options: list[str], workers: int) -> tuple[float, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "afed_lightning", "sweep", *options, "--fabric.accelerator", "cpu"]
        start = time.perf_counter()
        subprocess.run([*command, "--workers", str(workers), "--out", out], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start, pd.read_csv(Path(out, "results.csv")).drop(columns="seconds")


def main() -> int:
    options = sys.argv[1:] or ["--config", "sweeps/quick"]
    (one, alone), (two, together) = timed_sweep(options, 1), timed_sweep(options, 2)
    print(f"{alone['run'].nunique()} runs: {one:.1f} s with one worker, {two:.1f} s with two")
    print(f"speed-up {one / two:.2f}× (target {TARGET}×); same results: {alone.equals(together)}")
    return 0 if one / two >= TARGET and alone.equals(together) else 1


if __name__ == "__main__":
    sys.exit(main())
