"""Which site a row goes to, and which split."""

import numpy as np
import pandas as pd
import pytest

from tests.data import made_up
from tests.data.loading import load, said, sites_of

FRAME = made_up.loans(2000)


def simulated(frame=FRAME, seed=0, **partition):
    return load(frame, site=None, partition=partition, seed=seed)


def test_real_sites_are_in_natural_order_and_split_by_their_shares():
    dataset = load(FRAME.assign(branch=np.resize(["b10", "b2"], 2000)))
    assert dataset.sites == ["b2", "b10"]
    assert dataset.counts.sum(axis=(2, 3)).tolist() == [[700, 100, 200]] * 2


def test_a_site_is_split_the_same_whatever_other_sites_there_are():
    north = (FRAME.branch == "North").to_numpy()
    together = sites_of(load(FRAME)).split[north].tolist()
    assert sites_of(load(FRAME[north])).split.tolist() == together
    assert sites_of(load(FRAME[north], seed=1)).split.tolist() != together


def test_counts_agree_with_the_rows_held():
    dataset = simulated(by="cell")
    for site, counts in zip(dataset.sites, dataset.counts, strict=True):
        for rows, expected in zip(dataset.held[site].values(), counts, strict=True):
            cells = np.bincount(2 * dataset.group[rows] + dataset.label[rows], minlength=6)
            assert cells.tolist() == expected.ravel().tolist()
    assert dataset.counts.sum() == 2000


def test_iid_sites_are_equal():
    assert set(simulated(by="iid", clients=7).counts[:, 0].sum(axis=(1, 2))) == {200}


@pytest.mark.parametrize(("by", "axes"), [("group", (1, 3)), ("label", (1, 2)), ("cell", (1,))])
def test_at_alpha_zero_a_client_holds_one_stratum(by, axes):
    counts = simulated(by=by, alpha=0, clients=5).counts.sum(axis=axes).reshape(5, -1)
    assert np.count_nonzero(counts, axis=1).tolist() == [1] * 5


def test_a_smaller_alpha_skews_more():
    def spread(alpha):
        counts = simulated(by="group", alpha=alpha, clients=20).counts[:, 0].sum(axis=2)
        return np.std(counts[:, 0] / counts.sum(axis=1))

    assert spread(0.1) > 0.3 > 0.1 > spread(100)


@pytest.mark.parametrize("by", ["quantity", "group", "label", "cell"])
@pytest.mark.parametrize("alpha", [0.01, 1e-9])
def test_every_client_trains_however_skewed(by, alpha):
    dataset = simulated(FRAME[:200], by=by, alpha=alpha, clients=100)
    assert len(dataset.sites) == 100
    assert dataset.counts[:, 0].any(axis=(1, 2)).all()


def test_partitions_share_their_test_rows():
    assert sites_of(simulated(by="iid")).split.equals(sites_of(simulated(by="cell", clients=9)).split)


def test_in_a_stored_run_a_test_file_with_no_sites_follows_the_training_rows(tmp_path):
    skewed = FRAME[(FRAME.branch != "North") | (FRAME.sex == "Male")]
    made_up.loans(900, seed=1).drop(columns="branch").to_csv(tmp_path / "test.csv")
    dataset = load(skewed, test_path=str(tmp_path / "test.csv"), as_format=2)
    train, test = dataset.counts[:, 0, :2], dataset.counts[:, 2, :2]
    assert test.sum() == 900
    np.testing.assert_allclose(test, train / train.sum(axis=0) * test.sum(axis=0), atol=1)
    assert said(dataset, "'Female' has no training rows at 1 site: 'North'")


def test_a_test_file_keeps_its_own_sites(tmp_path):
    FRAME[:30].assign(branch=["south", "West", ""] * 10).to_csv(tmp_path / "test.csv")
    dataset = load(FRAME, test_path=str(tmp_path / "test.csv"))
    assert dict(zip(dataset.sites, dataset.counts[:, 2].sum(axis=(1, 2)), strict=True)) == {
        "East": 0,
        "North": 0,
        "South": 10,
    }
    assert said(dataset, "10 rows with no training rows at their site: 'West'")


@pytest.mark.parametrize(("unit_split", "slack"), [("hash", 100), ("counts", 10)])
def test_a_unit_stays_on_one_side_even_across_sites(unit_split, slack):
    customer = np.arange(2000) // 5
    dataset = load(FRAME.assign(customer=customer), unit="customer", unit_split=unit_split)
    places = sites_of(dataset)
    assert places.groupby(customer).site.nunique().max() > 1
    assert places.groupby(customer).split.nunique().max() == 1
    np.testing.assert_allclose(dataset.counts.sum(axis=(0, 2, 3)), [1400, 200, 400], atol=slack)


def test_identity_deals_whole_units():
    customer = np.arange(2000) // 5
    partition = {"by": "identity", "units": 20}
    places = sites_of(load(FRAME.assign(customer=customer), partition, site=None, unit="customer", unit_split="counts"))
    people = places.groupby(customer).first()
    assert places.groupby(customer).site.nunique().max() == 1
    assert people[people.split == "train"].site.value_counts().tolist() == [20] * 14


def test_the_latest_rows_are_held_out():
    dataset = load(FRAME.assign(opened=pd.to_datetime(FRAME.opened).dt.strftime("%d/%m/%Y")), time="opened")
    for splits in dataset.held.values():
        train, validation, test = (FRAME.opened[rows] for rows in splits.values())
        assert train.max() <= validation.min() <= validation.max() <= test.min()
    assert "opened" not in [column.name for column in dataset.schema.inputs]


def test_tiny_sites_all_train_and_some_are_tested():
    counts = load(FRAME.assign(branch=np.arange(2000) // 2)).counts.sum(axis=(2, 3))
    assert counts[:, 0].min() == 1
    assert 340 < counts[:, 2].sum() < 460


def test_imbalance_thins_two_cells():
    before, after = (load(FRAME, imbalance=share).counts.sum(axis=(0, 1))[:2] for share in (0, 0.6))
    np.testing.assert_allclose(after / before, [[0.4, 1], [1, 0.4]], atol=0.06)


def test_the_digest_follows_rows_and_splits():
    changed = FRAME.assign(approved=[1 - FRAME.approved[0], *FRAME.approved[1:]])
    digests = [load(FRAME).digest, load(FRAME).digest, load(FRAME, seed=1).digest, load(changed).digest]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
