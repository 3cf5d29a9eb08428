"""What becomes of each kind of column."""

import json

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data.cells.dates import read_dates
from afed_lightning.data.cells.numbers import read_numbers
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.readers.typed import read_frame
from afed_lightning.errors import InputError
from tests.data import made_up
from tests.data.loading import column, dense, load, one_chunk, said, sites_of

FRAME = made_up.loans()


def only(**columns):
    """The label, group and site of the loans, with these inputs repeated to fit."""
    inputs = {name: np.resize(np.array(cells, object), len(FRAME)) for name, cells in columns.items()}
    return FRAME[["approved", "sex", "branch"]].assign(**inputs)


def test_bins_by_hand():
    schema = load(only(x=[0, 10, 20, 40], z=["b", "a"])).schema
    new = pd.DataFrame({"x": [-5, 5, 25, 99], "z": ["a", "b", "a", "c"]})
    expected = [[0, 0, 0, 1, 0], [0.5, 0, 0, 0, 1], [1, 1, 0.25, 1, 0], [1, 1, 1, 0, 0]]
    features = dense(one_chunk(schema, new))
    assert features.dtype == np.float32
    np.testing.assert_array_equal(features, expected)


def test_standard_scores_come_from_training_rows_alone():
    dataset = load(FRAME[["income", "approved", "sex", "branch"]], numeric="standard")
    train = FRAME.income[sites_of(dataset).split == "train"]
    np.testing.assert_allclose(dense(dataset)[:, 0], (FRAME.income - train.mean()) / train.std(ddof=0), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(1,200.50)", -1200.5),
        ("−3", -3),
        ("40-", -40),
        ("-$5", -5),
        ("12,34,567", 1234567),
        ("0,125", 0.125),
        ("1 234,5", 1234.5),
        (".5", 0.5),
        ("１２", 12),
        ("R$ 7", 7),
        ("1e3", 1000),
        ("TRUE", 1),
        ("1.234.567", 1234567),
        ("1,2,3", np.nan),
        ("10.0.0.1", np.nan),
        ("inf", np.nan),
        ("1e999", np.nan),
        ("25-45", np.nan),
    ],
)
def test_numbers(text, value):
    cells = read_frame(pd.DataFrame({"x": [text]}))["x"]
    np.testing.assert_equal(read_numbers(cells).values(None, ""), [value])


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("Fri, 3rd April 2020", "2020-04-03"),
        ("4/13/2020 6:00 PM", "2020-04-13 18:00"),
        ("Apr 2020", "2020-04-01"),
        ("2020/4/3 12:00 am", "2020-04-03"),
        ("2020-04-03T00:00:00-03:30", "2020-04-03 03:30"),
        ("13.4.99", "1999-04-13"),
        ("2020-02-30", None),
        ("25-45", None),
        ("1.2.3", None),
    ],
)
def test_dates(text, moment):
    days = read_dates(read_frame(pd.DataFrame({"x": [text]}))["x"]).values(None, "")
    np.testing.assert_allclose(days, [pd.Timestamp(moment).timestamp() / 86400 if moment else np.nan], rtol=1e-12)


@pytest.mark.parametrize("gap", ["", "NA", "?", "N/A", None])
def test_gaps_are_imputed_and_flagged(gap):
    dataset = load(only(x=["1", "2", "2", "2", "5", gap], z=["red", "green", gap]))
    assert column(dataset, "z").categories == ["green", "red"]
    np.testing.assert_array_equal(dense(dataset)[[1, 5]], [[1, 0, 0, 1, 0, 0], [1, 0, 1, 0, 0, 1]])


def test_na_and_none_can_be_values():
    dataset = load(only(country=["NA", "DE", "FR", ""], cover=["None", "Full"], branch=["NA", "EU"]))
    assert column(dataset, "country").categories == ["de", "fr", "na"]
    assert column(dataset, "cover").categories == ["full", "none"]
    assert dataset.sites == ["EU", "NA"]
    assert load(only(x=[1, 2], sex=["NA", "DE", "FR"])).schema.groups == ["DE", "FR", "NA"]


def test_rows_that_lack_a_label_a_site_or_a_group():
    frame = FRAME.astype(object)
    frame.loc[:2, "approved"], frame.loc[3:4, "branch"], frame.loc[5:8, "sex"] = "NA", "", "?"
    dataset = load(frame)
    assert dataset.counts.sum() == 115
    assert dataset.counts[:, :, -1].sum() == np.sum(dataset.group == 2) == 4
    assert said(dataset, "3 rows with no label")
    assert said(dataset, "2 rows with no site")
    assert said(dataset, "Rows with no group: 4")


def test_identifiers_and_free_text_are_left_out():
    numbers = np.arange(120)
    extra = {
        "row": numbers + 1,
        "CustomerID": numbers * 977,
        "remark": [f"called on day {i}" for i in numbers],
    }
    dataset = load(FRAME.assign(**extra, constant=1, blank=""))
    assert dataset.digest == load(FRAME).digest
    assert all(said(dataset, f"{name!r} looks like an identifier") for name in extra)
    assert column(load(FRAME.assign(**extra), continuous=["row"]), "row")


@pytest.mark.parametrize("copy", [FRAME.approved.map({0: "out", 1: "in"}), FRAME.approved * FRAME.income])
def test_a_copy_of_the_label_is_pointed_out(copy):
    assert said(load(FRAME.assign(paid=copy)), "'paid' is nearly a copy of the label")
    assert not said(load(FRAME), "copies the label")


@pytest.mark.parametrize("sensitive", [["sex"], ["job title", "sex"]])
def test_a_recoded_sensitive_column_is_pointed_out(sensitive):
    dataset = load(FRAME.assign(is_male=FRAME.sex == "Male"), sensitive=sensitive)
    assert [warning[:35] for warning in dataset.warnings if "a copy" in warning] == [
        "'is_male' is nearly a copy of 'sex'"
    ]


def test_a_stray_word_among_numbers_is_counted():
    dataset = load(FRAME.assign(age=["about 40", *FRAME.age[1:]]))
    assert said(dataset, "'age' has 1 cell with no number")


def test_codes_and_rare_categories():
    dataset = load(only(x=[5.0, 10.0] * 59 + [77.0] * 2), categorical=["x"])
    assert column(dataset, "x").categories == ["10", "5"]
    assert not dense(dataset)[-1].any()


def test_numbers_among_refusals_are_a_number_with_gaps():
    dataset = load(FRAME.assign(income=FRAME.income.astype(object).mask(FRAME.index % 5 == 0, "declined")))
    assert column(dataset, "income").flags_missing
    assert said(dataset, "'income' has 24 cells with no number to read, such as 'declined'")


def test_the_warning_on_codes_shows_a_cell_and_the_key_that_keeps_them():
    frame = only(code=["250.01", "428", "786"] * 6 + ["V58"])
    assert said(load(frame), "such as 'V58', taken as missing. If the column holds codes, name it in data.categorical")
    assert column(load(frame, categorical=["code"], min_count=1), "code").categories == ["250.01", "428", "786", "v58"]


@pytest.mark.parametrize(("style", "decimal"), [("{:,}".format, "."), (lambda n: f"{n:,}".replace(",", "."), ",")])
def test_another_column_settles_what_separates_thousands(style, decimal):
    amounts = 12_345 + 1000 * FRAME.age
    written = FRAME.assign(income=amounts.map(style), rate=FRAME.rate.astype(str).str.replace(".", decimal))
    assert load(written).digest == load(FRAME.assign(income=amounts)).digest


@pytest.mark.parametrize("numeric", ["bins", "standard"])
def test_held_out_rows_leave_no_trace_in_the_schema(numeric):
    held_out = sites_of(load(FRAME)).split != "train"
    changed = FRAME.copy()
    changed.loc[held_out, ["age", "income", "opened", "job title"]] = 9999, 0.125, "1950-01-01", "astronaut"
    assert load(changed, numeric=numeric).schema == load(FRAME, numeric=numeric).schema


@pytest.mark.parametrize("name", ["sex.1", "SEX", "gender"])
def test_a_copy_of_the_label_a_group_or_the_site_is_no_input(name):
    copies = FRAME[["sex", "approved", "branch"]].set_axis([name, "outcome", "Branch"], axis=1)
    dataset = load(pd.concat([FRAME, copies], axis=1))
    assert dataset.digest == load(FRAME).digest
    assert said(dataset, "looks like a copy of 'sex'")


def test_the_schema_counts_its_training_rows_as_monitoring_counts_new_ones():
    frame = FRAME.assign(rate=FRAME.rate.mask(FRAME.index % 7 == 0), job=["rare", ""] + ["a", "b"] * 59)
    dataset = load(frame)
    table = read_frame(frame[sites_of(dataset).split == "train"])
    for fitted in dataset.schema.inputs:
        assert fitted.counts == fitted.tally(table[fitted.name]).tolist()


def test_groups_are_merged_cut_and_crossed():
    keys = {"groups": {"job title": {"desk": ["clerk"], "other": []}}, "cuts": {"age": [50]}}
    dataset = load(FRAME, sensitive=["job title", "age"], **keys)
    assert dataset.schema.groups == [
        "desk & age < 50",
        "desk & age ≥ 50",
        "other & age < 50",
        "other & age ≥ 50",
    ]
    np.testing.assert_array_equal(dataset.group, 2 * (FRAME["job title"] != "clerk") + (FRAME.age >= 50))


def test_under_separate_a_row_that_lacks_one_attribute_counts_by_the_other():
    frame = only(x=[1, 2, 3], sex=["F", "M", "F", ""], race=["a", "b", "", ""])
    dataset = load(frame, sensitive=["sex", "race"], separate=True)
    assert dataset.schema.groups == ["F & no race", "F & a", "M & b"]
    assert dataset.group[:4].tolist() == [1, 2, 0, 3]
    sex, race = Schema.from_json(dataset.schema.to_json()).grouping.by_attribute()
    assert (sex.column, sex.parts, sex.part_of_group.tolist()) == ("sex", ["F", "M"], [0, 0, 1])
    assert (race.column, race.parts, race.part_of_group.tolist()) == ("race", ["a", "b"], [-1, 0, 1])


def test_the_attribute_is_an_input_only_on_request():
    assert not column(load(FRAME), "sex")
    assert column(load(FRAME, sensitive_as_feature=True), "sex").categories == ["female", "male"]


@pytest.mark.parametrize("numeric", ["bins", "standard"])
def test_a_schema_survives_json(numeric):
    schema = load(FRAME, sensitive=["sex", "age"], cuts={"age": [30]}, numeric=numeric).schema
    stored = json.loads(json.dumps(schema.to_json(), allow_nan=False))
    assert Schema.from_json(stored) == schema
    with pytest.raises(InputError, match="newer version"):
        Schema.from_json(stored | {"format": 99})
    with pytest.raises(InputError, match="damaged"):
        Schema.from_json(stored | {"inputs": [{}]})


def test_the_first_stored_format_is_still_read():
    notation = {
        "type": "number",
        "decimal_comma": True,
        "day_first": None,
        "percent": 1.0,
        "whole_up_to": None,
    }
    number = {"name": "x", "notation": notation, "edges": [0.0, 2.0], "fill": 1.0, "flags_missing": True}
    attribute = {"column": "a", "parts": ["F", "M"], "members": {"f": 0, "m": 1}, "rest": None, "cuts": []}
    stored = {
        "format": 1,
        "source": "table",
        "outcome": {"column": "y", "classes": ["no", "yes"], "keys": [["0"], ["1"]]},
        "grouping": {"attributes": [attribute | {"notation": None}], "intersections": [[0], [1]]},
        "site": None,
        "inputs": [
            number | {"mean": None, "scale": None},
            {"name": "z", "categories": ["a b", "7"], "flags_missing": False},
        ],
        "pictures": None,
        "header": [],
        "sheet": None,
    }
    rows = pd.DataFrame({"X": ["1,500", "?"], "z": ["A  B", "7.0"], "a": ["M", "f"], "y": ["Yes", "0"]})
    chunk = one_chunk(Schema.from_json(stored), rows, labelled=True)
    assert dense(chunk).tolist() == [[0.75, 0, 1, 0], [0.5, 1, 0, 1]]
    assert (chunk.label.tolist(), chunk.group.tolist()) == ([1, 0], [1, 0])
