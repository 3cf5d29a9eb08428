"""Starting real processes, on loopback only, and making sure that none outlives its test."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

#: Long enough that a signal sent after a few rounds arrives well before the end.
TOY = [
    *("--config", "toy", "--method.name", "fedavg", "--wandb.mode", "disabled"),
    *(
        "--train.rounds",
        "120",
        "--train.local_steps",
        "2",
        "--train.batch_size",
        "32",
        "--train.stack",
        "false",
    ),
]


def afed(*arguments):
    return [sys.executable, "-m", "afed_lightning", *map(str, arguments)]


@contextlib.contextmanager
def start(command, **env):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "MASTER_ADDR": "127.0.0.1"} | env
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    _, err = process.communicate(timeout=300)
    assert process.returncode == 0, err


def wait_for_round(process, folder, number):
    history = folder / "history.csv"
    while not (history.exists() and history.read_text().count("\n") > number):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)


def ranks_under(process):
    """The child processes that have loaded torch."""
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if any("libtorch" in region.path for region in child.memory_maps())]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
