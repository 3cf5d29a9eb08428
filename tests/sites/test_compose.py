"""The commands of docker/compose.yaml, run as processes on loopback. A folder stands in for each volume."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.sites.consortium import SMALL, THREE, Offices, succeed

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker/compose.yaml").read_text())["services"]


def afed_in(folder, *arguments):
    from afed_lightning.cli import main

    os.chdir(folder)
    return main(list(arguments))


def test_the_compose_files_commands_run_a_coordinator_and_three_sites(tmp_path):
    volumes, names = tmp_path / "volumes", ("coordinator", *THREE)
    for name in names:
        assert f"{name}:/volumes/{name}" in SERVICES["keys"]["volumes"]
        assert f"{name}:/home/afed/runs" in SERVICES[name]["volumes"]
        (volumes / name).mkdir(parents=True)
        (tmp_path / f"home-{name}").mkdir()
        (tmp_path / f"home-{name}/runs").symlink_to(volumes / name)
    stand_ins = f'afed() {{ {shlex.quote(sys.executable)} -m afed_lightning "$@"; }}; chown() {{ :; }}\n'
    script = stand_ins + SERVICES["keys"]["command"][0].replace("$$", "$")
    subprocess.run([*SERVICES["keys"]["entrypoint"], script], cwd=volumes, check=True, capture_output=True)

    with Offices(tmp_path) as offices:
        started = []
        for name in names:
            places = {"0.0.0.0:8443": offices.address, "coordinator:8443": offices.address}
            places |= {"/data/rows.csv": str(offices.files / f"{name}.csv"), "${BUDGET:-0.02}": "0.02"}
            places |= {"${LABEL:?name the label column}": "hired", "${SENSITIVE:?name the sensitive column}": "sex"}
            words = SERVICES[name]["command"] + SMALL[2:] * (name == "coordinator")
            for inside, here in places.items():
                words = [word.replace(inside, here) for word in words]
            started.append(offices.start("tests.sites.test_compose:afed_in", tmp_path / f"home-{name}", *words))
        succeed(*started)
    assert {json.loads((volumes / name / "joint/summary.json").read_text())["method"] for name in names} == {"budget"}
