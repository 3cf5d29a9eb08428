"""A Lightning user's habits: a whole model, a client, metrics, early stopping, and parts that stay at a site."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, recall_score
from torch import nn
from torch.testing import assert_close
from torchmetrics import MeanSquaredError
from torchmetrics.classification import BinaryAUROC, BinaryF1Score, MulticlassRecall

from afed_lightning import Client, InputError, Stopped, fit, load
from afed_lightning.fairness.decision import Decision
from tests.training import StopAfter, applicants, graded, model_bytes, orchestrator, train

FEDAVG = {"method.name": "fedavg"}
THREE = applicants((150, 90, 61))


class WithLayer(Client):
    def __init__(self, nets, method):
        super().__init__(nets, method)
        self.layer = nn.Linear(1, 1)


def scored_on(rows, folder):
    rows.to_csv(folder / "test.csv", index=False)
    return {"data.test_path": folder / "test.csv"}


def test_a_logistic_regression_as_the_whole_model_is_scikit_learns(tmp_path):
    keys = {"train": {"optimizer": "sgd", "lr": 2.0, "local_steps": 1, "batch_size": None, "rounds": 150}}
    keys |= {"data": {"numeric": "standard", "drop": ["degree"]}, "train.schedule": "constant"}
    train(tmp_path, FEDAVG, keys, data=THREE, model=nn.Linear(2, 1))
    data = orchestrator(FEDAVG, keys, data=THREE).profile
    rows = np.concatenate([splits["train"] for splits in data.held.values()])
    pooled = LogisticRegression(C=1e9, tol=1e-8).fit(data.features[rows], data.label[rows])
    assert load_file(tmp_path / "model.safetensors")["extractor.weight"].numpy() == pytest.approx(
        pooled.coef_, abs=0.01
    )
    with pytest.raises(InputError, match="as model="):
        load(tmp_path)


@pytest.mark.parametrize(("method", "rows", "logits"), [("fedgft", THREE, 2), ("scaffold", graded((150, 90)), 3)])
def test_a_whole_model_is_stored_and_predicts_as_it_was_evaluated(tmp_path, method, rows, logits):
    model = nn.Sequential(nn.LazyLinear(5), nn.Tanh(), nn.Linear(5, logits))
    result = train(tmp_path / "run", {"method.name": method}, scored_on(rows, tmp_path), data=rows, model=model)
    predicted = load(result.folder, model=model).predict(rows).prediction
    assert (predicted == rows.hired).mean() == pytest.approx(result.summary["test"]["accuracy"])


@pytest.mark.parametrize(
    ("keys", "code", "said"),
    [
        *(({"method.name": name}, {"model": nn.LazyLinear(1)}, "needs a latent") for name in ("afed_gan", "moon")),
        ({"method.name": "local", "method.budget": 0.1}, {"model": nn.LazyLinear(1)}, "needs a latent"),
        (FEDAVG, {"model": nn.LazyLinear(3)}, "one logit or two"),
        (FEDAVG, {"model": nn.Linear(1, 1)}, "LazyLinear"),
        (FEDAVG, {"model": LogisticRegression()}, "torch.nn.Module"),
        (FEDAVG, {"client": dict}, "subclass of"),
        (FEDAVG, {"client": WithLayer}, "Method.networks"),
        (FEDAVG, {"metrics": {"auc": BinaryAUROC()}}, "thresholds=200"),
        (FEDAVG, {"extractor": {"office0": nn.Identity()}}, "lacks .*office1"),
        ({"model.personal": ["batchnorm"]}, {}, "no batch normalisation"),
        ({"method.name": "central", "model.personal": ["extractor"]}, {}, "pools all rows"),
        ({"train.patience": 2, "data.validation": 0}, {}, "data.validation"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(tmp_path, keys, code, said):
    with pytest.raises(InputError, match=said):
        train(tmp_path, keys, **code)


@pytest.mark.parametrize("stack", [False, True])
def test_what_a_client_logs_reaches_the_history(tmp_path, stack):
    class Logging(Client):
        def training_step(self, batch, batch_idx):
            terms = super().training_step(batch, batch_idx)
            self.log_dict({"twice": 2 * terms["loss"], "step": batch_idx}, prog_bar=True)

        def validation_step(self, rows, batch_idx):
            self.log("right", ((rows.logit > 0) == rows.y).float().mean())

    history = train(tmp_path, FEDAVG, {"train.stack": stack}, client=Logging).history
    assert history.twice.tolist() == pytest.approx((2 * history.loss).tolist())
    assert history.step.tolist() == pytest.approx([0.5] * 4)
    assert history.right.tolist() == pytest.approx(history.validation_accuracy.tolist(), abs=1e-6)


def test_a_client_written_as_any_lightning_module_is_gives_fedavgs_weights(tmp_path):
    class Manual(Client):
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.02)

        def training_step(self, batch, batch_idx):
            optimizer = self.optimizers()
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(self(batch.x), batch.y.float())
            self.manual_backward(loss)
            optimizer.step()
            return loss

    runs = train(tmp_path / "manual", FEDAVG, client=Manual), train(tmp_path / "plain", FEDAVG, {"train.lr": 0.02})
    assert_close(*(load_file(run.folder / "model.safetensors") for run in runs), atol=1e-4, rtol=0)
    assert runs[0].history.loss.tolist() == pytest.approx(runs[1].history.loss.tolist(), abs=1e-5)


def test_metrics_are_those_of_the_models_own_scores_and_decisions(tmp_path):
    metrics, keys = {"f1": BinaryF1Score(), "brier": MeanSquaredError()}, {"method.budget": 0.02, "train.rounds": 20}
    result = train(tmp_path / "run", keys, scored_on(THREE, tmp_path), data=THREE, metrics=metrics)
    predictions, label = result.model.predict(THREE), THREE.hired == "yes"
    expected = {
        "f1": f1_score(label, predictions.prediction == "yes"),
        "brier": ((predictions.score - label) ** 2).mean(),
    }
    assert result.summary["test"]["metrics"] == pytest.approx(expected, abs=1e-5)
    assert result.history.validation_brier.iloc[-1] == pytest.approx(result.summary["validation"]["metrics"]["brier"])
    assert not metrics["f1"].update_called


def test_a_metric_with_a_value_for_each_class_gives_a_name_for_each(tmp_path):
    rows, metrics = graded(), {"recall": MulticlassRecall(3, average=None)}
    result = train(tmp_path / "run", FEDAVG, scored_on(rows, tmp_path), data=rows, metrics=metrics)
    recalls = recall_score(rows.hired, result.model.predict(rows).prediction, labels=result.model.classes, average=None)
    assert result.summary["test"]["metrics"] == pytest.approx(
        {f"recall_{k}": recall for k, recall in enumerate(recalls)}
    )


@pytest.mark.parametrize("personal", [[], ["label_head"]])
def test_patience_ends_in_the_best_rounds_model_with_or_without_a_resume(tmp_path, personal):
    keys = FEDAVG | {"train": {"rounds": 60, "lr": 0.05, "schedule": "constant"}, "model.personal": personal}
    patient = train(tmp_path / "patient", keys, {"train.patience": 3})
    best = patient.summary["best_round"]
    assert best == patient.history.validation_loss.idxmin() + 1 == patient.summary["rounds"] - 3 < 50
    assert model_bytes(patient.folder) == model_bytes(train(tmp_path / "best", keys, {"train.rounds": best}).folder)
    with pytest.raises(Stopped):
        train(tmp_path / "parts", keys, {"train.patience": 3}, callbacks=[StopAfter(best + 1)])
    resumed = fit({"resume": tmp_path / "parts"}, data=applicants(), progress=False)
    assert model_bytes(resumed.folder) == model_bytes(patient.folder)
    pd.testing.assert_frame_equal(*(run.history.drop(columns="seconds") for run in (resumed, patient)))


def test_the_validation_loss_is_the_cross_entropy_and_a_fair_method_adds_its_gap():
    run = orchestrator({"method.name": "fedreg", "train.patience": 9})
    run.train()
    by_site, logit, _ = run.site.predict("validation", [Decision()])
    expected = log_loss(run.profile.label[np.concatenate([*by_site.values()])], 1 / (1 + np.exp(-logit)))
    assert run.history[-1]["validation_loss"] == pytest.approx(expected, abs=1e-5)
    judged = [record["validation_loss"] + record["validation_dp_gap"] for record in run.history]
    assert run.server.report()["best_round"] == np.argmin(judged) + 1


@pytest.mark.parametrize("stack", [False, True])
def test_sites_that_keep_every_part_train_as_they_do_alone(tmp_path, stack):
    keys = {"train.stack": stack}
    kept = train(tmp_path / "kept", FEDAVG, keys, {"model.personal": ["extractor", "label_head"]})
    alone = train(tmp_path / "alone", keys, {"method.name": "local"})
    assert model_bytes(kept.folder)[0] == model_bytes(alone.folder)[0]


def test_fedbn_keeps_the_normalisation_at_each_site_and_shares_the_rest(tmp_path):
    extractor = nn.Sequential(nn.LazyLinear(6), nn.BatchNorm1d(6))
    result = train(tmp_path, FEDAVG, {"model.personal": ["batchnorm"]}, data=THREE, extractor=extractor)
    weights = load_file(tmp_path / "model.safetensors")
    assert weights["extractor.0.1.running_mean"].unique(dim=0).shape == (3, 6)
    assert weights["extractor.0.0.bias"].shape == (6,)
    shared = sum(value.nbytes for name, value in weights.items() if not name.startswith("extractor.0.1."))
    assert result.history.bytes_sent[0] == 3 * (shared + 2 * 4 + 3 * 2 * 2 * 8)


@pytest.mark.filterwarnings("ignore:.*(collapsed|means nothing)")
@pytest.mark.parametrize("method", ["afed_gan", "afed_g", "budget", "moon", "fedprox"])
def test_three_sites_train_three_architectures_and_resume(tmp_path, method):
    extractors = {
        "office0": nn.Identity(),
        "office1": nn.Sequential(nn.LazyLinear(7), nn.Tanh()),
        "office2": nn.Sequential(nn.LazyLinear(5), nn.LayerNorm(5), nn.Linear(5, 9)),
    }
    keys = {"method.name": method} | scored_on(THREE, tmp_path)
    whole = train(tmp_path / "whole", keys, data=THREE, extractor=extractors)
    assert not whole.summary["dropped"]
    for entry in whole.summary["test"]["by_site"]:
        rows = THREE[THREE.office == entry["site"]]
        model = load(whole.folder, extractor=extractors[entry["site"]], site=entry["site"])
        assert model.predict(rows).score.mean() == pytest.approx(entry["mean_score"], abs=1e-5)
    with pytest.raises(InputError, match="do not describe one model"):
        load(whole.folder, extractor=extractors["office1"], site="office2")
    with pytest.raises(Stopped):
        train(tmp_path / "parts", keys, data=THREE, extractor=extractors, callbacks=[StopAfter(2)])
    resumed = fit({"resume": tmp_path / "parts"}, data=THREE, extractor=extractors, progress=False)
    assert model_bytes(resumed.folder) == model_bytes(whole.folder)
