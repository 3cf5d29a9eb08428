import json
import re

import pytest

from afed_lightning.cli import main
from afed_lightning.runs.folder import RunFolder
from tests.reports.stored import FIXTURES, copy_of
from tests.sweeps.samples import AWKWARD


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
        == "use limits cost rule figures groups sites calibration data inputs privacy warnings repeat"
    )
    assert "On 36 test rows it has 69.4% accuracy and a demographic parity gap of 0.238 by sex." in page.inner_text(
        ".answer"
    )
    assert page.inner_text(".verdict") == "unclear"
    assert f"has {summary['front'][-1]['test']['accuracy']:.1%} accuracy" in page.inner_text("#cost")
    assert page.locator("#calibration .mark").count() == len(summary["test"]["calibration"])
    assert "126 training, 18 validation, 36 test" in page.inner_text("#data")
    assert "not known for this run" in page.inner_text("#inputs")


def test_the_card_gives_the_scores_that_the_rule_selects_in_each_group(card, tmp_path):
    run = copy_of("budget", tmp_path)
    model = json.loads((run / "model.json").read_text())
    model["decision"]["front"] = [{"budget": 0.1, "gains": [[-0.5, 1.5], [-2.1, -0.1]]}]
    (run / "model.json").write_text(json.dumps(model))
    assert card(run).locator("#rule td").all_inner_texts() == ["above 0.25", "none"]


def test_a_picture_models_card_says_what_it_sees(card):
    assert "A picture, scaled to" in card(FIXTURES / "pictures").inner_text("#data")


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
