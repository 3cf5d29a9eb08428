import numpy as np
import pytest

from afed_lightning.metrics.counter import Axes, ScoredRows, Totals, count, count_site
from afed_lightning.metrics.evaluation import evaluate
from afed_lightning.reports.evaluation import audit_page
from tests.sweeps.samples import AWKWARD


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
