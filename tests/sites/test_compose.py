"""The commands of docker/compose.yaml, run as processes on loopback. A folder stands in for each volume."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.processes import free_port
from tests.sweeps.samples import people

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker/compose.yaml").read_text())["services"]
MEMBERS = ("coordinator", "north", "south", "east")


def test_compose_up_resumes_a_stopped_job_and_leaves_a_finished_one_alone(tmp_path):
    volumes, address = tmp_path / "volumes", f"127.0.0.1:{free_port()}"
    for seed, name in enumerate(MEMBERS):
        assert f"{name}:/volumes/{name}" in SERVICES["keys"]["volumes"]
        assert f"{name}:/home/afed/runs" in SERVICES[name]["volumes"]
        (volumes / name).mkdir(parents=True)
        (tmp_path / name).mkdir()
        (tmp_path / name / "runs").symlink_to(volumes / name)
        people(300, seed).to_csv(tmp_path / name / "rows.csv", index=False)
    for name, script in {"afed": f'exec {shlex.quote(sys.executable)} -m afed_lightning "$@"', "chown": ":"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    places = {"0.0.0.0:8443": address, "coordinator:8443": address, "/data/rows.csv": "rows.csv", "$$": "$"}
    places |= {"${LABEL:?name the label column}": "hired", "${SENSITIVE:?name the sensitive column}": "group"}
    places |= {"${BUDGET:-0.02}": "0.02"}

    def start(name):
        quick = ["--method.name=scorecard", "--wandb.mode=disabled"] * (name == "coordinator")
        words = [*SERVICES[name]["entrypoint"], *SERVICES[name]["command"], *quick]
        for inside, here in places.items():
            words = [word.replace(inside, here) for word in words]
        environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        home = volumes if name == "keys" else tmp_path / name
        process = stack.enter_context(subprocess.Popen(words, cwd=home, env=environment))
        stack.callback(process.kill)
        return process

    def up(*names):
        assert start("keys").wait(300) == 0
        return [start(name) for name in names]

    with ExitStack() as stack:
        (coordinator,) = up("coordinator")
        while coordinator.poll() is None and not (volumes / "coordinator/joint/config.yaml").exists():
            time.sleep(0.05)
        coordinator.kill()
        coordinator.wait()
        written = []
        for _ in range(2):
            assert [process.wait(300) for process in up(*MEMBERS)] == [0] * len(MEMBERS)
            written.append([(volumes / name / "joint/summary.json").stat().st_mtime_ns for name in MEMBERS])
    assert written[0] == written[1]
    assert {json.loads((volumes / name / "joint/summary.json").read_text())["method"] for name in MEMBERS} == {
        "scorecard"
    }
