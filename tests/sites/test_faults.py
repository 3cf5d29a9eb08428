"""Runs in which the coordinator or a site is killed. A coordinator that stops itself lets a test act between rounds."""

import os
import signal

import pandas as pd
import psutil
import pytest

from tests.sites.consortium import THREE, Offices, succeed
from tests.training import model_bytes

FOUR = (*THREE, "west")
PLAIN = "--method.name=fedavg"


def frozen(coordinator):
    coordinator.wait_until(lambda: psutil.Process(coordinator.pid).status() == psutil.STATUS_STOPPED)


def kill(site):
    site.process.kill()
    site.status()


def resume(offices, *arguments):
    return offices.afed("fit", "--resume", offices.folder / "run", *arguments)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    with Offices(tmp_path_factory.mktemp("whole")) as offices:
        succeed(offices.fit(PLAIN), *offices.join_all())
    return model_bytes(offices.folder / "run")


@pytest.mark.parametrize("seconds", [0, 1000], ids=["checkpoint each round", "rounds to replay"])
def test_a_killed_coordinator_resumes_to_the_same_model_while_the_sites_wait(tmp_path, uninterrupted, seconds):
    with Offices(tmp_path) as offices:
        coordinator = offices.fit(PLAIN, f"--train.checkpoint_seconds={seconds}", at_round=(3, signal.SIGKILL))
        sites = offices.join_all()
        assert coordinator.status() == -signal.SIGKILL
        sites[0].wait_for("The coordinator is away")
        succeed(resume(offices), *sites)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "north/joint") == uninterrupted


def test_too_few_sites_end_the_run_and_it_goes_on_once_they_are_back(tmp_path, uninterrupted):
    with Offices(tmp_path) as offices:
        coordinator = offices.fit(PLAIN, "--train.checkpoint_seconds=0", at_round=(3, signal.SIGSTOP))
        *sites, east = offices.join_all()
        frozen(coordinator)
        kill(east)
        os.kill(coordinator.pid, signal.SIGCONT)
        coordinator.wait_for("Paused for up to 600 s. A sum needs 3 sites")
        os.kill(coordinator.pid, signal.SIGTERM)
        coordinator.ends(128 + signal.SIGTERM, "stopped after round 3")

        checkpoint = (tmp_path / "run/checkpoint.safetensors").read_bytes()
        again = resume(offices, "--serve.wait=0.5")
        again.ends(1, "east has not joined")
        assert f"To go on: afed fit --resume {tmp_path / 'run'}" in again.output
        assert (tmp_path / "run/checkpoint.safetensors").read_bytes() == checkpoint
        succeed(resume(offices, "--serve.wait=300"), *sites, offices.join("east"))
    assert model_bytes(tmp_path / "east/joint") == uninterrupted


def test_a_run_resumes_without_a_site_that_died_while_the_coordinator_was_away(tmp_path):
    with Offices(tmp_path, FOUR) as offices:
        coordinator = offices.fit(PLAIN, "--train.checkpoint_seconds=1000", at_round=(3, signal.SIGKILL))
        *sites, west = offices.join_all()
        coordinator.status()
        kill(west)
        again = resume(offices, "--serve.timeout=3", "--serve.wait=300")
        succeed(again, *sites)
    assert "The job ended without west" in again.output
    assert pd.read_csv(tmp_path / "run/history.csv").clients.tolist() == [4, 4, 4, 3, 3, 3]
    assert {drop["site"] for drop in offices.read("run/summary.json")["dropped"]} == {"west"}


def test_a_site_that_comes_late_takes_the_place_of_one_that_died(tmp_path):
    with Offices(tmp_path, FOUR) as offices:
        coordinator = offices.fit(PLAIN, "--serve.timeout=3", "--serve.wait=300", at_round=(2, signal.SIGSTOP))
        *sites, east = map(offices.join, THREE)
        frozen(coordinator)
        kill(east)
        os.kill(coordinator.pid, signal.SIGCONT)
        succeed(offices.join("west"), coordinator, *sites)
    assert "Starting without west" in coordinator.output
    assert "east is left out: it lost its connection" in coordinator.output
    assert model_bytes(tmp_path / "west/joint") == model_bytes(tmp_path / "run")
    dropped = [(drop["round"], drop["site"]) for drop in offices.read("run/summary.json")["dropped"]]
    assert dropped == [(1, "west"), (2, "west"), *((round, "east") for round in range(3, 7))]
