"""Settling the columns under differential privacy."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afed_lightning.config.privacy import SCHEMA_SHARE
from afed_lightning.data import requests
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import LocalTransport
from afed_lightning.privacy import mechanism
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.mechanism import GaussianMechanism
from afed_lightning.privacy.release_log import ReleaseLog
from afed_lightning.privacy.transport import PrivateTransport
from tests.data import made_up
from tests.data.loading import column, configured, said

#: Settings that make the survey ask every question that it can.
THOROUGH = {"label": "grade", "positive": ">1", "sensitive": ["sex", "age"], "cuts": {"age": [40]}}


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    monkeypatch.setattr(mechanism.os, "urandom", np.random.default_rng(0).bytes)


class Recorder:
    def __init__(self, frame, **keys):
        config, _ = configured(frame, **keys)
        config.privacy.epsilon = 1.0
        self.preprocessor, self.asked = Preprocessor(config, frame, name="here"), []

    def handle(self, name, arguments):
        self.asked.append((name, arguments))
        return Dispatcher(self.preprocessor).handle(name, arguments)

    def infer_schema(self, epsilon):
        self.release_log = ReleaseLog(PrivacyBudget(epsilon))
        transport = PrivateTransport(
            LocalTransport(GaussianMechanism(self, ReleaseLog(PrivacyBudget(epsilon)))), self.release_log
        )
        return infer_schema(transport, self.preprocessor.config)


def graded(rows):
    frame = made_up.loans(rows)
    return frame.assign(grade=frame.approved * 2 + frame.index % 2).drop(columns="approved").astype(str)


@pytest.fixture(scope="module")
def asked():
    recorder = Recorder(graded(1500), **THOROUGH)
    recorder.infer_schema(50)
    return recorder.asked


def flat(value):
    return np.concatenate([[], *map(np.ravel, value.values())]) if isinstance(value, dict) else np.ravel(value)


def exact_answers(frame, asked):
    recorder = Recorder(frame, **THOROUGH)
    return [recorder.handle(name, arguments) for name, arguments in asked]


# Cells that can be read in two ways, so that a row which settled them would move many others.
BASE = graded(40).assign(income="1.234", opened="03/04/20", rate=["7%", "8"] * 20)
ODD = ["", "NA", "1e99", "-1e99", "3,5", "0.5", "25/12/20", "1.2.10", "1901-01-01", "Male", "clerk", "2", "é" * 99]
CELL = st.sampled_from(ODD) | st.text(max_size=5) | st.floats().map(str)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(cells=st.dictionaries(st.sampled_from(list(BASE)), CELL), copied=st.integers(0, 39), place=st.integers(0, 40))
def test_one_row_more_moves_a_survey_answer_by_at_most_its_bound(asked, cells, copied, place):
    longer = pd.concat([BASE[:place], BASE[copied : copied + 1].assign(**cells), BASE[place:]], ignore_index=True)
    declared = {request.name: request for request in requests.UNDER_PRIVACY}
    for (name, arguments), *responses in zip(
        asked, exact_answers(BASE, asked), exact_answers(longer, asked), strict=True
    ):
        for key, field in declared[name].fields.items():
            without, with_row = (response[key] for response in responses)
            if field.bound(arguments):
                assert np.linalg.norm(flat(with_row) - flat(without)) <= field.bound(arguments)
            else:
                assert with_row == without


def test_the_survey_spends_no_more_than_its_share():
    words = Recorder(graded(1500).assign(grade=["> 1", "low"] * 750), **THOROUGH | {"positive": "> 1"})
    words.infer_schema(50)
    assert 0.9 * SCHEMA_SHARE < words.release_log.spent <= SCHEMA_SHARE


def test_common_values_are_found_and_rare_ones_appear_nowhere():
    frame = made_up.loans(6000).astype({"approved": str})
    frame.loc[:6, ["job title", "sex", "branch"]] = "astronaut", "Undisclosed", "Atlantis"
    frame.loc[7:9, "approved"], frame.loc[10, "income"] = "withdrawn", 987_654_321
    found = Recorder(frame).infer_schema(4)
    assert column(found, "job title").categories == ["café owner", "clerk", "driver, bus", 'the "boss"']
    assert (found.schema.classes, found.schema.groups) == ([0, 1], ["Female", "Male"])
    edges = column(found, "income").edges
    assert 8 < len(edges) <= 17
    assert 70_000 <= edges[-1] <= 90_000
    assert not np.any(np.array(column(found, "age").edges) % 1)
    assert abs(found.totals.sum() - 6000) < 300
    assert said(found, "do not name the sites")
    shown = json.dumps([found.schema.to_json(), found.warnings, found.roles, found.sites]).casefold()
    assert not [word for word in ("astronaut", "undisclosed", "atlantis", "withdrawn", "987654") if word in shown]


def test_a_column_that_noise_drowns_is_left_out():
    frame = made_up.loans(3000).assign(
        scattered=np.geomspace(1e-25, 1e95, 3000), remark=lambda rows: rows.index.map(hex)
    )
    found = Recorder(frame).infer_schema(4)
    assert all("privacy.epsilon" in found.roles[name] for name in ("scattered", "remark"))


def test_more_than_two_classes_are_refused():
    with pytest.raises(InputError, match="two classes only"):
        Recorder(graded(1500), label="grade").infer_schema(50)


def test_too_few_rows_for_epsilon_are_refused_with_that_reason():
    with pytest.raises(InputError, match=r"privacy\.epsilon may be too small"):
        Recorder(made_up.loans(100)).infer_schema(0.5)
