import json

import numpy as np
import pytest

from afed_lightning.cli import main
from afed_lightning.metrics.counter import Axes, ScoredRows, Totals, count, count_site
from afed_lightning.metrics.evaluation import evaluate
from afed_lightning.reports.evaluation import audit_page
from tests.sweeps.samples import AWKWARD, people


@pytest.fixture
def audited(visit, tmp_path):
    def opened(shares, labelled=True, rows=1000):
        """The page for two groups of `rows` each, of which these shares are selected."""
        selected = np.concatenate([np.arange(rows) < share * rows for share in shares])
        group, label = np.repeat([0, 1], rows), np.arange(2 * rows) % 2 if labelled else np.full(2 * rows, -1)
        scored, axes = ScoredRows.of(label, group, selected, 2.0 * selected - 1), Axes(AWKWARD[:2])
        evaluation = evaluate(Totals.of(axes, count(scored, axes), {AWKWARD[2]: count_site(scored, axes)}))
        names = {
            "source": AWKWARD[0],
            "prediction": "</title><b>",
            "sensitive": ["sex"],
            "label": "y" if labelled else None,
        }
        (tmp_path / "audit.html").write_text(
            audit_page(evaluation | {"warnings": AWKWARD[:1]}, **names), encoding="utf-8"
        )
        return visit(tmp_path / "audit.html")

    return opened


def test_an_audit_page_opens_with_the_four_fifths_rule_and_keeps_names_as_text(audited):
    page = audited([0.2, 0.5])
    assert page.inner_text(".answer") == (
        "By sex, the ratio of selection rates is 0.400, which falls short of four-fifths. "
        f"The share selected runs from 20.0% for {AWKWARD[0]} (1,000 rows) to 50.0% for {AWKWARD[1]} (1,000 rows)."
    )
    assert page.inner_text("h1") == f"</title><b> in {AWKWARD[0]}"
    assert set(page.locator("#groups tbody th, #sites tbody th").all_inner_texts()) == set(AWKWARD[:3])
    assert page.locator("#calibration .mark").count() == 2
    assert page.locator("script").count() == 2


def test_an_audit_with_no_label_shows_selection_rates_alone(audited):
    page = audited([0.4, 0.45], labelled=False, rows=100)
    assert "meets four-fifths, though within sampling error" in page.inner_text(".answer")
    assert page.locator("#groups table").first.locator("thead th").all_inner_texts() == [
        "Group (sex)",
        "Rows",
        "Selected",
    ]
    assert page.locator("#calibration").count() == 0


def test_an_audit_of_predictions_that_select_nobody_or_everyone_says_so(audited):
    assert audited([1, 1]).inner_text(".answer").endswith("cannot be compared: every row is selected.")
    assert audited([0, 0]).inner_text(".answer") == "By sex, selection rates cannot be compared: no row is selected."


@pytest.fixture
def flags(tmp_path):
    rows = people(900).assign(**{"<b>today": lambda rows: (rows["proxy"] > 0.5).astype(int)})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    keys = {"path": tmp_path / "rows.csv", "label": "hired", "sensitive": "group", "site": "site", "drop": "<b>today"}
    words = [word for key, value in keys.items() for word in (f"--data.{key}", str(value))]
    return [*words, "--method.name", "scorecard", "--wandb.mode", "disabled", "--out", str(tmp_path / "run")]


def cells(page, selector):
    return [row.locator("th, td").all_inner_texts() for row in page.locator(f"{selector} tbody tr").all()]


def assert_plain_and_narrow(page, folder):
    assert (page.locator("script").count(), page.locator("b").count()) == (2, 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert str(folder) not in page.content()


def test_a_comparisons_page_opens_with_the_verdict_and_shows_who_is_swapped(flags, visit, tmp_path):
    assert main(["fit", *flags]) == 0
    command = ["evaluate", str(tmp_path / "run"), str(tmp_path / "rows.csv"), "--against", "<b>today", "--out"]
    assert [main([*command, str(tmp_path / name)]) for name in ("page.html", "page.json")] == [0, 0]
    page, against = (
        visit(tmp_path / "page.html", width=360),
        json.loads((tmp_path / "page.json").read_text())["against"],
    )
    assert page.locator(".answer").first.inner_text() == against["message"]
    lines = {line[0]: line[1:] for line in cells(page, "#against")}
    assert lines["Accuracy"][2].startswith(f"{100 * against['differences']['accuracy']:+.1f} points")
    for swaps in against["swaps"]:
        assert lines[swaps["group"]][2::2] == [str(swaps["swapped_in"]), str(swaps["swapped_out"])]
    assert_plain_and_narrow(page, tmp_path)


def test_a_validations_page_gives_each_site_under_its_own_name(flags, visit, tmp_path):
    assert main(["validate", *flags, "--by", "site"]) == 0
    page = visit(tmp_path / "run/validation.html", width=360)
    validation = json.loads((tmp_path / "run/validation.json").read_text())
    lines = {line[0]: line[1:] for line in cells(page, "#folds")}
    assert {site: lines[site][1] for site in AWKWARD} == {
        f["site"]: f"{f['accuracy']:.1%}" for f in validation["folds"]
    }
    assert lines["AUC"][1] == f"{validation['spread']['auc']['std']:.3f}"
    assert_plain_and_narrow(page, tmp_path)
