import pytest

from afed_lightning.cli import main
from afed_lightning.reports.workspace import make_workspace, outline
from tests.sweeps.offline_wandb import read_offline


def test_the_workspace_names_only_what_runs_log(swept):
    pytest.importorskip("wandb_workspaces")
    runs = [swept.folder, swept.folder / "runs" / "afed_gan-lam-0.5-seed-0"]
    logged = set().union(*(read_offline(run).names() for run in runs))
    sections = outline(make_workspace("someone", "afed", "out"))
    named = {name for panels in sections.values() for names in panels.values() for name in names}
    assert {"validation_gap", "fronts_table.gap", "by_site_table.site", "generator_error"} <= named <= logged
    assert read_offline(runs[1]).config["method"]["name"] == "afed_gan"


def test_the_dashboard_prints_offline_and_explains_a_missing_key(tmp_path, monkeypatch, capsys):
    pytest.importorskip("wandb_workspaces")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.delenv("WANDB_IDENTITY_TOKEN_FILE", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("It opened a connection."))
    assert main(["dashboard", "--dry-run"]) == 0
    assert "Generator health" in capsys.readouterr().out
    assert main(["dashboard"]) == 2
    assert "wandb login" in capsys.readouterr().err
