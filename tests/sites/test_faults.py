"""Faults that need real processes and signals, and those of a resume. `test_kills.py` has a kill in every stage."""

import os
import signal

import numpy as np
import pandas as pd
import psutil
import pytest

from tests.sites.consortium import FOUR, SCORECARD, THREE, Offices, succeed
from tests.sites.rehearsal import Rehearsal

PLAIN = "--method.name=fedavg"
QUICK = [*SCORECARD, "--method.budget=1"]


def model_bytes(folder):
    return [(folder / name).read_bytes() for name in ("model.safetensors", "model.json")]


def at(offices, text, *victims):
    """Kill these once the coordinator is about to send a request that holds this text."""

    def on_send(site, message):
        if text.encode() in np.asarray(message.get("content", 0)).tobytes():
            offices.on_send = lambda *_: None
            for victim in victims:
                offices.kill(victim)

    offices.on_send = on_send


def test_real_processes_survive_real_signals_and_a_scorecard_imports_no_torch(tmp_path):
    with Offices(tmp_path) as offices:
        coordinator = offices.fit(job=SCORECARD, at_round=(1, signal.SIGKILL))
        *sites, east = offices.join_all()
        assert coordinator.status() == -signal.SIGKILL
        sites[0].wait_for("The coordinator is away")

        coordinator = offices.afed("fit", "--resume", tmp_path / "run", at_round=(2, signal.SIGSTOP))
        coordinator.wait_until(lambda: psutil.Process(coordinator.pid).status() == psutil.STATUS_STOPPED)
        east.process.kill()
        east.status()
        os.kill(coordinator.pid, signal.SIGCONT)
        coordinator.wait_for("Paused for up to 600 s. A sum needs 3 sites")
        os.kill(coordinator.pid, signal.SIGTERM)
        coordinator.ends(128 + signal.SIGTERM, "stopped after round")

        offices.resume("--serve.wait=0.5").ends(1, f"To go on: afed fit --resume {tmp_path}/run")
        succeed(*(last := [offices.resume("--serve.wait=300"), *sites, offices.join("east")]))
        assert not any("Imported torch" in process.output for process in last)
        succeed(offices.afed("fit", *SCORECARD, f"--data.path={offices.files}", f"--out={tmp_path}/simulated"))
    assert model_bytes(tmp_path / "east/joint")[0] == model_bytes(tmp_path / "simulated")[0]
    assert offices.read("east/joint/summary.json")["alone"]["rows"] > 0


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    with Rehearsal(tmp_path_factory.mktemp("whole")) as offices:
        succeed(offices.fit(PLAIN), *offices.join_all())
    return model_bytes(offices.folder / "run")


@pytest.mark.parametrize("seconds", [0, 1000], ids=["checkpoint each round", "rounds to replay"])
def test_a_killed_coordinator_resumes_to_the_same_network(tmp_path, uninterrupted, seconds):
    with Rehearsal(tmp_path) as offices:
        at(offices, '"round": 3, "sites"', "server")
        coordinator, sites = offices.fit(PLAIN, f"--train.checkpoint_seconds={seconds}"), offices.join_all()
        assert coordinator.status() == -9
        succeed(offices.resume(), *sites)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "north/joint") == uninterrupted


def test_a_coordinator_that_is_killed_as_the_first_site_agrees_resumes_the_same_job(tmp_path):
    with Rehearsal(tmp_path) as offices:
        coordinator, north = offices.fit(job=QUICK), offices.join("north")
        north.wait_for("Joined")
        offices.stop(coordinator)
        succeed(offices.resume(), north, *map(offices.join, THREE[1:]))


def test_a_run_resumes_without_a_site_that_died_while_the_coordinator_was_away(tmp_path):
    with Rehearsal(tmp_path, FOUR) as offices:
        at(offices, '"round": 3, "sites"', "west", "server")
        coordinator, (*sites, _) = offices.fit(PLAIN, "--train.checkpoint_seconds=1000"), offices.join_all()
        coordinator.status()
        succeed(again := offices.resume("--serve.timeout=3", "--serve.wait=300"), *sites)
    assert "The job ended without west" in again.output
    assert pd.read_csv(tmp_path / "run/history.csv").clients.tolist() == [4, 4, 4, 3, 3, 3]
    assert offices.read("run/summary.json")["missing"] == {"west": "has not joined"}


def test_a_site_that_comes_late_takes_the_place_of_one_that_died(tmp_path):
    with Rehearsal(tmp_path, FOUR) as offices:
        at(offices, '"round": 2, "sites"', "east")
        coordinator = offices.fit(PLAIN, "--serve.timeout=3", "--serve.wait=300")
        *sites, _ = map(offices.join, THREE)
        coordinator.wait_for("Paused")
        succeed(offices.join("west"), coordinator, *sites)
    assert "Starting without west" in coordinator.output
    assert model_bytes(tmp_path / "west/joint") == model_bytes(tmp_path / "run")
    dropped = [(drop["round"], drop["site"]) for drop in offices.read("run/summary.json")["dropped"]]
    assert dropped == [(1, "west"), (2, "west"), *((round, "east") for round in range(3, 7))]


def test_a_site_refuses_to_go_on_with_a_file_that_was_replaced(tmp_path):
    with Rehearsal(tmp_path) as offices:
        at(offices, "newton_sums", "server")
        coordinator, (north, *others) = offices.fit(job=QUICK), offices.join_all()
        coordinator.status()
        offices.write("north", offices.rows[1:])
        coordinator = offices.resume()
        # First the process that was waiting, and then a new one with another folder.
        north.ends(2, "file has changed since the job began")
        offices.join("north", out="new").ends(2, "Put the earlier file back")
        offices.write("north", offices.rows)
        succeed(offices.join("north"), coordinator, *others)


def test_an_audit_names_the_site_that_it_lost(tmp_path):
    with Rehearsal(tmp_path, FOUR) as offices:
        at(offices, "count_decisions", "west")
        audit = ["--prediction=hired", "--data.sensitive=sex", "--out", tmp_path / "audit.json"]
        succeed(offices.serve("audit", *audit), *offices.join_all()[:3])
    assert offices.read("audit.json")["missing"] == {"west": "lost its connection"}
