import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn import metrics as fairlearn

from afed_lightning import InputError, Stopped, fit, load
from afed_lightning.cli import main
from tests.data import made_up
from tests.training import StopAfter, applicants, model_bytes, train

ROWS = applicants(seed=1)
LEARNS = {"train.rounds": 25, "train.lr": 0.02, "server.lr": 0.05}


@pytest.fixture(scope="module", params=[{"name": "afed_gan", "lam": 0.2}, {"name": "budget"}], ids=["gan", "budget"])
def run(request, tmp_path_factory):
    """Moved after training."""
    folder = tmp_path_factory.mktemp("run")
    return shutil.move(train(folder / "first", LEARNS, {"method": request.param}).folder, folder / "moved")


def test_a_row_gets_the_same_answer_twice_shuffled_and_alone(run):
    first = load(run).predict(ROWS)
    assert set(first.prediction) == {"yes", "no"}
    pd.testing.assert_frame_equal(load(run).predict(ROWS), first, check_exact=True)
    shuffled = ROWS.sample(frac=1, random_state=0)[["height", "degree", "skill"]]
    pd.testing.assert_frame_equal(load(run).predict(shuffled).sort_index(), first, check_exact=True)
    pd.testing.assert_frame_equal(load(run).predict(ROWS[7:8]), first[7:8], check_exact=True)


def test_fairlearn_on_the_predictions_file_equals_evaluate(tmp_path, run):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    assert main(["predict", str(run), str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out.csv")]) == 0
    assert main(["evaluate", str(run), str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out.json")]) == 0
    found = json.loads((tmp_path / "out.json").read_text())
    pair, groups = (ROWS.hired == "yes", pd.read_csv(tmp_path / "out.csv").prediction == "yes"), ROWS.sex
    assert found["accuracy"] == pytest.approx((pair[0] == pair[1]).mean())
    assert found["dp_gap"] == pytest.approx(fairlearn.demographic_parity_difference(*pair, sensitive_features=groups))
    assert found["eo_gap"] == pytest.approx(fairlearn.equal_opportunity_difference(*pair, sensitive_features=groups))
    assert found["eodds_gap"] == pytest.approx(fairlearn.equalized_odds_difference(*pair, sensitive_features=groups))
    assert {site["site"]: site["rows"] for site in found["by_site"]} == ROWS.office.value_counts().to_dict()


def test_a_kept_column_stays_text_in_a_spreadsheet(tmp_path, run):
    ROWS[:5].assign(**{"=id": ["007", "=1+1", "@x", "-5", "a\rb"]}).to_csv(
        tmp_path / "rows.csv", index=False, quoting=1
    )
    arguments = [str(run), str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out.csv"), "--keep", "=id"]
    assert main(["predict", *arguments]) == 0
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert list(written) == ["'=id", "score", "prediction"]
    assert written["'=id"].str.replace("\n", "\r").tolist() == ["007", "'=1+1", "'@x", "-5", "a\rb"]


def test_a_failed_prediction_loses_neither_the_input_nor_an_earlier_output(tmp_path, run, capsys):
    ROWS.drop(columns="skill").to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "out.csv").write_text("earlier")
    for out, said in [("out.csv", "skill"), ("rows.csv", "the input")]:
        assert main(["predict", str(run), str(tmp_path / "rows.csv"), "--out", str(tmp_path / out)]) == 2
        assert said in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_a_threshold_and_a_share_set_how_many_are_selected(tmp_path):
    rows, plain = applicants((2000, 2000)), LEARNS | {"method.name": "fedavg"}
    share = train(tmp_path / "share", plain, {"decision.share": 0.1}, data=rows).summary
    assert share["validation"]["selection_rate"] == pytest.approx(0.1, abs=0.01)
    found = train(tmp_path / "threshold", plain, {"decision.threshold": 0.8}, data=rows).model.predict(rows)
    assert ((found.score > 0.8) == (found.prediction == "yes")).all()


def test_local_has_a_model_for_each_site(tmp_path):
    train(tmp_path, {"method.name": "local"})
    with pytest.raises(InputError, match="--site: office0, office1"):
        load(tmp_path)
    first, second = (load(tmp_path, site=site).predict(ROWS).score for site in ("office0", "office1"))
    assert not np.allclose(first, second)


def test_a_users_extractor_trains_resumes_and_loads(tmp_path):
    torch.manual_seed(0)
    own = torch.nn.Sequential(torch.nn.Linear(5, 9), torch.nn.Dropout(0.3))
    before, plain = own[0].weight.clone(), {"data.numeric": "standard"}
    whole = train(tmp_path / "whole", plain, extractor=own)
    with pytest.raises(Stopped):
        train(tmp_path / "parts", plain, extractor=own, callbacks=[StopAfter(2)])
    fit({"resume": tmp_path / "parts"}, data=applicants(), extractor=own, progress=False)
    assert model_bytes(tmp_path / "parts") == model_bytes(whole.folder)
    assert torch.equal(own[0].weight, before)
    pd.testing.assert_frame_equal(load(whole.folder, extractor=own).predict(ROWS), whole.model.predict(ROWS))
    with pytest.raises(InputError, match="your own extractor"):
        load(whole.folder)


def test_a_picture_model_predicts_a_folder_and_names_what_it_cannot_read(tmp_path, capsys):
    made_up.utkface(tmp_path / "faces")
    data = {"name": "utkface", "path": tmp_path / "faces", "size": 16, "cache": tmp_path / "cache"}
    layer = {"method.name": "fedavg", "train.rounds": 8, "wandb.mode": "disabled", "out": tmp_path / "run"}
    assert fit({"data": data}, layer, progress=False).model.evaluate(tmp_path / "faces")["accuracy"] > 0.95

    made_up.picture(tmp_path / "new/a.jpg")
    (tmp_path / "new/b.jpg").write_text("not a picture")
    assert main(["predict", str(tmp_path / "run"), str(tmp_path / "new"), "--out", str(tmp_path / "out.csv")]) == 0
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.iloc[:, 0].tolist() == ["a.jpg", "b.jpg"]
    assert written.score.isna().tolist() == [False, True]
    assert "b.jpg" in capsys.readouterr().out


def test_a_table_is_scored_on_one_thread_and_the_callers_setting_comes_back(run):
    model, before, seen = load(run), torch.get_num_threads(), set()
    model.predictor.classifier.nets.extractor.register_forward_hook(
        lambda _, __, z: seen.add(torch.get_num_threads()) if len(z) > 1 else None
    )
    torch.set_num_threads(2)
    try:
        model.predict(ROWS, reasons=1)
        assert (seen, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)
