"""What `fit` takes beside a config."""

import pandas as pd
import pytest
import torch
from lightning.fabric.loggers import CSVLogger
from lightning.pytorch.callbacks import EarlyStopping

from afed_lightning import InputError, fit
from afed_lightning.runs.resolve import resolve
from tests.tables import applicants
from tests.training import train

SCORECARD = {"data.label": "hired", "data.sensitive": "sex", "method.name": "scorecard", "wandb.mode": "disabled"}


@pytest.mark.parametrize("argument", ["loggers", "callbacks"])
def test_a_logger_is_fed_wherever_it_is_given(tmp_path, argument):
    logger = CSVLogger(tmp_path / "logs")
    result = train(tmp_path / "run", **{argument: [logger]})
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert logged.loss.dropna().tolist() == pytest.approx(result.history.loss.tolist())


def test_a_trainers_early_stopping_is_pointed_to_patience(tmp_path):
    with pytest.raises(InputError, match=r"set train\.patience"):
        train(tmp_path, callbacks=[EarlyStopping("validation_accuracy")])
    keys = {"method.name": "fedavg", "train.patience": 1, "train.rounds": 50, "train.lr": 0.1}
    assert train(tmp_path, keys).summary["rounds"] < 50


def test_a_function_deals_the_rows_and_a_frame_holds_the_test_rows(tmp_path):
    rows, test = applicants(), applicants((77,), seed=1)
    keys = {"partition.by": lambda frame: frame.degree, "data.test_path": test, "out": tmp_path}
    result = fit(SCORECARD, keys, data=rows, progress=False)
    dealt = {site["site"]: site["train"] + site["validation"] for site in result.summary["sites"] if site["train"]}
    assert dealt == rows.degree.value_counts().to_dict()
    assert result.summary["test"]["rows"] == 77


def test_a_run_that_converged_early_has_nothing_to_resume(tmp_path):
    assert fit(SCORECARD, {"out": tmp_path}, data=applicants(), progress=False).summary["rounds"] < 40
    written = (tmp_path / "summary.json").stat().st_mtime_ns
    fit({"resume": tmp_path}, progress=False)
    assert (tmp_path / "summary.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(("gpus", "accelerator", "devices"), [(0, "auto", 1), (4, "auto", 4), (4, "cpu", 1)])
def test_auto_devices_are_every_gpu_or_one_process(monkeypatch, gpus, accelerator, devices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert resolve("toy", {"fabric": {"devices": "auto", "accelerator": accelerator}}).fabric.devices == devices
