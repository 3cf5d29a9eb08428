"""Cross-validation's test rows, sites given from Python, and the cap on a person's rows."""

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data.load import load_dataset
from afed_lightning.data.profiling import infer_schema
from afed_lightning.data.raw import InMemory
from afed_lightning.errors import InputError
from tests.data.loading import Wire, configured, load, said, sites_of
from tests.data.made_up import loans


def people(rows=500):
    return loans(rows).assign(person=[f"p{i // 3}" if i % 11 else "" for i in range(rows)], day=np.arange(rows) % 97)


@pytest.mark.parametrize(
    "keys", [{}, {"site": None}, {"unit": "person"}, {"unit": "person", "unit_split": "counts"}, {"time": "day"}]
)
def test_every_row_is_in_exactly_one_fold(keys):
    frame = people()
    frame.loc[0, "branch"] = "a site of one row"
    tested = np.array([sites_of(load(frame, fold=[k, 3], **keys)).split == "test" for k in (1, 2, 3)])
    assert (tested.sum(axis=0) == 1).all()
    assert tested.mean(axis=1) == pytest.approx(1 / 3, abs=0.1)
    if "unit" in keys:
        assert (
            frame.assign(fold=tested.argmax(axis=0)).query("person != ''").groupby("person").fold.nunique().max() == 1
        )


def test_the_schema_does_not_see_the_fold():
    frame = people()
    before = load(frame, fold=[2, 4])
    tested = sites_of(before).split == "test"
    assert load(frame.assign(day=frame.day.mask(tested, 10**6)), fold=[2, 4]).schema == before.schema


def test_folds_take_in_the_test_file_and_work_at_real_sites(tmp_path):
    frame = people()
    frame[400:].to_csv(tmp_path / "test.csv", index=False)
    tested = 0
    for k in (1, 2):
        wire = Wire([frame[:150], frame[150:400]], real=True, fold=[k, 2], test_path=str(tmp_path / "test.csv"))
        tested += infer_schema(wire, wire.config).totals[2].sum()
    assert tested == 400 + 2 * 100


@pytest.mark.parametrize("site", ["branch", None])
def test_a_test_site_trains_nothing_and_no_other_is_tested(site):
    frame = people()
    name = frame.branch[0] if site else "client 2"
    dataset = load(frame, site=site, test_site=name)
    places = sites_of(dataset)
    assert ((places.site == name) == (places.split == "test")).all()
    assert dataset.sizes[dataset.sites.index(name)] == 0
    with pytest.raises(InputError, match=r"data.test_site names 'nowhere'"):
        load(frame, site=site, test_site="nowhere")


def test_frames_by_site_equal_a_folder_and_one_test_frame_is_a_site_of_its_own(tmp_path):
    frame = loans(500).drop(columns="branch")
    frames = {"west": frame[:200], "east": frame[200:400]}
    (tmp_path / "sites").mkdir()
    for name, rows in frames.items():
        rows.to_csv(tmp_path / "sites" / f"{name}.csv", index=False)
    frame[400:].to_csv(tmp_path / "test.csv", index=False)
    from_files = load(tmp_path / "sites", site=None, test_path=str(tmp_path / "test.csv"))
    dataset = load_dataset(configured(frame, site=None)[0], InMemory(frames, test=frame[400:]))
    assert dataset.digest == from_files.digest
    assert {site: len(rows["test"]) for site, rows in dataset.held.items()} == {"east": 0, "west": 0, "test set": 100}
    stored = load(tmp_path / "sites", site=None, test_path=str(tmp_path / "test.csv"), as_format=2)
    assert stored.sites == ["east", "west"]


def test_a_function_deals_the_rows(tmp_path):
    frame = people()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    config, _ = configured(tmp_path / "rows.csv", {"by": "function"}, site=None)
    dataset = load_dataset(config, InMemory(partition=lambda rows: np.where(rows.day < 30, "early", "late")))
    assert ((sites_of(dataset).site == "early") == (frame.day < 30)).all()
    assert not said(dataset, "no effect")
    assert not said(load_dataset(config, InMemory(partition=lambda rows: rows["job title"])), "a copy of")
    with pytest.raises(InputError, match="a site for each of the 500 rows"):
        load_dataset(config, InMemory(partition=lambda rows: 3))
    with pytest.raises(InputError, match="Pass it to `fit` again"):
        load_dataset(config)


def test_a_partition_beside_named_sites_is_named():
    assert said(load(people(), {"by": "label"}), "no effect: partition.by")
    assert not said(load(people()), "no effect")


def test_a_person_keeps_the_same_few_rows_whoever_else_is_there():
    def kept(frame):
        config, _ = configured(frame, unit="person", weight="mark", site=None)
        config.privacy.unit_rows = 2
        dataset = load_dataset(config, frame)
        return set(np.rint(dataset.weights * dataset.schema.weight.mean))

    frame = people().assign(mark=np.arange(500) + 1)
    rows = frame[frame.mark.isin(kept(frame))]
    expected = frame.person.value_counts().clip(upper=2).drop("")
    pd.testing.assert_series_equal(rows.person.value_counts().drop(""), expected, check_like=True)
    assert (rows.person == "").sum() == (frame.person == "").sum()
    others = frame[frame.person != "p4"][::-1]
    assert kept(others) == set(rows.mark) & set(others.mark)
