"""Prediction from stored runs, so that nothing has to be trained."""

import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
from safetensors.numpy import load_file, save_file

from afed_lightning import InputError, load
from afed_lightning.cli import main

STORED = Path(__file__).parents[1] / "fixtures/format-1"
ROWS = pd.read_csv(STORED / "rows.csv")
pytestmark = pytest.mark.filterwarnings("ignore:This model collapsed")


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "budget", tmp_path / "run")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def predict(run, *options, rows=STORED / "rows.csv"):
    return main(["predict", str(run), str(rows), "--out", str(run / "out.csv"), *options])


@pytest.mark.parametrize(
    "form", [lambda rows: rows.to_dict("list"), lambda rows: rows.to_dict("records"), polars.from_pandas]
)
def test_dicts_and_polars_frames_give_the_predictions_of_a_dataframe(form):
    model = load(STORED / "run")
    pd.testing.assert_frame_equal(model.predict(form(ROWS)), model.predict(ROWS))
    pd.testing.assert_frame_equal(model.predict(ROWS.iloc[0].to_dict()), model.predict(ROWS[:1]))


def test_kept_columns_keep_their_dtypes():
    kept = pd.DataFrame(
        {
            "id": 2**60 + np.arange(3),
            "day": pd.date_range("2020", periods=3, tz="UTC"),
            "kind": pd.Categorical(["a", None, "b"]),
        }
    )
    rows = pd.concat([ROWS[:3], kept], axis=1).set_axis(pd.Index([7, 7, 5], name="case"))
    found = load(STORED / "run").predict(rows, keep=["ID", "day", "kind", "case"])
    pd.testing.assert_frame_equal(found[["ID", "day", "kind"]], rows[list(kept)].rename(columns={"id": "ID"}))
    assert found["case"].tolist() == [7, 7, 5]


def test_a_note_is_a_python_warning_and_shows_in_the_terminal(run, capsys):
    odd = ROWS.assign(degree="doctor")
    with pytest.warns(UserWarning, match="'degree' has categories.*'doctor'") as caught:
        load(run).predict(odd)
    assert caught[0].filename == __file__
    odd.to_csv(run / "odd.csv", index=False)
    assert predict(run, rows=run / "odd.csv") == 0
    assert "'doctor'" in capsys.readouterr().out
    with warnings.catch_warnings(action="error"):
        load(run).predict(ROWS, budget=0.05)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda summary: summary.update(collapsed=True), "collapsed"),
        (lambda summary: summary["budget"].update(verdict="missed", message="It did not hold."), "did not hold"),
    ],
    ids=["collapsed", "missed"],
)
def test_predicting_with_a_run_that_failed_warns(run, change, said):
    edit(run / "summary.json", change)
    with pytest.warns(UserWarning, match=said):
        load(run).predict(ROWS)


def spoil_weights(run):
    weights = load_file(run / "model.safetensors")
    weights["label_head.output.bias"][:] = np.nan
    save_file(weights, run / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "file"),
    [
        (spoil_weights, "model.safetensors"),
        (lambda run: os.truncate(run / "model.safetensors", 900), "model.safetensors"),
        (lambda run: edit(run / "model.json", lambda model: model["decision"].update(front=[])), "model.json"),
        (lambda run: edit(run / "model.json", lambda model: model["model"].update(hidden=[4096] * 200)), "model.json"),
        (lambda run: edit(run / "model.json", lambda model: model.pop("schema")), "model.json"),
        (lambda run: edit(run / "model.json", lambda model: model["schema"].update(inputs=[])), "model.json"),
    ],
    ids=["nan", "truncated", "no front", "huge", "no schema", "no inputs"],
)
def test_a_damaged_model_is_refused_by_its_files_name(run, capsys, damage, file):
    damage(run)
    assert predict(run) == 2
    said = capsys.readouterr().err
    assert file in said
    assert str(run) in said
    assert not (run / "out.csv").exists()


def test_predictions_go_down_a_pipe(run):
    os.mkfifo(run / "out.csv")
    with os.fdopen(os.open(run / "out.csv", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert predict(run) == 0
        pd.testing.assert_frame_equal(pd.read_csv(reader), pd.read_csv(STORED / "budget-predictions.csv"), atol=2e-6)


@pytest.mark.parametrize("name", ["run", "budget"])
def test_the_margin_decides_and_the_parts_of_all_columns_add_up_to_it(name):
    found = load(STORED / name).predict(ROWS, reasons=9)
    assert list(found) == ["score", "prediction", "margin", "reason_1", "reason_2", "reason_3"]
    assert ((found.margin > 0) == (found.prediction == "yes")).all()
    parts = found.filter(like="reason").apply(lambda texts: texts.str.extract(r"\((.*)\)$")[0].astype(float))
    assert found.margin.std() > 0.05
    assert np.ptp(found.margin - parts.sum(axis=1)) < 0.004
    assert (np.diff(parts.abs(), axis=1) <= 0).all()


def test_a_picture_gets_a_margin_and_no_reasons():
    with pytest.warns(UserWarning, match="no columns"):
        found = load(STORED / "pictures").predict(STORED / "swatches", reasons=2)
    assert list(found) == ["file", "score", "prediction", "margin"]


def test_a_kept_column_may_not_hide_an_output():
    with pytest.raises(InputError, match="'margin' cannot be kept"):
        load(STORED / "run").predict(ROWS.assign(margin=1), keep="margin", reasons=1)


def test_the_written_file_is_what_pandas_reads_back_cell_for_cell(run):
    kept = ['a,"b"', "", "x\ny", " z", "é", "007", "<=5"]
    ROWS[:7].assign(**{"a,b": kept}).to_csv(run / "in.csv", index=False, quoting=1)
    assert predict(run, "--keep", "a,b", "--reasons", "2", rows=run / "in.csv") == 0
    expected = load(run).predict(run / "in.csv", keep=["a,b"], reasons=2)
    pd.testing.assert_frame_equal(pd.read_csv(run / "out.csv", keep_default_na=False), expected)
    ROWS[:0].to_csv(run / "in.csv", index=False)
    assert predict(run, "--reasons", "1", rows=run / "in.csv") == 0
    assert (run / "out.csv").read_text() == "score,prediction,margin,reason_1\n"
