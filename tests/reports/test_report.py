import re
import shutil
from xml.etree import ElementTree

import pytest

from afed_lightning.cli import main
from afed_lightning.reports.comparison import Goal, compare
from afed_lightning.reports.results import write_table
from afed_lightning.runs.folder import RunFolder
from afed_lightning.sweeps.folder import read_study
from tests.sweeps.samples import AWKWARD, result, results


def test_the_page_opens_with_the_answer_and_has_every_part(swept, visit):
    page = visit(swept.folder / "report.html")
    assert page.inner_text(".answer").startswith(
        f"Within a demographic parity gap of 0.2, choose {swept.best(0.2)['label']}"
    )
    parts = [section.get_attribute("id") for section in page.locator("section").all()]
    assert parts == ["fronts", "ranking", "spread", "curves", "details", "warnings", "repeat"]
    assert page.locator("#fronts .mark").count() == len(swept.fronts)
    assert page.locator("#fronts .mark.collapsed").count() == swept.fronts["collapsed"].sum()
    assert page.inner_text("#repeat .command").startswith("afed sweep --config")


def test_hovering_shows_a_points_settings(swept, visit):
    page = visit(swept.folder / "report.html")
    assert page.is_hidden("#tip")
    page.locator('#fronts [data-label="afed_gan"] .mark').hover(force=True)
    point = swept.fronts.set_index("label").loc["afed_gan"]
    assert page.inner_text("#tip").splitlines()[:2] == [
        "afed_gan (lam 0.5)",
        f"Test: {point['test_accuracy']:.1%} at gap {point['test_gap']:.3f}",
    ]
    page.hover("h1")
    assert page.is_hidden("#tip")


def test_methods_can_be_hidden(swept, visit):
    page = visit(swept.folder / "report.html")
    button, drawn = page.locator('button[data-label="budget"]'), page.locator('.series[data-label="budget"]')
    before = drawn.count()
    assert before > 1
    button.click()
    assert (drawn.count(), button.get_attribute("aria-pressed")) == (0, "false")
    button.click()
    assert drawn.count() == before
    page.uncheck("#collapsed")
    assert page.locator(".mark.collapsed").count() == 0
    button.dblclick()
    assert page.locator(".series").count() == before


def close_up(page, label):
    """The details of this label's model, and its seed."""
    (title,) = [text for text in page.locator("option").all_inner_texts() if text.startswith(label)]
    page.select_option("#model", label=title)
    return page.locator(".detail:visible"), title[-1]


@pytest.mark.parametrize(("label", "baseline"), [("fedavg", "local")])
def test_sites_show_their_gain_over_training_alone_under_the_same_limit(swept, visit, label, baseline):
    page = visit(swept.folder / "report.html")
    detail, seed = close_up(page, label)
    assert set(detail.locator("table:not(.limits) tbody th").all_inner_texts()) == set(AWKWARD)
    assert page.locator("script").count() == 2

    together, alone = (
        RunFolder(swept.folder / "runs" / f"{name}-seed-{seed}").summary()["test"]["by_site"][0]
        for name in (label, baseline)
    )
    row = detail.locator("table").last.locator("tbody tr").first.inner_text()
    assert row.startswith(together["site"])
    assert f"{100 * (together['accuracy'] - alone['accuracy']):+.1f} points" in row


def test_a_fair_model_shows_no_gain_against_sites_that_trained_with_no_limit(swept, visit, tmp_path):
    runs = [str(swept.folder / "runs" / f"{name}-seed-0") for name in ("budget", "local")]
    assert main(["report", *runs, "--out", str(tmp_path / "page.html")]) == 0
    text = close_up(visit(tmp_path / "page.html"), "budget")[0].inner_text()
    assert "Against alone" not in text
    assert "add a run of local with the same seed and method.budget 0.2." in text


def test_a_narrow_screen_needs_no_sideways_scrolling(swept, visit):
    page = visit(swept.folder / "report.html", width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_budget_run_alone_gives_its_whole_front(swept, visit, tmp_path):
    run = swept.folder / "runs" / "budget-seed-0"
    assert main(["report", str(run), "--out", str(tmp_path / "run.html")]) == 0
    page = visit(tmp_path / "run.html")
    assert page.locator("#fronts .mark").count() == len(RunFolder(run).summary()["front"])
    assert page.inner_text("#repeat .command").startswith("afed fit --config")
    assert "budget 0.2" in page.inner_text(".answer")


def test_one_run_is_described_and_not_ranked(swept, visit, tmp_path):
    run = shutil.copytree(swept.folder / "runs" / "fedavg-seed-0", tmp_path / "run")
    assert main(["report", str(run)]) == 0
    page, test = visit(run / "report.html"), RunFolder(run).summary()["test"]
    assert page.inner_text(".answer").startswith(f"fedavg has {test['accuracy']:.1%} accuracy")
    assert page.locator("#ranking").count() == 0
    assert page.locator("#details tbody tr").count() == 2 * len(test["by_group"]) + len(test["by_site"])


def test_a_grid_is_drawn_from_a_bare_table(visit, tmp_path):
    rows = [
        result("fedavg", None, (0.1, 0.8), **{"grid": "data.label", "data.label": value, "data": value})
        for value in AWKWARD
    ]
    write_table(tmp_path / "grid.csv", results(*rows))
    assert main(["report", str(tmp_path / "grid.csv"), "--out", str(tmp_path / "grid.html")]) == 0
    assert set(AWKWARD) <= set(visit(tmp_path / "grid.html").locator("#trends text").all_text_contents())


def test_loose_runs_make_the_same_fronts_as_their_sweep(swept):
    (panel,) = compare(read_study(sorted(swept.folder.glob("runs/*"))).results, Goal())
    loose = {(point.method, point.setting): point.test for point in panel.points}
    for row in swept.fronts[swept.fronts["method"] != "budget"].itertuples():
        assert loose[row.method, row.setting] == pytest.approx((row.test_gap, row.test_accuracy), abs=1e-6)


def test_figures_come_from_the_results_table_alone(swept, tmp_path, monkeypatch):
    shutil.copy(swept.folder / "results.csv", tmp_path / "study.csv")
    monkeypatch.chdir(tmp_path)
    assert main(["report", "study.csv", "--figures", "figures", "--format", "pdf", "svg", "png"]) == 0
    names = {f"{chart}.{kind}" for chart in ("fronts", "spread") for kind in ("pdf", "svg", "png")}
    assert {path.name for path in tmp_path.rglob("*.*")} == {"study.csv", *names}
    assert (tmp_path / "figures" / "fronts.pdf").read_bytes().startswith(b"%PDF")
    # The label holds `$\nope$`, which would have raised if it were read as mathematics.
    svg = (tmp_path / "figures" / "fronts.svg").read_text()
    assert "$x_1$" in svg
    assert not [element for element in ElementTree.fromstring(svg).iter() if element.tag.endswith("script")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("nowhere", "no file or folder nowhere"),
        ("runs", r"give runs/\*"),
        (". --out results.csv", r"must name an \.html file"),
        (". --within 5", "within must be"),
        (". --format png", "needs --figures"),
        (". --table table.docx", r"must end in one of \.tex"),
        (". --table results.csv", "is the input"),
    ],
)
def test_a_mistake_in_a_report_command_is_named(swept, monkeypatch, capsys, options, message):
    monkeypatch.chdir(swept.folder)
    assert main(["report", *options.split()]) == 2
    assert re.search(message, capsys.readouterr().err)
