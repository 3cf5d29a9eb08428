import signal

import pytest

from tests.sites.consortium import THREE, Offices, succeed


def test_a_private_budget_spends_nothing_twice_when_the_coordinator_and_a_site_are_killed(tmp_path):
    limit = "--privacy.epsilon=8"
    with Offices(tmp_path, sizes=(2000, 2000, 2000)) as offices:
        job = ["--method.budget=0.05", limit, "--train.rounds=10", "--train.checkpoint_seconds=1000"]
        coordinator = offices.fit(*job, at_round=(5, signal.SIGKILL))
        north, *others = offices.join_all(limit)
        assert coordinator.status() == -signal.SIGKILL
        north.process.kill()
        north.status()
        succeed(offices.afed("fit", "--resume", tmp_path / "run"), offices.join("north"), *others)
    assert "Differential privacy for each row, with ε = 8" in north.output
    summary = offices.read("run/summary.json")
    spent = sum(kind["share"] for kind in summary["privacy"]["releases"])
    for site in THREE:
        (job,) = offices.read(site, "ledger/ledger.json")["jobs"].values()
        assert job["share"] == pytest.approx(spent)
    assert 0.97 < spent <= 1 + 1e-9
    assert summary["test"]["accuracy"] > 0.7
    assert summary["test"]["dp_gap"] < 0.2
