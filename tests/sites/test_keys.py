import json
from pathlib import Path

import pytest

from afed_lightning.cli import main
from afed_lightning.sites.roster import Roster

ROSTER = Path("hub/roster.json")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in ("new hub --host hub.example", "new a --site north", "new b --site Zürich", "new c --site NORTH"):
        assert main(["keys", *command.split()]) == 0
    assert main(["keys", "admit", "hub", "a/request.pem"]) == 0


def test_admitting_and_removing_change_the_roster_and_print_its_fingerprint(capsys):
    before = Roster.read(ROSTER).fingerprint
    assert main(["keys", "admit", "hub", "b/request.pem"]) == 0
    assert list(Roster.read(ROSTER).sites) == ["Zürich", "north"]
    assert before != Roster.read(ROSTER).fingerprint in capsys.readouterr().out
    assert main(["keys", "remove", "hub", "Zürich"]) == 0
    assert Roster.read(ROSTER).fingerprint == before


def test_a_private_key_is_its_owners_alone_and_in_no_file_that_travels():
    assert {Path(folder, "key.pem").stat().st_mode & 0o777 for folder in ("hub", "a")} == {0o600}
    assert "PRIVATE" not in ROSTER.read_text() + Path("a/request.pem").read_text()


def test_a_roster_saved_by_another_editor_keeps_its_fingerprint():
    Path("mailed.json").write_text(json.dumps(json.loads(ROSTER.read_text()), indent=4), "utf-8-sig", newline="\r\n")
    assert Roster.read(Path("mailed.json")).fingerprint == Roster.read(ROSTER).fingerprint


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("new a --site north", "never replaced"),
        ("new d", "--host --site is required"),
        ("new d --site ../north", "--site must be"),
        ("new d --host hub.example:8443", "with no port"),
        ("admit hub b/request.pem c/request.pem", "on the roster with another key"),
        ("admit hub a/key.pem", "is not a site's request.pem"),
        ("admit hub missing.pem", "missing.pem cannot be read"),
        ("admit a b/request.pem", "not a coordinator's folder"),
        ("admit nowhere b/request.pem", "no key in nowhere"),
        ("rotate hub", "not a site's key folder"),
        ("remove hub nort", "Did you mean 'north'"),
    ],
)
def test_a_mistaken_keys_command_names_the_cause_and_changes_nothing(command, message, capsys):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert main(["keys", *command.split()]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before
