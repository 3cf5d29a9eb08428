import io
import json
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

from afed_lightning import load
from afed_lightning.cli import main
from afed_lightning.data.spelling import value_key
from afed_lightning.learners.onnx import Graph, lookup
from tests.serving import serve_file
from tests.training import applicants, train

STORED = Path(__file__).parents[1] / "fixtures/format-1"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def exported(run, folder, *options):
    assert main(["export", str(run), "--out", str(folder / "model.onnx"), *options]) == 0
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def serve(session, rows):
    score, index = serve_file(session, io.StringIO(rows.to_csv(index=False)))
    return score, np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))[index]


def assert_same(served, predicted):
    np.testing.assert_allclose(served[0], predicted.score, atol=1e-6)
    assert served[1].tolist() == predicted.prediction.tolist()


@pytest.mark.parametrize(("run", "budget"), [("run", None), ("budget", None), ("budget", 0.3)])
def test_a_stored_model_is_served_as_it_predicts_with_gaps_and_new_categories(tmp_path, run, budget):
    rows = pd.read_csv(STORED / "rows.csv")
    rows.loc[:20, "degree"] = ["doctor", None, " COLLEGE."] * 7
    rows.loc[10:30, "skill"] = [np.nan, np.inf, -1e9] * 7
    session = exported(STORED / run, tmp_path, *(["--budget", str(budget)] if budget else []))
    for part in (rows, rows[:1], rows[:0]):
        assert_same(serve(session, part), load(STORED / run).predict(part, budget=budget))


@pytest.mark.parametrize("numeric", ["bins", "standard"])
def test_dates_codes_gaps_a_category_named_na_and_a_column_named_score_are_served(tmp_path, numeric):
    rows = applicants()
    days = np.arange(len(rows)) * 7 % 300 + 18_000
    rows = rows.assign(day=pd.to_datetime(days, unit="D"), code=days % 3 * 1000.0, score=rows.skill.where(days % 5 > 0))
    rows["degree"] = rows.degree.where(days % 7 > 0)
    rows["country"], rows["start"] = np.array(["NA", "ZA", "DE"])[days % 3], rows.day.dt.strftime("%d/%m/%Y")
    rows["rent"] = [f"{day * 1.25:,.2f} €".translate(str.maketrans(",.", ".,")) for day in days]
    keys = {"method.name": "fedavg", "data.numeric": numeric, "data.categorical": ["code"]}
    model = train(tmp_path / "run", keys, data=rows).model
    assert_same(serve(exported(tmp_path / "run", tmp_path), rows), model.predict(rows))


def test_an_image_model_is_served_as_it_predicts(tmp_path):
    session = exported(STORED / "pictures", tmp_path)
    (pictures,) = session.get_inputs()
    files = sorted((STORED / "swatches").iterdir()) * 3
    size = pictures.shape[1:3]
    pixels = np.stack([Image.open(file).convert("RGB").resize(size, Image.Resampling.BILINEAR) for file in files])
    score, index = session.run(None, {pictures.name: pixels})
    expected = pd.concat([pd.read_csv(STORED / "pictures-predictions.csv")] * 3)
    np.testing.assert_allclose(score, expected.score, atol=1e-5)
    assert index.tolist() == expected.prediction.tolist()


def test_the_exported_lookup_takes_each_spelling_for_what_predict_does():
    words = [
        "Private",
        "a b",
        "Straße",
        "Côte d’Ivoire",
        "ΟΔΟΣ",
        "東京",
        "ＡＢ",
        "m²",
        "U.S.",
        "a.*(b)[c]\\",
        "x – y",
        "kind 5",
        "kind 299",
        "İzmit",
    ]
    codes = ["1", "TRUE", "false", "0", "007", "-3", "1,000", "12000.0", "1.5", "10", "?", "NaN", "N/A"]
    keys = dict.fromkeys([*map(value_key, words + codes), *(f"kind {n}" for n in range(300))])
    numbers, graph = (
        {key: number for number, key in enumerate(keys, start=1)},
        Graph(load(STORED / "run").predictor.schema, {}),
    )
    text = onnx.helper.make_tensor_value_info("text", onnx.TensorProto.STRING, [None])
    number = onnx.helper.make_tensor_value_info(lookup(graph, "text", numbers), onnx.TensorProto.INT64, [None])
    whole = onnx.helper.make_graph(graph.nodes, "lookup", [text], [number])
    model = onnx.helper.make_model(whole, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)

    cases = [str, str.upper, str.lower, str.title, lambda text: text.replace(" ", " \xa0")]
    starts, ends = ["", " ", "\t", "0", "x", "+", "\ufeff"], ["", " ", ".", ". ", ".0", ",00", "0", "s", "\n"]
    texts = [start + case(word) + end for start, case, word, end in product(starts, cases, [*words, *codes, ""], ends)]
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"text": np.array(texts, object)})
    assert {
        text for text, number in zip(texts, found, strict=True) if number != numbers.get(value_key(text), 0)
    } == set()
