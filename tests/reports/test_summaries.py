"""Stored runs that are damaged, or that hold less than a simulation's."""

import pytest

from afed_lightning.cli import main
from tests.reports.stored import copy_of, withhold


@pytest.mark.parametrize("content", ["", "round,validation_accuracy\n", "a,b\n1,2\n", "round\n\0\0\n", 'round\n"1'])
def test_a_damaged_history_is_named_and_a_missing_one_costs_only_the_curves(tmp_path, capsys, content):
    run = copy_of("run", tmp_path)
    (run / "history.csv").write_text(content)
    assert main(["report", str(run)]) == 2
    assert f"{run / 'history.csv'} is empty or damaged" in capsys.readouterr().err
    (run / "history.csv").unlink()
    assert main(["report", str(run)]) == 0
    assert 'id="curves"' not in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["report", "card"])
@pytest.mark.parametrize("damage", [{"front": []}, {"front": None}, {"front": [{}]}, {"sites": None}, {"test": []}])
def test_a_damaged_summary_is_named(tmp_path, capsys, command, damage):
    run = copy_of("budget", tmp_path, lambda summary: summary.update(damage))
    assert main([command, str(run)]) == 2
    assert f"{run / 'summary.json'} is damaged: its {next(iter(damage))!r}" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["report", "card"])
def test_pages_show_what_real_sites_shared_and_no_more(tmp_path, visit, command):
    run = copy_of("budget", tmp_path, withhold)
    assert main([command, str(run)]) == 0
    page = visit(run / f"{command}.html")
    rows = {row.split()[0]: row.split()[1:] for row in page.locator("tr:has(th:text('office'))").all_inner_texts()}
    assert rows["office0"][:3] == ["56", "16", "81.2%"]
    assert rows["office2"] == ["28", "–", "–", "–"]
    assert "None" not in page.inner_text("main")


@pytest.mark.parametrize("command", ["report", "card"])
def test_a_missing_site_is_named_at_the_top_of_a_page(tmp_path, visit, command):
    run = copy_of("budget", tmp_path, lambda summary: summary.update(missing={"<b>office2": "did not respond"}))
    assert main([command, str(run)]) == 0
    assert "<b>office2 did not respond" in visit(run / f"{command}.html").inner_text("header .alert")
