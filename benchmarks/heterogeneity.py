"""Experiments with sites that differ: `python benchmarks/heterogeneity.py drift digits clients architectures`.

drift          SCAFFOLD against FedAvg under strong label skew, with many local steps, on Adult.
digits         The same on scikit-learn's handwritten digits, which have ten classes.
clients        q-FFL's worst site against FedAvg's.
architectures  Whether AFed's shared generator closes the gap when each site has an extractor of its own.

Learning rates are chosen on the validation rows of seed 0. The results are means over seeds, on test rows.
"""

import argparse
import tempfile
from typing import Any

import pandas as pd
from torch import nn

from afed_lightning import fit

METRICS = ["accuracy", "auc", "dp_gap", "worst_site_accuracy", "site_accuracy_spread"]
SKEWED = {"data.numeric": "standard", "partition": {"by": "label", "clients": 10, "alpha": 0.1}}
MANY_STEPS = {"train": {"optimizer": "sgd", "local_steps": 50, "batch_size": 32, "rounds": 20}}


def summary(*layers: Any, **code: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        return fit(*layers, {"out": out, "wandb.mode": "disabled"}, progress=False, **code).summary


def report(name: str, summaries: list[dict[str, Any]]) -> None:
    table = pd.DataFrame([run["test"] for run in summaries])[METRICS].astype(float)
    cells = [
        f"{key} {runs.mean():.3f} ({runs.min():.3f}–{runs.max():.3f})" for key, runs in table.dropna(axis=1).items()
    ]
    print(f"{name:<36}", *cells, sep="  ", flush=True)


def tuned(name: str, layers: list[Any], rates: tuple[float, ...], seeds: int, **code: Any) -> None:
    trials = {lr: summary(*layers, {"train.lr": lr}, **code) for lr in rates}
    accuracies = {lr: round(run["validation"]["accuracy"], 4) for lr, run in trials.items()}
    best = max(accuracies, key=accuracies.__getitem__)
    print(f"{name}: validation accuracy by learning rate {accuracies}")
    report(
        name, [trials[best], *(summary(*layers, {"train.lr": best, "seed": seed}, **code) for seed in range(1, seeds))]
    )


def drift(seeds: int) -> None:
    for method in ("fedavg", "scaffold"):
        tuned(method, ["adult", SKEWED, MANY_STEPS, {"method.name": method}], (0.03, 0.1, 0.3), seeds)


def digits(seeds: int) -> None:
    from sklearn.datasets import load_digits

    rows = load_digits(as_frame=True).frame
    for method in ("fedavg", "scaffold"):
        keys = {"data.label": "target", "method.name": method}
        tuned(method, [SKEWED, MANY_STEPS, keys], (0.03, 0.1, 0.3), seeds, data=rows)


def clients(seeds: int) -> None:
    steps = {"train": {"optimizer": "sgd", "local_steps": 3, "batch_size": 128}, "partition.alpha": 1.0}
    tuned("fedavg", ["adult", SKEWED, steps, {"method.name": "fedavg"}], (0.2, 0.6), seeds)
    for q in (1, 5):
        tuned(f"qffl, q = {q}", ["adult", SKEWED, steps, {"method.name": "qffl", "method.q": q}], (0.2, 0.6), seeds)


def architectures(seeds: int) -> None:
    modules = [
        nn.Identity(),
        nn.Sequential(nn.LazyLinear(32), nn.Tanh()),
        nn.Sequential(nn.LazyLinear(48), nn.LayerNorm(48), nn.GELU(), nn.Linear(48, 48), nn.GELU()),
    ]
    for skew, alpha in (("mixed groups", 0.5), ("one group a site", 0)):
        sites = {"partition": {"clients": 3, "alpha": alpha}}
        names = [
            site["site"] for site in summary("adult", sites, {"method.name": "fedavg", "train.rounds": 1})["sites"]
        ]
        by_site = dict(zip(names, modules, strict=True))
        for method, extractor in (("fedavg", by_site), ("afed_gan", by_site), ("afed_gan", None)):
            runs = [
                summary("adult", sites, {"method.name": method, "seed": seed}, extractor=extractor)
                for seed in range(seeds)
            ]
            report(f"{skew}, {method}, {'by site' if extractor else 'shared'}", runs)


def main() -> None:
    experiments = {experiment.__name__: experiment for experiment in (drift, digits, clients, architectures)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.experiments:
        experiments[name](options.seeds)


if __name__ == "__main__":
    main()
