"""What holds for every registered method."""

import math

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from afed_lightning import InputError, Stopped, fit, load
from afed_lightning.methods import registry
from tests.data import made_up
from tests.training import StopAfter, applicants, model_bytes, orchestrator, train

METHODS = registry.built_in()
NEURAL = [name for name in METHODS if registry.settings_of(name).learner == "neural"]
FORMS = [(name, gap) for name in NEURAL for gap in registry.settings_of(name).closes if gap != "dp"]


def awkward():
    """Sites of one group, of one label and of one row, and some rows with no group."""
    rows = applicants((80, 40, 40, 1))
    rows.loc[rows.office == "office1", "sex"] = "f"
    rows.loc[rows.office == "office2", "hired"] = "no"
    rows.loc[:9, "sex"] = None
    return rows


def partly(method):
    federated = method in NEURAL and not registry.settings_of(method).reference
    return {"method.name": method} | ({"train.participation": 0.6} if federated else {})


def run(out, method, *layers, data=None, **arguments):
    """The small networks' keys mean nothing to the additive learner, which refuses them."""
    if method in NEURAL:
        return train(out, partly(method), *layers, data=data, **arguments)
    keys = {"data": {"label": "hired", "sensitive": "sex", "site": "office"}, "wandb.mode": "disabled", "out": out}
    return fit(keys, partly(method), *layers, data=applicants() if data is None else data, progress=False, **arguments)


def assert_sound(run):
    assert not run.dropped
    assert all(math.isfinite(record["loss"]) for record in run.history)
    assert all(weight.isfinite().all() for weight in run.algorithm.weights.values())


def assert_stacking_changes_nothing(layer, data):
    single, stacked = (
        orchestrator(layer, {"fabric.precision": "64-true", "train.stack": stack}, data=data) for stack in (False, True)
    )
    single.train()
    stacked.train()
    # A stack that raised would be retried one site at a time, and so agree for the wrong reason.
    assert not stacked.server.warnings
    assert_sound(single)
    assert_sound(stacked)
    assert_close(stacked.snapshot().tensors, single.snapshot().tensors, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("method", NEURAL)
def test_awkward_sites_train_the_same_stacked_and_one_at_a_time(method):
    assert_stacking_changes_nothing({"method.name": method}, awkward())


@pytest.mark.parametrize("method", NEURAL)
def test_uneven_epochs_under_partial_participation_train_the_same_stacked(method):
    assert_stacking_changes_nothing(partly(method) | {"train.local_epochs": 1}, applicants())


@pytest.mark.parametrize(("method", "fairness"), FORMS)
def test_every_gap_trains_the_same_stacked(method, fairness):
    groups = "abc" if registry.settings_of(method).many_groups else "ab"
    layer = {"method.name": method, "method.fairness": fairness, "train.rounds": 2}
    assert_stacking_changes_nothing(layer, applicants(groups=tuple(groups)))


@pytest.mark.parametrize("debias", ["reweight", "none"])
def test_fairfeds_debiasers_train_the_same_stacked(debias):
    assert_stacking_changes_nothing({"method.name": "fairfed", "method.debias": debias}, awkward())


@pytest.mark.parametrize("method", METHODS)
def test_awkward_sites_give_a_model_whose_predictions_are_those_of_its_summary(tmp_path, method):
    rows = awkward()
    rows.to_csv(tmp_path / "test.csv", index=False)
    result = run(tmp_path / "run", method, {"data.test_path": tmp_path / "test.csv"}, data=rows)
    assert not result.summary["dropped"]
    assert result.summary["bytes_sent"] >= result.history.bytes_sent.sum() > 0
    right = 0
    for site, held in rows.groupby("office"):
        model = load(result.folder, site=site if result.config.method.personal else None)
        right += (model.predict(held).prediction == held.hired).sum()
    assert result.summary["test"]["accuracy"] == pytest.approx(right / len(rows))


@pytest.mark.parametrize(
    ("method", "layer"),
    [(name, {"train.stack": stack}) for name in NEURAL for stack in (False, True)]
    + [(name, {}) for name in METHODS if name not in NEURAL],
)
def test_two_rounds_and_a_resume_give_the_bytes_of_a_whole_run(tmp_path, method, layer):
    whole = run(tmp_path / "whole", method, layer)
    with pytest.raises(Stopped):
        run(tmp_path / "parts", method, layer, callbacks=[StopAfter(2)])
    parts = fit({"resume": tmp_path / "parts"}, data=applicants(), progress=False)
    assert model_bytes(parts.folder) == model_bytes(whole.folder)
    assert parts.summary | {"seconds": 0} == whole.summary | {"seconds": 0}
    pd.testing.assert_frame_equal(*(result.history.drop(columns="seconds") for result in (parts, whole)))


@pytest.mark.parametrize("method", NEURAL)
def test_images_train_and_resume(tmp_path, method):
    made_up.utkface(tmp_path / "faces", 60)
    data = {"name": "utkface", "path": tmp_path / "faces", "size": 8, "cache": tmp_path / "cache"}
    small = {
        "data": data,
        "model": {"latent": 8, "channels": 2},
        "wandb.mode": "disabled",
        "train.threads": 1,
    }
    # With these sizes, some epochs end in a batch of one row, which BatchNorm cannot normalise.
    small |= partly(method) | {"train.rounds": 2, "train.local_epochs": 1, "train.batch_size": 7}
    whole = fit(small, {"out": tmp_path / "whole"}, progress=False)
    with pytest.raises(Stopped):
        fit(small, {"out": tmp_path / "parts"}, callbacks=[StopAfter(1)], progress=False)
    assert not whole.summary["dropped"]
    assert model_bytes(fit({"resume": tmp_path / "parts"}, progress=False).folder) == model_bytes(whole.folder)


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("method", ["afed_gan", "afed_g", "budget", "moon", "fairfed"])
def test_bf16_stays_close_to_full_precision(method, stack):
    layer = {"method.name": method, "train.stack": stack}
    full, mixed = orchestrator(layer), orchestrator(layer, {"fabric.precision": "bf16-mixed"})
    full.train()
    mixed.train()
    assert_sound(mixed)
    assert 0 < abs(mixed.history[-1]["label_loss"] - full.history[-1]["label_loss"]) < 0.02
    assert all(weight.dtype == torch.float32 for weight in mixed.server.weights.values())


def test_too_many_groups_for_a_method_names_those_that_have_a_form(tmp_path):
    with pytest.raises(InputError, match=r"3 groups.*afed_gan"):
        train(tmp_path / "run", {"method.name": "fairfed"}, data=applicants(groups=tuple("abc")))
    assert not (tmp_path / "run").exists()
