"""Small inputs for the tests of sweeps and reports."""

import errno
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import afed_lightning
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


def lock(monkeypatch, name):
    """Make the file of this name refuse writes and replacement, as Windows does while Excel has it open."""

    def refusing(method, position):
        def call(*paths, **options):
            if Path(paths[position]).name == name and (position or "a" in paths[1:2]):
                raise PermissionError(errno.EACCES, "Permission denied", str(paths[0]))
            return method(*paths, **options)

        return call

    monkeypatch.setattr(Path, "replace", refusing(Path.replace, 1))
    monkeypatch.setattr(Path, "open", refusing(Path.open, 0))


@cache
def real_sweep(root):
    """One real sweep in which every name that a user can choose is awkward."""
    home = root / "swept"
    home.mkdir()
    people().to_csv(home / "people.csv", index=False)
    config = {
        "data": {"path": home / "people.csv", "label": "hired", "sensitive": "group", "site": "site"},
        "train": {"rounds": 6, "batch_size": 64, "lr": 0.02},
    }
    unlogged = {"wandb.mode": "disabled"}
    methods = {
        "fedavg": None,
        "local": unlogged,
        "budget": unlogged | {"values": [0.05, 0.2, 0.5]},
        "afed_gan": [0.5],
        " ".join(AWKWARD[1:] + AWKWARD[:1]): unlogged | {"method.name": "fedreg", "values": [0.3, 1000]},
    }
    return afed_lightning.sweep(
        config, methods=methods, seeds=[0, 1], within=0.2, out=home / "out", workers=0, progress=False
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
