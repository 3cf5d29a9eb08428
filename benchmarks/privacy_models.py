"""The additive model against the usual network trained by DP-SGD (Abadi et al. 2016), with no limit on the gap.

    python benchmarks/privacy_models.py PATH/TO/acs_income_2018.csv

Both get the same privately settled columns and the same part of the budget. DP-SGD is also tuned for each data set
and ε on the first seed's validation rows, at no cost in privacy, which favours it.
"""

import itertools
import math
import sys
from functools import cache, partial

import dp_accounting as dp
import numpy as np
import torch
from torch import nn

from afed_lightning.config.privacy import DELTA, FIGURES_SHARE, SCHEMA_SHARE
from afed_lightning.data.dataset import LocalDataset
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.learners.additive.basis import Basis
from afed_lightning.learners.additive.descent import Descent
from afed_lightning.learners.additive.private_site import PrivateSite
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.transport import Privacy
from afed_lightning.runs.resolve import resolve

EPSILONS, SEEDS = (0.5, 1, 8), range(3)
#: Each step takes each row with this chance. The grid is of steps, Adam's rate and the clipping norm.
SAMPLED, GRID = 1 / 16, list(itertools.product((160, 480), (0.003, 0.01, 0.03), (1.0, 4.0)))
OTHER_SHARES = SCHEMA_SHARE + FIGURES_SHARE


@cache
def noise_multiplier(epsilon: float, steps: int) -> float:
    others = dp.GaussianDpEvent(1 / (PrivacyBudget(epsilon).mu * math.sqrt(OTHER_SHARES)))

    def event(sigma: float) -> dp.DpEvent:
        step = dp.PoissonSampledDpEvent(SAMPLED, dp.GaussianDpEvent(sigma))
        return dp.ComposedDpEvent([others, dp.SelfComposedDpEvent(step, steps)])

    accountant = partial(dp.pld.PLDAccountant, value_discretization_interval=epsilon / 2000)
    return dp.calibrate_dp_mechanism(accountant, event, epsilon, DELTA, dp.ExplicitBracketInterval(0.7, 40), tol=1e-3)


def dp_sgd(dataset: LocalDataset, epsilon: float, steps: int, rate: float, clip: float) -> dict[str, float]:
    """Accuracy by split, of the mean of the weights over the last half of the steps."""
    x, y = {}, {}
    for split in ("train", "validation", "test"):
        rows = np.concatenate([held[split] for held in dataset.held.values()])
        x[split], y[split] = torch.from_numpy(dataset.features[rows]), torch.from_numpy(dataset.label[rows]).float()
    net = nn.Sequential(nn.Linear(x["train"].shape[1], 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer, mean = torch.optim.Adam(net.parameters(), rate), torch.optim.swa_utils.AveragedModel(net)
    sigma, linears = clip * noise_multiplier(epsilon, steps), list(net[::2])
    for step in range(steps):
        batch = torch.rand(len(y["train"])) < SAMPLED
        values = [x["train"][batch]]
        for layer in net:
            values.append(layer(values[-1]))
        loss = nn.functional.binary_cross_entropy_with_logits(values[-1][:, 0], y["train"][batch], reduction="sum")
        # A row's gradient in a linear layer is an outer product, so its length is the product of two lengths.
        inputs = [value.detach() for value in values[::2]]
        pairs = list(zip(inputs, torch.autograd.grad(loss, values[1::2]), strict=True))
        length = sum((below.square().sum(1) + 1) * above.square().sum(1) for below, above in pairs).sqrt()
        for layer, (below, above) in zip(linears, pairs, strict=True):
            clipped = above * (clip / length).clamp(max=1)[:, None]
            layer.weight.grad = clipped.T @ below + sigma * torch.randn_like(layer.weight)
            layer.bias.grad = clipped.sum(0) + sigma * torch.randn_like(layer.bias)
        optimizer.step()
        if step >= steps // 2:
            mean.update_parameters(net)
    return {split: ((mean(x[split])[:, 0] > 0) == y[split]).float().mean().item() for split in x}


def additive(data: list, epsilon: float, seed: int) -> tuple[float, LocalDataset]:
    """Its exact test accuracy, and the encoded rows."""
    config = resolve(*data, {"method.name": "fedavg", "privacy.epsilon": epsilon, "seed": seed})
    files = Preprocessor(config, name="rank 0")
    transport = Privacy(config).simulated(
        Dispatcher(files, site := PrivateSite(config, lambda: files.dataset, "rank 0"))
    )
    profile = infer_schema(transport, config)
    descent = Descent(
        transport, Basis.under(profile.schema, config), profile.totals[0], config.train.rounds, 1 - OTHER_SHARES, 0
    )
    for _ in range(config.train.rounds):
        descent.step()
    counts = site.counts("test", descent.weights, np.array([[-1, 1]])).sum(0)
    return counts.trace() / counts.sum(), files.dataset


def main(acs: str) -> None:
    for data, epsilon in itertools.product((["adult"], ["acs", {"data.path": acs}]), EPSILONS):
        ours, datasets = zip(*(additive(data, epsilon, seed) for seed in SEEDS), strict=True)
        best = max(GRID, key=lambda settings: dp_sgd(datasets[0], epsilon, *settings)["validation"])
        theirs = [dp_sgd(dataset, epsilon, *best)["test"] for dataset in datasets]
        print(
            f"{data[0]}, ε = {epsilon:g}: additive {np.mean(ours):.2%}, DP-SGD {np.mean(theirs):.2%} at {best}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
