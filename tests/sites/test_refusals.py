"""What a site or the coordinator refuses, and which side is told what."""

import numpy as np
import pytest

from afed_lightning.federation.requests import Field, Request
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.job import Job
from tests.sites.consortium import FOUR, SCORECARD
from tests.sites.rehearsal import Rehearsal


@pytest.fixture
def offices(tmp_path):
    with Rehearsal(tmp_path, FOUR) as consortium:
        yield consortium


def test_the_coordinator_learns_why_a_site_left_but_never_a_cell_and_ends_once_all_have(offices):
    offices.write("east", offices.rows.rename(columns={"hired": "taken"}))
    (offices.files / "west.csv").write_text('skill,sex,hired\n1,f,yes\n"Jane Doe,m,no\n')
    coordinator = offices.fit(job=SCORECARD)
    offices.join("north", typed="no\n").ends(2, "did not agree")
    offices.join("north", typed="").ends(2, "give --yes")
    offices.join("north", "--privacy.epsilon=1").ends(2, "allows ε = 1 in all")
    offices.join("south", "--data.drop=sex").ends(2, "keeps out 'sex'")
    offices.join("east").ends(2, "no column 'hired' (data.label)")
    offices.join("west").ends(2, "west.csv")
    coordinator.ends(2, "Every site refused the job")
    for reason in ("did not agree", "limit on ε", "keeps out 'sex'", "no column 'hired'", "shown only at the site"):
        assert reason in coordinator.output
    assert not list((offices.folder / "run").glob("[!.]*"))
    assert not any(private in coordinator.output for private in ("Jane", "taken", ".csv"))
    assert '"answer"' not in (offices.folder / "north/joint/answers.jsonl").read_text()


def test_a_mistake_in_the_job_ends_it_on_both_sides_and_leaves_the_folders_free(offices):
    coordinator, sites = offices.fit("--data.positive=maybe", job=SCORECARD), offices.join_all()
    coordinator.ends(2, "maybe")
    for site in sites:
        site.ends(1, "The coordinator ended the job")
    assert not list((offices.folder / "run").glob("[!.]*"))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--method.name=central", "pools all rows"),
        ("--method.name=local", "a model for each site"),
        ("--data.path=rows.csv", "each site names its own rows"),
        ("--latents.plot=pca", "shows single rows"),
        ("--train.participation=0.5", "samples 2 of 4 sites"),
        ("--serve.min_sites=5", "has 4 that can join"),
        ("--model.hidden=[4096,4096,4096,4096,4096,4096]", "weights"),
    ],
)
def test_the_coordinator_refuses_a_job_that_real_sites_cannot_do(offices, flag, message):
    coordinator = offices.fit(flag)
    coordinator.ends(2, message)
    assert "Listening" not in coordinator.output or "participation" in flag
    assert not list((offices.folder / "run").glob("[!.]*"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name this site's rows"),
        (["--data.path=nowhere.csv"], "There is no file or folder"),
        (["--data.path={files}", "--out={files}"], "neither empty nor a folder of `afed join`"),
        (["--data.path={files}", "--config=adult"], "is not a site's to set"),
        (["--data.path={files}", "--wait=0"], "--wait must be"),
    ],
)
def test_a_mistaken_join_command_names_the_cause(offices, flags, message):
    own = [f"--keys={offices.folder / 'north'}", f"--roster={offices.roster}", f"--out={offices.folder / 'joint'}"]
    offices.afed("join", offices.address, *own, *(flag.format(files=offices.files) for flag in flags)).ends(2, message)


def test_no_count_under_five_leaves_under_a_sites_name():
    request = Request("counts", "", {"needed": Field("", "site"), "own": Field("", "shared")})
    counts = {"north": np.array([0, 1, 2, 3, 4, 5, 6])}
    _, per_site = Consent(Job("fit", {}), [], share=True).divide(request, {"needed": counts, "own": counts}, "north")
    assert {name: value.tolist() for name, value in per_site.items()} == {"needed": [0, 0, 0, 5, 5, 5, 6]}
