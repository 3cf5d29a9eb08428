"""Named limits from end to end: the ensemble, each limit's verdict, and what the user is told."""

import shlex
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from afed_lightning import InputError, load
from afed_lightning.cli.results import console, show_summary
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.learners.neural.folds import each_member, out_of_fold
from afed_lightning.learners.neural.rules import count_selected
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import resolve
from tests.training import applicants, batch_of, orchestrator, train

QUICK = {"train.rounds": 40, "train.local_steps": 1, "train.batch_size": 128, "server.lr": 0.05, "method.folds": 2}


@pytest.mark.parametrize(
    ("keys", "limits"),
    [
        ({"method.name": "budget"}, {"gap": 0.02}),
        ({"method.confidence": 0.9}, {"gap": 0.02}),
        ({"method.ratio": 0.8}, {"ratio": 0.8}),
        ({"method.site_budget": 0.1}, {"site": 0.1}),
        ({"method.budget": 0.05, "method.ratio": 0.8, "method.fairness": "eo"}, {"gap": 0.05, "ratio": 0.8}),
        ({"format": 1, "method.name": "budget", "method.budget": 0.02, "method.ratio": 0.8}, {"ratio": 0.8}),
    ],
)
def test_the_limits_in_force_are_those_named(keys, limits):
    method = resolve(keys).method
    assert (method.name, method.limits()) == ("budget", limits)
    assert (method.folds == 1 and method.slack == 0 and resolve(keys).train.sparsity == 0) == ("format" in keys)


@pytest.mark.parametrize("site_budget", [None, 0.05])
def test_counts_leave_a_site_apart_only_under_a_limit_at_each_site(site_budget):
    config = resolve({"method.budget": 0.02, "method.site_budget": site_budget})
    fields = [field for request in registry.method_of("budget").asks(config) for field in request.fields.values()]
    assert any(field.seen == "site" for field in fields) == (site_budget is not None)


def test_a_member_learns_nothing_from_its_own_fold_and_is_the_one_that_scores_it():
    run = orchestrator({"method.name": "budget", "method.folds": 3, "fabric.precision": "64-true"})
    nets, x = run.server.nets, torch.rand(6, *run.method.schema.shape).double()
    batch = batch_of([0, 1] * 3, [0, 0, 1] * 2, x, fold=torch.ones(6).long())
    run.method.loss(nets, batch, {}, {})["loss"].backward()
    for network in nets.children():
        assert [any(weight.grad.any() for weight in member.parameters()) for member in network] == [True, False, True]

    z, fold = nets.extractor(x), torch.tensor([2, 0, 2, 0, 0, 2])
    assert_close(out_of_fold(nets.label_head, z, fold), each_member(nets.label_head, z)[fold, range(6)])
    assert_close(out_of_fold(nets.label_head, z, torch.full((6,), -1)), each_member(nets.label_head, z).mean(0))


@pytest.mark.parametrize(("logits", "share"), [((1, 1, -5), 0), ((-1, -1, 5), 1)])
def test_counts_follow_the_mean_of_members_that_disagree(logits, share):
    run = orchestrator({"method.name": "budget", "method.folds": 3})
    for member, logit in zip(run.server.nets.label_head, logits, strict=True):
        *_, weight, bias = member.parameters()
        weight.data.zero_()
        bias.data.fill_(logit)
    run.server.start()
    plain = np.tile([-1.0, 1.0], (1, 1, 2, 1))

    alone, together = (count_selected(run.server, plain, "train", members=members) for members in (1, 3))
    assert alone[..., 1].sum() / alone.sum() == pytest.approx((2 - share) / 3, abs=0.03)
    assert together[..., 1].sum() / together.sum() == pytest.approx(share, abs=0.03)
    assert together.min() >= 0


def with_age(rows, seed=0):
    rng = np.random.default_rng(seed)
    old = rng.random(len(rows)) < 0.4
    hired = rows.hired.where(~old | (rng.random(len(rows)) < 0.6), "no")
    return rows.assign(age=np.where(old, "old", "young"), years=(3 * old + rng.normal(size=len(rows))), hired=hired)


def test_each_of_several_limits_has_its_verdict_and_holds_on_new_rows(tmp_path, capsys):
    keys = {"data.sensitive": ["sex", "age"], "data.separate": True, "method.budget": 0.1, "method.ratio": 0.9}
    result = train(tmp_path, QUICK, keys, data=with_age(applicants((3000, 2000))))
    named = [(limit["kind"], limit["attribute"]) for limit in result.summary["limits"]]
    assert named == [("gap", "sex"), ("gap", "age"), ("ratio", "sex"), ("ratio", "age")]
    assert result.summary["budget"]["solved_on"] == ["train"]
    assert result.summary["rule"]["unconstrained"]["dp_gap"] > 0.2
    show_summary(console(), result.summary)
    said = capsys.readouterr().out
    assert all(words in said for words in ("age old", "dp_gap by sex", "ratio of 0.9 by age"))
    found = result.model.evaluate(with_age(applicants((8000,), seed=1), seed=1))
    assert all(own["dp_gap"] < 0.1 and own["dp_ratio"] > 0.8 for own in found["by_attribute"].values())
    assert found["accuracy"] > 0.7


def opposed(sizes, seed=0):
    """Each office in turn favours the other sex."""
    rows = applicants(sizes, seed=seed)
    return rows.assign(sex=rows.sex.where(rows.office == "office0", rows.sex.map({"f": "m", "m": "f"})))


@pytest.mark.parametrize("method", [{"site_budget": 0.05}, {"name": "local", "budget": 0.05}], ids=str)
def test_a_limit_holds_at_sites_that_favour_opposite_groups(tmp_path, method):
    rate = {"train.lr": 0.05} if "name" in method else {}
    result = train(tmp_path, QUICK, rate, {"method": method}, data=opposed((3000, 3000)))
    assert [limit["kind"] for limit in result.summary["limits"]] == ["site"]
    new = opposed((4000, 4000), seed=1)
    for office, rows in new.groupby("office"):
        found = load(result.folder, site=office).evaluate(rows)
        assert found["dp_gap"] < 0.1 < 0.25 < np.ptp(rows.groupby("sex").hired.agg(lambda own: (own == "yes").mean()))
        assert found["accuracy"] > 0.75


def test_mistyped_groups_are_named_and_left_out_and_the_advised_merge_takes_them_in(tmp_path):
    rows = applicants((1500, 1000))
    rows.loc[:3, ["sex", "hired"]] = [["fm", "yes"], ["fm", "yes"], ["mm", "no"], ["mm", "no"]]
    keys = QUICK | {"method.budget": 0.05, "data.min_count": 1, "data.test": 0, "data.validation": 0.3}
    summary = train(tmp_path / "first", keys, data=rows).summary
    assert summary["validation"]["accuracy"] > 0.75
    assert sorted(summary["limits"][0]["exempt"]) == ["fm", "mm"]
    (note,) = (warning for warning in summary["warnings"] if "--data.groups" in warning)
    merge = shlex.split(note.partition("--data.groups")[2])[0]
    merged = train(tmp_path / "merged", keys, {"data.groups": merge, "train.rounds": 1}, data=rows).summary
    assert (len(merged["groups"]), merged["limits"][0]["exempt"]) == (2, [])


def test_too_few_rows_for_a_confidence_are_said_with_the_number_that_it_would_take(tmp_path):
    summary = train(tmp_path, QUICK, {"method.confidence": 0.95, "train.rounds": 20}).summary
    (note,) = (warning for warning in summary["warnings"] if "too few to hold the budget of 0.02" in warning)
    needed = int(note.partition("about ")[2].split()[0].replace(",", ""))
    assert needed == pytest.approx(4 * 0.25 * (1.96 / 0.018) ** 2, rel=0.25)


def test_a_share_a_limit_and_row_weights_hold_together(tmp_path):
    # Skilled women are undersampled, so the weights open a gap that the rows do not have.
    rows = applicants((1500, 1500), favour=0)
    rows = rows.assign(people=np.where((rows.sex == "f") & (rows.skill > 0.5), 4, 1))
    keys = {"data.weight": "people", "decision.share": 0.2, "method.budget": 0.02}
    result = train(tmp_path, QUICK, keys, {"method.folds": 1, "method.solve_on": "all", "data.test": 0}, data=rows)
    for budget in (0.02, 0.01):
        selected = result.model.predict(rows, budget=budget).prediction == "yes"
        women, men = (np.average(selected, weights=rows.people * (rows.sex == sex)) for sex in "fm")
        assert np.average(selected, weights=rows.people) == pytest.approx(0.2, abs=0.002)
        assert abs(women - men) <= budget + 1e-6
        assert np.ptp(selected.groupby(rows.sex).mean()) > 0.05


@pytest.mark.parametrize(
    ("shape", "refusal"),
    [((3, 1, 2, 2), None), ((3, 5, 2, 2), "differ by site"), ((3, 1, 2, 2, 2), "axes"), ((0, 1, 2, 2), "between 1")],
)
def test_a_real_site_sums_only_rules_that_are_the_same_at_every_site(shape, refusal):
    run = orchestrator({"method.name": "budget"})
    count_selected(run.server, np.ones((1, 1, 2, 2)), "train")
    with pytest.raises(BadRequest, match=refusal) if refusal else nullcontext():
        admitted = Dispatcher(run.site).admit("selected_by_rules", {"split": "train", "gains": np.ones(shape)})
        assert admitted.shapes == {"selected": (3, 2, 3), "rows": (3, 2)}


def test_intervals_count_units_and_not_their_rows(tmp_path):
    people = applicants((200, 200)).assign(person=range(400))
    rows = people.loc[people.index.repeat(9)]
    keys = {"method.name": "fedavg", "train.lr": 0.05, "train.rounds": 12, "data.test": 0.5}
    by_unit, by_row = (
        np.ptp(
            train(tmp_path / name, keys, own, data=rows).summary["test"]["by_group"][0]["intervals"]["selection_rate"]
        )
        for name, own in [("unit", {"data.unit": "person"}), ("row", {"data.drop": "person"})]
    )
    assert by_unit / by_row == pytest.approx(3, rel=0.2)


def test_a_confidence_with_no_limit_is_refused():
    with pytest.raises(InputError, match="needs a limit"):
        resolve({"method.name": "local", "method.confidence": 0.9})
