"""A run's final metrics, which become `summary.json`."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from afed_lightning.config.methods import SMALL_GROUP, LimitedConfig
from afed_lightning.data.dataset import SPLITS, Split
from afed_lightning.data.spelling import listing
from afed_lightning.diagnostics import DROPPED_OUT
from afed_lightning.fairness.advice import advise
from afed_lightning.fairness.constraints import Sample, constraints
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.loop import Run
from afed_lightning.formats import FORMAT
from afed_lightning.learners.base import Server
from afed_lightning.learners.evaluation import HELD_OUT
from afed_lightning.learners.predictor import weighted_share
from afed_lightning.metrics.confusion import ROWS, WEIGHT, ConfusionCounts
from afed_lightning.metrics.counter import Axes, Totals
from afed_lightning.metrics.evaluation import evaluate, missing_sites, overall, site_accuracies
from afed_lightning.metrics.limits import VERDICTS, Limit, only_constant
from afed_lightning.metrics.rates import COLLAPSE, disparity, fields_of
from afed_lightning.runs.counting import without_folders

#: How far accuracy on training rows may lie above the interval on validation rows before a warning.
_OVERFIT = 0.05
_PACKAGES = ("afed-lightning", "torch", "lightning", "torchmetrics", "numpy", "pandas")


def summarise(run: Run, server: Server, decision: Decision, totals: dict[Split, Totals]) -> dict[str, Any]:
    """The content of `summary.json`. `totals` may lack the training rows."""
    config, profile, schema, capacity = run.config, run.profile, run.profile.schema, decision.share
    evaluations = {split: evaluate(sums, decision.limits, f"{split} rows", capacity) for split, sums in totals.items()}
    gaps = [limit for limit in decision.limits if limit["kind"] == "gap"] or _usual_gaps(run)
    for split in HELD_OUT:
        evaluations[split] = _with_held_gap(evaluations[split], gaps, totals[split].confusion(), totals[split].axes)
    # Test rows are only reported on, so they are judged last.
    known = [evaluations[split] for split in ("validation", "train") if evaluations.get(split, {}).get("rows")]
    judged = known[0] if known else evaluations["test"]
    summary: dict[str, Any] = {
        "format": FORMAT,
        "method": config.method.name,
        "fairness": config.method.fairness,
        "seed": config.seed,
        "rounds": run.round,
        "seconds": sum(record["seconds"] for record in run.history),
        "label": schema.label,
        "sensitive": schema.sensitive,
        "classes": schema.classes,
        "groups": schema.groups,
        "exempt": [*dict.fromkeys(group for limit in gaps for group in limit["exempt"])],
        "collapsed": judged["collapsed"],
        **{split: evaluations[split] for split in HELD_OUT},
        "sites": [_site(run, site, size) for site, size in zip(profile.sites, profile.sizes.tolist(), strict=True)],
    }
    if decision.limits:
        summary["limits"] = summary["test"]["limits"] = only_constant(summary["test"]["limits"], decision.constant)
    if decision.budget is not None:
        summary |= {"budget": _budget(decision, summary), "front": _front(decision, totals, gaps)}
    if "front" in totals["test"].sums:
        summary["rule"] = _rule(totals["test"], capacity)
    summary |= server.transport.report() | server.report()
    for split, values in summary.pop("metrics", {}).items():
        summary[split]["metrics"] = values
    of_data = without_folders(profile.warnings, config.data.path, config.data.test_path)
    warnings = [*of_data, *server.warnings, *decision.notes, *missing_sites(summary)]
    if weighted := weighted_share(decision, schema):
        rows = np.sum([sums.confusion().rows for sums in totals.values()], axis=0)
        warnings.append(
            f"{weighted} It selects {rows[..., 1].sum() / rows.sum():.1%} of them. For a share of the rows, train "
            "without data.weight."
        )
    return summary | {
        "advice": advise(config, summary, run.history),
        "bytes_sent": server.bytes_sent,
        "dropped": run.dropped,
        "warnings": [*warnings, *_warnings(run, decision, judged, evaluations.get("train"))],
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "data_digest": profile.digest,
    }


def _site(run: Run, site: str, size: int) -> dict[str, Any]:
    """What a real site keeps to itself is None, as is every count of a site under privacy."""
    if (counts := run.profile.by_site.get(site)) is None:
        train = None if run.profile.noise else size
        return {"site": site, **dict.fromkeys(SPLITS), "train": train, "makeup": None}
    sizes = dict(zip(SPLITS, counts.sum((1, 2)).tolist(), strict=True))
    return {"site": site, **sizes, "makeup": counts[0].tolist()}


def _usual_gaps(run: Run) -> list[Limit]:
    """For a run that has no limit on its gap, those that it would have, so that all methods are compared alike."""
    method, profile = run.config.method, run.profile
    if not profile.schema.groups:
        return []
    settings = LimitedConfig(budget=1, fairness=method.fairness, min_rows=getattr(method, "min_rows", SMALL_GROUP))
    sample = Sample(profile.totals[:1].clip(min=0))
    return [constraint.limit for constraint in constraints(settings, profile.schema.grouping, sample)]


def _with_held_gap(
    metrics: dict[str, Any], gaps: list[Limit], confusion: ConfusionCounts, axes: Axes
) -> dict[str, Any]:
    """With `held_gap`: the widest of the gaps that these limits bound, which leave out their exempt groups."""
    if not gaps:
        return metrics
    by_attribute = axes.by_attribute(confusion)
    compared = [by_attribute.get(limit["attribute"] or "", confusion).without(limit["exempt"]) for limit in gaps]
    fields = fields_of({"held_gap": disparity(gaps[0]["figure"], compared)})
    return metrics | fields | {"intervals": metrics["intervals"] | fields["intervals"]}


def _budget(decision: Decision, summary: dict[str, Any]) -> dict[str, Any]:
    """The limit that the front varies, with its worst verdict over the attributes."""
    varied = [limit for limit in summary["limits"] if limit["kind"] == decision.kind]
    worst = max(varied, key=lambda limit: VERDICTS.index(limit["verdict"]))
    return {key: worst[key] for key in ("kind", "limit", "verdict", "message")} | {"solved_on": decision.solved_on}


def _front(decision: Decision, totals: dict[Split, Totals], gaps: list[Limit]) -> list[dict[str, Any]]:
    front = [{"budget": point["budget"]} for point in decision.front]
    for split in HELD_OUT:
        sums = totals[split]
        weights = {site: sums.at_site(site).totals[WEIGHT].sum() for site in sums.by_site}
        # A private run's front is the one point that is in force.
        for number, confusion in enumerate(sums.front() or [sums.confusion()]):
            sites = (sums.by_site[site]["correct"][number] / weight for site, weight in weights.items() if weight)
            metrics = overall(confusion, sums.axes, capacity=decision.share) | site_accuracies(sites)
            front[number][split] = _with_held_gap(metrics, gaps, confusion, sums.axes)
    return front


def _rule(test: Totals, capacity: float | None) -> dict[str, Any]:
    """The same scores at the plain threshold, and the test rows whose prediction the rule changed."""
    return {
        "unconstrained": overall(test.swapped().confusion(), test.axes, capacity=capacity),
        "changed": [
            {"group": group, "rows": round(rows.sum()), "changed": round(rows.sum() - rows.trace())}
            | ({"gained": round(rows[1, 0]), "lost": round(rows[0, 1])} if len(rows) == 2 else {})
            for group, rows in zip(test.axes.groups, test.paired()[ROWS, :-1].sum((1, 2)), strict=True)
        ],
    }


def _warnings(run: Run, decision: Decision, judged: dict[str, Any], trained: dict[str, Any] | None) -> Iterator[str]:
    intervals, chance = judged["intervals"], 1 / len(run.profile.schema.classes)
    ranks = bool(intervals["auc"]) and intervals["auc"][0] > 0.5
    ranking = f"The scores rank the rows better than chance (AUC {judged['auc']:.2f})" if ranks else ""
    if judged["collapsed"]:
        ending = ", so its small gap means nothing" if run.config.method.needs_groups() else ""
        yield f"The model has collapsed: it predicts one class for nearly everyone{ending}. {ranking}".strip(" .") + "."
    elif intervals["balanced_accuracy"] and intervals["balanced_accuracy"][0] <= chance:
        subject = f"{ranking}, but the decisions" if ranks else "The model"
        yield (
            f"{subject} cannot be told from chance on {judged['rows']:,} rows: "
            f"the balanced accuracy is {judged['balanced_accuracy']:.0%}."
        )
    unused = [
        entry["class"]
        for entry in judged.get("by_class", [])
        if entry["base_rate"] and entry["selection_rate"] < COLLAPSE * entry["base_rate"]
    ]
    if unused and not judged["collapsed"]:
        yield (
            f"The model hardly ever predicts {listing(unused)}. To count all classes alike, set train.class_weight "
            "to balanced."
        )
    if trained and intervals["accuracy"] and (trained["accuracy"] or 0) > intervals["accuracy"][1] + _OVERFIT:
        yield (
            f"The model overfits: it is right on {trained['accuracy']:.0%} of training rows and "
            f"{judged['accuracy']:.0%} of validation rows. Try fewer train.rounds, or for a table fewer data.bins."
        )
    if failed := [drop for drop in run.dropped if drop["reason"] != str(DROPPED_OUT)]:
        sites = ", ".join(dict.fromkeys(drop["site"] for drop in failed))
        yield f"Left out of some rounds: {sites}. The first {failed[0]['reason']}."
    if decision.kind == "gap" and 0.5 <= (decision.budget or 0) < 1:
        yield f"A gap of {decision.budget:g} allows almost anything. A least ratio goes in method.ratio."
