"""Reading new rows under a trained model's schema."""

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data import apply
from afed_lightning.data.apply import read_inputs
from afed_lightning.data.readers import header
from afed_lightning.errors import InputError
from tests.data import made_up
from tests.data.loading import dense, load, one_chunk

FRAME = made_up.loans()
INPUTS = FRAME.drop(columns=["approved", "sex", "branch"])


@pytest.fixture(scope="module")
def trained():
    return load(FRAME)


def test_only_the_inputs_are_needed_and_each_row_stands_alone(trained):
    order = np.random.default_rng(0).permutation(120)
    shuffled = one_chunk(trained.schema, INPUTS.iloc[order, ::-1].assign(extra="x"))
    np.testing.assert_array_equal(dense(shuffled), dense(trained)[order])
    np.testing.assert_array_equal(dense(one_chunk(trained.schema, INPUTS[7:8])), dense(trained)[7:8])
    assert shuffled.label is shuffled.group is shuffled.site is None


def test_no_rows_give_one_empty_chunk(trained, tmp_path):
    INPUTS[:0].to_csv(tmp_path / "none.csv", index=False)
    for source in (INPUTS[:0], tmp_path / "none.csv"):
        assert dense(one_chunk(trained.schema, source)).shape == (0, *trained.schema.shape)


@pytest.mark.parametrize(
    ("frame", "options", "name"),
    [
        (INPUTS.drop(columns="age"), {}, "age"),
        (INPUTS, {"carry": ["id"]}, "id"),
    ],
)
def test_a_missing_column_is_named(trained, frame, options, name):
    with pytest.raises(InputError, match=f"no column '{name}'"):
        one_chunk(trained.schema, frame, **options)


def test_a_large_file_comes_in_chunks(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(header, "_PIECE_CELLS", 120)
    monkeypatch.setattr(apply, "_CHUNK_CELLS", 120)
    ids = [f"{i:03}" for i in range(120)]
    INPUTS.assign(id=ids, **{"job title": "pilot"}).to_csv(tmp_path / "new.csv", index=False)
    chunks = list(read_inputs(trained.schema, tmp_path / "new.csv", carry=["id"]))
    assert [len(chunk.features) for chunk in chunks] == [20] * 6
    assert pd.concat(chunk.carried for chunk in chunks).id.tolist() == ids
    (note,) = (note for chunk in chunks for note in chunk.notes)
    assert "'job title' has categories" in note
    assert "'pilot'" in note


def test_labels_groups_and_sites(trained):
    rows = FRAME[:3].assign(approved=["yes", "", "0"], sex=["MALE", "", "Other"], branch=["West", "west ", ""])
    chunk = one_chunk(trained.schema, rows, labelled=True)
    assert (chunk.label.tolist(), chunk.group.tolist()) == ([1, -1, 0], [1, 2, 2])
    assert chunk.site.tolist() == ["West", "West", ""]
    assert "'Other'" in chunk.notes[0]
    with pytest.raises(InputError, match="'maybe'"):
        one_chunk(trained.schema, rows.assign(approved="maybe"), labelled=True)


@pytest.mark.parametrize(
    ("training", "cell", "meant"),
    [
        (["0,5", "2000,5"], "1,234", "1.2340"),
        (["0,5", "2000,5"], "1.234", "1234"),
        (["0.5", "2000.5"], "1,234", "1234"),
        (["0", "2000"], "1.234", "1234"),
        (["0", "90"], "40.000", "40"),
        (["0.1", "0.9"], "45%", "0.45"),
        (["10", "90"], "45%", "45"),
        (["25/01/2020", "25/12/2020"], "03/04/2020", "2020-04-03"),
        (["01/25/2020", "12/25/2020"], "03/04/2020", "2020-03-04"),
        (["2020-01-25", "2020-12-25"], "43924", "2020-04-03"),
    ],
)
def test_training_settles_what_one_row_cannot(training, cell, meant):
    schema = load(FRAME[["approved", "sex", "branch"]].assign(x=training * 60)).schema
    read, expected = (dense(one_chunk(schema, pd.DataFrame({"x": [text]}))) for text in (cell, meant))
    assert 0 < expected.item() < 1
    np.testing.assert_allclose(read, expected)


def test_a_date_that_nothing_settles_is_refused(trained):
    with pytest.raises(InputError, match="'03/04/2020'"):
        one_chunk(trained.schema, INPUTS[:1].assign(opened="03/04/2020"))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"age": np.nan}, "'age' is empty in every row"),
        ({"job title": "?"}, "'job title' is empty in every row"),
        ({"age": INPUTS.age * 12}, "'age' has numbers far outside the training range"),
        ({"age": [-999, *INPUTS.age[1:]]}, ": '-999'."),
        ({"opened": "2190-01-01"}, "'opened' has dates far outside"),
        ({"age": ["old", *INPUTS.age[1:]]}, "no number to read, taken as missing: 'old'"),
    ],
)
def test_what_training_did_not_prepare_for_is_noted(trained, change, said):
    (note,) = one_chunk(trained.schema, INPUTS.assign(**change)).notes
    assert said in note


def test_a_column_that_is_empty_in_one_chunk_only_is_not_called_empty(trained, monkeypatch):
    monkeypatch.setattr(apply, "_CHUNK_CELLS", 120)
    chunks = list(read_inputs(trained.schema, INPUTS.assign(age=INPUTS.age.where(INPUTS.index.isin(range(50, 60))))))
    assert len(chunks) > 3
    assert not any(chunk.notes for chunk in chunks)


def test_a_row_with_no_value_at_all_is_noted(trained):
    (note,) = one_chunk(trained.schema, INPUTS.reindex([0, 1, -1, 3])).notes
    assert "row 3 is the first" in note


def test_a_sheet_can_be_named_for_new_rows(tmp_path):
    schema = load(frame := made_up.loans()).schema
    with pd.ExcelWriter(path := tmp_path / "quarters.xlsx") as workbook:
        frame[:10].to_excel(workbook, sheet_name="spring", index=False)
        frame[10:40].to_excel(workbook, sheet_name="summer", index=False)
    with pytest.raises(InputError, match=r"Name one in data\.sheet"):
        one_chunk(schema, path)
    assert len(one_chunk(schema, path, sheet="Summer").table) == 30
    with pytest.raises(InputError, match="no sheet 'winter'"):
        one_chunk(schema, path, sheet="winter")
