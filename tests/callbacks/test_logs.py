"""The history, the progress lines and Lightning's loggers."""

import shlex
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from lightning.pytorch.loggers import CSVLogger

from afed_callbacks import Callback
from afed_lightning import InputError, fit
from afed_lightning.cli import main
from tests.sweeps.samples import lock, people


@pytest.fixture
def keys(tmp_path):
    people(400).to_csv(tmp_path / "rows.csv", index=False)
    data = {"path": str(tmp_path / "rows.csv"), "label": "hired", "sensitive": "group", "site": "site"}
    return {"data": data, "method.name": "scorecard", "wandb.mode": "disabled", "out": str(tmp_path / "run")}


def test_a_lightning_logger_gets_the_config_the_history_and_the_final_metrics(keys, tmp_path):
    result = fit(keys, loggers=[CSVLogger(tmp_path, "logs")], progress=False)
    logged, history = pd.read_csv(tmp_path / "logs/version_0/metrics.csv"), result.history.dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(logged[list(history)].iloc[:-1], history, check_dtype=False)
    assert logged["test_gap"].iloc[-1] == pytest.approx(result.summary["test"]["dp_gap"])
    assert yaml.safe_load((tmp_path / "logs/version_0/hparams.yaml").read_text())["method.name"] == "scorecard"


def test_what_is_no_logger_is_refused(keys):
    with pytest.raises(InputError, match="loggers takes Lightning's loggers"):
        fit(keys, loggers=[CSVLogger])


def test_a_history_that_was_locked_for_a_while_is_written_later(keys, monkeypatch, caplog):
    class Excel(Callback):
        def on_round_end(self, run, record):
            if run.round == 1:
                lock(monkeypatch, "history.csv")
            elif run.round == 3:
                monkeypatch.undo()

    result = fit(keys, callbacks=[Excel()], progress=False)
    assert list(result.history["round"]) == list(range(1, result.summary["rounds"] + 1))
    assert caplog.text.count("It will be written later") == 1


def test_a_history_that_is_locked_to_the_end_is_written_by_the_advised_command(keys, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        lock(patch, "history.csv")
        result = fit(keys, progress=False)
    assert main(shlex.split(caplog.messages[-1].partition("then: afed ")[2])) == 0
    assert len(result.history) == result.summary["rounds"]


@pytest.mark.parametrize("budget", [0.05, 1])
def test_progress_says_that_its_gap_is_from_before_the_limit(keys, capsys, budget):
    fit(keys, {"method.budget": budget})
    lines = [line for line in capsys.readouterr().err.splitlines() if "dp_gap" in line]
    assert {"the limit is applied after the last round" in line for line in lines} == {budget < 1}


@pytest.mark.parametrize(
    ("more", "pending"),
    [
        ({"decision.share": 0.1, "method.budget": 0.05}, " (the share and the limit are applied after the last round)"),
        ({}, " (the threshold for a rare outcome is applied after the last round)"),
        ({"decision.threshold": 0.2}, ""),
    ],
)
def test_progress_says_that_a_share_is_yet_to_be_applied(keys, capsys, more, pending):
    people(400).assign(hired=([1] + [0] * 9) * 40).to_csv(keys["data"]["path"], index=False)
    fit(keys, {"method.budget": 1} | more)
    lines = [line for line in capsys.readouterr().err.splitlines() if "dp_gap" in line]
    assert {line.partition("dp_gap")[2][6:] for line in lines} == {pending}


def test_a_scorecard_with_wandb_its_card_and_its_sweep_import_no_torch(keys):
    code = f"""
import sys
from afed_lightning import fit, sweep
from afed_lightning.reports.card import card_page
keys = {keys | {"wandb.mode": "offline"}}
card_page(fit(keys).folder)
sweep(keys, out=keys["out"] + "s", seeds=[0], workers=0, progress=False)
print(sorted({{"torch", "lightning", "matplotlib", "wandb"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['wandb']"
