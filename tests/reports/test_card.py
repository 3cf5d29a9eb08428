import re
import shutil

import numpy as np
import pytest

from afed_lightning import fit, load
from afed_lightning.cli import main
from afed_lightning.runs.folder import RunFolder
from tests.reports.stored import FIXTURES, copy_of
from tests.sweeps.samples import AWKWARD, people


@pytest.fixture
def card(visit, tmp_path):
    def opened(run, *options, **screen):
        assert main(["card", str(run), "--out", str(tmp_path / "card.html"), *map(str, options)]) == 0
        return visit(tmp_path / "card.html", **screen)

    return opened


def sections(page):
    return [section.get_attribute("id") for section in page.locator("section").all()]


def test_a_format_1_card_leaves_out_only_what_was_not_stored(card):
    page, summary = card(FIXTURES / "budget"), RunFolder(FIXTURES / "budget").summary()
    assert (
        " ".join(sections(page))
        == "use limits cost figures groups sites calibration data inputs privacy warnings repeat"
    )
    assert "On 36 test rows it has 69.4% accuracy and a demographic parity gap of 0.238 by sex." in page.inner_text(
        ".answer"
    )
    assert page.inner_text(".verdict") == "unclear"
    assert f"has {summary['front'][-1]['test']['accuracy']:.1%} accuracy" in page.inner_text("#cost")
    assert page.locator("#calibration .mark").count() == len(summary["test"]["calibration"])
    assert "126 training, 18 validation, 36 test" in page.inner_text("#data")
    assert "not known for this run" in page.inner_text("#inputs")


@pytest.mark.parametrize("name", ["budget", "classes", "pictures", "private", "run", "sited"])
def test_every_run_of_format_2_has_a_card(card, name):
    page = card(FIXTURES.with_name("format-2") / name)
    assert {"limits", "cost", "figures", "groups", "data", "privacy"} <= set(sections(page))
    assert "None" not in page.inner_text("main")


def test_a_picture_models_card_says_what_it_sees(card):
    assert "An image, scaled to" in card(FIXTURES / "pictures").inner_text("#data")


def test_the_owners_text_and_the_datas_names_stay_text_on_a_card(card, swept, tmp_path):
    text = f"{AWKWARD[0]} {{{{ 1 + 1 }}}}\r\n\r\n<img src=x> 贷款"
    (tmp_path / "use.txt").write_text(text, encoding="utf-8-sig", newline="")
    page = card(swept.folder / "runs/budget-seed-0", "--intended-use-file", tmp_path / "use.txt", width=360)
    assert page.locator("#use p").all_inner_texts() == text.split("\r\n\r\n")
    assert set(page.locator("#sites tbody th").all_inner_texts()) == set(AWKWARD)
    assert page.locator("script").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_printed_card_holds_its_charts_and_tables_within_the_paper(card):
    page = card(FIXTURES / "budget")
    assert page.pdf(format="A4").startswith(b"%PDF")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 672, "height": 900})
    assert page.evaluate(
        "[...document.querySelectorAll('table, svg')].every(e => e.getBoundingClientRect().right <= 672)"
    )


def test_a_penalised_models_cost_comes_from_a_baseline_on_the_same_rows(card, swept, capsys):
    run, baseline, other = (
        swept.folder / "runs" / n for n in ("afed_gan-lam-0.5-seed-0", "fedavg-seed-0", "fedavg-seed-1")
    )
    assert "--baseline" in card(run).inner_text("#cost")
    accuracy = RunFolder(baseline).summary()["test"]["accuracy"]
    assert f"fedavg-seed-0, which has {accuracy:.1%} accuracy" in card(run, "--baseline", baseline).inner_text("#cost")
    assert main(["card", str(run), "--baseline", str(other)]) == 2
    assert "differ in their seed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("nowhere", "no run folder nowhere"),
        ("run --out card.pdf", r"must name an \.html file"),
        ("run --intended-use-file none.txt", "Cannot read --intended-use-file none.txt"),
        ("run --intended-use-file run/model.safetensors", "not UTF-8 text"),
        (str(FIXTURES / "stopped"), "has not finished"),
    ],
    ids=["no run", "not html", "no text", "not text", "unfinished"],
)
def test_a_mistake_in_a_card_command_is_named(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(copy_of("run", tmp_path).parent)
    assert main(["card", *options.split()]) == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.fixture(scope="module")
def scorecard(tmp_path_factory):
    """A rare outcome, with weights, rows that have no group, and a column whose name and values must stay text."""
    home, rows, rng = tmp_path_factory.mktemp("private folder"), people(4000), np.random.default_rng(1)
    rows["hired"] = (rows["skill"] + rows["proxy"] + rng.normal(size=len(rows)) > 2.5).astype(int)
    rows["<img src=x>"], rows["weight"] = rng.choice(AWKWARD, len(rows)), rng.integers(1, 4, len(rows))
    rows.loc[::10, "group"] = None
    rows.to_csv(home / "rows.csv", index=False)
    data = {"path": home / "rows.csv", "label": "hired", "sensitive": "group", "site": "site", "weight": "weight"}
    keys = {"method.name": "scorecard", "model.increasing": "skill", "wandb.mode": "disabled", "out": home / "run"}
    return fit({"data": data}, keys, progress=False)


def rows_of(page, selector):
    return [row.locator("th, td").all_text_contents() for row in page.locator(f"{selector} tbody tr").all()]


def test_a_scorecards_card_draws_each_columns_points_as_text(card, scorecard):
    page, points = card(scorecard.folder, width=360), load(scorecard.folder).predictor.points()
    assert page.locator(".term h3").all_inner_texts()[:3] == ["skill", "proxy", "<img src=x>"]
    shown = {
        value: (risk, decision) for value, _, risk, decision, _ in rows_of(page, ".term:has(h3:text-is('<img src=x>'))")
    }
    for line in points:
        if line["column"] == "<img src=x>" and line["rows"]:
            risk = f"{line['risk_points']:+z.2f} ±{1.96 * line['error']:.2f}"
            assert shown[line["value"]] == (risk, f"{line['decision_points']:+z.2f}")
    assert set(AWKWARD) <= shown.keys()
    skill = page.locator(".term").first
    assert "It never falls" in skill.inner_text()
    assert (skill.locator("polyline").count(), skill.locator("polygon").count()) == (2, 1)
    without = {row["column"] or "Nothing": f"{row['gap']:.3f}" for row in scorecard.summary["without"]["rows"]}
    assert {row[0]: row[3] for row in rows_of(page, "#without")} == without
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_rare_outcomes_card_leads_with_precision_and_says_what_happened_to_real_rows(card, scorecard):
    page, test = card(scorecard.folder), scorecard.summary["test"]
    assert f"{test['precision']:.1%} precision, {test['recall']:.1%} recall, an AUC" in page.inner_text(".answer")
    assert "accura" not in page.inner_text(".answer") + page.inner_text("#cost")
    assert f"{test['effective_rows']:,} rows of equal weight" in page.inner_text("#figures")
    changed = [
        [row["group"], *(str(row[name]) for name in ("rows", "gained", "lost"))]
        for row in scorecard.summary["rule"]["changed"]
    ]
    assert rows_of(page, "#rule") == changed
    groups = rows_of(page, "#groups")
    assert groups[2][:2] == ["No group", str(test["no_group"]["rows"])]
    assert groups[3][2].strip() == f"{test['by_group'][0]['mean_score']:.1%}"


def test_a_card_does_not_say_that_the_group_is_unseen_when_a_column_copies_it(card, tmp_path):
    rows = people(600).assign(first=lambda rows: (rows["group"] == AWKWARD[0]).astype(int))
    keys = {"data.label": "hired", "data.sensitive": "group", "method.name": "scorecard", "wandb.mode": "disabled"}
    page = card(fit(keys, {"out": tmp_path / "run"}, data=rows, progress=False).folder)
    assert "the group can be read from first" in page.inner_text("#data")
    assert "'first' is nearly a copy of 'group'" in page.inner_text("#warnings")


def test_the_card_shows_what_each_site_gains_by_joining(card, scorecard):
    shown = {row[0]: row for row in rows_of(card(scorecard.folder), "#alone")}
    assert shown.keys() == set(AWKWARD)
    for site in scorecard.summary["sites"]:
        differences = site["alone"]["differences"]
        low, high = differences["intervals"]["auc"]
        assert shown[site["site"]][3].split() == f"{differences['auc']:+z.3f} {low:+z.3f} to {high:+z.3f}".split()


def test_a_card_gives_both_epsilons_and_whom_they_are_for(card, tmp_path):
    privacy = {"epsilon": 1, "delta": 1e-6, "epsilon_against_site": 1.25, "unit": "<b>patient", "unit_rows": 3}
    run = copy_of("run", tmp_path, lambda summary: summary.update(privacy=privacy | {"releases": []}))
    text = card(run).inner_text("#privacy")
    assert "Each <b>patient at a site, with up to 3 rows there, has differential privacy with ε = 1 and" in text
    assert "ε = 1.25" in text


def test_a_scorecard_takes_one_with_no_limit_as_its_baseline(card, scorecard, tmp_path):
    free = fit(scorecard.folder / "config.yaml", {"method.budget": 1, "out": tmp_path / "free"}, progress=False)
    text = card(scorecard.folder, "--baseline", free.folder).inner_text("#cost")
    assert f"the scorecard model in free, which has {free.summary['test']['precision']:.1%} precision" in text


def test_pages_hold_no_absolute_path(card, scorecard, swept):
    assert "path: rows.csv" in card(scorecard.folder).inner_text("#repeat")
    assert "private folder" not in card(scorecard.folder).content()
    assert str(swept.folder.parents[1]) not in (swept.folder / "report.html").read_text(encoding="utf-8")


def test_the_two_files_of_a_copied_model_are_enough_for_a_card(card, scorecard, tmp_path):
    (tmp_path / "copy").mkdir()
    for name in ("model.json", "model.safetensors"):
        shutil.copy(scorecard.folder / name, tmp_path / "copy")
    page = card(tmp_path / "copy")
    assert " ".join(sections(page)) == "use limits points data inputs privacy warnings"
    assert "without summary.json" in page.inner_text("#warnings")
    assert "None" not in page.inner_text("main")
