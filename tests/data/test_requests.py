"""What a real site refuses during schema inference, and what it never lets out."""

from copy import deepcopy

import numpy as np
import pytest

from afed_lightning.data import requests
from afed_lightning.data.profiling import infer_schema
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.wire import from_bytes, to_bytes
from tests.data.loading import Wire, respond, said
from tests.data.made_up import loans

PATIENTS = loans(600).assign(
    patient=[f"P{i // 3}" for i in range(600)],
    name=[f"Person {i // 3}" for i in range(600)],
    number=np.arange(600) + 5000,
)


def job(frame=PATIENTS, **keys):
    wire = Wire([frame[:300], frame[300:]], real=True, site=None, **keys)
    return infer_schema(wire, wire.config), wire


def asked_about(wire):
    revealing = (requests.COUNT_HASHES, requests.NAME_VALUES, requests.COUNT_VALUES, requests.COUNT_INTERVALS)
    return {name for request, arguments, _ in wire.sent if request in revealing for name in arguments["columns"]}


def test_no_identifier_is_hashed_named_or_counted():
    profile, wire = job(unit="patient")
    assert asked_about(wire).isdisjoint({"patient", "name", "number"})
    assert requests.COUNT_UNITS not in [request for request, *_ in wire.sent]
    assert all("identifier" in profile.roles[name] for name in ("name", "number"))
    assert requests.COUNT_UNITS in [request for request, *_ in job(unit="patient", unit_split="counts")[1].sent]


def test_a_job_that_calls_the_names_categories_still_gets_none():
    profile, wire = job(PATIENTS.assign(name=[f"Person {i}" for i in range(600)]), categorical=["name"], min_count=1)
    assert said(profile, "'name' looks like an identifier")
    assert not [response for *_, responses in wire.sent for response in responses if b"person" in response.lower()]


def test_small_sites_keep_a_column_of_many_categories():
    frame = loans(400).assign(trade=np.random.default_rng(0).choice([f"trade {i}" for i in range(18)], 400))
    wire = Wire([frame[i::20] for i in range(20)], real=True, site=None)
    assert "trade" not in infer_schema(wire, wire.config).roles


@pytest.fixture(scope="module")
def honest():
    return [(request.name, arguments) for request, arguments, _ in job(unit="patient")[1].sent]


def site_before(honest, name):
    """A site that has had every request before the last of this name, and that one's arguments."""
    site = Wire([PATIENTS[:300]], real=True, site=None, unit="patient").workers[0]
    last = max(i for i, (sent, _) in enumerate(honest) if sent == name)
    for sent, arguments in honest[:last]:
        respond(site, sent, from_bytes(to_bytes(arguments)))
    return site, deepcopy(honest[last][1])


def buckets(modulus, *residues, column="job title"):
    return {"columns": {column: {"modulus": modulus, "residues": np.array(residues)}}}


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("count_intervals", lambda given: given["columns"]["age"].update(grid=np.tile([0.0, 100], (100, 1)))),
        ("count_hashes", lambda given: given.update(parts=0)),
        ("count_hashes", lambda given: given.update(buckets(8, 1, 1))),
        ("count_hashes", lambda given: given.update(buckets(1, 0, column="patient"))),
        ("name_values", lambda given: given.update(buckets(1, 0))),
        ("name_values", lambda given: given.update(buckets(4096, *range(4096)))),
        ("start_survey", lambda given: given.update(copies={"holder 0": ["data.path"]})),
        ("split_rows", lambda given: given.update(unit_counts=np.ones(2**16, np.int64))),
        ("count_groups", lambda given: given["grouping"]["attributes"][0]["members"].update(female=7)),
        ("adopt_label", lambda given: given["label"].update(keys=[["0"], ["1"], ["2"]])),
        ("adopt_schema", lambda given: given["schema"]["inputs"][0].update(name="patient")),
        ("adopt_schema", lambda given: given["schema"]["inputs"][0].update(name="sex")),
    ],
)
def test_a_malformed_request_is_refused(honest, name, spoil):
    site, arguments = site_before(honest, name)
    spoil(arguments)
    with pytest.raises(BadRequest):
        respond(site, name, arguments)


def test_a_new_job_counts_no_hashes_of_units(honest):
    with pytest.raises(BadRequest, match="its own hash"):
        respond(site_before(honest, "split_rows")[0], "count_units", {})


def test_a_column_cannot_be_named_a_slice_at_a_time(honest):
    site, arguments = site_before(honest, "name_values")
    respond(site, "name_values", arguments | buckets(50, 0))
    with pytest.raises(BadRequest, match="too large a share"):
        respond(site, "name_values", arguments | buckets(50, 1))


def test_a_site_does_not_say_whether_it_has_a_known_name(honest):
    site, _ = site_before(honest, "count_values")
    response = respond(site, "count_values", {"columns": {"name": ["Person 4", "Nobody"]}, "training": False})
    assert response["counts"]["name"].tolist() == [0, 0]
