"""Results do not depend on how many processes there are, or on which holds which site."""

import os
import pickle
import signal
import sys

import psutil
import pytest

from afed_lightning.cli import main
from tests.federation.every_method import train_all
from tests.processes import TOY, afed, finish, free_port, ranks_under, start, wait_for_round
from tests.training import applicants, model_bytes, train


def test_two_processes_under_torchrun_give_one_processs_model_for_every_method(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    with start([*torchrun, *meeting, "-m", "tests.federation.every_method", tmp_path / "two"]) as process:
        train_all(tmp_path / "one")
        finish(process)
    runs = sorted(run.name for run in (tmp_path / "one").iterdir())
    assert len(runs) > 30
    assert [run for run in runs if model_bytes(tmp_path / "one" / run) != model_bytes(tmp_path / "two" / run)] == []


def test_spawned_processes_in_a_slurm_task_hand_a_large_result_back_to_python(tmp_path, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", free_port())
    # Left to itself, Fabric would take both processes for the one task of this job, and so for rank 0.
    for name, value in {"NTASKS": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    rows, layer = applicants((12,) * 120), {"train.rounds": 1, "train.stack": False}
    one, two = (train(tmp_path / str(devices), layer, {"fabric.devices": devices}, data=rows) for devices in (1, 2))
    assert len(pickle.dumps(two.summary)) > 2**16
    assert model_bytes(two.folder) == model_bytes(one.folder)


def test_hosts_that_each_read_their_own_files_give_the_model_of_one_that_reads_all(tmp_path):
    for site, rows in applicants().groupby("office"):
        for host in ("all", "0" if site in ("office1", "office4") else "1"):
            (tmp_path / host).mkdir(exist_ok=True)
            rows.drop(columns="office").to_csv(tmp_path / host / f"{site}.csv", index=False)

    def options(host):
        data = ["--data.path", tmp_path / host, "--data.label", "hired", "--data.sensitive", "sex"]
        short = [
            "--method.name",
            "budget",
            "--train.rounds",
            "5",
            "--train.stack",
            "false",
            "--wandb.mode",
            "disabled",
        ]
        return [str(word) for word in ("fit", *data, *short, "--out", tmp_path / f"run-{host}")]

    port = free_port()
    with (
        start(afed(*options("0"), "--fabric.num_nodes", 2), NODE_RANK="0", MASTER_PORT=port) as first,
        start(afed(*options("1"), "--fabric.num_nodes", 2), NODE_RANK="1", MASTER_PORT=port) as second,
    ):
        assert main(options("all")) == 0
        finish(first)
        finish(second)
    assert model_bytes(tmp_path / "run-0") == model_bytes(tmp_path / "run-all")
    assert not (tmp_path / "run-1").exists()


@pytest.mark.parametrize(
    ("strategy", "victim", "number"),
    [
        ("ddp", "rank", signal.SIGKILL),
        ("ddp_spawn", "rank", signal.SIGSTOP),
        ("ddp_spawn", "parent", signal.SIGTERM),
    ],
    ids=["a rank dies", "a rank hangs", "the launcher is told to stop"],
)
def test_a_broken_run_ends_everywhere_and_resumes_in_one_process(tmp_path, strategy, victim, number):
    out = tmp_path / "broken"
    two = [
        "--fabric.devices",
        2,
        "--fabric.strategy",
        strategy,
        "--fabric.timeout",
        25 if number == signal.SIGSTOP else 200,
    ]
    with start(afed("fit", *TOY, *two, "--out", out, "--train.checkpoint_seconds", 0)) as process:
        assert main(["fit", *TOY, "--out", str(tmp_path / "whole")]) == 0
        wait_for_round(process, out, 3)
        ranks = ranks_under(process)
        os.kill(process.pid if victim == "parent" else ranks[-1].pid, number)
        _, err = process.communicate(timeout=150)
        psutil.wait_procs(ranks, timeout=5)
        assert not [rank for rank in ranks if rank.is_running() and rank.status() != psutil.STATUS_ZOMBIE]
    assert process.returncode != 0
    assert "Traceback" not in err
    assert main(["fit", "--resume", str(out), "--fabric.devices", "1"]) == 0
    assert model_bytes(out) == model_bytes(tmp_path / "whole")
