"""Seconds a round of `afed fit --config cifar10`, beside a plain PyTorch loop on the same clients and network.

    python benchmarks/cifar10.py data/cifar10 [--method moon]

The two take turns round by round in one process, so that both meet the same machine. Each round is validated.
"""

import argparse
import tempfile
import time
from copy import deepcopy
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from afed_callbacks import Callback
from afed_lightning import Config, fit
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.load import load_dataset
from afed_lightning.jobs.runtime import keep_freed_memory
from afed_lightning.runs.resolve import resolve


def network() -> nn.Sequential:
    """All but its last layer give the projection."""
    convolutions = [nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    encoder = [nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()]
    return nn.Sequential(*convolutions, *encoder, nn.Linear(84, 84), nn.ReLU(), nn.Linear(84, 256), nn.Linear(256, 10))


def crop_and_flip(x: Tensor) -> Tensor:
    crops = functional.pad(x, (4, 4, 4, 4), mode="reflect").unfold(2, 32, 1).unfold(3, 32, 1)
    x = crops[torch.arange(len(x)), :, torch.randint(9, (len(x),)), torch.randint(9, (len(x),))]
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(-1), x)


class Plain:
    """All images are already in memory as floats, so no loader slows it down."""

    def __init__(self, config: Config, data: Dataset) -> None:
        def rows(index: Any) -> tuple[Tensor, Tensor]:
            x = torch.from_numpy(data.features[index]).permute(0, 3, 1, 2).contiguous()
            return (x / 255 - 0.5) * 4, torch.from_numpy(data.label[index]).long()

        self.config, self.model = config, network()
        self.sites, self.held_out = (
            [rows(splits[split]) for splits in data.held.values()] for split in ("train", "validation")
        )
        self.previous = [deepcopy(self.model) for _ in self.sites]

    def round(self) -> float:
        total = sum(len(y) for _, y in self.sites)
        mean = {name: torch.zeros_like(weight) for name, weight in self.model.state_dict().items()}
        for site, (x, y) in enumerate(self.sites):
            local = deepcopy(self.model)
            optimizer = torch.optim.SGD(local.parameters(), self.config.train.lr, momentum=0.9)
            for rows in torch.randperm(len(y)).split(self.config.train.batch_size or len(y)):
                optimizer.zero_grad()
                self.loss(local, self.previous[site], crop_and_flip(x[rows]), y[rows]).backward()
                optimizer.step()
            self.previous[site] = local
            for name, weight in local.state_dict().items():
                mean[name].add_(weight, alpha=len(y) / total)
        self.model.load_state_dict(mean)
        with torch.no_grad():
            return torch.cat([self.model(x).argmax(1) == y for x, y in self.held_out]).float().mean().item()

    def loss(self, local: Any, previous: Any, x: Tensor, y: Tensor) -> Tensor:
        z, method = local[:-1](x), vars(self.config.method)
        loss = functional.cross_entropy(local[-1](z), y)
        if method["name"] != "moon":
            return loss
        with torch.no_grad():
            anchors = torch.stack([self.model[:-1](x), previous[:-1](x)], dim=1)
        similarity = functional.cosine_similarity(z.unsqueeze(1), anchors, dim=-1) / method["temperature"]
        return loss + method["mu"] * functional.cross_entropy(similarity, torch.zeros_like(y))


class TakeTurns(Callback):
    def __init__(self, plain: Plain) -> None:
        self.plain = plain
        #: For each round, its seconds and its validation accuracy.
        self.rounds: dict[str, list[tuple[float, float]]] = {"afed": [], "plain": []}

    def on_round_end(self, run: Any, record: dict[str, Any]) -> None:
        self.rounds["afed"].append((record["seconds"], record["validation_accuracy"]))
        started, accuracy = time.perf_counter(), self.plain.round()
        self.rounds["plain"].append((time.perf_counter() - started, accuracy))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="CIFAR-10, as an archive or a folder.")
    parser.add_argument("--method", choices=["fedavg", "moon"], default="fedavg")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    keys = {"data.path": options.path, "method.name": options.method, "train.rounds": options.rounds}
    config = resolve(
        "cifar10", keys, {"train.schedule": "constant", "fabric.accelerator": "cpu", "wandb.mode": "disabled"}
    )
    keep_freed_memory()
    data = load_dataset(config)
    turns = TakeTurns(Plain(config, data))
    with tempfile.TemporaryDirectory() as out:
        fit(config, {"out": out}, data=data, callbacks=[turns], progress=False)
    for name, rounds in turns.rounds.items():
        seconds = median(seconds for seconds, _ in rounds)
        print(f"{name}: {seconds:.2f} s a round, and {rounds[-1][1]:.1%} after {len(rounds)} rounds")


if __name__ == "__main__":
    main()
