"""The closing measurements, which become `summary.json`. Test rows are scored here and nowhere else."""

import platform
from importlib.metadata import version
from typing import Any

import numpy as np

from afed_lightning.data.dataset import SPLITS, Split
from afed_lightning.federation.server.orchestrator import Orchestrator
from afed_lightning.methods.base import measurements
from afed_lightning.methods.budget import count_selected
from afed_lightning.metrics.budgets import verdict
from afed_lightning.metrics.evaluation import evaluation
from afed_lightning.metrics.figures import figures
from afed_lightning.models.decision import Decision
from afed_lightning.runs.folder import FORMAT

_HELD_OUT: tuple[Split, ...] = ("validation", "test")
#: How far accuracy on training rows may lie above the interval on validation rows before a warning.
_OVERFIT = 0.05
_PACKAGES = ("afed-lightning", "torch", "lightning", "torchmetrics", "numpy", "pandas")


def summarise(run: Orchestrator, decision: Decision) -> dict[str, Any]:
    config, dataset, schema = run.config, run.survey, run.survey.schema
    found: dict[str, Any] = {split: _evaluate(run, decision, split) for split in _HELD_OUT}
    counts = run.server.measure(measurements.predictions, decision=measurements.in_force(decision))["counts"]
    trained = figures(counts.numpy(), schema.groups)
    judged = found["validation"] if found["validation"]["rows"] else trained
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
        "collapsed": judged["collapsed"],
        **found,
        "sites": [
            {
                "site": site,
                **dict(zip(SPLITS, counts.sum((1, 2)).tolist(), strict=True)),
                "makeup": counts[0].tolist(),
            }
            for site, counts in dataset.by_site.items()
        ],
    }
    if decision.budget is not None:
        name = "dp_ratio" if decision.kind == "ratio" else f"{config.method.fairness}_gap"
        front = _front(run, decision)
        # A model that selects nobody even with no budget is not the budget's doing.
        constant = judged["collapsed"] and not front[-1]["validation"]["collapsed"]
        outcome = verdict(found["test"], name, decision.budget, decision.kind, constant)
        limit = {"kind": decision.kind, "limit": decision.budget, "solved_on": decision.solved_on}
        summary |= {"budget": limit | outcome, "front": front}
    return summary | {
        "bytes_sent": run.server.bytes_sent,
        "dropped": run.dropped,
        "warnings": [*dataset.warnings, *run.warnings, *_warnings(run, decision, judged, trained)],
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "data_digest": dataset.digest,
    }


def _evaluate(run: Orchestrator, decision: Decision, split: Split) -> dict[str, Any]:
    server, rule = run.server, measurements.in_force(decision)
    counts = server.measure(measurements.predictions, split, decision=rule)["counts"].numpy()
    shared = server.measure_by_site(measurements.predictions, split, decision=rule)
    histogram = server.measure(measurements.scores, split)["histogram"].sum(0).numpy()
    by_site = {site: own["counts"].numpy() for site, own in shared.items()}
    return evaluation(counts, histogram, by_site, run.survey.schema.groups)


def _front(run: Orchestrator, decision: Decision) -> list[dict[str, Any]]:
    gains, groups = np.array([point["gains"] for point in decision.front]), run.survey.schema.groups
    counts = {split: count_selected(run.server, gains, split) for split in _HELD_OUT}
    return [
        {"budget": point["budget"]} | {split: figures(counts[split][number], groups) for split in _HELD_OUT}
        for number, point in enumerate(decision.front)
    ]


def _warnings(run: Orchestrator, decision: Decision, judged: dict[str, Any], trained: dict[str, Any]) -> list[str]:
    warnings = []
    if judged["collapsed"]:
        warnings.append(
            "The model has collapsed: it predicts one class for nearly everyone, so its small gap means nothing. "
            "Weaken the fairness setting, or for a rare outcome set train.class_weight or decision.share."
        )
    elif (interval := judged["intervals"]["balanced_accuracy"]) and interval[0] <= 0.5:
        warnings.append(
            f"The model cannot be told from chance on {judged['rows']:,} rows: "
            f"its balanced accuracy is {judged['balanced_accuracy']:.0%}."
        )
    if trained["accuracy"] > judged["intervals"]["accuracy"][1] + _OVERFIT:
        warnings.append(
            f"The model overfits: it is right on {trained['accuracy']:.0%} of training rows and "
            f"{judged['accuracy']:.0%} of validation rows. Try fewer train.rounds, or for a table fewer data.bins."
        )
    if failed := [drop for drop in run.dropped if drop["reason"] != "dropped out"]:
        sites = ", ".join(dict.fromkeys(drop["site"] for drop in failed))
        warnings.append(f"Left out of some rounds: {sites}. The first {failed[0]['reason']}.")
    if decision.kind == "gap" and (decision.budget or 0) >= 0.5:
        warnings.append(f"A gap of {decision.budget:g} allows almost anything. A least ratio goes in method.ratio.")
    return warnings
