"""Trains every federated method in each scenario. `test_processes.py` runs it under torchrun, and alone."""

import sys
from pathlib import Path

from tests.training import FEDERATED, train

SCENARIOS = {"all": 1.0, "some": 0.4, "fewer than ranks": 0.2}


def train_all(folder):
    for method in [*FEDERATED, "local"]:
        for name, share in SCENARIOS.items() if method != "local" else [("all", 1.0)]:
            layer = {
                "method.name": method,
                "train.participation": share,
                "train.stack": False,
                "train.rounds": 3,
            }
            train(folder / f"{method}, {name}", layer)


if __name__ == "__main__":
    train_all(Path(sys.argv[1]))
