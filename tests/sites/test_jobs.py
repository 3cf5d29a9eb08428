"""Whole jobs through the commands, with the coordinator and each site in a thread of its own."""

import json

import pandas as pd
import pytest

from afed_lightning import load
from afed_lightning.cli import main
from afed_lightning.runs.audit import audit
from tests.sites.consortium import SMALL, THREE, succeed
from tests.sites.rehearsal import Rehearsal
from tests.training import graded, model_bytes

BUDGET = "--method.budget=0.05", "--method.exchanges=10"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """North shares its figures, south is asked and agrees, and east keeps a column out."""
    with Rehearsal(tmp_path_factory.mktemp("offices")) as offices:
        offices.outputs = {
            "coordinator": offices.fit(*BUDGET),
            "north": offices.join("north", "--share"),
            "south": offices.join("south", typed="y\n"),
            "east": offices.join("east", "--data.drop", "degree"),
        }
        succeed(*offices.outputs.values())
        yield offices


def test_real_sites_train_the_model_of_the_simulation(trained, tmp_path):
    assert (
        main(["fit", *SMALL, *BUDGET, f"--data.path={trained.files}", "--data.drop=degree", f"--out={tmp_path}"]) == 0
    )
    real, simulated = (load(run).predict(trained.rows) for run in (trained.folder / "run", tmp_path))
    assert real.score.tolist() == pytest.approx(simulated.score.tolist(), abs=1e-3)
    assert (real.prediction == simulated.prediction).mean() > 0.99
    assert [column["name"] for column in trained.read("run/model.json")["schema"]["inputs"]] == ["height", "skill"]


def test_afed_gan_takes_the_same_steps_at_real_sites_as_in_the_simulation(trained, tmp_path):
    method = "--method.name=afed_gan", "--method.lam=0.8"
    succeed(trained.fit(*method, "--out", tmp_path / "real"), *trained.join_all(out="afed_gan"))
    assert main(["fit", *SMALL, *method, f"--data.path={trained.files}", f"--out={tmp_path / 'simulated'}"]) == 0
    real, simulated = (pd.read_csv(tmp_path / run / "history.csv").filter(like="loss") for run in ("real", "simulated"))
    assert len(real.columns) > 2
    pd.testing.assert_frame_equal(real, simulated, rtol=1e-3, check_like=True)


def test_each_site_ends_with_the_model_and_its_own_metrics(trained, tmp_path):
    joint = trained.read("run/summary.json")["test"]
    own = [trained.read(site, "joint/summary.json")["test"] for site in THREE]
    assert sum(site["rows"] for site in own) == joint["rows"]
    assert sum(site["rows"] * site["accuracy"] for site in own) == pytest.approx(joint["rows"] * joint["accuracy"])
    assert all(model_bytes(trained.folder / site / "joint") == model_bytes(trained.folder / "run") for site in THREE)

    folder, rows = str(trained.folder / "south/joint"), str(trained.files / "south.csv")
    assert main(["predict", folder, rows, "--out", str(tmp_path / "decisions.csv")]) == 0
    assert len(pd.read_csv(tmp_path / "decisions.csv")) == 300
    assert main(["card", folder, "--out", str(tmp_path / "card.html")]) == 0
    assert "for the rows of south" in (tmp_path / "card.html").read_text()
    assert "north" not in json.dumps(trained.read("south/joint/summary.json"))


def test_the_coordinator_has_no_metric_of_a_site_that_does_not_share(trained, tmp_path):
    summary = trained.read("run/summary.json")
    assert {site["site"] for split in ("validation", "test") for site in summary[split]["by_site"]} <= {"north"}
    assert {site["site"] for site in summary["sites"] if site.get("makeup")} <= {"north"}
    assert sorted(site["site"] for site in summary["sites"]) == sorted(THREE)
    assert not (trained.folder / "run/sums").exists()
    assert main(["card", str(trained.folder / "run"), "--out", str(tmp_path / "card.html")]) == 0
    assert main(["report", str(trained.folder / "run"), "--out", str(tmp_path / "report.html")]) == 0


def test_a_site_is_shown_the_job_its_columns_and_what_will_leave(trained):
    shown = trained.outputs["east"].output
    for line in ("by budget, in up to 6 rounds", "method.budget: 0.05", "Label: hired", "Inputs: skill, height\n"):
        assert line in shown
    assert "Kept out by this site (--data.drop): degree" in shown
    assert "only inside a secure sum over at least 3 sites" in shown
    fingerprints = {process.output.splitlines()[0] for process in trained.outputs.values()}
    assert len(fingerprints) == 1
    assert fingerprints.pop().startswith("Roster fingerprint")


def test_a_site_logs_each_response_and_sends_no_weight_under_its_name(trained):
    log = [json.loads(line) for line in (trained.folder / "south/joint/answers.jsonl").read_text().splitlines()]
    responses = [entry for entry in log if entry["event"] == "answer"]
    assert (log[0]["event"], log[-1]["event"]) == ("consent", "end")
    assert sum(entry["question"] == "train" for entry in responses) == 6
    assert {field for entry in responses for field in entry["apart"]} == {"holder", "common", "sizes", "unlike"}


def test_an_evaluation_across_sites_equals_that_of_the_pooled_rows(trained, tmp_path):
    coordinator = trained.serve("evaluate", trained.folder / "run", "--out", tmp_path / "all.json")
    succeed(coordinator, *trained.join_all(out="evaluated"))
    model, found = load(trained.folder / "run"), json.loads((tmp_path / "all.json").read_text())
    assert found == json.loads(json.dumps(model.evaluate(trained.rows)))
    own = trained.read("south/evaluated/evaluation.json")
    assert own["accuracy"] == model.evaluate(trained.files / "south.csv")["accuracy"]


def test_an_audit_across_three_sites_equals_that_of_the_pooled_file(tmp_path):
    with Rehearsal(tmp_path, sizes=(900, 800, 700)) as offices:
        rows = offices.rows.assign(offered=(offices.rows.skill > 0).map({True: "yes", False: "no"}))
        rows = rows.assign(chance=(rows.skill / 8 + 0.5).clip(0, 1).round(3))
        for site in THREE:
            offices.write(site, rows)
        named = ["--prediction=offered", "--score=chance", "--data.label=hired", "--data.sensitive=sex"]
        succeed(offices.serve("audit", *named, "--out", tmp_path / "all.json"), *offices.join_all("--share"))
    pooled = audit(rows, "offered", score="chance", label="hired", sensitive="sex", site="office")
    assert offices.read("all.json") == json.loads(json.dumps(pooled))
    assert offices.read("north/joint/evaluation.json")["dp_gap"] == pooled["by_site"][1]["dp_gap"]


def test_a_private_job_sends_only_noisy_sums_and_each_site_counts_what_it_has_spent(tmp_path):
    with Rehearsal(tmp_path, sizes=(1500, 1500, 1500)) as offices:
        coordinator = offices.fit("--method.name=fedavg", "--privacy.epsilon=4", "--train.rounds=10")
        succeed(coordinator, *offices.join_all("--share", "--privacy.epsilon=5"))
        offices.fit("--privacy.epsilon=4", "--out", tmp_path / "again")
        offices.join("north", out="again").ends(2, "this site allows 5")
    summary, own = offices.read("run/summary.json"), offices.read("north/joint/summary.json")
    assert summary["privacy"]["epsilon"] == own["privacy"]["epsilon"] == 4
    assert own["test"]["auc"] > 0.8
    log = map(json.loads, (tmp_path / "north/joint/answers.jsonl").read_text().splitlines())
    responses = {entry["question"]: entry for entry in log if entry["event"] == "answer"}
    assert {field for entry in responses.values() for field in entry["apart"]} == {"holder"}
    assert responses["count_rows"]["masked"]["totals"][0] != own["sites"][0]["makeup"]


@pytest.mark.parametrize(
    ("method", "named"), [("fairfed", "Training rows by group, label and prediction"), ("afed_g", "The networks that")]
)
def test_a_method_that_needs_more_than_sums_is_named_in_the_consent(trained, tmp_path, method, named):
    coordinator = trained.fit(f"--method.name={method}", "--train.rounds=2", "--out", tmp_path)
    north, *others = trained.join_all(out=method)
    succeed(coordinator, north, *others)
    for output, expected in ((north.output, True), (trained.outputs["north"].output, False)):
        assert (named in output.partition("Seen by the coordinator")[2].partition(":\n")[2].split(":\n")[0]) == expected


def test_real_sites_train_three_classes_though_one_site_lacks_a_class(tmp_path):
    with Rehearsal(tmp_path) as offices:
        rows = offices.rows.assign(hired=graded((400, 300, 260)).hired)
        for site in THREE:
            offices.write(site, rows[(rows.office != "east") | (rows.hired != "high")])
        succeed(offices.fit(*BUDGET), *offices.join_all())
    joint = offices.read("run/summary.json")["test"]["by_class"]
    own = [offices.read(site, "joint/summary.json")["test"]["by_class"] for site in THREE]
    assert [entry["class"] for entry in joint] == ["high", "low", "middle"]
    assert own[2][0]["positives"] == 0
    for number, entry in enumerate(joint):
        predicted = sum(site[number]["rows"] * site[number]["selection_rate"] for site in own)
        assert predicted == pytest.approx(entry["rows"] * entry["selection_rate"])
