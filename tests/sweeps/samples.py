"""Small inputs for the tests of sweeps."""

import numpy as np
import pandas as pd

from afed_lightning.reports.results import to_table

TINY = {"data.name": "toy", "train.rounds": 3, "train.batch_size": 64, "train.lr": 0.05, "wandb.mode": "disabled"}
AWKWARD = ["<script>alert(1)</script>", "=1+1", "$x_1$ $\\nope$", "../x"]


def people(rows=1200, seed=0):
    """A table whose sites and groups have names that must stay text."""
    rng = np.random.default_rng(seed)
    group, skill, noise = rng.integers(2, size=rows), rng.normal(size=rows), rng.normal(size=rows)
    return pd.DataFrame(
        {
            "skill": skill.round(3),
            "proxy": (group + 0.5 * noise).round(3),
            "group": np.array(AWKWARD[:2])[group],
            "site": rng.choice(AWKWARD, rows),
            "hired": (2 * skill + 2 * group + rng.normal(size=rows) > 1).astype(int),
        }
    )


def result(method, value, validation, test=None, seed=0, **more):
    """A row of results.csv, from (gap, accuracy) on each split."""
    return {
        "label": method,
        "method": method,
        "setting": "" if value is None else "method.lam",
        "value": value,
        "seed": seed,
        "status": "finished",
        "fairness": "dp",
        "test_base_rate": 0.25,
        **dict(zip(("validation_dp_gap", "validation_accuracy"), validation, strict=True)),
        **dict(zip(("test_dp_gap", "test_accuracy"), test or validation, strict=True)),
        **more,
    }


def results(*rows):
    return to_table(list(rows)).assign(folder="")
