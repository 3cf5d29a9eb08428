"""Bad input ends in an `InputError` that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data import limits
from afed_lightning.errors import InputError
from tests.data import made_up
from tests.data.loading import column, load

FRAME = made_up.loans()
TEXT = FRAME.to_csv(index=False)
LINES = TEXT.splitlines(keepends=True)


def cycle(*values):
    return np.resize(values, len(FRAME))


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({}, {"label": "aproved"}, "no column 'aproved'.*Did you mean 'approved'"),
        ({}, {"site": "zzz"}, "no column 'zzz' .data.site.*Its columns are 'age'"),
        ({}, {"drop": ["incme"]}, "data.drop names 'incme'.*Did you mean 'income'"),
        ({}, {"label": None}, "Set data.label"),
        ({}, {"sensitive": [], "site": None, "partition": {"by": "cell"}}, "cell needs data.sensitive"),
        ({}, {"sensitive": ["approved"]}, "named twice"),
        ({"approved": 1}, {}, "only one value"),
        ({"approved": ["a", "b"] * 59 + ["c"] * 2}, {}, "'a', 'b', 'c'. Set data.positive.*stray cells"),
        ({"approved": cycle("Yes", "No", "Y", "?!")}, {}, "stray cells.*data.categorical"),
        ({"approved": cycle("0", "1", "-")}, {}, "stray cells"),
        ({"approved": FRAME.income}, {"positive": ">=50,000"}, "takes a plain number"),
        ({"approved": FRAME.age}, {}, "comparison.*a measurement"),
        ({"approved": cycle(0.5, 1.5, 2.25)}, {}, "a measurement"),
        ({"approved": range(120)}, {"categorical": ["approved"]}, "at most 100 classes"),
        ({"approved": cycle("a", "b", "c")}, {"imbalance": 0.5}, "two classes"),
        ({"approved": cycle(1, 2, 3)}, {"positive": ">5"}, "data.positive leaves all rows with the same"),
        ({"approved": cycle(1, 2, 3)}, {"positive": ["1", "2", "3"]}, "takes every value"),
        ({"approved": cycle("good", "bad")}, {}, "Set data.positive"),
        ({"approved": cycle(1, 2)}, {}, "Set data.positive"),
        ({"approved": cycle("good", "bad")}, {"positive": "god"}, "Did you mean 'good'"),
        ({"sex": cycle("Male", "male ")}, {}, "only one group"),
        ({}, {"sensitive": ["age"]}, "'age' is a number.*data.cuts"),
        ({}, {"cuts": {"sex": [1]}}, "column of numbers"),
        ({}, {"cuts": {"age": [30]}}, "not in data.sensitive"),
        ({}, {"groups": {"sex": {"a": ["Male"], "b": ["male"]}}}, "two groups"),
        ({"sex": [f"g{i}" for i in range(120)]}, {}, "more than 64 groups"),
        ({"income": cycle("1,234", "5,678", "12")}, {}, "'1,234' in column 'income'.*data.decimal"),
        ({"income": cycle("1.234", "987")}, {}, "'1.234' in column 'income'.*data.decimal"),
        (
            {"income": cycle("1.234", "5.678"), "rate": cycle("0,5", "1,5"), "age": cycle("0.5", "1.5")},
            {},
            "'income'.*'rate' has decimal commas",
        ),
        (
            {"opened": cycle("03/04/2020", "05/06/2021")},
            {},
            "'03/04/2020' in column 'opened'.*data.day_first",
        ),
        ({"opened": cycle("03/04/2020", "13/06/2021", "06/13/2021")}, {}, "data.day_first"),
        ({}, {"continuous": ["job title"]}, "no cell of it is a number"),
        ({}, {"time": "job title"}, "neither dates nor numbers"),
        ({}, {"time": "opened", "unit": "age"}, "Keep one"),
        ({}, {"test": 0.5, "validation": 0.5}, "no rows to train on"),
        ({}, {"drop": ["age", "income", "rate", "opened", "job title"]}, "No column is left"),
        ({}, {"site": None, "partition": {"clients": 100}}, "only 84 training rows"),
        ({}, {"site": None, "partition": {"by": "identity"}}, "needs data.unit"),
        ({}, {"site": None, "partition": {"by": "cell", "alpha": 0, "clients": 3}}, "at least 4"),
    ],
)
def test_columns_and_settings(changes, keys, message):
    with pytest.raises(InputError, match=message):
        load(FRAME.assign(**changes), **keys)


FILES = {
    "is empty": b"",
    "a header but no rows": LINES[0].encode(),
    "web page": b"\n<!DOCTYPE html><html><body>404, not found</body></html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "JSON": FRAME.to_json(orient="records").encode(),
    "not a table": bytes(range(256)) * 4,
    "line 4: 9 cells where there are 8": "".join([*LINES[:3], "1," + LINES[3], *LINES[4:]]).encode(),
    "line 124: 2 cells": (TEXT.replace("driver, bus", "driver,\nbus", 1) + "\n3,4").encode(),
    "line 121: a quote is never closed": (TEXT[:-2] + '"1\n').encode(),
    "cut short": gzip.compress(TEXT.encode())[:-40],
    "as Parquet": FRAME.to_parquet()[:-40],
    "no header.*data.columns": "".join(LINES[1:]).encode(),
}


@pytest.mark.parametrize("message", FILES)
def test_files(message, tmp_path):
    (tmp_path / "loans.csv").write_bytes(FILES[message])
    with pytest.raises(InputError, match=f"loans.csv.*{message}"):
        load(tmp_path / "loans.csv")


def test_paths(tmp_path):
    with pytest.raises(InputError, match="holds no tables"):
        load(tmp_path)
    (tmp_path / "loans.csv").write_text(TEXT, "utf-8")
    with pytest.raises(InputError, match=r"Did you mean 'loans\.csv'"):
        load(tmp_path / "loan.csv")
    FRAME.drop(columns="age").to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(InputError, match=r"other\.csv has no column 'age'"):
        load(tmp_path, site=None)
    assert load(tmp_path, site=None, drop=["age"]).sites == ["loans", "other"]


def test_two_sheets_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        FRAME.to_excel(writer, sheet_name="2020")
        FRAME[:100].to_excel(writer, sheet_name="2021")
    with pytest.raises(InputError, match=r"several sheets.*data\.sheet"):
        load(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="no sheet '2022'"):
        load(tmp_path / "book.xlsx", sheet="2022")
    assert load(tmp_path / "book.xlsx", sheet="2021").counts.sum() == 100


@pytest.mark.parametrize(
    ("limit", "things"),
    [
        ("ROWS", "rows"),
        ("COLUMNS", "columns"),
        ("FILE_BYTES", "bytes"),
        ("CATEGORIES", "categories"),
        ("WIDTH", "inputs"),
    ],
)
def test_limits(limit, things, tmp_path, monkeypatch):
    (tmp_path / "loans.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match=f"more than 3 {things}"):
        load(tmp_path / "loans.csv.gz", categorical=["job title"])


def test_a_setting_settles_what_the_column_does_not():
    frame = FRAME.assign(income=cycle("1,234", "5,678"), opened=cycle("03/01/1970", "04/01/1970"))
    american, german = (
        load(frame, decimal="point", day_first=False),
        load(frame, decimal="comma", day_first=True),
    )
    assert (column(american, "income").edges, column(american, "opened").edges) == ([1234, 5678], [59, 90])
    assert (column(german, "income").edges, column(german, "opened").edges) == ([1.234, 5.678], [2, 3])
