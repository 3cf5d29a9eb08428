"""Weights, strata, comparisons, other thresholds and privacy, on scorecards, which train in a moment."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from afed_lightning import InputError, audit, fit, load
from afed_lightning.cli import evaluate as command
from afed_lightning.cli import main
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.runs.counting import COUNT_PRIVATELY, Reading
from afed_lightning.runs.monitoring import ADOPT_MODELS, COUNT_INPUTS, EvaluationSite, columns_used, evaluate_sites
from afed_lightning.runs.resolve import resolve
from tests.runs.sites import Sites

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def loans(seed, rows=3000):
    rng = np.random.default_rng(seed)
    choices = {"sex": ["f", "m"], "region": ["east", "north", "west"], "kind": ["car", "home"], "w": [1, 2, 7]}
    frame = pd.DataFrame({name: rng.choice(values, rows) for name, values in choices.items()})
    frame["income"], frame["height"] = (rng.normal(frame.sex == "m").round(2) for _ in range(2))
    frame["debt"] = rng.normal(size=rows).round(2)
    frame["repaid"] = np.where(frame.income - frame.debt + rng.normal(size=rows) > 0.5, "yes", "no")
    return frame.assign(today=np.where(frame.income > 0.5, "yes", "no"))


NEW = loans(1)
DATA = {"data.label": "repaid", "data.sensitive": "sex", "data.site": "region", "data.drop": ["w", "today"]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    NEW.to_csv(folder / "new.csv", index=False)
    for name, keys in {
        "free": {"method.budget": 1},
        "fair": {"method.budget": 0.05},
        "survey": {"method.budget": 0.05, "data.weight": "w", "data.control": "kind", "data.drop": ["today"]},
    }.items():
        fit(
            DATA,
            {"method.name": "scorecard", "wandb.mode": "disabled", "out": folder / name},
            keys,
            data=loans(0),
            progress=False,
        )
    return folder


def run(verb, runs, name, *options, rows="new.csv"):
    return main([verb, str(runs / name), str(runs / rows), *map(str, options)])


def at_sites(model, keys=(), frames=None, **asked):
    config = resolve(dict(keys))
    evaluated = model.evaluated(config, **asked)
    columns = columns_used([predictor.schema for predictor in evaluated.predictors], config.data, evaluated.column)
    frames = frames or dict(list(NEW.groupby("region")))
    sites = Sites(
        *(
            EvaluationSite(rows, config.data, site, None, None, evaluated.column, columns)
            for site, rows in frames.items()
        )
    )
    sites.broadcast(ADOPT_MODELS, {"models": evaluated.stored})
    return evaluate_sites(sites, evaluated, config), sites


def test_a_models_own_weights_and_strata_are_used_where_the_rows_have_them(runs):
    model = load(runs / "survey")
    found, rows = model.evaluate(NEW), NEW.assign(selected=model.predict(NEW).prediction == "yes")
    rows = rows.loc[rows.index.repeat(rows.w)]
    rates = rows.pivot_table("selected", "sex", "kind") @ rows.kind.value_counts(normalize=True)
    assert found["conditional_gap"] == found["limits"][0]["value"] == pytest.approx(np.ptp(rates))
    assert found["dp_gap"] == pytest.approx(np.ptp(rows.groupby("sex").selected.mean()))
    assert at_sites(model)[0] == found
    unweighted = model.evaluate(NEW.drop(columns="w"))
    assert ("effective_rows" in unweighted, "without data.weight" in unweighted["warnings"][0]) == (False, True)
    with pytest.raises(InputError, match="row 3: 'w' is '-1'"):
        model.evaluate(NEW.assign(w=NEW.w.where(NEW.index != 2, -1)))


@pytest.mark.parametrize("asked", [{"against": "today"}, {"against": "free"}, {"budget": 1, "share": 0.2}])
def test_sites_that_check_every_request_give_the_evaluation_of_the_pooled_rows(runs, asked):
    asked = asked | ({"against": str(runs / "free")} if asked.get("against") == "free" else {})
    model, keys = load(runs / "fair"), {"weight": "w", "control": "kind"}
    found, sites = at_sites(model, {"data": keys}, **asked)
    assert found == model.evaluate(NEW, **asked, **keys)
    alone = sites.parts[0].own_evaluation()
    assert all(alone[name] == pytest.approx(found["by_site"][0][name]) for name in ("rows", "dp_gap", "auc"))


def test_a_site_refuses_a_model_or_a_count_that_goes_beyond_the_job(runs):
    _, sites = at_sites(load(runs / "fair"))
    site, schema = Dispatcher(sites.parts[0]), load(runs / "fair").predictor.schema
    reading, edges = Reading(schema.outcome, schema.grouping), np.array([0.2, 0.7])
    site.admit("count_decisions", reading.arguments(edges=edges))
    for name, arguments, said in [
        ("adopt_models", {"models": load(runs / "survey").evaluated(resolve({})).stored}, "uses the column 'w'"),
        (
            "count_decisions",
            Reading(replace(schema.outcome, column="debt"), schema.grouping).arguments(edges=edges),
            "'debt'",
        ),
        ("count_inputs", {"columns": ["today"]}, "no input"),
        ("count_decisions", reading.arguments(edges=edges[::-1]), "must rise"),
        (
            "count_decisions",
            Reading(schema.outcome, schema.grouping, schema.outcome).arguments(edges=edges),
            "other decisions",
        ),
        ("compare_scores", reading.arguments(placed=np.zeros((2, 2, 2048))), "two models"),
    ]:
        with pytest.raises(BadRequest, match=said):
            site.admit(name, arguments)


def test_a_comparison_opens_with_its_verdict_and_is_written_as_json_or_a_page(runs, capsys):
    assert run("evaluate", runs, "fair", "--against", runs / "free", "--out", runs / "against.json") == 0
    first = capsys.readouterr().out.splitlines()[0]
    found, other = json.loads((runs / "against.json").read_text()), load(runs / "free").evaluate(NEW)
    against = found["against"]
    assert first == against["message"]
    assert first.startswith("The challenger is better than 'free' on dp_gap, and worse on accuracy")
    assert (against["name"], against["kind"], against["auc"]) == ("free", "run", other["auc"])
    assert against["differences"]["dp_gap"] == pytest.approx(found["dp_gap"] - other["dp_gap"])
    assert str(runs) not in json.dumps(found)
    assert run("evaluate", runs, "free", "--against", "today", "--out", runs / "against.html") == 0
    assert "is better than" in (runs / "against.html").read_text()


def test_a_column_of_decisions_may_be_written_otherwise_and_may_have_gaps(runs):
    model, rows = load(runs / "free"), NEW.assign(band=NEW.income.where(NEW.index >= 10))
    found = model.evaluate(rows, against="band", selected=">0.5")
    assert found["against"]["accuracy"] == pytest.approx((NEW.today == NEW.repaid)[10:].mean())
    assert "Left out for having no 'band': 10 rows." in found["warnings"]
    for against, said in [
        ("band", "holds scores"),
        ("kind", "Write them as the label"),
        ("runs/none", "nor is it a run"),
    ]:
        with pytest.raises(InputError, match=said):
            model.evaluate(rows, against=against)


def test_a_site_that_writes_the_label_otherwise_is_named(runs):
    respelt = NEW.repaid.where(NEW.region != "west", NEW.repaid.map({"yes": "paid", "no": "defaulted"}))
    with pytest.raises(InputError, match=r"At 'west' the label 'repaid' has .*'paid'"):
        load(runs / "free").evaluate(NEW.assign(repaid=respelt))


def test_a_model_of_another_label_is_not_compared(runs, tmp_path):
    keys = {"method.name": "scorecard", "data.positive": "no", "wandb.mode": "disabled", "out": tmp_path}
    with pytest.raises(InputError, match="cannot be compared"):
        load(runs / "free").evaluate(NEW, against=fit(DATA, keys, data=loans(0, 300), progress=False).model)


@pytest.mark.parametrize("asked", [{"share": 0.1}, {"threshold": 0.8}])
def test_another_share_or_threshold_selects_by_the_score_unless_it_would_void_a_limit(runs, asked):
    free, fair = load(runs / "free"), load(runs / "fair")
    predicted = free.predict(NEW, **asked)
    selected = predicted.prediction == "yes"
    assert predicted.score[selected].min() > predicted.score[~selected].max()
    assert selected.mean() == pytest.approx(asked.get("share") or (predicted.score > 0.8).mean(), abs=0.002)
    assert free.evaluate(NEW, **asked)["selection_rate"] == pytest.approx(selected.mean())
    for call in (fair.predict, fair.evaluate):
        with pytest.raises(InputError, match="add --budget 1"):
            call(NEW, **asked)
    assert fair.predict(NEW, budget=1, **asked).prediction.equals(predicted.prediction)


def fitted(folder, **keys):
    method = {"method.name": "scorecard", "method.budget": 0.02, "decision.share": 0.1, "wandb.mode": "disabled"}
    return fit(DATA, method, keys, {"out": folder}, progress=False)


def test_a_share_of_the_weight_is_not_passed_off_as_a_share_of_the_rows(tmp_path, capsys):
    NEW.assign(w=np.where(NEW.debt < 0, 1, 5)).to_csv(tmp_path / "new.csv", index=False)
    keys = {"data.path": tmp_path / "new.csv", "data.drop": ["today"]}
    notes = fitted(tmp_path / "top", **keys, **{"data.weight": "w"}).summary["warnings"]

    def selected(*options):
        assert run("predict", tmp_path, "top", "--out", tmp_path / "out.csv", *options) == 0
        return (pd.read_csv(tmp_path / "out.csv").prediction == "yes").sum(), capsys.readouterr().out

    rows, said = selected()
    assert rows > 450
    assert f"Selected {rows} of 3,000 rows" in said
    assert "10% is of the weight in 'w'" in said
    assert f"not of the rows. It selects {rows / 3000:.1%} of them" in " ".join(notes)
    rows, said = selected("--budget", 1, "--share", 0.1)
    assert (rows, "no limit" in said) == (pytest.approx(300, abs=5), True)
    assert run("predict", tmp_path, "top", "--out", tmp_path / "out.csv", "--share", 0.1) == 2
    assert "train again without data.weight" in capsys.readouterr().err

    model = fitted(tmp_path / "rows", **{"data.path": tmp_path / "new.csv"}).model
    with pytest.warns(UserWarning, match="its own rule is used unchanged"):
        assert (model.predict(NEW, share=0.1).prediction == "yes").mean() == pytest.approx(0.1, abs=0.015)
    assert "its own rule is used unchanged" in model.evaluate(NEW, share=0.1)["warnings"][-1]


def test_evaluating_on_the_training_file_warns_for_each_run_that_saw_it(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(runs)
    model = fitted(tmp_path / "seen", **{"data.path": "new.csv"}).model
    monkeypatch.chdir(tmp_path)
    NEW.to_csv("new.csv", index=False)
    said = "the file that 'seen' was trained on"
    assert said in model.evaluate(runs / "new.csv")["warnings"][0]
    assert said in load(runs / "free").evaluate(runs / "new.csv", against="seen")["warnings"][0]
    assert said not in str(model.evaluate("new.csv")["warnings"])


def test_principal_reasons_are_those_that_pushed_toward_the_decision(runs):
    assert run("predict", runs, "fair", "--reasons", 9, "--principal", "--out", runs / "principal.csv") == 0
    written, every = pd.read_csv(runs / "principal.csv"), load(runs / "fair").predict(runs / "new.csv", reasons=9)
    for (_, row), (_, full) in zip(written[:200].iterrows(), every.iterrows(), strict=False):
        sign = "(+" if row.prediction == "yes" else "(-"
        assert row[3:].dropna().tolist() == [text for text in full[3:] if sign in text and "0.000)" not in text]
    assert run("predict", runs, "fair", "--principal", "--out", runs / "principal.csv") == 2


def test_the_sheet_of_a_workbook_can_be_named(runs):
    with pd.ExcelWriter(runs / "book.xlsx") as book:
        NEW[:40].to_excel(book, sheet_name="March", index=False)
        NEW[:70].to_excel(book, sheet_name="April", index=False)
    for verb, out in [("predict", "april.csv"), ("evaluate", "april.json")]:
        assert run(verb, runs, "free", "--out", runs / out, rows="book.xlsx") == 2
        assert run(verb, runs, "free", "--out", runs / out, "--data.sheet", "April", rows="book.xlsx") == 0
    assert len(pd.read_csv(runs / "april.csv")) == json.loads((runs / "april.json").read_text())["rows"] == 70


def test_no_check_passes_on_one_row_on_a_constant_or_without_a_site(runs, monkeypatch, capsys):
    NEW[:1].to_csv(runs / "one.csv", index=False)
    NEW.assign(income=-9, debt=9).to_csv(runs / "poor.csv", index=False)
    assert run("evaluate", runs, "fair", "--fail-on-drift", rows="one.csv") == 2
    assert run("evaluate", runs, "fair", "--fail-on-miss", rows="poor.csv") == 3
    assert "selects nobody" in capsys.readouterr().out

    monkeypatch.setattr(Sites, "report", lambda _: {"missing": {"south": "did not answer in time"}})
    monkeypatch.setattr(command, "_evaluate", lambda model, *_: at_sites(model)[0])
    assert run("evaluate", runs, "fair", "--fail-on-drift", "--out", runs / "missing.json") == 2
    assert "south" in capsys.readouterr().err
    assert "south did not answer" in json.loads((runs / "missing.json").read_text())["warnings"][0]


@pytest.mark.parametrize(
    ("verb", "out", "said"),
    [
        ("evaluate", "fair/summary.json", "a file of the run"),
        ("evaluate", "fair/../survey/model.json", "a file of the run"),
        ("predict", "fair/history.csv", "a file of the run"),
        ("evaluate", "other.csv", "is not an evaluation"),
        ("evaluate", "other.json", "is not an evaluation"),
        ("predict", "other.csv", "is not a file of predictions"),
    ],
)
def test_out_replaces_no_file_of_another_run_or_of_another_kind(runs, capsys, verb, out, said):
    (runs / "other.csv").write_text("name,age\nAda,36\n")
    (runs / "other.json").write_text('{"name": "Ada"}')
    before = (runs / out).read_bytes()
    assert (run(verb, runs, "free", "--out", runs / out), said in capsys.readouterr().err) == (2, True)
    assert (runs / out).read_bytes() == before
    assert [run(verb, runs, "free", "--out", runs / f"fair/{verb}") for _ in range(2)] == [0, 0]


def test_a_private_evaluation_spends_its_epsilon_and_still_sees_drift(runs):
    model, rows = load(runs / "fair"), loans(2, 20_000)
    exact, found = model.evaluate(rows), model.evaluate(rows, privacy={"epsilon": 1}, against="today")
    assert sum(release["share"] for release in found["privacy"]["releases"]) == pytest.approx(1, abs=1e-4)
    assert (found["by_site"], found["auc"], any(entry["moved"] for entry in found["drift"])) == ([], None, False)
    assert found["accuracy"] == pytest.approx(exact["accuracy"], abs=0.01)
    assert np.ptp(found["intervals"]["accuracy"]) > np.ptp(exact["intervals"]["accuracy"])
    drifted = model.evaluate(rows.assign(debt=rows.debt + 1), privacy={"epsilon": 1})["drift"]
    assert [entry["column"] for entry in drifted if entry["moved"]] == ["debt"]
    for keys, said in [({"weight": "w"}, "heavy row"), ({"share": 0.1, "budget": 1}, "Use --threshold")]:
        with pytest.raises(InputError, match=said):
            model.evaluate(rows, privacy={"epsilon": 1}, **keys)


@pytest.mark.parametrize("odd", [{}, {"repaid": "maybe", "today": "0.37", "sex": "x", "income": "1,234"}])
def test_under_privacy_one_person_more_changes_each_sum_by_no_more_than_its_bound(runs, odd):
    model, config = load(runs / "fair"), resolve({"data.unit": "id", "privacy.epsilon": 1, "privacy.unit_rows": 2})
    schema, rows = model.predictor.schema, NEW[:200].assign(id=np.arange(200) // 3)
    reading = Reading(schema.outcome, schema.grouping, schema.outcome, scored=(True, False))
    asked = {COUNT_PRIVATELY: reading.arguments(), COUNT_INPUTS: {"columns": [column.name for column in schema.inputs]}}

    def sums(rows):
        site = EvaluationSite(rows, config.data, "east", None, config.privacy, "today")
        site.score([model.predictor])
        counts, inputs = (Dispatcher(site).handle(request.name, asked[request])["counts"] for request in asked)
        return counts, np.concatenate([*inputs.values()])

    person = NEW[:1].assign(id=999, **odd)
    for request, before, after in zip(asked, sums(rows), sums(pd.concat([person, rows, *[person] * 4])), strict=True):
        assert np.linalg.norm(after - before) <= 2 * request.fields["counts"].bound(asked[request]) + 1e-9
    assert (after - before).any()


def test_a_private_audit_finds_its_columns_through_the_noise_and_says_what_it_cannot_give():
    rows, keys = loans(3, 6000), {"label": "repaid", "sensitive": "sex"}
    exact, found = audit(rows, "today", **keys), audit(rows, "today", score="income", privacy={"epsilon": 1}, **keys)
    assert ([group["group"] for group in found["by_group"]], found["selected"]) == (["f", "m"], "yes")
    assert found["dp_gap"] == pytest.approx(exact["dp_gap"], abs=0.03)
    assert (found["privacy"]["epsilon"], "no AUC" in found["warnings"][-1]) == (1, True)


def test_a_run_that_names_no_method_ends_with_a_scorecards_command_that_works(runs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    NEW[:300].to_csv("rows.csv", index=False)
    (tmp_path / "mine.yaml").write_text("{train: {lr: 0.01}, data: {drop: [w, today]}}")
    words = ["--data.path", "rows.csv", "--data.label", "repaid", "--data.sensitive", "sex", "--train.rounds", "1"]
    for more in (["--train.local_steps", "1"], ["--config", "mine.yaml"]):
        assert main(["fit", *more, *words, "--wandb.mode", "disabled"]) == 0
        [line] = [line for line in capsys.readouterr().out.splitlines() if line.endswith("--method.name scorecard")]
        assert main([*shlex.split(line)[1:], "--wandb.mode", "disabled"]) == 0
        assert "--method.name scorecard" not in capsys.readouterr().out
