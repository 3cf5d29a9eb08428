"""A scorecard's CSV, SQL and ONNX files give the decisions of `predict`."""

import sqlite3
from contextlib import closing

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

from afed_lightning import fit
from afed_lightning.cli import main
from tests.data import made_up
from tests.learners.additive.tables import loans, train
from tests.serving import serve_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HOSTILE = "=job\"); DROP TABLE input; --'*/"
TOWNS = ["Ростов-на-Дону", "Côte d’Ivoire", "Straße", "o'brien'); --", "=1+1", "NA", "ZA", "DE", "FR", "IT", "US"]


def awkward(rows, seed):
    """With names and values that could be taken for code, a date, codes, truth values, gaps and new categories."""
    rng, table = np.random.default_rng(seed), loans(rows, seed).rename(columns={"job": HOSTILE, "height": "margin"})
    table["town"] = rng.choice([*TOWNS, "", *["Atlantis", "STRASSE ", "de."] * seed], rows)
    table["start"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(500, size=rows), unit="h")
    table["code"] = rng.choice(["007", "0", "12", "-3", *["12.0", "7", "70"] * seed], rows)
    table["owner"], table["old"] = rng.random(rows) < 0.5, (table.income.fillna(50) / 100).round(3)
    if seed:
        table.loc[:40, ["age", "start"]] = None
        table["income"] = table.income.astype(object).mask(table.index % 50 == 0, "Exempt")
    return table


def export(run, path, *options):
    assert main(["export", str(run), "--out", str(path), *options]) == 0
    return path


@pytest.fixture(
    scope="module",
    params=[
        {"model.decreasing": ["debt"]},
        {"model.base": "old"},
        {"model.base": "age"},
        {"privacy.epsilon": 20},
    ],
    ids=lambda keys: " ".join(map(str, *keys.items())),
)
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    keys = {"data.categorical": ["code"], "data.ordered": {"debt": []}} | request.param
    rows = awkward(2000, 0)
    model = train(
        folder / "run", keys, data=rows.assign(age=rows.age + 20 * rows.repaid * ("age" in keys.values()))
    ).model
    awkward(1000, 1).assign(age=lambda rows: rows.age.fillna(40) if "age" in keys.values() else rows.age).to_csv(
        folder / "new.csv", index=False
    )
    return folder, model.predict(folder / "new.csv", reasons=0)


@pytest.mark.parametrize("typed", [True, False])
def test_the_sql_gives_the_decisions_of_predict_from_typed_cells_and_from_text(exported, typed, tmp_path):
    folder, expected = exported
    rows = pd.read_csv(folder / "new.csv", keep_default_na=False, **({"na_values": ""} if typed else {"dtype": str}))
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("input", database, index=False)
        selected, keyed = (
            pd.read_sql(export(folder / "run", tmp_path / "model.sql", *keep).read_text("utf-8"), database)
            for keep in ([], ["--keep", HOSTILE])
        )
    assert keyed.pop(HOSTILE).tolist() == rows[HOSTILE].tolist()
    assert keyed.equals(selected)
    assert list(selected) == ["score", "margin", "prediction"]
    np.testing.assert_allclose(selected, expected[list(selected)], atol=1.1e-6)


def test_the_onnx_file_gives_the_decisions_of_predict(exported, tmp_path):
    folder, expected = exported
    onnx.checker.check_model(export(folder / "run", tmp_path / "model.onnx"), full_check=True)
    score, prediction = serve_file(onnxruntime.InferenceSession(tmp_path / "model.onnx"), folder / "new.csv")
    np.testing.assert_allclose(score, expected.score, atol=1e-6)
    assert prediction.tolist() == expected.prediction.tolist()


def test_no_name_or_value_in_the_csv_is_a_formula(exported, tmp_path):
    table = pd.read_csv(export(exported[0] / "run", tmp_path / "points.csv"), keep_default_na=False)
    assert list(table) == ["column", "value", "risk_points", "decision_points", "rows"]
    assert f"'{HOSTILE}" in set(table.column)
    assert not (table.column.str.startswith("=") | table.value.str.startswith("=")).any()


def test_the_csv_added_up_by_hand_gives_the_margins_of_predict(tmp_path):
    def matches(cells, value, listed):
        if value == "(Missing)":
            return cells.isna()
        if value == "(Other)":
            return cells.notna() & ~cells.isin(listed)
        return cells.between(*map(float, value[1:-1].split(", ")), "left") if value[0] == "[" else cells == value

    model, new = train(tmp_path / "run").model, loans(1000, seed=1)
    new.loc[:20, "job"] = ["pilot", None, "nurse"] * 7
    table = pd.read_csv(export(tmp_path / "run", tmp_path / "points.csv", "--budget=0.05"))
    totals = np.tile(table.iloc[0, 2:4].to_numpy(float), (len(new), 1))
    assert table.column.str.contains(" × ").any()
    for column, lines in table[1:].groupby("column"):
        values, hits = lines.value.str.split(" × ", expand=True), np.ones((len(new), len(lines)), bool)
        for name, side in zip(column.split(" × "), values, strict=True):
            hits &= np.column_stack([matches(new[name], value, values[side]) for value in values[side]])
        assert (hits.sum(1) == 1).all()
        totals += hits @ lines[["risk_points", "decision_points"]].to_numpy()
    expected = model.predict(new, budget=0.05, reasons=0)
    np.testing.assert_allclose(1 / (1 + np.exp(-totals[:, 0])), expected.score, atol=1e-6)
    np.testing.assert_allclose(totals[:, 1], expected.margin, atol=1.1e-6)


@pytest.mark.parametrize("privacy", [{}, {"privacy.epsilon": 100}])
def test_a_frozen_backbones_features_make_a_scorecard_that_onnx_serves(tmp_path, privacy):
    data = {"name": "utkface", "path": made_up.utkface(tmp_path), "size": 16, "cache": tmp_path / "cache"}
    keys = {"data": data, "model.backbone": made_up.backbone(tmp_path / "tiny"), "wandb.mode": "disabled"}
    result = fit(
        keys, privacy, {"method.name": "scorecard", "method.budget": 0.2, "out": tmp_path / "run"}, progress=False
    )
    assert result.model.evaluate(data["path"])["accuracy"] > 0.7

    pixels = np.random.default_rng(0).integers(256, size=(1, 16, 16, 3), dtype=np.uint8)
    Image.fromarray(pixels[0]).save(tmp_path / "face.png")
    session = onnxruntime.InferenceSession(export(tmp_path / "run", tmp_path / "model.onnx"))
    (score,) = session.run(["score"], {session.get_inputs()[0].name: pixels})
    np.testing.assert_allclose(score, result.model.predict(tmp_path / "face.png").score, atol=1e-4)
    assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / "model.sql")]) == 2
