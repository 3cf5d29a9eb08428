"""A site, or the coordinator, is killed in each stage of a job. Every job ends with a model at every site."""

import inspect
import json

import pytest

from afed_lightning import load
from afed_lightning.sites.keys import COORDINATOR
from tests.sites.consortium import FOUR, SCORECARD, SMALL, succeed
from tests.sites.rehearsal import Rehearsal

#: The function of the coordinator's that makes each stage's requests, and the message in it that never arrives.
STAGES = {
    "schema": ("infer_schema", 6),
    "rounds": ("_step", 4),
    "post-processing": ("post_process", 4),
    "final metrics": ("evaluate", 1),
    "handing over": ("finish", 1),
}
#: The server's Adam still oscillates after so few rounds.
AVERAGED = ["--server.optimizer=average", "--train.optimizer=adam", "--train.lr=0.05"]
PRIVATE = ["--privacy.epsilon=50", "--train.rounds=4"]
JOBS = {
    "network": [*SMALL, *AVERAGED, "--method.budget=0.05", "--train.rounds=8", "--method.exchanges=4"],
    "scorecard": [*SCORECARD, "--method.alone=false"],
    "private budget": [*SMALL, "--method.budget=0.05", *PRIVATE],
    "private scorecard": [*SCORECARD, "--method.alone=false", *PRIVATE],
}


def kill_in(offices, stage, victim):
    function, number = STAGES[stage]
    sent = []

    def on_send(site, message):
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != function:
            frame = frame.f_back
        if frame and site == "south":
            sent.append(message["step"])
            if len(sent) == number:
                offices.kill(victim)

    offices.on_send = on_send


@pytest.mark.filterwarnings("ignore:The budget of")
@pytest.mark.parametrize("victim", ["south", COORDINATOR])
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("job", JOBS)
def test_a_job_ends_with_a_model_whoever_is_killed_in_whichever_stage(tmp_path, job, stage, victim):
    with Rehearsal(tmp_path, FOUR) as offices:
        kill_in(offices, stage, victim)
        coordinator = offices.fit("--serve.timeout=30", job=JOBS[job])
        sites = dict(zip(FOUR, offices.join_all(), strict=True))
        if victim == COORDINATOR:
            assert coordinator.status() == -9, coordinator.output
            # The sites that already have the model have gone, and the resume waits one timeout for them.
            succeed(offices.resume(*["--serve.timeout=1"] * (stage == "handing over")), *sites.values())
        else:
            assert sites.pop("south").status() != 0
            succeed(coordinator, *sites.values())
            assert f"afed fit --resume {tmp_path / 'run'}" in coordinator.output
            succeed(offices.resume(), offices.join("south"))

    summary, model = offices.read("run/summary.json"), (tmp_path / "run/model.safetensors").read_bytes()
    assert all((tmp_path / site / "joint/model.safetensors").read_bytes() == model for site in FOUR)
    assert (load(tmp_path / "south/joint").predict(offices.rows).prediction == offices.rows.hired).mean() > 0.6
    left_out = victim == "south" and stage != "handing over"
    assert list(summary.get("missing", [])) == ["south"] * left_out
    if "privacy" in summary:
        (entry,) = json.loads((tmp_path / "north/ledger/ledger.json").read_text())["jobs"].values()
        assert entry["share"] == pytest.approx(sum(release["share"] for release in summary["privacy"]["releases"]))
