"""Processes that each hold some sites' files agree with one process that holds them all."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from afed_lightning.errors import InputError
from tests.data import made_up
from tests.data.loading import load

FRAME = made_up.loans(900).drop(columns="branch")


def together(sources, sent=None, **keys):
    """A finished future for each source, loaded in threads that stand for processes."""
    barrier, slots = threading.Barrier(len(sources), timeout=30), [None] * len(sources)

    def process(rank):
        def gather(message):
            slots[rank] = pickle.dumps(message)
            if sent is not None:
                sent.append(slots[rank])
            barrier.wait()
            messages = [pickle.loads(slot) for slot in slots]
            barrier.wait()
            return messages

        return load(sources[rank], gather=gather, **{"site": None} | keys)

    with ThreadPoolExecutor(len(sources)) as pool:
        return [pool.submit(process, rank) for rank in range(len(sources))]


def host(folder, sites, frame=FRAME):
    """Sites that differ in dialect, in spelling, in their groups and in their gaps."""
    folder.mkdir()
    for site in sites:
        rows = frame[site::4].assign(customer=lambda rows: rows.index // 6)
        if site == 1:
            rows = rows[rows.sex == "Male"].assign(sex="MALE", rate="", opened="03/04/2020").rename(columns=str.upper)
        if site == 2:
            rows = rows.assign(opened="25/12/2020")
        rows.to_csv(folder / f"site{site * 5}.csv", sep=";", decimal=".,"[site % 2], index=False)
    return folder


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"numeric": "standard", "imbalance": 0.3},
        {"unit": "customer"},
        {"time": "opened"},
        {"test_path": "test.csv"},
    ],
)
def test_hosts_agree_with_one_process(keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made_up.loans(100, seed=1).drop(columns="branch").assign(customer=1).to_csv("test.csv")
    whole = load(host(tmp_path / "all", range(4)), site=None, **keys)
    first, second = host(tmp_path / "a", [1]), host(tmp_path / "b", [0, 2, 3])
    parts = [future.result() for future in together([first, second, second], **keys)]

    assert [list(part.held) for part in parts] == [["site5"], *[["site0", "site10", "site15"]] * 2]
    for part in parts:
        assert (part.schema, part.sites, part.digest) == (whole.schema, whole.sites, whole.digest)
        assert part.warnings == whole.warnings
        np.testing.assert_array_equal(part.counts, whole.counts)
        for site, splits in part.held.items():
            for split, rows in splits.items():
                np.testing.assert_array_equal(part.features[rows], whole.features[whole.held[site][split]])


def test_processes_that_share_one_table_count_it_once():
    alone = load(FRAME, {"by": "cell"}, site=None)
    for future in together([FRAME, FRAME], partition={"by": "cell"}):
        assert future.result().digest == alone.digest
        assert list(future.result().held) == alone.sites


def test_two_versions_of_one_site_are_refused(tmp_path):
    for future in together([host(tmp_path / "a", [0, 2]), host(tmp_path / "b", [2], FRAME[:500])]):
        with pytest.raises(InputError, match=r"different rows.*site10"):
            future.result()


@pytest.mark.parametrize("change", [{"approved": None}, {"income": "1,234"}])
def test_a_mistake_on_one_host_ends_all(change, tmp_path):
    frame = FRAME.drop(columns="approved") if "approved" in change else FRAME.assign(**change)
    for future in together([host(tmp_path / "a", [0, 3]), host(tmp_path / "b", [2], frame)]):
        with pytest.raises(InputError, match=rf"site10\.csv.*{next(iter(change))}"):
            future.result()


def test_rare_values_and_free_text_never_leave_a_site(tmp_path):
    frame = FRAME.assign(remark=[f"patient {i}" for i in range(900)])
    frame.loc[[0, 4], "job title"] = "astronaut"
    sent = []
    for future in together([host(tmp_path / "a", [0], frame), host(tmp_path / "b", [2], frame)], sent):
        future.result()
    traffic = b"".join(sent)
    assert b"clerk" in traffic
    assert b"astronaut" not in traffic
    assert b"patient" not in traffic
