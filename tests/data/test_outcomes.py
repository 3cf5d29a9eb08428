"""What becomes of the label's values and of the sensitive columns."""

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError
from afed_lightning.runs.resolve import resolve
from tests.data import made_up
from tests.data.loading import Wire, load, one_chunk, said

FRAME = made_up.loans()


def labelled(values):
    return FRAME.assign(approved=np.resize(np.array(values, object), len(FRAME)))


@pytest.mark.parametrize(
    ("values", "positive", "classes", "labels"),
    [
        ([">50K", "<=50K", ">50K."], None, ["<=50K", ">50K"], [1, 0, 1]),
        (["Yes", "No"], None, ["No", "Yes"], [1, 0]),
        (["Y", "no", "1", "N", "TRUE"], None, ["N", "1"], [1, 0, 1, 0, 1]),
        (["-1", "1"], None, [-1, 1], [0, 1]),
        (["0", "1"], "0.0", [1, 0], [1, 0]),
        (["low", "mid", "high"], "HIGH", ["not high", "high"], [0, 0, 1]),
        (["N", "V", "F"], "F", ["not F", "F"], [0, 0, 1]),
        (["T", "Y", "B"], "y", ["not Y", "Y"], [0, 1, 0]),
        (["N", "F"], "F", ["N", "F"], [0, 1]),
        (["0", "1", "2.0", "4"], ">0", ["<=0", ">0"], [0, 1, 1, 1]),
        (["9,5", "10", "12"], ">= 10", ["<10", ">=10"], [0, 1, 1]),
        (["5", "10", ">10"], ">10", ["not >10", ">10"], [0, 0, 1]),
        (["a", "b", "c"], ["c", "A"], ["b", "a or c"], [1, 0, 1]),
        (["a", "b", "c"], "[a, c]", ["b", "a or c"], [1, 0, 1]),
        (["a", "b", "a, b"], "a, b", ["not a, b", "a, b"], [0, 0, 1]),
        (["N", "V", "F"], None, ["F", "N", "V"], [1, 2, 0]),
        (["10", "-1", "2", "2.0"], None, [-1, 2, 10], [2, 0, 1, 1]),
    ],
)
def test_a_label_gives_the_same_classes_in_training_and_from_the_stored_schema(values, positive, classes, labels):
    positive = resolve({"data.positive": positive}).data.positive
    dataset = load(labelled(values), positive=positive)
    assert dataset.schema.classes == classes
    assert dataset.label[: len(labels)].tolist() == labels
    stored = Schema.from_json(dataset.schema.to_json())
    np.testing.assert_array_equal(one_chunk(stored, labelled(values), labelled=True).label, dataset.label)


def test_a_folder_of_headerless_files_with_grades_is_read_as_it_is(tmp_path):
    for site, rows in labelled([0, 1, 0, 3, 2]).groupby("branch"):
        rows[["age", "sex", "approved"]].to_csv(tmp_path / f"processed.{site}.data", header=False, index=False)
    dataset = load(tmp_path, columns=["age", "sex", "approved"], site=None, positive=">0")
    assert dataset.totals.sum(axis=(0, 1)).tolist() == [48, 72]


@pytest.mark.parametrize("by", ["label", "cell"])
def test_counts_and_partitions_have_a_place_for_each_class(by):
    dataset = load(labelled(["a", "b", "c", "c"]), {"by": by, "alpha": 0, "clients": 6}, site=None)
    assert dataset.counts.shape == (6, 3, 3, 3)
    assert dataset.totals.sum(axis=(0, 1)).tolist() == [30, 30, 60]
    assert dataset.counts.any(axis=(1, 2)).sum(axis=1).tolist() == [1] * 6
    assert not said(dataset, "is taken as")


def test_a_third_answer_beside_yes_and_no_is_a_class_with_a_warning():
    assert said(load(labelled(["yes", "no", "yes", "no", "unsure"])), "3 classes: 'no', 'unsure', 'yes'")


def test_naming_the_label_as_categorical_makes_each_value_a_class():
    assert len(load(labelled(range(30)), categorical=["approved"]).schema.classes) == 30


def test_a_real_site_leaves_out_the_rows_of_a_class_too_rare_to_name():
    transport = Wire([labelled(["a", "b", "c"] * 39 + ["secret"] * 3)], real=True)
    found = infer_schema(transport, transport.config)
    assert (found.schema.classes, found.totals.sum()) == (["a", "b", "c"], 117)
    assert said(found, "too rare to be named")


def test_without_a_sensitive_column_no_row_has_a_group():
    dataset = load(FRAME, sensitive=[])
    assert (dataset.schema.groups, dataset.totals.shape, dataset.warnings) == ([], (3, 1, 2), [])
    assert not dataset.group.any()
    assert not one_chunk(Schema.from_json(dataset.schema.to_json()), FRAME, labelled=True).group.any()


def test_groups_merge_the_intervals_of_a_cut_column():
    groups = {"age": {"prime": ["25-60"], "other": ["<25", "age ≥ 60", "over 99"]}}
    dataset = load(FRAME, sensitive=["age"], cuts={"age": [25, 60]}, groups=groups)
    assert dataset.schema.groups == ["prime", "other"]
    np.testing.assert_array_equal(dataset.group, ~FRAME.age.between(25, 59))
    assert said(dataset, "lists 'over 99', which was not found")


def test_a_listed_value_that_no_row_has_is_a_warning_and_counts_later():
    dataset = load(FRAME, groups={"sex": {"men": ["Male"], "others": ["Female", "Diverse"]}})
    assert said(dataset, "lists 'Diverse'")
    assert one_chunk(dataset.schema, FRAME[:1].assign(sex="diverse"), labelled=True).group.tolist() == [1]


def test_a_cut_column_gives_the_groups_and_inputs_of_its_csv(tmp_path):
    frame = FRAME.assign(band=pd.cut(FRAME.age, [17, 40, 80]), tier=pd.qcut(FRAME.income, 3))
    frame.to_csv(tmp_path / "cut.csv", index=False)
    from_frame, from_file = (load(source, sensitive=["band"]) for source in (frame, tmp_path / "cut.csv"))
    assert from_frame.schema.groups == ["(17, 40]", "(40, 80]"]
    assert from_frame.digest == from_file.digest


def test_a_label_value_that_training_never_saw_is_refused_in_evaluation():
    with pytest.raises(InputError, match="has 'd', but the model knows 'a', 'b', 'c'"):
        one_chunk(load(labelled(["a", "b", "c"])).schema, labelled(["a", "d"]), labelled=True)
