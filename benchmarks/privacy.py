"""Accuracy and gap against ε, under `budget` 0.01, on Adult and ACS.

    python benchmarks/privacy.py PATH/TO/acs_income_2018.csv

It writes docs/results/privacy.csv and privacy.png. Runs that privacy/runs.csv there already has are skipped, so delete
it to start again. No seed fixes the noise, so the metrics differ a little each time.
"""

import itertools
import math
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import afed_lightning as afed

RESULTS = Path(__file__).parents[1] / "docs/results/privacy.csv"
RUNS = RESULTS.with_suffix("") / "runs.csv"
NAMES = {"adult": "Adult", "acs": "ACS"}
#: Infinity stands for the run without privacy.
EPSILONS = (0.5, 1, 2, 4, 8, math.inf)
SEEDS, BUDGET = range(5), 0.01


def measure(data: str, epsilon: float, seed: int, acs: str) -> dict[str, float | str]:
    keys = {"method.name": "budget", "method.budget": BUDGET, "seed": seed, "wandb.mode": "disabled"}
    keys |= {"data.path": acs} if data == "acs" else {}
    keys |= {"privacy.epsilon": epsilon, "privacy.delta": 1e-5} if math.isfinite(epsilon) else {}
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        test = afed.fit(data, keys | {"out": out}, progress=False).summary["test"]
        seconds = time.process_time() - start
    metrics = {"accuracy": test["accuracy"], "dp_gap": test["dp_gap"], "cpu_seconds": seconds}
    return {"data": data, "epsilon": epsilon, "seed": seed} | {name: round(x, 4) for name, x in metrics.items()}


def draw(runs: pd.DataFrame) -> None:
    figure, axes = plt.subplots(2, 2, figsize=(8, 5), sharex=True, layout="constrained")
    for (top, bottom), (data, name) in zip(axes.T, NAMES.items(), strict=True):
        subset = runs[runs["data"] == data].assign(accuracy=lambda runs: 100 * runs["accuracy"])
        private, exact = subset[subset["epsilon"] < math.inf], subset[subset["epsilon"] == math.inf]
        for axis, column in ((top, "accuracy"), (bottom, "dp_gap")):
            axis.plot(private.groupby("epsilon")[column].mean(), color="#0072b2", label="Private, mean")
            axis.scatter(private["epsilon"], private[column], s=10, color="#0072b2", alpha=0.4, label="Each seed")
            axis.axhline(exact[column].mean(), color="#222222", linestyle="--", linewidth=1, label="No privacy")
            axis.spines[["top", "right"]].set_visible(False)
        bottom.axhline(BUDGET, color="#d55e00", linestyle=":", label="Budget")
        top.set(title=name, ylabel="Test accuracy, %")
        bottom.set(xscale="log", xlabel="ε", ylabel="Test gap", ylim=(0, None))
        bottom.set_xticks(EPSILONS[:-1], [f"{epsilon:g}" for epsilon in EPSILONS[:-1]])
        bottom.minorticks_off()
    figure.legend(*bottom.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(RESULTS.with_suffix(".png"), dpi=130)


def table(runs: pd.DataFrame) -> pd.DataFrame:
    def cell(subset: pd.DataFrame) -> str:
        accuracy, gap = 100 * subset["accuracy"], subset["dp_gap"]
        if len(subset) == 1:
            return f"{accuracy.mean():.1f} / {gap.mean():.3f}"
        return f"{accuracy.mean():.1f} ±{accuracy.std():.1f} / {gap.mean():.3f} ±{gap.std():.3f}"

    cells = runs.groupby(["epsilon", "data"]).apply(cell).unstack()[list(NAMES)].rename(columns=NAMES)
    return cells.rename(lambda epsilon: f"{epsilon:g}" if epsilon < math.inf else "No privacy").rename_axis("ε")


def main(acs: str) -> None:
    rows = pd.read_csv(RUNS).to_dict("records") if RUNS.exists() else []
    done = {(row["data"], row["epsilon"], row["seed"]) for row in rows}
    for run in itertools.product(NAMES, EPSILONS, SEEDS):
        # Without privacy a run takes ten times as long and hardly varies, so one seed will do.
        if run not in done and (math.isfinite(run[1]) or run[2] == 0):
            rows.append(measure(*run, acs))
            pd.DataFrame(rows).to_csv(RUNS, index=False)
    runs = pd.DataFrame(rows)
    draw(runs)
    table(runs).to_csv(RESULTS)
    print(runs.drop(columns="seed").groupby(["data", "epsilon"]).agg(["mean", "std"]).round(4))


if __name__ == "__main__":
    main(*sys.argv[1:])
