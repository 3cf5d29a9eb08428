"""A site's policy, its consent and its ledger, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from afed_lightning.sites.policy import Policy
from afed_lightning.sites.roster import Roster
from tests.sites.consortium import FOUR, SCORECARD, THREE, succeed
from tests.sites.rehearsal import Rehearsal

QUICK = [*SCORECARD, "--method.alone=false", "--method.budget=1"]
PRIVATE = [*QUICK, "--train.rounds=2"]
STRICT = ["--serve.min_sites=4", "--data.min_count=10"]


@pytest.fixture
def offices(tmp_path):
    with Rehearsal(tmp_path, FOUR) as offices:
        offices.rows = offices.rows.assign(name=[f"Jane {i % 7}" for i in range(len(offices.rows))])
        for site in FOUR:
            offices.write(site, offices.rows)
        yield offices


def policy(offices, **rules):
    (offices.folder / "policy.yaml").write_text(yaml.safe_dump(rules))
    return "--policy", offices.folder / "policy.yaml"


def offered(offices, *flags, job=QUICK, join=(), typed="no\n"):
    """North and the coordinator, once north has decided on this job."""
    coordinator = offices.fit(*flags, "--out", offices.folder / f"run-{len(list(offices.folder.iterdir()))}", job=job)
    north = offices.join("north", *join, typed=typed)
    north.status()
    offices.stop(coordinator)
    return north, coordinator


def test_a_site_refuses_each_job_that_falls_short_of_its_policy_and_joins_one_that_does_not(offices):
    given = policy(offices, min_sites=4, min_count=10, never=["Name"])
    for rule, flags in (
        ("min_sites", ["--serve.min_sites=3"]),
        ("min_count", ["--data.min_count=9"]),
        ("never", ["--data.categorical=name"]),
        ("never", ["--data.sensitive=name"]),
        ("never", ["--data.unit=name"]),
    ):
        # It is given once, and holds under --yes.
        north, coordinator = offered(offices, *STRICT, *flags, join=given, typed=None)
        given = ()
        north.ends(2, f"breaks the rule {rule} of this site's policy")
        assert f"north is left out: it left, saying: The job breaks the rule {rule} " in coordinator.output
    assert not offices.log("north", "answer")

    succeed(offices.fit(*STRICT, job=QUICK), *offices.join_all())
    assert "Jane" not in (offices.folder / "run/model.json").read_text()
    assert "Jane" not in (offices.folder / "north/joint/answers.jsonl").read_text()


@pytest.mark.parametrize(
    ("rules", "flags"),
    [
        ({"min_rows": 401}, []),
        ({"methods": ["budget", "fedavg"]}, []),
        ({"epsilon": 2}, []),
        ({"epsilon": 2}, ["--privacy.epsilon=2.5"]),
        ({"fingerprint": "0000-" * 7 + "0000"}, []),
        ({"same_sites": True}, ["--method.name=budget", "--train.participation=0.75"]),
    ],
    ids=str,
)
def test_both_sides_learn_which_rule_a_job_broke(offices, rules, flags):
    job = [flag for flag in QUICK if "alone" not in flag]
    # A limit on the command line does not loosen the policy's.
    join = [*policy(offices, **rules), *["--privacy.epsilon=50"] * ("epsilon" in rules)]
    north, coordinator = offered(offices, *flags, job=job, join=join, typed=None)
    north.ends(2, f"breaks the rule {min(rules)} ")
    assert f"breaks the rule {min(rules)} " in coordinator.output
    assert "400" not in coordinator.output.partition("left, saying")[2]


def test_a_job_that_meets_every_rule_is_shown_with_the_policy(offices):
    fingerprint = Roster.read(offices.roster).fingerprint.upper().replace("-", " ")
    rules = {"min_rows": 400, "methods": "scorecard", "epsilon": 2, "fingerprint": fingerprint, "same_sites": True}
    north, _ = offered(offices, "--privacy.epsilon=2", join=policy(offices, **rules))
    north.ends(2, "did not agree")
    assert "It meets this site's policy" in north.output


def test_the_rule_never_holds_for_an_audit_too(offices):
    coordinator = offices.serve("audit", "--prediction=hired", "--data.sensitive=name")
    offices.join("north", *policy(offices, never="name")).ends(2, "breaks the rule never")
    coordinator.wait_for("breaks the rule never")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_site: 4", "no rule 'min_site'. Did you mean 'min_sites'?"),
        ("min_sites: four", "The rule min_sites in"),
        ("epsilon:", "it is empty"),
        ("epsilon: -1", "The rule epsilon in"),
        ("- min_sites", "lists rules"),
        ("never: [name", "line 1: expected ',' or ']'"),
        ("never: [name]\nnever: [address]", "'never' is given twice"),
        ("min_sites: true", "The rule min_sites in"),
        ("!!python/object/apply:os.getcwd []", "could not determine a constructor"),
    ],
)
def test_a_mistaken_policy_is_named_and_leaves_the_remembered_one(offices, text, message):
    (offices.folder / "north/policy.yaml").write_text("min_sites: 4")
    (offices.folder / "new.yaml").write_text(text)
    offices.join("north", "--policy", offices.folder / "new.yaml").ends(2, message)
    assert (offices.folder / "north/policy.yaml").read_text() == "min_sites: 4"


def test_with_no_policy_the_consent_warns_of_what_is_below_the_usual_floors(offices):
    usual, _ = offered(offices, "--serve.min_sites=4")
    assert "Warning" not in usual.output
    assert not any(word in usual.output for word in ("picture", "image", "grey", "hash of `data.unit`"))
    assert "XᵀWX" in usual.output
    offices.write("north", offices.rows[:1])
    low, _ = offered(offices, "--serve.min_sites=2", "--data.min_count=1")
    for warning in ("serve.min_sites is 2, below", "data.min_count is 1, below", "This site has 1 row, below"):
        assert f"Warning: {warning}" in low.output
    assert "Warning: If this site drops out" in low.output


def test_no_sum_is_made_without_a_site_that_has_the_rule_same_sites(offices):
    def kill_west_in_a_round(site, message):
        if site == "west" and b"newton_sums" in np.asarray(message.get("content", 0)).tobytes():
            offices.on_send = lambda *_: None
            offices.kill("west")

    offices.on_send = kill_west_in_a_round
    coordinator = offices.fit(job=QUICK)
    west, *others = offices.join("west", *policy(offices, same_sites=True)), *map(offices.join, THREE)
    coordinator.wait_for("has the rule same_sites, so no sum is made without west")
    assert "drops out" not in west.output
    west.status()
    succeed(offices.join("west"), coordinator, *others)
    assert {tuple(entry["sites"]) for site in FOUR for entry in offices.log(site, "unmask")} == {tuple(sorted(FOUR))}


def test_a_new_job_cannot_ask_for_counts_of_hashed_ids(offices, monkeypatch):
    flags = ["--data.unit=name", "--data.unit_split=counts"]
    offices.fit(*flags, job=QUICK).ends(2, "Set it to hash")
    monkeypatch.setattr("afed_lightning.jobs.fit.check_coordinator", lambda config: None)
    offered(offices, *flags, typed=None)[0].ends(2, "counts of hashed ids")


def test_the_log_is_complete_private_and_synced_before_anything_leaves(offices, monkeypatch):
    path, synced, sent = offices.folder / "north/joint/answers.jsonl", [], []
    path.parent.mkdir()
    path.touch(0o644)
    monkeypatch.setattr("afed_lightning.sites.response_log.os.fsync", lambda file: synced.append(file))

    def note(site, message):
        if site == "north":
            sent.extend(["broadcast"] * len(message.get("broadcasts", [])) + ["answer"] * ("content" in message))

    offices.on_send = note
    succeed(offices.fit(job=QUICK), *offices.join_all())
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    assert [entry["event"] for entry in entries if "arguments" in entry] == sent
    assert offices.log("north", "broadcast")[1]["arguments"]["label"]["column"] == "hired"
    assert path.stat().st_mode & 0o777 == 0o600
    assert len(synced) >= 4 * len(entries)


def test_a_limit_follows_the_rows_through_the_quarters_and_a_new_key(tmp_path):
    with Rehearsal(tmp_path, sizes=(8000, 4000, 4000)) as offices:
        rows, given = offices.rows, policy(offices, epsilon=2)
        offices.write("north", rows[:4000])
        north, *others = offices.join("north", *given), *map(offices.join, THREE[1:])
        succeed(offices.fit("--privacy.epsilon=1", job=PRIVATE), north, *others)
        privacy = offices.read("run/summary.json")["privacy"]
        assert (privacy["epsilon"], round(privacy["epsilon_against_site"], 2)) == (1, 1.25)
        assert "with ε = 1 and δ = 1e-05. Against another site, which knows its own noise, ε is 1.25" in north.output
        shutil.rmtree(tmp_path / "north/joint")

        old_key = (tmp_path / "north/key.pem").read_bytes()
        succeed(rotated := offices.afed("keys", "rotate", tmp_path / "north"))
        assert "`afed keys remove DIR north` and then `afed keys admit DIR request.pem`" in rotated.output
        succeed(offices.afed("keys", "remove", offices.hub, "north"))
        succeed(offices.afed("keys", "admit", offices.hub, tmp_path / "north/request.pem"))
        assert (tmp_path / "north/key.pem").read_bytes() != old_key
        assert (tmp_path / "north/key.pem").stat().st_mode & 0o777 == 0o600

        offices.write("north", rows)
        offered(offices, "--privacy.epsilon=1.9", job=PRIVATE)[0].ends(2, "breaks the rule epsilon")
        offices.write("north", rows[4000:])
        offered(offices, "--privacy.epsilon=1.9", job=PRIVATE)[0].ends(2, "With this one it is 1.9, of the 2")


def test_a_released_key_folder_keeps_its_ledger_through_a_new_key(offices):
    released = Path(__file__).parents[1] / "fixtures/format-2/site"
    shutil.rmtree(offices.folder / "north")
    shutil.copytree(released / "keys", offices.folder / "north")
    shutil.copytree(released / "hub", offices.hub, dirs_exist_ok=True)
    shutil.copy(released / "north.csv", offices.files)
    offered(offices, "--privacy.epsilon=1", job=PRIVATE)[0].ends(2, "spent ε = 7.97 of these rows")
    for command in (("rotate", "north"), ("remove", "hub"), ("admit", "hub")):
        last = {"rotate": [], "remove": ["north"], "admit": [offices.folder / "north/request.pem"]}[command[0]]
        succeed(offices.afed("keys", command[0], offices.folder / command[1], *last))
    offered(offices, "--privacy.epsilon=9", job=PRIVATE)[0].ends(2, "this site allows 12")


def test_epsilon_is_for_a_person_when_the_job_limits_their_rows(tmp_path):
    with Rehearsal(tmp_path, sizes=(1500, 1500, 1500)) as offices:
        for site in THREE:
            offices.write(site, offices.rows.assign(patient=[f"p{i // 5}" for i in range(4500)]))
        job = ["--privacy.epsilon=30", "--data.unit=patient"]
        offices.fit(*job, job=PRIVATE).ends(2, "privacy.unit_rows")
        north, *others = offices.join_all()
        succeed(offices.fit(*job, "--privacy.unit_rows=3", job=PRIVATE), north, *others)
    assert "for each person (patient) at one site, with ε = 30" in north.output
    releases = {release["name"]: release for release in offices.read("run/summary.json")["privacy"]["releases"]}
    assert releases["count_rows.totals"]["sensitivity"] == 3
    (sizes,) = offices.read("north/joint/summary.json")["sites"]
    assert sizes["train"] + sizes["validation"] + sizes["test"] == 900


def test_a_site_with_a_limit_takes_private_audits_and_evaluations_and_charges_them(tmp_path):
    with Rehearsal(tmp_path, sizes=(2000, 2000, 2000)) as offices:
        for site in THREE:
            offices.write(site, offices.rows.assign(offered=np.where(offices.rows.skill > 0, "yes", "no")))
        succeed(
            offices.afed("fit", *QUICK, f"--data.path={offices.files}", "--data.drop=offered", f"--out={tmp_path}/run")
        )
        audit = ["audit", "--prediction=offered", "--data.label=hired", "--data.sensitive=sex"]
        for command, name in ((audit, "audit"), (["evaluate", tmp_path / "run"], "evaluation")):
            coordinator = offices.serve(*command, "--privacy.epsilon=3", "--out", tmp_path / f"{name}.json")
            succeed(coordinator, *offices.join_all("--privacy.epsilon=5", out=name))
            noisy, exact = offices.read(f"{name}.json"), offices.read("north", name, "evaluation.json")
            assert noisy["privacy"]["epsilon"] == 3
            assert noisy["accuracy"] == pytest.approx(exact["accuracy"], abs=0.06)
        assert [entry["share"] > 0.5 for entry in offices.read("north/ledger/ledger.json")["jobs"].values()] == [1, 1]
        offices.serve(*audit, "--privacy.epsilon=3")
        offices.join("north", out="third").ends(2, "this site allows 5")


def test_a_private_job_cannot_go_on_under_weaker_terms(offices):
    offices.on_send = lambda site, message: "content" in message and offices.kill("server")
    coordinator, sites = offices.fit("--privacy.epsilon=9", job=PRIVATE), offices.join_all()
    coordinator.status()
    offices.on_send = lambda *_: None
    offices.stop(sites[0])
    offices.resume("--serve.min_sites=2")
    offices.join("north", out="new").ends(2, "began with another serve.min_sites")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_means_what_it_says_however_it_was_saved(tmp_path, encoding):
    (given := tmp_path / "given.yaml").write_text("never: [no, 2024, prénom]\r\nepsilon: 5e-1\r\n", encoding=encoding)
    expected = Policy(never=["no", "2024", "prénom"], epsilon=0.5)
    assert Policy.of_site(tmp_path, given) == Policy.of_site(tmp_path) == expected
