import json
import shlex
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from afed_lightning import InputError, Stopped, load, validate
from afed_lightning.cli import main
from afed_lightning.data.load import load_dataset
from afed_lightning.federation.loop import Run
from afed_lightning.runs.folder import RunFolder
from tests.privacy.formula import epsilon_by_formula
from tests.tables import applicants, graded

KEYS = {"data.label": "hired", "data.sensitive": "sex", "data.site": "office", "wandb.mode": "disabled"}
FREE = KEYS | {"method.name": "scorecard", "method.budget": 1}
SIZES = (300, 200, 100)


def run(out, *layers, data=None, **arguments):
    data = applicants(SIZES) if data is None else data
    return validate(FREE, *layers, {"out": out}, data=data, progress=False, **arguments)


def flags(keys):
    return [word for key, value in keys.items() for word in (f"--{key}", str(value))]


def held_out(fold, rows):
    dataset = load_dataset(RunFolder(fold).config(), rows)
    return np.concatenate([splits["test"] for splits in dataset.held.values()])


def test_every_row_is_scored_once_by_the_model_that_did_not_see_it(tmp_path):
    rows = applicants(SIZES)
    evaluation = run(tmp_path, folds=3, data=rows).evaluation
    folds = sorted(tmp_path.glob("fold-*"))
    scored = pd.concat(load(fold).predict(rows.iloc[held_out(fold, rows)]) for fold in folds).sort_index()
    assert scored.index.equals(rows.index)
    assert evaluation["rows"] == len(rows)
    assert evaluation["accuracy"] == pytest.approx((scored.prediction == rows.hired).mean())
    assert evaluation["auc"] == pytest.approx(roc_auc_score(rows.hired, scored.score), abs=1e-3)
    assert evaluation["dp_gap"] == pytest.approx(np.ptp((scored.prediction == "yes").groupby(rows.sex).mean()))
    assert evaluation["spread"]["auc"]["std"] == pytest.approx(np.std([f["auc"] for f in evaluation["folds"]], ddof=1))
    assert json.loads((tmp_path / "validation.json").read_text()) == evaluation


def test_labels_that_only_a_unit_shares_are_not_learnt_through_its_other_rows(tmp_path):
    """Each person has ten equal rows and a random label, so a split by rows would score almost perfectly."""
    rng = np.random.default_rng(7)
    people = applicants((40, 40)).assign(person=np.arange(80), hired=rng.choice(["no", "yes"], 80))
    rows = people.assign(street=[f"street {n}" for n in people.person]).loc[people.index.repeat(10)]
    by_row = run(tmp_path / "rows", {"data.drop": "person"}, data=rows, folds=3).evaluation
    by_unit = run(tmp_path / "units", {"data.unit": "person"}, data=rows, folds=3).evaluation
    assert by_row["auc"] > 0.9
    assert by_unit["intervals"]["auc"][0] < 0.5 < by_unit["intervals"]["auc"][1]


def test_by_site_names_each_site_and_keeps_it_out_of_its_own_model(tmp_path):
    rows = applicants(SIZES)
    rows.loc[rows.office == "office2", "degree"] = "<b>only here</b>"
    evaluation = run(tmp_path, by="site", data=rows).evaluation
    sizes = {f"office{number}": size for number, size in enumerate(SIZES)}
    assert {site["site"]: site["rows"] for site in evaluation["by_site"]} == sizes
    assert {fold["site"]: fold["rows"] for fold in evaluation["folds"]} == sizes
    assert ["only here" in (tmp_path / f"fold-{n}/model.json").read_text() for n in (1, 2, 3)] == [True, True, False]


def test_a_limit_gets_one_verdict_on_all_rows(tmp_path):
    (limit,) = run(tmp_path, {"method.budget": 0.1}, folds=2).evaluation["limits"]
    assert (limit["limit"], limit["verdict"] in ("held", "unclear")) == (0.1, True)
    assert "held-out rows" in limit["message"].lower()


def test_a_network_is_validated_on_three_classes(tmp_path):
    keys = {"method.name": "fedavg", "train.rounds": 20, "out": tmp_path}
    evaluation = validate(KEYS, keys, folds=2, data=graded(SIZES), progress=False).evaluation
    assert (evaluation["rows"], len(evaluation["by_class"])) == (sum(SIZES), 3)
    assert evaluation["accuracy"] > 0.5


def test_under_privacy_it_says_what_the_folds_spend_together(tmp_path):
    keys = {"privacy.epsilon": 2, "data.site": None, "data.drop": "office"}
    privacy = run(tmp_path, keys, folds=2, data=applicants((3000, 3000))).evaluation["privacy"]
    releases = [
        release for fold in tmp_path.glob("fold-*") for release in RunFolder(fold).summary()["privacy"]["releases"]
    ]
    mu = np.sqrt(sum(release["times"] * (release["sensitivity"] / release["noise"]) ** 2 for release in releases))
    assert 2 < privacy["epsilon"] < 4
    assert 0.9 * privacy["epsilon"] < epsilon_by_formula(mu, privacy["delta"]) <= privacy["epsilon"] + 1e-3


def test_the_advised_command_resumes_and_repeats_no_fold(tmp_path, monkeypatch, capsys):
    applicants(SIZES).to_csv(file := tmp_path / "rows.csv", index=False)
    step = Run._step

    def interrupted(self):
        if self.folder.name == "fold-2" and self.round == 1:
            self.request_stop(signal.SIGINT)
        return step(self)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "_step", interrupted)
        assert main(["validate", *flags(FREE | {"data.path": file, "out": tmp_path / "a b"}), "--folds", "3"]) == 130
    first = (tmp_path / "a b/fold-1/history.csv").read_bytes()
    assert main(["fit", "--resume", str(tmp_path / "a b")]) == 2
    advice = capsys.readouterr().err.split("To go on: afed ")[1].splitlines()[0]
    assert main(shlex.split(advice)) == 0
    assert (tmp_path / "a b/fold-1/history.csv").read_bytes() == first
    assert json.loads((tmp_path / "a b/validation.json").read_text()) == run(tmp_path / "whole", folds=3).evaluation
    with pytest.raises(InputError, match="are fixed"):
        validate({"resume": tmp_path / "a b"}, folds=4)


def test_a_stop_names_the_folder_of_all_folds(tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "_step", lambda self: self.request_stop() or self._snapshot_or_stop())
    with pytest.raises(Stopped) as stop:
        run(tmp_path)
    assert stop.value.folder == tmp_path


@pytest.mark.parametrize(
    ("keys", "arguments", "words"),
    [
        ({}, {"folds": 1}, "from 2 to 100"),
        ({}, {"folds": 3, "by": "site"}, "either"),
        ({"serve.keys": "keys", "serve.address": "127.0.0.1:1"}, {"by": "site"}, "less the sums without it"),
        ({"method.name": "local"}, {"by": "site"}, "one left out has none"),
        ({"data.fold": [1, 2]}, {}, "itself"),
        ({"data.label": "hierd"}, {}, "hired"),
    ],
)
def test_a_refusal_leaves_the_folder_free(tmp_path, keys, arguments, words):
    with pytest.raises(InputError, match=words):
        run(tmp_path, keys, **arguments)
    assert not list(tmp_path.glob("[!.]*"))
