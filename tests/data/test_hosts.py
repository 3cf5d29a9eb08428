"""Holders that each have some sites' files agree with one that has them all, and show the server no row."""

import numpy as np
import pytest

from afed_lightning.data import requests
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError
from afed_lightning.federation.wire import from_bytes
from tests.data import made_up
from tests.data.loading import Wire, load

FRAME = made_up.loans(900).drop(columns="branch")


def surveyed(sources, **keys):
    transport = Wire(sources, **{"site": None} | keys)
    return infer_schema(transport, transport.config), transport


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
    found, transport = surveyed([first, second, second], **keys)
    assert (found.schema, found.sites, found.digest) == (whole.schema, whole.sites, whole.digest)
    assert found.warnings == whole.warnings
    np.testing.assert_array_equal(found.counts, whole.counts)

    parts = [holder.dataset for holder in transport.workers]
    assert [[site for site in part.held if site != "test set"] for part in parts] == [
        ["site5"],
        *[["site0", "site10", "site15"]] * 2,
    ]
    for part in parts:
        for site, splits in part.held.items():
            for split, rows in splits.items():
                np.testing.assert_array_equal(part.features[rows], whole.features[whole.held[site][split]])


def test_processes_that_share_one_table_count_it_once():
    alone = load(FRAME, {"by": "cell"}, site=None)
    found, transport = surveyed([FRAME, FRAME], partition={"by": "cell"})
    assert found.digest == alone.digest
    assert [list(holder.dataset.held) for holder in transport.workers] == [alone.sites] * 2


def test_two_versions_of_one_site_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"different rows.*site10"):
        surveyed([host(tmp_path / "a", [0, 2]), host(tmp_path / "b", [2], FRAME[:500])])


@pytest.mark.parametrize("change", [{"approved": None}, {"income": "1,234"}])
def test_a_mistake_on_one_host_names_its_file_and_column(change, tmp_path):
    frame = FRAME.drop(columns="approved") if "approved" in change else FRAME.assign(**change)
    with pytest.raises(InputError, match=rf"site10\.csv.*{next(iter(change))}"):
        surveyed([host(tmp_path / "a", [0, 3]), host(tmp_path / "b", [2], frame)])


def test_a_real_site_whose_rows_have_no_label_changes_nothing():
    alone, beside = (surveyed(frames, real=True)[0] for frames in ([FRAME], [FRAME, FRAME.assign(approved="")]))
    assert (beside.schema, beside.sizes.tolist()) == (alone.schema, [630, 0])


@pytest.mark.parametrize("numeric", ["bins", "standard"])
def test_the_exchanges_of_a_survey_do_not_grow_with_the_columns(numeric):
    inputs = FRAME.drop(columns=["sex", "approved"])
    wide = FRAME.join([inputs.sample(frac=1, random_state=i, ignore_index=True).add_suffix(f" {i}") for i in range(6)])
    (few, narrow), (many, broad) = (surveyed([frame], real=True, numeric=numeric) for frame in (FRAME, wide))
    assert len(many.schema.inputs) == 7 * len(few.schema.inputs)
    assert [request for request, *_ in narrow.sent] == [request for request, *_ in broad.sent]
    assert broad.exchanges <= 19


def test_a_large_site_sends_no_more_than_a_small_one():
    frames = [made_up.loans(rows, seed=rows).assign(remark=lambda rows: rows.index.map(hex)) for rows in (60, 6000)]
    _, transport = surveyed(frames, real=True, numeric="standard", unit="remark")
    for request, _, (small, large) in transport.sent:
        assert request in requests.AT_REAL_SITES
        # Only the digits of its size and counts may be longer.
        assert len(large) <= len(small) + 16, request.name


def leaves(message):
    if isinstance(message, dict | list):
        inner = [*message, *message.values()] if isinstance(message, dict) else message
        return [leaf for entry in inner for leaf in leaves(entry)]
    return message.ravel().tolist() if isinstance(message, np.ndarray) else [message]


def test_a_real_site_shows_no_number_rare_value_or_free_text():
    frame = FRAME.assign(remark=[f"patient {i}" for i in range(900)], income=FRAME.income.round() + 0.37)
    frame.loc[[0, 4], ["job title", "sex"]] = "astronaut", "undisclosed"
    frame.loc[2:20:2, "income"] = 7_654_321 + np.arange(10) * 1e6
    found, transport = surveyed([frame[::2], frame[1::2]], real=True, numeric="standard")
    sent = {leaf for *_, responses in transport.sent for response in responses for leaf in leaves(from_bytes(response))}
    seen = sent | set(leaves(found.schema.to_json())) | set(found.warnings)
    assert "clerk" in sent
    assert seen.isdisjoint(frame.income)
    assert not [text for text in seen for word in ("astronaut", "undisclosed", "patient") if word in str(text)]
