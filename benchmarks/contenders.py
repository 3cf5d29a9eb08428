"""FedAvg on the same rows and network, four ways. Each calls `pause(accuracy)` after every round."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from afed_callbacks import Callback
from afed_lightning import Config, fit

Pause = Callable[[float], None]
Rows = tuple[Tensor, Tensor]


def afed(layers: list[Any], pause: Pause) -> None:
    """As the command runs it. This uses only what every release offers, since `--against` runs it on an older one."""
    for module in ("jobs.runtime", "launch.allocator"):
        with suppress(ImportError, AttributeError):
            import_module(f"afed_lightning.{module}").keep_freed_memory()

    class Pausing(Callback):
        def on_round_end(self, run: Any, record: dict[str, Any]) -> None:
            pause(record["validation_accuracy"])

    with tempfile.TemporaryDirectory() as out:
        fit(*layers, {"out": out}, callbacks=[Pausing()], progress=False)


def matmuls(layers: list[Any], pause: Pause) -> None:
    """Only the dense matmuls of the forward and backward passes, stacked, into memory that is set aside."""
    from afed_lightning.learners.neural.matmuls import fast_matmuls

    config, model, sites, _ = _setting(layers)
    rows = sum(len(y) for _, y in sites) // len(sites)
    width = config.train.batch_size or rows
    first, second = (torch.randn(len(sites), *layer.weight.T.shape) for layer in (model[0], model[2]))
    x, z, hidden = (torch.randn(len(sites), width, size) for size in (*first.shape[1:], second.shape[2]))
    gradients = [torch.empty_like(like) for like in (second, z, first)]
    for _ in range(config.train.rounds):
        with fast_matmuls(len(sites) * width):
            for _ in range(round(rows * (config.train.local_epochs or 1) / width)):
                torch.bmm(torch.bmm(x, first, out=z), second, out=hidden)
                torch.bmm(z.mT, hidden, out=gradients[0])
                torch.bmm(x.mT, torch.bmm(hidden, second.mT, out=gradients[1]), out=gradients[2])
        pause(float("nan"))


def plain(layers: list[Any], pause: Pause) -> None:
    config, model, sites, held_out = _setting(layers)
    train = config.train
    local, total = deepcopy(model), sum(len(y) for _, y in sites)
    for _ in range(train.rounds):
        mean = {name: torch.zeros_like(weight) for name, weight in model.state_dict().items()}
        for x, y in sites:
            local.load_state_dict(model.state_dict())
            optimizer = _optimizer(config)(local.parameters(), lr=train.lr)
            for _ in range(train.local_epochs or 1):
                for rows in torch.randperm(len(y)).split(train.batch_size) if train.batch_size else [slice(None)]:
                    optimizer.zero_grad()
                    local.loss(x[rows], y[rows]).backward()
                    optimizer.step()
            for name, weight in local.state_dict().items():
                mean[name].add_(weight, alpha=len(y) / total)
        model.load_state_dict(mean)
        pause(model.accuracy(*held_out))


def pfl(layers: list[Any], pause: Pause) -> None:
    """At its quickest: its evaluation on each client before and after training is switched off."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    config, model, sites, held_out = _setting(layers)
    train = config.train

    class Pausing(TrainingProcessCallback):
        def after_central_iteration(self, *_: Any, central_iteration: int) -> tuple[bool, Metrics]:
            pause(model.accuracy(*held_out))
            return False, Metrics()

    users = {number: list(rows) for number, rows in enumerate(sites)}
    data = FederatedDataset.from_slices(users, get_user_sampler("minimize_reuse", list(users)))
    FederatedAveraging().run(
        NNAlgorithmParams(train.rounds, evaluation_frequency=10**9, train_cohort_size=len(users), val_cohort_size=0),
        SimulatedBackend(data, data, [WeightByDatapoints()]),
        PyTorchModel(model, _optimizer(config), torch.optim.SGD(model.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_batch_size=train.batch_size,
            local_num_epochs=train.local_epochs,
            local_learning_rate=train.lr,
        ),
        NNEvalHyperParams(local_batch_size=None),
        [Pausing()],
        send_metrics_to_platform=False,
    )


class _Network(nn.Sequential):
    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self(x)[:, 0], y)

    @torch.no_grad()
    def accuracy(self, x: Tensor, y: Tensor) -> float:
        return ((self(x)[:, 0] > 0) == y).float().mean().item()

    def metrics(self, x: Tensor, y: Tensor) -> dict[str, Any]:
        from pfl.metrics import Weighted

        return {"accuracy": Weighted(self.accuracy(x, y) * len(y), len(y))}


def _setting(layers: list[Any]) -> tuple[Config, _Network, list[Rows], Rows]:
    """The config, the network, each site's training rows, and all validation rows."""
    from afed_lightning.data.load import load_dataset
    from afed_lightning.runs.resolve import resolve

    torch.set_num_threads(1)
    config = resolve(*layers)
    data, sizes = load_dataset(config), config.model

    def rows(site: str, split: Any) -> Rows:
        numbers = data.held[site][split]
        return torch.tensor(data.features[numbers]), torch.tensor(data.label[numbers]).float()

    x, y = zip(*(rows(site, "validation") for site in data.sites), strict=True)
    model = _Network(
        nn.Linear(data.schema.shape[0], sizes.latent),
        nn.ReLU(),
        nn.Linear(sizes.latent, sizes.head),
        nn.ReLU(),
        nn.Linear(sizes.head, 1),
    )
    return config, model, [rows(site, "train") for site in data.sites], (torch.cat(x), torch.cat(y))


def _optimizer(config: Config) -> Any:
    return torch.optim.Adam if config.train.optimizer == "adam" else torch.optim.SGD
