import os
import shlex
import signal
import subprocess
import sys
import textwrap

import pandas as pd
import pytest
import torch
from filelock import FileLock
from lightning.fabric.loggers import CSVLogger
from torchmetrics.classification import BinaryHingeLoss

from afed_callbacks import Callback
from afed_lightning import InputError, TrainingError, sweep
from afed_lightning.cli import main
from afed_lightning.jobs import fit as fitting
from afed_lightning.metrics.limits import point_within
from afed_lightning.runs.folder import RunFolder
from afed_lightning.sweeps.folder import SweepFolder
from tests.sweeps.offline_wandb import read_offline
from tests.sweeps.samples import TINY, lock, people

HERE = {"workers": 0, "progress": False}


@pytest.fixture
def trained(monkeypatch):
    """The names of the run folders that `fit` is called for."""
    names, fit = [], fitting.fit

    def counting(*sources, **options):
        names.append(next(iter(sources[-1].values())).name)
        return fit(*sources, **options)

    monkeypatch.setattr(fitting, "fit", counting)
    return names


def test_each_row_has_the_figures_of_its_run(swept):
    table = pd.read_csv(swept.folder / "results.csv")
    assert len(table) == 2 * 8
    assert len(list(swept.folder.glob("runs/*"))) == 2 * 6
    for row in table.to_dict("records"):
        summary = RunFolder(swept.folder / row["run"]).summary()
        point = point_within(summary["front"], row["value"]) if row["method"] == "budget" else summary
        assert (summary["method"], summary["seed"]) == (row["method"], row["seed"])
        assert row["test_accuracy"] == pytest.approx(point["test"]["accuracy"], abs=1e-6)
        assert row["validation_dp_gap"] == pytest.approx(point["validation"]["dp_gap"], abs=1e-6)
    assert not table["flattered"].any()
    assert str(swept.folder.parent) not in (swept.folder / "results.csv").read_text()


def test_methods_share_the_rows_of_a_seed(swept):
    runs = [RunFolder(run) for run in swept.folder.glob("runs/*")]
    summaries = [run.summary() for run in runs]
    assert len({(summary["seed"], repr(summary["sites"])) for summary in summaries}) == 2
    # Some methods cut numbers into other bins, which changes the digest.
    encoded = {(run.config().seed, run.config().data.bins, run.summary()["data_digest"]) for run in runs}
    assert len(encoded) == len({(seed, bins) for seed, bins, _ in encoded})


def test_the_best_model_is_within_the_gap_and_sound(swept):
    best = swept.best(0.2)
    assert best["validation_dp_gap"] <= 0.2
    assert not best["collapsed"]
    assert RunFolder(best["folder"]).finished
    assert swept.fronts["collapsed"].any()
    assert not (swept.fronts["collapsed"] & swept.fronts["on_front"]).any()


def test_the_fronts_can_be_read_back_from_wandb(swept):
    summary = read_offline(swept.folder)
    logged, chosen = summary.table("fronts_table"), swept.fronts[swept.fronts["on_front"]]
    assert set(logged["method"]) == set(chosen["label"])
    assert sorted(logged["gap"]) == pytest.approx(sorted(chosen["test_gap"]), abs=1e-6)
    assert sorted(logged["accuracy"]) == pytest.approx(sorted(chosen["test_accuracy"]), abs=1e-6)
    assert list(summary.table("results")["test_accuracy"]) == list(swept.results["test_accuracy"])

    run = read_offline(swept.folder / "runs" / "afed_gan-lam-0.5-seed-1").run
    assert run.run_group == summary.run.run_group == "out"
    assert set(run.tags) == {"out", "afed_gan", "lam=0.5"}


def test_only_what_is_missing_or_changed_is_trained(tmp_path, trained):
    config = TINY | {"data.name": "table", "data.path": tmp_path / "a.csv", "data.label": "hired"}
    config |= {"data.sensitive": "group", "out": tmp_path / "out", "seed": 0}

    def newly(keys=None, **options):
        trained.clear()
        sweep(config, keys or {}, **{"methods": {"fedreg": [1], "budget": [0.1]}} | options, **HERE)
        return trained

    people(300).to_csv(tmp_path / "a.csv", index=False)
    assert newly() == ["fedreg-lam-1-seed-0", "budget-seed-0"]
    assert newly() == []
    assert newly(methods={"fedreg": [1, 2], "budget": [0.02, 0.3]}) == ["fedreg-lam-2-seed-0"]
    assert newly(methods={"renamed": {"method.name": "fedreg", "values": 2}}) == []
    assert newly({"train.rounds": 2}, methods={"fedreg": [1]}) == ["fedreg-lam-1-seed-0_2"]

    (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    assert newly({"data.path": tmp_path / "b.csv"}) == []
    people(300, seed=1).to_csv(tmp_path / "a.csv", index=False)
    assert newly() == ["fedreg-lam-1-seed-0_3", "budget-seed-0_2"]


def test_a_failed_run_is_recorded_and_the_rest_go_on(tmp_path, monkeypatch, capsys):
    fit = fitting.fit

    def failing(*sources, **options):
        if sources[0].get("method.name") == "moon":
            raise TrainingError("[bold]every client failed")
        return fit(*sources, **options)

    flags = [word for key, value in TINY.items() for word in (f"--{key}", str(value))]
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit", failing)
        options = ["--methods", "moon", "fedavg", "--seed", "0", "--workers", "0", "--out", str(tmp_path)]
        assert main(["sweep", *flags, *options]) == 1
    assert "moon, seed 0: failed: [bold]every client failed" in capsys.readouterr().out
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["failed", "finished"]
    assert "every client failed" in (tmp_path / "report.html").read_text()

    assert main(["sweep", "--resume", str(tmp_path), "--workers", "0", "--within", "1"]) == 0
    assert f"Its best model: {tmp_path / 'runs'}" in capsys.readouterr().out
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["finished", "finished"]
    assert not list(tmp_path.glob("logs/*"))


def test_a_sweep_trains_the_users_extractor_and_knows_it_again(tmp_path, trained):
    def extractor(seed):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.Tanh())

    keys = TINY | {"data.numeric": "standard", "methods": ["fedavg"], "seed": 0, "out": tmp_path}
    for seed in (0, 0, 1):
        result = sweep(keys, extractor=extractor(seed), **HERE)
    assert trained == ["fedavg-seed-0", "fedavg-seed-0_2"]
    assert RunFolder(result.results["folder"][0]).read_json("model.json")["own_extractor"]
    with pytest.raises(InputError, match="pass it again"):
        sweep({"resume": tmp_path}, **HERE)


def test_two_sweeps_cannot_share_a_folder(tmp_path):
    with SweepFolder(tmp_path).locked(), pytest.raises(InputError, match="Another sweep"):
        sweep(TINY, methods=["fedavg"], out=tmp_path, **HERE)


# With no `__main__` guard, and with a method that no worker could import.
SCRIPT = """
    import os, signal, sys
    from afed_lightning import Method, register, sweep

    @register("kills")
    class Kills(Method):
        rounds = 0

        def update(self, server, answers):
            self.rounds += 1
            if self.rounds == 3 and "SWEEP" in os.environ:
                os.kill(int(os.environ["SWEEP"]), signal.SIGKILL)
                signal.pause()
            return {{}}

    os.environ["SWEEP"] = str(os.getpid())
    sweep({config}, methods=["fedavg", "kills", "moon"], out=sys.argv[1], workers=1)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_killed_sweep_ends_with_the_same_figures_and_repeats_no_run(tmp_path, trained, monkeypatch):
    from afed_lightning.methods import registry

    config = TINY | {"train.rounds": 5, "train.checkpoint_seconds": 0, "seed": 0}
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT).format(config=config))
    killed = subprocess.run(
        [sys.executable, tmp_path / "script.py", tmp_path / "killed"], capture_output=True, text=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert list(pd.read_csv(tmp_path / "killed" / "results.csv")["status"]) == ["finished", "waiting", "waiting"]
    assert len(RunFolder(tmp_path / "killed" / "runs" / "kills-seed-0").history()) == 2

    # The worker of the killed sweep has gone too, or it would still hold its run's lock.
    with FileLock(tmp_path / "killed" / "runs" / "kills-seed-0" / ".lock", timeout=60):
        monkeypatch.setattr(registry, "_registered", {})
    exec((tmp_path / "script.py").read_text().partition('os.environ["SWEEP"] =')[0], {"__name__": "__main__"})
    resumed = sweep({"resume": tmp_path / "killed"}, **HERE)
    assert trained == ["kills-seed-0", "moon-seed-0"]
    whole = sweep(tmp_path / "killed" / "sweep.yaml", out=tmp_path / "whole", **HERE)
    pd.testing.assert_frame_equal(*(one.results.drop(columns=["seconds", "folder"]) for one in (resumed, whole)))


PEOPLE = {"data.label": "hired", "data.sensitive": "group", "data.site": "site", "wandb.mode": "disabled", "seed": 0}


def test_a_sweep_takes_a_model_metrics_loggers_and_callbacks_and_tunes_on_validation_rows(tmp_path):
    class Ended(Callback):
        def __init__(self):
            self.folders = []

        def on_run_end(self, run, summary):
            self.folders.append(run.folder)

    torch.manual_seed(0)
    result = sweep(
        PEOPLE | {"train.rounds": 4, "data.numeric": "standard"},
        methods=["fedavg"],
        tune={"train.lr": [1e-5, 0.1]},
        within=1,
        rank_by="hinge",
        data=people(),
        model=torch.nn.Linear(2, 1),
        metrics={"hinge": BinaryHingeLoss()},
        loggers=CSVLogger(tmp_path, "logs"),
        callbacks=[ended := Ended()],
        out=tmp_path / "out",
        progress=False,
    )
    summaries = [RunFolder(folder).summary() for folder in ended.folders]
    for split in ("validation", "test"):
        expected = [summary[split]["metrics"]["hinge"] for summary in summaries]
        assert list(result.fronts[f"{split}_hinge"]) == pytest.approx(expected, abs=1e-6)
        worst = [min(site["accuracy"] for site in summary[split]["by_site"]) for summary in summaries]
        assert list(result.results[f"{split}_worst_site_accuracy"]) == pytest.approx(worst, abs=1e-6)
    assert result.best()["train.lr"] == "0.1"
    assert result.best()["validation_hinge"] == result.results["validation_hinge"].min()
    assert list(result.fronts.loc[result.fronts["best"], "setting"]) == ["train.lr 0.1"]
    logs = [pd.read_csv(path) for path in sorted(tmp_path.glob("logs/version_*/metrics.csv"))]
    assert [log["test_accuracy"].iloc[-1] for log in logs] == [summary["test"]["accuracy"] for summary in summaries]
    assert main(["report", str(result.folder), "--rank-by", "site_accuracy_spread"]) == 0
    assert "Ranking by site accuracy spread" in (result.folder / "report.html").read_text()


def test_a_locked_results_table_costs_a_warning_and_the_advised_command_writes_it(tmp_path, monkeypatch, caplog):
    people(400).to_csv(tmp_path / "rows.csv", index=False)
    keys = PEOPLE | {"data.path": tmp_path / "rows.csv", "methods": ["scorecard"], "out": tmp_path / "out"}
    with monkeypatch.context() as patch:
        lock(patch, "results.csv")
        result = sweep(keys, **HERE)
    assert set(result.results["status"]) == {"finished"}
    assert (result.folder / "report.html").exists()
    assert main(shlex.split(caplog.messages[-1].partition("then: afed ")[2])) == 0
    assert list(pd.read_csv(result.folder / "results.csv")["test_accuracy"]) == list(result.results["test_accuracy"])


def test_a_tiny_group_does_not_decide_the_ranking(tmp_path):
    rows = people(3000)
    rows.loc[rows.nlargest(40, "skill").index, "group"] = "tiny"
    result = sweep(PEOPLE, {"method.budget": 0.1}, methods=["scorecard"], data=rows, out=tmp_path, **HERE)
    groups = RunFolder(result.results["folder"][0]).summary()["validation"]["by_group"]
    large = [group["selection_rate"] for group in groups if group["group"] != "tiny"]
    assert result.fronts["validation_gap"].iloc[-1] == pytest.approx(max(large) - min(large), abs=1e-6)
    assert result.results["validation_dp_gap"].iloc[-1] > max(large) - min(large) + 0.2


def test_a_sweep_takes_a_function_as_its_partition(tmp_path):
    keys = PEOPLE | {"data.site": None, "partition.by": lambda rows: rows["skill"].astype(float) > 0}
    result = sweep(keys, methods=["scorecard"], data=people(400), out=tmp_path, **HERE)
    assert len(RunFolder(result.results["folder"][0]).summary()["sites"]) == 2
