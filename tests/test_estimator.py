import doctest
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from afed_lightning import FairClassifier, InputError, estimator
from tests.tables import applicants

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Weights are scaled to a mean of 1, and bins and floors count real rows, so repeating a row adds evidence "
        "where weighting it does not."
    )
}


@parametrize_with_checks([FairClassifier()], expected_failed_checks=lambda _: EXPECTED_FAILURES, xfail_strict=True)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def rows():
    return applicants((1500, 900, 600), favour=3)


def inputs(rows):
    return rows[["skill", "height", "degree"]]


def gap(predicted, rows):
    return np.ptp(pd.Series(predicted == "yes").groupby(rows.sex.to_numpy()).mean())


def test_it_closes_the_gap_and_leaves_no_files(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    free, fair = (
        FairClassifier(budget=budget).fit(inputs(rows), rows.hired, sensitive_features=rows.sex, sites=rows.office)
        for budget in (1, 0.02)
    )
    assert gap(free.predict(inputs(rows)), rows) > 0.2
    assert gap(fair.predict(inputs(rows)), rows) <= 0.02
    assert [site["site"] for site in fair.summary_["sites"]] == ["office0", "office1", "office2"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["scorecard", "budget", "afed_gan"])
def test_a_pickled_model_predicts_the_same(rows, method):
    config = {} if method == "scorecard" else {"train.rounds": 3}
    model = FairClassifier(method, config=config).fit(inputs(rows), rows.hired, sensitive_features=rows.sex)
    again = pickle.loads(pickle.dumps(model))
    assert np.array_equal(again.predict_proba(inputs(rows)), model.predict_proba(inputs(rows)))
    assert np.array_equal(again.predict(inputs(rows)), model.predict(inputs(rows)))


def test_an_array_gives_the_model_that_a_frame_does(rows):
    frame = rows[["skill", "height"]].set_axis(rows.index[::-1])
    on_frame = FairClassifier().fit(frame, rows.hired, sensitive_features=rows.sex)
    on_array = FairClassifier().fit(frame.to_numpy(), rows.hired.to_numpy(), sensitive_features=list(rows.sex))
    assert np.array_equal(on_frame.predict_proba(frame), on_array.predict_proba(frame.to_numpy()))


def test_a_column_of_x_that_is_the_attribute_is_no_input(rows):
    X = rows[["skill", "sex"]]
    model = FairClassifier().fit(X, rows.hired, sensitive_features=X.sex)
    assert np.array_equal(model.predict_proba(X), model.predict_proba(X.assign(sex="f")))


def test_a_pipeline_routes_groups_and_sites_under_cross_validation_and_a_search(rows):
    scale = make_column_transformer((StandardScaler(), ["skill", "height"]))
    pipeline, routed = make_pipeline(scale, FairClassifier()), {"sensitive_features": rows.sex, "sites": rows.office}
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(clone(pipeline), rows, rows.hired, cv=3, params=routed, scoring="roc_auc")
        search = GridSearchCV(pipeline, {"fairclassifier__budget": [0.01, 0.5]}, cv=2).fit(rows, rows.hired, **routed)
    assert scores.min() > 0.85
    tight, loose = search.cv_results_["mean_test_score"]
    assert loose > tight + 0.01


def test_forgetting_the_groups_is_not_silent(rows):
    with pytest.warns(UserWarning, match="no sensitive_features"):
        FairClassifier().fit(inputs(rows), rows.hired)


def test_a_budget_is_refused_by_a_method_that_has_none(rows):
    with pytest.raises(InputError, match=r"fedavg has no setting method\.budget"):
        FairClassifier("fedavg", budget=0.05).fit(inputs(rows), rows.hired, sensitive_features=rows.sex)


def test_the_docstrings_example_runs():
    assert doctest.testmod(estimator) == (0, 4)
