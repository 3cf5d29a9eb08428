"""Clusters, GPUs and systems that the tests cannot have, by their environment variables and by mocks."""

import signal
import socket
import sys
from types import SimpleNamespace

import pytest
import torch

from afed_lightning import InputError
from afed_lightning.cli import main
from afed_lightning.config import FabricConfig
from afed_lightning.jobs import processes, runtime
from afed_lightning.jobs.cluster import Cluster
from tests.processes import TOY
from tests.training import train

BATCH_SCRIPT = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
STEP = BATCH_SCRIPT | {"SLURM_STEP_ID": "0", "SLURM_NTASKS_PER_NODE": "2"}
HOSTS = {"MASTER_ADDR": "first.example", "MASTER_PORT": "29500", "NODE_RANK": "1"}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.1.1")
    return lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.mark.parametrize(
    ("variables", "nodes", "expected"),
    [
        (STEP | {"SLURM_NTASKS": "1"}, 1, ("ddp_spawn", True, None)),
        (BATCH_SCRIPT | {"SLURM_NTASKS": "2"}, 1, ("ddp_spawn", True, None)),
        (STEP | {"SLURM_NTASKS": "2", "SLURM_PROCID": "1"}, 1, ("ddp", False, "slurm")),
        (STEP | {"SLURM_NTASKS": "4"}, 2, ("ddp", True, "slurm")),
        (STEP | HOSTS | {"SLURM_NTASKS": "2"}, 2, ("ddp", False, None)),
    ],
    ids=["one task", "no srun", "a task a device", "on two hosts", "a task a host"],
)
def test_slurm_is_the_launcher_only_if_it_started_every_rank(environment, variables, nodes, expected):
    environment(variables)
    cluster = Cluster.of(FabricConfig(devices=2, num_nodes=nodes))
    assert (cluster.strategy, cluster.leads, cluster.launcher) == expected


def test_one_process_trains_in_a_slurm_job_of_four_tasks(tmp_path, environment):
    environment(BATCH_SCRIPT | {"SLURM_NTASKS": "4", "SLURM_PROCID": "3"})
    assert train(tmp_path, {"train.rounds": 1}).summary["rounds"] == 1


def test_a_host_whose_name_is_loopback_is_told_which_variable_to_set(environment, caplog):
    environment(HOSTS)
    Cluster.of(FabricConfig(num_nodes=2))
    environment({"GLOO_SOCKET_IFNAME": "eth0"})
    Cluster.of(FabricConfig(num_nodes=2))
    assert ["127.0.1.1" in message and "GLOO_SOCKET_IFNAME" in message for message in caplog.messages] == [True]


def test_several_processes_are_refused_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    with pytest.raises(InputError, match="notebook"):
        train(tmp_path / "run", {"fabric.devices": 2})
    assert not (tmp_path / "run").exists()


def test_a_gpu_that_is_counted_but_cannot_compute_gives_way_to_the_cpu(monkeypatch, caplog):
    def no_kernel(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    alone = Cluster(1, 1, "auto", True)
    assert processes.accelerator(FabricConfig(), alone) == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match="no kernel image"):
        processes.accelerator(FabricConfig(accelerator="cuda"), alone)


@pytest.mark.parametrize(("platform", "expected"), [("linux", [(1, signal.SIGTERM)]), ("win32", [])])
def test_ctrl_c_is_passed_on_only_where_that_does_not_kill(monkeypatch, platform, expected):
    sent, children = [], iter([[], [SimpleNamespace(pid=1)]])
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(processes, "os", SimpleNamespace(kill=lambda *call: sent.append(call)))
    monkeypatch.setattr(processes, "multiprocessing", SimpleNamespace(active_children=children.__next__))
    with processes._children_of(None, Cluster(2, 1, "ddp_spawn", True)):
        signal.raise_signal(signal.SIGINT)
    assert sent == expected


def test_only_the_command_tunes_the_allocator(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(runtime, "platform", SimpleNamespace(libc_ver=lambda: calls.append("asked") or ("", "")))
    train(tmp_path / "python", {"train.rounds": 1})
    assert not calls
    assert main(["fit", *TOY, "--train.rounds", "1", "--out", str(tmp_path / "command")]) == 0
    assert calls
