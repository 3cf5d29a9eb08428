"""Row weights, strata and an existing model's scores."""

import json

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.load import load_dataset
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError
from tests.data.loading import Wire, column, configured, load, one_chunk, sites_of
from tests.data.made_up import loans


def surveyed(rows=600):
    random = np.random.default_rng(3)
    return loans(rows).assign(
        w=random.gamma(2, 4000, rows).round(2), old=random.random(rows), years=random.integers(18, 80, rows)
    )


def test_weights_have_a_mean_of_one_over_the_training_rows_and_are_no_input():
    frame = surveyed()
    dataset = load(frame, weight="w")
    trained = sites_of(dataset).split == "train"
    assert dataset.weights == pytest.approx(frame.w / frame.w[trained].mean(), rel=1e-12)
    assert column(dataset, "w") is None
    assert dataset.totals.sum() == len(frame)
    schema = Schema.from_json(json.loads(json.dumps(dataset.schema.to_json())))
    assert one_chunk(schema, frame, labelled=True).weights == pytest.approx(dataset.weights)
    assert one_chunk(schema, frame.drop(columns="w"), labelled=True).weights is None


def test_real_sites_scale_their_weights_by_one_mean():
    frame = surveyed()
    wire = Wire([frame[:200].assign(w=lambda rows: rows.w * 1e-9), frame[200:]], real=True, weight="w")
    infer_schema(wire, wire.config)
    datasets = [site.dataset for site in wire.workers]
    trained = [dataset.weights[rows["train"]] for dataset in datasets for rows in dataset.held.values()]
    assert np.concatenate(trained).mean() == pytest.approx(1, abs=1e-12)
    assert trained[0].max() < 1e-7


@pytest.mark.parametrize(("rows", "cell"), [(600, "-2"), (600, ""), (600, "heavy"), (100_000, "-1")])
def test_a_bad_weight_is_refused_with_its_line(tmp_path, rows, cell):
    frame = (
        surveyed(600).sample(rows, replace=True, random_state=0, ignore_index=True).astype({"w": str}).assign(note="")
    )
    bad = rows * 19 // 20
    frame.loc[bad, "w"], frame.loc[[3, bad - 5], "note"] = cell, "two\nlines"
    (tmp_path / "rows.csv").write_text("A title\n\n" + frame.to_csv(index=False))
    with pytest.raises(InputError, match=rf"rows.csv, line {bad + 6}: 'w' is"):
        load(tmp_path / "rows.csv", weight="w")


def test_weights_are_refused_under_privacy():
    config, frame = configured(surveyed(), weight="w")
    config.privacy.epsilon = 1
    with pytest.raises(InputError, match="would not hide a heavy row"):
        load_dataset(config, frame)


def test_strata_are_cut_and_missing_values_are_one_more():
    frame = surveyed().astype({"years": float})
    frame.loc[:9, "years"] = np.nan
    dataset = load(frame, control="years", cuts={"years": [30, 60]})
    expected = pd.cut(frame.years, [0, 30, 60, 99], right=False, labels=False).fillna(3)
    assert dataset.strata.tolist() == expected.tolist()
    assert one_chunk(dataset.schema, frame, labelled=True).strata.tolist() == expected.tolist()
    with pytest.raises(InputError, match=r"control column 'years' .* --data.cuts"):
        load(frame, control="years")


def test_base_scores_are_read_exactly_and_are_no_input():
    config, frame = configured(surveyed())
    config.model.base = "old"
    dataset = load_dataset(config, frame)
    assert column(dataset, "old") is None
    assert (
        dataset.features.base.tolist() == one_chunk(dataset.schema, frame).features.base.tolist() == frame.old.tolist()
    )
    with pytest.raises(InputError, match="row 8: 'old' is empty"):
        one_chunk(dataset.schema, frame.assign(old=frame.old.mask(frame.index == 7)))
