"""A scorecard does not pay to close a gap that chance has made."""

import numpy as np
import pandas as pd

from afed_lightning import fit

KEYS = {"data.label": "y", "data.sensitive": "sex", "method.name": "scorecard", "method.alone": False}


def summary(out, shift=0, **keys):
    """Of 500 rows. With no `shift` in the men's incomes, nothing depends on the group."""
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"sex": rng.choice(["f", "m"], 500), "income": rng.normal(50, 10, 500).round(1)})
    rows["housing"] = rng.choice(["own", "rent", "free"], 500)
    rows["income"] += shift * (rows.sex == "m")
    rows["y"] = (rows.income - 50 - shift / 2) / 4 + rng.logistic(size=500) > 0
    return fit(KEYS, {"wandb.mode": "disabled", "out": out, "method": keys}, data=rows, progress=False).summary


def left_to_chance(summary):
    return any("set method.slack to 0" in warning for warning in summary["warnings"])


def test_a_gap_within_sampling_error_is_left_and_the_advice_closes_it(tmp_path):
    left, closed = summary(tmp_path / "left"), summary(tmp_path / "closed", slack=0)
    assert left_to_chance(left)
    assert not left_to_chance(closed)
    assert left["test"]["accuracy"] > 0.8 > 0.6 > closed["test"]["accuracy"]


def test_a_real_gap_gets_no_such_allowance(tmp_path):
    real = summary(tmp_path, shift=10)
    assert not left_to_chance(real)
    assert real["test"]["dp_gap"] < real["rule"]["unconstrained"]["dp_gap"] / 2
