"""Seconds a round on images with one process and with two, each of one thread.

python benchmarks/processes.py data/utkface
"""

import sys
import tempfile
from pathlib import Path

from afed_lightning import fit


def main(path: str) -> None:
    train = {"rounds": 12, "local_epochs": 1, "threads": 1}
    base = {"data.path": path, "method.name": "fedavg", "train": train, "wandb.mode": "disabled"}
    # An even number of equal clients, so that the work can be halved.
    base |= {"partition": {"by": "iid", "clients": 6}, "fabric.accelerator": "cpu"}
    seconds, models = {}, set()
    for devices in (1, 2):
        with tempfile.TemporaryDirectory() as out:
            result = fit("utkface", base, {"fabric.devices": devices, "out": out}, progress=False)
            seconds[devices] = result.history.seconds[2:].median()
            models.add(Path(out, "model.safetensors").read_bytes())
    print(f"{seconds[1]:.3f} s a round with one process, {seconds[2]:.3f} s with two")
    print(f"speed-up {seconds[1] / seconds[2]:.2f}×; same model: {len(models) == 1}")


if __name__ == "__main__":
    main(*sys.argv[1:])
