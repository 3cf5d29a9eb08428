"""One trained model, whose rule is known, on new rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from afed_lightning import InputError, load
from afed_lightning.cli import main
from afed_lightning.metrics.drift import drift
from afed_lightning.reports.card import card_page
from afed_lightning.runs.monitoring import ADOPT_MODELS, EvaluationSite, columns_used, evaluate_sites
from afed_lightning.runs.resolve import resolve
from tests.runs.sites import Sites
from tests.training import train

STORED = Path(__file__).parents[1] / "fixtures/format-1"


def people(seed, rows=2000):
    """Those over 45 are hired, and so is anyone with a licence. Nothing else matters."""
    rng = np.random.default_rng(seed)
    choices = {"sex": ["f", "m"], "race": ["a", "b"], "office": ["east", "west"], "pet": ["cat", "dog", "fish"]}
    frame = pd.DataFrame({name: rng.choice(values, rows) for name, values in choices.items()})
    frame["age"], frame["savings"] = rng.integers(18, 70, rows), rng.lognormal(8, 1, rows).round()
    frame["licence"] = rng.choice(["held", "lacking"], rows, p=[0.15, 0.85])
    return frame.assign(hired=np.where((frame.age > 45) | (frame.licence == "held"), "yes", "no"))


NEW = people(1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {"method.name": "budget", "method.budget": 0.1, "data.drop": ["race"], "data.bins": 12}
    learns = {"train.rounds": 25, "train.lr": 0.05, "server.lr": 0.05, "train.batch_size": 64}
    return train(tmp_path_factory.mktemp("run"), keys, learns, data=people(0)).folder


def evaluate(run, folder, rows, *options):
    rows.to_csv(folder / "new.csv", index=False)
    return main(["evaluate", str(run), str(folder / "new.csv"), *options])


def test_the_reasons_name_the_columns_of_the_known_rule(run):
    found = load(run).predict(NEW, reasons=2)
    first, both = found.reason_1, found.reason_1 + found.reason_2
    young, licensed = NEW.age < 38, NEW.licence == "held"
    assert both[young & licensed].str.contains(r"licence = held \(\+").all()
    assert both[young].str.contains(r"age = \d\d \(-").all()
    assert first[(NEW.age > 55) & ~licensed].str.match(r"age = \d\d \(\+").all()


def test_the_inputs_that_matter_are_those_of_the_known_rule(run):
    shares = {entry["column"]: entry["share"] for entry in load(run).importance()}
    assert list(shares)[:2] == ["age", "licence"]
    assert shares["age"] + shares["licence"] > 0.8
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "column", "said"),
    [
        ({"age": NEW.age * 12}, "age", "100% of rows are 6"),
        ({"pet": NEW.pet.replace("fish", "axolotl")}, "pet", "has drifted"),
        ({"savings": NEW.savings.where(NEW.index % 4 > 0)}, "savings", "25% of rows are empty, against 0%"),
    ],
    ids=["months", "new category", "gaps"],
)
def test_an_input_that_moved_is_named_and_no_other(run, change, column, said):
    (moved,) = (entry for entry in load(run).evaluate(NEW.assign(**change))["drift"] if entry["moved"])
    assert moved["column"] == column
    assert said in moved["message"]


@pytest.mark.parametrize("rows", [5, 60, 400, 20_000])
def test_a_fresh_sample_of_the_same_population_raises_nothing(run, rows):
    for seed in range(2, 6):
        assert not any(entry["moved"] for entry in load(run).evaluate(people(seed, rows))["drift"])


def test_the_stability_index_is_as_worked_by_hand_and_chance_is_no_drift():
    index, moved = drift(np.array([5000, 5000, 0]), np.array([8000, 2000, 0]), 1)
    assert (index, moved) == (pytest.approx(0.3 * np.log(1.6) - 0.3 * np.log(0.4), abs=1e-3), True)
    index, moved = drift(np.array([5000, 5000]), np.array([21, 9]), 1)
    assert (index > 0.1, moved) == (True, False)


def test_rows_with_no_label_get_selection_rates_and_a_verdict(run):
    model = load(run)
    labelled, found = model.evaluate(NEW), model.evaluate(NEW.drop(columns="hired"))
    assert (found["accuracy"], found["dp_gap"]) == (None, labelled["dp_gap"])
    assert [limit["verdict"] for limit in found["limits"]] == ["held"]
    assert "No row has the label 'hired'" in found["warnings"][-1]


def test_an_attribute_that_the_model_never_saw_is_measured_beside_the_verdict_on_its_own_groups(run):
    found = load(run).evaluate(NEW, sensitive="race")
    rates = (load(run).predict(NEW).prediction == "yes").groupby(NEW.race).mean()
    assert {group["group"]: group["selection_rate"] for group in found["by_group"]} == pytest.approx(rates.to_dict())
    (limit,) = found["limits"]
    assert limit["value"] == load(run).evaluate(NEW)["dp_gap"]
    assert limit["message"].startswith("On the model's own groups, by sex.")


def test_rows_with_neither_label_nor_group_still_show_drift(run):
    found = load(run).evaluate(NEW.drop(columns=["hired", "sex"]).assign(age=NEW.age * 12))
    assert (found["drift"][0]["column"], found["dp_gap"], found["limits"][0]["verdict"]) == ("age", None, "unclear")
    with pytest.raises(InputError, match="no column 'sex'"):
        load(run).evaluate(NEW.drop(columns="sex"))


def test_a_miss_or_a_drift_ends_with_status_3_only_when_asked(run, tmp_path, capsys):
    both, out = ("--fail-on-miss", "--fail-on-drift"), tmp_path / "out.json"
    assert evaluate(run, tmp_path, NEW, *both) == 0
    assert "No input has drifted" in capsys.readouterr().out
    unfair = NEW.assign(sex=np.where(NEW.age > 45, "m", "f"))
    assert evaluate(run, tmp_path, unfair) == evaluate(run, tmp_path, unfair, both[1]) == 0
    assert evaluate(run, tmp_path, unfair, both[0], "--out", str(out)) == 3
    assert json.loads(out.read_text())["limits"][0]["verdict"] == "missed"
    assert evaluate(run, tmp_path, NEW.assign(age=NEW.age * 12), both[1]) == 3
    assert "'age' has drifted" in capsys.readouterr().out
    assert evaluate(run, tmp_path, NEW.drop(columns="sex"), both[0], "--data.sensitive", "race") == 2


def test_a_run_of_format_1_gets_its_verdict_but_no_drift():
    model, rows = load(STORED / "budget"), pd.read_csv(STORED / "rows.csv")
    found = model.evaluate(rows.drop(columns="hired"))
    assert ([limit["limit"] for limit in found["limits"]], found["drift"], model.importance()) == ([0.1], None, [])
    assert [group["group"] for group in model.evaluate(rows, sensitive="degree")["by_group"]] == sorted({*rows.degree})


def test_rows_that_noise_hid_in_training_are_no_drift():
    trained, new = np.array([0, 4000, 4000, 0]), np.array([100, 400, 400, 100])
    assert drift(trained, new, 1)[1]
    assert not drift(trained, new, 1, noisy_rows=10_000)[1]
    assert drift(trained, np.array([0, 0, 400, 600]), 1, noisy_rows=10_000)[1]


def test_noise_on_the_new_counts_is_no_drift():
    rng, shares = np.random.default_rng(0), np.full(40, 1 / 40)
    new = rng.multinomial(2000, shares, 300) + rng.normal(0, 40, (300, 40)).round()
    assert np.mean([drift(10_000 * shares, counts, 1)[1] for counts in new]) > 0.9
    assert np.mean([drift(10_000 * shares, counts, 1, noise=40)[1] for counts in new]) < 0.01


def test_a_private_model_names_a_large_drift_and_says_that_exact_figures_are_outside_its_guarantee(tmp_path):
    model = train(tmp_path, {"method.name": "fedavg", "privacy.epsilon": 8}, data=people(0)).model
    found = model.evaluate(NEW.assign(age=NEW.age * 12))
    assert (found["drift"][0]["column"], found["drift"][0]["moved"]) == ("age", True)
    assert model.predictor.schema.noisy_rows == pytest.approx(1400, abs=200)
    assert "outside the guarantee" in found["warnings"][-1]
    assert "ε = 8" in card_page(tmp_path)


def test_a_site_that_is_sent_the_model_as_bytes_gives_the_same_metrics(run):
    rows, config = NEW[NEW.office == "east"], resolve({"data.sensitive": "race"})
    evaluated = load(run).evaluated(config, budget=0.05)
    columns = columns_used([evaluated.predictors[0].schema], config.data, None)
    sites = Sites(site := EvaluationSite(rows, config.data, "east", columns=columns))
    sites.broadcast(ADOPT_MODELS, {"models": evaluated.stored})
    found = evaluate_sites(sites, evaluated, config)
    assert found == load(run).evaluate(rows, budget=0.05, sensitive="race")
    assert site.own_evaluation()["by_group"] == found["by_group"]


def test_a_model_trained_on_units_says_how_to_count_them_in_new_rows(run, tmp_path):
    (shutil.copytree(run, tmp_path / "run") / "config.yaml").write_text("data: {unit: person}")
    model, repeated = load(tmp_path / "run"), pd.concat([NEW[:300].rename_axis("person")] * 4)
    assert "set data.unit to 'person'" in model.evaluate(repeated)["warnings"][-1]
    found, alone = model.evaluate(repeated, unit="person"), model.evaluate(NEW[:300])
    assert found["intervals"]["dp_gap"] == pytest.approx(alone["intervals"]["dp_gap"])
