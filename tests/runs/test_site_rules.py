"""A model with folds, two limits and a rule for each site, in every command that takes a run."""

import numpy as np
import pandas as pd
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from afed_lightning import InputError, load
from afed_lightning.reports.card import card_page
from afed_lightning.runs.folder import RunFolder
from tests.runs.test_export import assert_same, exported, serve
from tests.training import applicants, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def opposed(seed):
    """Each of two offices favours another group."""
    one, other = applicants((500,), seed=seed), applicants((500,), seed=seed + 1, favour=-2)
    return pd.concat([one, other.assign(office="office1")], ignore_index=True)


NEW = opposed(2)
SECOND = NEW[NEW.office == "office1"].drop(columns="office")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    limits = {"method.budget": 0.1, "method.site_budget": 0.02, "method.exchanges": 40}
    learns = {"train.rounds": 15, "train.lr": 0.05, "server.lr": 0.05, "train.batch_size": 64}
    return train(tmp_path_factory.mktemp("run"), limits, learns, data=opposed(0)).folder


def test_a_row_gets_its_sites_rule_from_the_column_or_from_the_site_that_is_named(run):
    by_column = load(run).predict(NEW, reasons=3).loc[SECOND.index]
    pd.testing.assert_frame_equal(load(run, site="office1").predict(SECOND, reasons=3), by_column)
    assert not np.allclose(load(run, site="office0").predict(SECOND, reasons=0).margin, by_column.margin)
    with pytest.raises(InputError, match="Give the column 'office', or name the site"):
        load(run).predict(SECOND)
    with pytest.raises(InputError, match="no rule for the site 'office9'"):
        load(run).predict(SECOND.assign(office="office9"))


def test_the_site_limit_is_judged_on_the_rows_of_a_site_that_is_named(run):
    found = load(run, site="office1").evaluate(SECOND)
    assert {limit["kind"]: limit["value"] for limit in found["limits"]} == dict.fromkeys(
        ("gap", "site"), found["dp_gap"]
    )


def test_the_export_takes_each_rows_site_unless_one_is_named(run, tmp_path):
    session = exported(run, tmp_path)
    assert_same(serve(session, NEW), load(run).predict(NEW))
    with pytest.raises(InvalidArgument):
        serve(session, SECOND.assign(office="office9"))
    assert_same(serve(exported(run, tmp_path, "--site", "office1"), SECOND), load(run, site="office1").predict(SECOND))


def test_the_card_has_each_limit_and_the_decisions_that_the_rules_changed(run):
    changed = RunFolder(run).summary()["rule"]["changed"]
    page = card_page(run)
    assert page.count('<span class="verdict') == 2
    assert f"<strong>{sum(group['gained'] + group['lost'] for group in changed)} decision" in page
