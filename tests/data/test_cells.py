"""Cells whose value depends on the rest of their column."""

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data.cells.dates import last_year, read_dates, year_counts
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.readers.typed import read_frame

POINTS = Notation("number", decimal_comma=False)


def cells(*texts, **others):
    return read_frame({"x": list(texts), **others})["x"]


def dates(notation, *texts):
    return [None if np.isnan(day) else notation.show(day) for day in notation.read(cells(*texts))]


def settled(*sites):
    counts = sum(year_counts(cells(*texts), np.arange(len(texts))) for texts in sites)
    return Notation("date", day_first=True, last_year=last_year(counts))


@pytest.mark.parametrize(
    ("notation", "texts", "values"),
    [
        (POINTS, ["2.750", "4,5"], [2.75, 4.5]),
        (POINTS, ["2,750", "4,5"], [2750, 4.5]),
        (POINTS, ["2.750"] * 30 + ["4,5", "6,5"], [2.75] * 30 + [4.5, 6.5]),
        (Notation("number", decimal_comma=True), ["2,750", "4.5"], [2.75, 4.5]),
    ],
)
def test_an_odd_number_changes_no_other_row(notation, texts, values):
    assert notation.read(cells(*texts)).tolist() == values


def test_an_odd_date_changes_no_other_row():
    assert dates(Notation("date", day_first=False), "03/04/2020", "13/04/2020") == ["2020-03-04", "2020-04-13"]


def test_a_whole_file_in_another_notation_is_read_in_it():
    assert POINTS.read(cells("2.750", "4,5", "1.000,25")).tolist() == [2750, 4.5, 1000.25]
    assert POINTS.read(cells("2.750", "4,5", rate=["0,1", "0,25"])).tolist() == [2750, 4.5]
    assert dates(Notation("date", day_first=False), "03/04/2020", "13/04/2020", "20/04/2020")[0] == "2020-04-03"


@pytest.mark.parametrize(("first", "last"), [(1922, 2004), (1931, 1966), (1995, 2051), (2019, 2021), (1931, 2030)])
def test_two_digit_years_fall_in_one_run(first, last):
    texts = [f"31/12/{year % 100:02}" for year in range(first, last + 1)]
    notation = settled(texts[:2], texts[2:])
    assert dates(notation, *texts) == [f"{year}-12-31" for year in range(first, last + 1)]


@pytest.mark.parametrize(("trained", "meant"), [("1938-05-01", "1945-03-14"), ("2040-05-01", "2045-03-14")])
def test_full_years_in_training_give_two_digits_their_century(trained, meant):
    assert dates(settled([trained, "9999-12-31"]), "14/03/45") == [meant]


@pytest.mark.parametrize(
    "texts", [["1.2.10", "2.1.11", "10.4.12"], ["Marketing 2020", "Decision 2021", "Junior 3 2020"], ["1st 2020"]]
)
def test_text_that_resembles_dates_stays_text(texts):
    assert not read_dates(cells(*texts)).readable.any()


def test_short_dotted_dates_are_dates_beside_a_sure_one_or_in_a_column_of_dates():
    assert read_dates(cells("1.2.10", "25.2.10")).readable.all()
    assert dates(settled(["2010-01-01"]), "1.2.10", "Marketing 2020") == ["2010-02-01", None]


def test_a_format_1_notation_reads_dates_as_its_release_did():
    stored = Notation(type="date", decimal_comma=None, day_first=True, percent=1.0, whole_up_to=None)
    texts = {"14/03/68": "2068-03-14", "14/03/69": "1969-03-14", "1.2.10": "2010-02-01", "Marketing 2020": "2020-03-01"}
    assert dates(stored, *texts) == list(texts.values())


def test_far_dates_and_the_end_of_a_day_are_read():
    days = read_dates(cells("9999-12-31", "1500-01-01", "2020-04-03 24:00")).first
    assert days.tolist() == np.array(["9999-12-31", "1500-01-01", "2020-04-04"], "M8[D]").astype(int).tolist()


def test_a_column_with_no_rows_has_no_dates():
    assert not len(read_dates(read_frame(pd.DataFrame({"x": []}))["x"]).first)
