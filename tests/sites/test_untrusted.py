"""A coordinator that does not follow the protocol. It is played by hand here, against real sites' policy filters."""

import json
import secrets
from dataclasses import asdict, replace

import numpy as np
import pytest

from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.federation.wire import BadMessage, to_bytes
from afed_lightning.jobs.tasks.fit import Fit
from afed_lightning.privacy import secure_sum
from afed_lightning.sites import keys
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.job import Job, Refusal
from afed_lightning.sites.policy_filter import PolicyFilter
from afed_lightning.sites.response_log import ResponseLog
from afed_lightning.sites.roster import sign_sum_key
from afed_lightning.sites.settings import site_config
from tests.sites.consortium import FOUR, THREE, Offices
from tests.sites.toy import ADD, SCALE, SET_UP, Toy

JOB = Job("fit", {"data.label": "hired", "data.sensitive": ["sex"], "method.name": "scorecard"})
PRIVATE = replace(JOB, settings=JOB.settings | {"privacy.epsilon": 1.0})


def packed(name, **arguments):
    return np.frombuffer(to_bytes({"name": name, "arguments": arguments}), np.uint8)


class Coordinator:
    def __init__(self, offices):
        self.offices, self.filters, self.signed = offices, {}, {}

    def seat(self, site, job=JOB, out="out", same_sites=False, task=None):
        """Have a site agree to a job, with a toy for its work unless it is given a task."""
        key, roster, _ = keys.open_site(self.offices.folder / site, self.offices.roster)
        log = ResponseLog(self.offices.folder / site / f"{out}.jsonl", self.offices.folder / site)
        log.recall(job.id)
        log.write("consent", job={"id": job.id})
        consent = Consent(job, task.requests if task else [ADD, SCALE, SET_UP])
        self.filters[site] = PolicyFilter(site, roster, consent, task or Toy(site), log)
        self.signed[site] = sign_sum_key(key, job.id, self.filters[site].masker.public_key, same_sites)

    def seat_with_rows(self, site, job=JOB, drop=()):
        site_keys = {"data.path": str(self.offices.files / f"{site}.csv"), "data.drop": list(drop)}
        self.seat(site, job, task=Fit(job, site, site_config(job.settings, site_keys, {}), self.offices.folder))

    def replies(self, content, sites=THREE, told=None):
        """`told` gives each site's broadcasts."""
        message = {"step": "request", "content": content, "members": {site: self.signed[site] for site in sites}}
        message |= {"exchange": secrets.token_hex(8), "sum": secrets.token_hex(8), "restart": False}
        return [self.filters[site].reply(message | {"broadcasts": (told or {}).get(site, [])}) for site in sites]

    def total(self, content=None, sites=THREE, told=None):
        """The sum, or the sites that it is tied to."""
        replies = self.replies(packed("add", times=1) if content is None else content, sites, told)
        for reply in replies:
            if "only" in reply:
                return reply["only"]
        seeds = [self.filters[site].reply({"step": "reveal"})["seed"].tobytes() for site in sites]
        return secure_sum.unmask([reply["masked"] for reply in replies], seeds)[0]


@pytest.fixture
def coordinator(tmp_path):
    with Offices(tmp_path, FOUR) as offices:
        coordinator = Coordinator(offices)
        for site in FOUR:
            coordinator.seat(site)
        yield coordinator


def is_noise(total):
    return abs(int(total)) > 2**32


def test_sites_that_were_told_different_jobs_make_no_sum(coordinator):
    for site in THREE:
        coordinator.seat(site, PRIVATE)
    assert coordinator.total() == 321
    for site in THREE[1:]:
        coordinator.seat(site, replace(PRIVATE, settings=PRIVATE.settings | {"privacy.epsilon": 100.0}))
    assert is_noise(coordinator.total(packed("add", times=2)))


@pytest.mark.parametrize(
    "others",
    [[packed("set_up", by=1)], [packed("set_up", by=1), packed("set_up", by=0)], [], [packed("scale", by=0)]],
    ids=["another set-up", "one more, before the same", "none", "another kind"],
)
def test_sites_that_heard_different_broadcasts_make_no_sum(coordinator, others):
    assert is_noise(coordinator.total(told={"north": [packed("set_up", by=0)], "south": others, "east": others}))


def test_a_broadcast_of_an_earlier_session_leaves_no_trace(coordinator):
    coordinator.replies(packed("add", times=1), told={site: [packed("scale", by=0)] for site in THREE[1:]})
    for site in THREE:
        coordinator.filters[site].reply({"step": "end", "restart": True, "broadcasts": []})
    assert coordinator.total() == 321


@pytest.mark.parametrize("job", [JOB, PRIVATE], ids=["exact", "private"])
def test_neither_other_bytes_nor_a_new_folder_sum_a_request_over_fewer_sites(coordinator, job):
    for site in FOUR:
        coordinator.seat(site, job)
    assert coordinator.total(sites=FOUR) == 4321
    padded = np.frombuffer(to_bytes({"ignored": 1, "arguments": {"times": 1}, "name": "add"}), np.uint8)
    assert coordinator.total(padded) == sorted(FOUR)
    for site in THREE:
        coordinator.seat(site, job, out="new")
    assert coordinator.total() == sorted(FOUR)


def test_the_other_sites_keep_the_rule_same_sites_once_its_owner_has_gone(coordinator):
    coordinator.seat("west", same_sites=True)
    assert coordinator.total(sites=("north", "south", "west")) == sorted(FOUR)
    assert coordinator.total(sites=FOUR) == 4321
    assert coordinator.total(packed("add", times=2)) == sorted(FOUR)


def test_the_rule_same_sites_cannot_be_kept_from_the_others_nor_dodged_by_a_late_start(coordinator):
    assert coordinator.total() == 321
    coordinator.seat("west", same_sites=True)
    assert coordinator.total(packed("add", times=2), FOUR) == sorted(THREE)
    coordinator.signed["west"]["same_sites"] = False
    with pytest.raises(BadMessage, match="not signed"):
        coordinator.total(packed("add", times=2), FOUR)


START = packed("start_survey", copies={})
BY_DEGREE = asdict(Grouping([Attribute("degree", ["none", "some"])], [[0], [1]]))


@pytest.mark.parametrize(
    ("told", "content", "message"),
    [
        ([packed("start_survey", copies={"north": ["data.path"]})], packed("count_rows"), "for a simulation"),
        ([START], packed("describe_cells", columns=["Height"], training=False), "does not use the column 'Height'"),
        ([START], packed("describe_cells", columns=["skill"], training=False, ignored=1), "argument ignored"),
        ([START], packed("count_groups", grouping=BY_DEGREE), "did not name the column 'degree' under Groups"),
        ([START], packed("count_units"), "not part of the job"),
        ([START], packed("sample_rows", share=1.0), "not part of the job"),
        ([START, packed("count_rows")], packed("count_rows"), "not a broadcast"),
        ([], packed("newton_sums", points=np.zeros((3, 1))), "have not come"),
    ],
    ids=[
        "copies",
        "a column kept out",
        "an ignored key",
        "other groups",
        "hashed ids",
        "rows",
        "out of place",
        "too early",
    ],
)
def test_a_site_refuses_what_goes_beyond_the_job_and_sends_nothing(coordinator, told, content, message):
    coordinator.seat_with_rows("north", drop=["height"])
    with pytest.raises(Refusal, match=message):
        coordinator.replies(content, told={"north": told})
    log = (coordinator.offices.folder / "north/out.jsonl").read_text().splitlines()
    assert "answer" not in {json.loads(line)["event"] for line in log}


def test_starting_afresh_does_not_lift_the_cap_on_the_values_that_a_site_names(coordinator):
    coordinator.seat_with_rows("north")
    north = coordinator.filters["north"]

    def name(residue):
        content = packed(
            "name_values", columns={"degree": {"modulus": 32, "residues": np.array([residue])}}, training=False
        )
        message = {"step": "request", "exchange": "", "sum": "", "members": {}, "content": content}
        return north.reply(message | {"restart": True, "broadcasts": [START]})

    assert "common" in name(0)["per_site"]
    with pytest.raises(Refusal, match="too large a share"):
        name(1)


def test_a_site_refuses_a_response_of_another_shape_than_the_arguments_imply(coordinator, monkeypatch):
    coordinator.seat_with_rows("north")
    leaky = {"kinds": {"skill": np.zeros(400, np.int64)}}
    monkeypatch.setattr(Fit, "handle", lambda self, name, arguments: leaky if name == "describe_cells" else {})
    with pytest.raises(RuntimeError, match="declares"):
        coordinator.replies(packed("describe_cells", columns=["skill"], training=False))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.path": "other.csv"}, "not the coordinator's to set"),
        ({"data.cache": "elsewhere"}, "not the coordinator's to set"),
        ({"method.name": "central"}, "pools all rows"),
        ({"method.name": "os.system"}, "method.name must be one of"),
    ],
)
def test_a_site_refuses_a_job_whatever_the_coordinator_checked(coordinator, settings, message):
    with pytest.raises(Refusal, match=message):
        coordinator.seat_with_rows("north", replace(JOB, settings=JOB.settings | settings))
