"""The README's first command from start to exit, in this checkout and in another one, by turns.

python benchmarks/first_run.py CHECKOUT
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory


def seconds(checkout: Path) -> float:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(checkout), str(checkout / "callbacks")])}
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "afed_lightning", "fit", "--config", "configs/adult.yaml", "--out", folder]
        started = time.perf_counter()
        subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="The checkout to compare with, such as an earlier release's.")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    checkouts = Path(__file__).resolve().parents[1], options.checkout.resolve()
    # The first pair compiles the bytecode and fills the disk cache, and is not counted.
    _, *pairs = ([seconds(checkout) for checkout in checkouts] for _ in range(options.repeats + 1))
    this, other = map(median, zip(*pairs, strict=True))
    print(f"this checkout {this:.1f} s, the other {other:.1f} s: {this / other:.0%} (medians of {options.repeats})")


if __name__ == "__main__":
    main()
