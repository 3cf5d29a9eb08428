import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from afed_lightning.data import readers
from afed_lightning.data.readers.header import Expected
from afed_lightning.errors import InputError
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.ledger import Ledger
from afed_lightning.privacy.release_log import Release
from tests.privacy.formula import epsilon_by_formula
from tests.tables import applicants

ONE, LIMIT, MOST = PrivacyBudget(1.0), PrivacyBudget(2.0), PrivacyBudget(1.9)
ROWS = applicants((200,)).drop(columns="office").assign(patient=[f"p{i // 2}" for i in range(200)])
FIRST, SECOND = ROWS[:100], ROWS[100:]
RELEASED = Path(__file__).parents[1] / "fixtures/format-2/site"


@pytest.fixture
def ledger(tmp_path):
    def opened(rows, name="rows.csv", limit=LIMIT):
        path = tmp_path / name
        if rows is not None:
            rows.to_parquet(path) if name.endswith("parquet") else rows.to_csv(path, index=False)
        return Ledger(tmp_path / "ledger", [path], lambda: [readers.read(path, Expected())], limit)

    return opened


def spend(ledger, job, budget=ONE, share=1.0, request="count"):
    ledger.admit(job, budget)
    ledger.release_log().once(request, {}, {"rows": Release(1, 1, share)}, dict)


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        pytest.param(ROWS, "rows.csv", id="two quarters"),
        pytest.param(ROWS.sort_values("skill"), "sorted.csv", id="sorted, under another name"),
        pytest.param(ROWS[ROWS.columns[::-1]], "other.csv", id="the columns reordered"),
        pytest.param(ROWS.add_prefix("new_"), "other.csv", id="the columns renamed"),
        pytest.param(ROWS, "other.parquet", id="another format"),
        pytest.param(pd.read_csv(io.StringIO(ROWS.to_csv(index=False).upper())), "other.csv", id="another spelling"),
        pytest.param(ROWS[99:], "other.csv", id="one row in common"),
    ],
)
def test_what_a_row_has_spent_follows_it_into_any_file(ledger, rows, name):
    spend(ledger(FIRST), "first")
    total = epsilon_by_formula((ONE.mu**2 + MOST.mu**2) ** 0.5, 1e-5)
    with pytest.raises(InputError, match=f"to ε = {total:.3g} at .* allows 2"):
        ledger(rows, name).admit("second", MOST)
    # Even at the path where the first quarter was.
    assert "spent ε = 0 of these rows. With this one it is 1.9," in ledger(SECOND).admit("second", MOST)


def test_jobs_on_different_rows_do_not_add_up(ledger):
    spend(ledger(FIRST), "first")
    spend(ledger(SECOND), "second")
    assert "spent ε = 1 of these rows" in ledger(ROWS).admit("third", ONE)


def test_an_edited_row_is_a_new_row_unless_a_job_has_named_its_unit(ledger):
    spend(ledger(FIRST), "by row")
    assert "spent ε = 0 " in ledger(FIRST.assign(height=0)).admit("second", ONE)
    spend(ledger(SECOND), "by person", PrivacyBudget(1.0, unit="patient", unit_rows=2))
    for budget in (ONE, PrivacyBudget(1.0, unit="Patient", unit_rows=1)):
        assert "spent ε = 1 " in ledger(SECOND.assign(height=0)).admit("second", budget)


def test_a_person_has_spent_what_any_of_their_rows_has(ledger):
    spend(ledger(ROWS[::2]), "first visits")
    spend(ledger(ROWS[1::2]), "second visits")
    assert "spent ε = 1.47 " in ledger(ROWS).admit("third", PrivacyBudget(1.0, unit="patient", unit_rows=2))


def test_the_limit_is_remembered_and_a_resumed_job_is_not_charged_again(ledger):
    spend(ledger(ROWS, limit=PrivacyBudget(1.5)), "first")
    spend(ledger(ROWS, limit=None), "second")
    assert "With this one it is 1.47, of the 1.5" in ledger(ROWS, limit=None).admit("second", ONE)
    with pytest.raises(InputError, match=r"to ε = 1\.83 .* allows 1\.5"):
        ledger(ROWS, limit=None).admit("third", ONE)


def test_all_the_folds_of_a_job_are_admitted_together(ledger):
    assert "With this one it is 1.83" in ledger(ROWS).admit("job", ONE, runs=3)
    with pytest.raises(InputError, match=r"to ε = 2\.15"):
        ledger(ROWS).admit("job", ONE, runs=4)


def test_two_processes_share_a_jobs_budget_and_the_sites_limit(ledger):
    one, other, third = (ledger(ROWS) for _ in range(3))
    for opened, job, budget in ((one, "job", ONE), (other, "job", ONE), (third, "another", MOST)):
        opened.admit(job, budget)
    logs = [opened.release_log() for opened in (one, other, third)]
    logs[0].once("a", {}, {"rows": Release(1, 1, 0.6)}, dict)
    with pytest.raises(InputError, match="has spent its ε"):
        logs[1].once("b", {}, {"rows": Release(1, 1, 0.6)}, dict)
    with pytest.raises(InputError, match="allows 2"):
        logs[2].once("c", {}, {"rows": Release(1, 1, 1.0)}, dict)


def test_lost_fingerprints_charge_every_row_and_a_damaged_ledger_is_refused(ledger, tmp_path):
    spend(ledger(FIRST), "first")
    shutil.rmtree(tmp_path / "ledger/rows")
    assert "spent ε = 1 " in ledger(SECOND).admit("second", ONE)
    for content in ("{", "[]", '{"limit": null, "jobs": {"a": {"share": "all"}}}'):
        (tmp_path / "ledger/ledger.json").write_text(content)
        with pytest.raises(InputError, match="damaged"):
            ledger(ROWS)


@pytest.mark.parametrize("known_by", ["hash", "path"])
def test_a_released_ledger_charges_every_row_of_a_file_that_it_knows_and_then_follows_them(ledger, tmp_path, known_by):
    book = shutil.copytree(RELEASED / "keys/ledger", tmp_path / "ledger") / "ledger.json"
    rows = pd.read_csv(shutil.copy(RELEASED / "north.csv", tmp_path / "north.csv"))
    assert "spent ε = 0 " in ledger(rows[:50], "part.csv", None).admit("new", ONE)
    if known_by == "path":
        book.write_text(book.read_text().replace('"/srv/afed/north.csv"', json.dumps(str(tmp_path / "north.csv"))))
    opened = ledger(rows[::-1] if known_by == "path" else None, "north.csv", None)
    assert "spent ε = 7.97 of these rows" in opened.admit("new", ONE)
    with pytest.raises(InputError, match="allows 12"):
        ledger(rows[:50], "part.csv", None).admit("new", PrivacyBudget(9.0))
    opened.admit("ecf6d5c83615de43", PrivacyBudget(8.0))
    assert opened.release_log().spent == pytest.approx(0.9934)
