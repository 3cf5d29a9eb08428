"""The closing measurements, which become `summary.json`. Test rows are scored here and nowhere else."""

import platform
from importlib.metadata import version
from typing import Any

import numpy as np

from afed_lightning.data.dataset import SPLITS, Split
from afed_lightning.data.spelling import listing
from afed_lightning.diagnostics import DROPPED_OUT
from afed_lightning.fairness.advice import advise
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.loop import Run
from afed_lightning.formats import FORMAT
from afed_lightning.learners.base import Server
from afed_lightning.learners.evaluation import Counted
from afed_lightning.metrics.confusion import ConfusionCounts
from afed_lightning.metrics.evaluation import evaluation, overall
from afed_lightning.metrics.limits import VERDICTS, only_constant
from afed_lightning.metrics.rates import COLLAPSE

_HELD_OUT: tuple[Split, ...] = ("validation", "test")
#: How far accuracy on training rows may lie above the interval on validation rows before a warning.
_OVERFIT = 0.05
_PACKAGES = ("afed-lightning", "torch", "lightning", "torchmetrics", "numpy", "pandas")


def summarise(run: Run, server: Server, decision: Decision) -> dict[str, Any]:
    config, profile, schema = run.config, run.profile, run.profile.schema
    counted = server.evaluate(decision)
    found = {split: _evaluate(run, decision, counted[split], split) for split in counted}
    judged = next(
        (found[split] for split in ("validation", "train") if found.get(split, {}).get("rows")), found["test"]
    )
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
        **{split: found[split] for split in _HELD_OUT},
        "sites": [_site(run, site, size) for site, size in zip(profile.sites, profile.sizes.tolist(), strict=True)],
    }
    if decision.limits:
        summary["limits"] = summary["test"]["limits"] = only_constant(found["test"]["limits"], decision.constant)
    if decision.budget is not None:
        summary |= {"budget": _budget(decision, summary), "front": _front(run, decision, counted)}
    if (changes := counted["test"].changes) is not None:
        summary["rule"] = _rule(run, changes, counted["test"].unit_size)
    summary |= server.transport.report() | server.report()
    warnings = [
        *profile.warnings,
        *server.warnings,
        *decision.notes,
        *_warnings(run, decision, judged, found.get("train")),
    ]
    return summary | {
        "advice": advise(config.method, summary, run.history),
        "bytes_sent": server.bytes_sent,
        "dropped": run.dropped,
        "warnings": warnings,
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


def _evaluate(run: Run, decision: Decision, own: Counted, split: Split) -> dict[str, Any]:
    return evaluation(
        own.counts,
        own.histogram,
        own.by_site,
        run.profile.schema.grouping,
        classes=run.profile.schema.classes,
        limits=decision.limits,
        rows=f"{split} rows",
        unit_size=own.unit_size,
        noise=own.noise,
    )


def _budget(decision: Decision, summary: dict[str, Any]) -> dict[str, Any]:
    """The limit that the front varies, with its worst verdict over the attributes."""
    own = [limit for limit in summary["limits"] if limit["kind"] == decision.kind]
    worst = max(own, key=lambda limit: VERDICTS.index(limit["verdict"]))
    return {key: worst[key] for key in ("kind", "limit", "verdict", "message")} | {"solved_on": decision.solved_on}


def _front(run: Run, decision: Decision, counted: dict[Split, Counted]) -> list[dict[str, Any]]:
    grouping = run.profile.schema.grouping

    def figures(own: Counted, number: int) -> dict[str, Any]:
        counts = own.counts if own.front is None else own.front[number]
        return overall(ConfusionCounts.of(counts, grouping.names, own.unit_size, own.noise), grouping)

    return [
        {"budget": point["budget"]} | {split: figures(counted[split], number) for split in _HELD_OUT}
        for number, point in enumerate(decision.front)
    ]


def _rule(run: Run, changes: np.ndarray, unit_size: np.ndarray | float) -> dict[str, Any]:
    """The same scores at the plain threshold, and the test rows whose prediction the rule changed."""
    grouping = run.profile.schema.grouping
    return {
        "unconstrained": overall(ConfusionCounts.of(changes.sum(2), grouping.names, unit_size), grouping),
        "changed": [
            {"group": group, "rows": int(own.sum()), "changed": int(own.sum() - own.trace())}
            | ({"gained": int(own[1, 0]), "lost": int(own[0, 1])} if len(own) == 2 else {})
            for group, own in zip(grouping.names, changes[:-1].sum(1), strict=True)
        ],
    }


def _seldom_predicted(of_class: dict[str, Any]) -> bool:
    return (
        of_class["positives"] > 0 and of_class["selection_rate"] * of_class["rows"] < COLLAPSE * of_class["positives"]
    )


def _warnings(run: Run, decision: Decision, judged: dict[str, Any], trained: dict[str, Any] | None) -> list[str]:
    warnings = []
    if judged["collapsed"] and not run.config.method.needs_groups():
        warnings.append(
            "The model has collapsed: it predicts one class for nearly everyone. Try more train.rounds or another "
            "train.lr, or for a rare outcome set train.class_weight to balanced."
        )
    elif judged["collapsed"]:
        warnings.append(
            "The model has collapsed: it predicts one class for nearly everyone, so its small gap means nothing. "
            "Weaken the fairness setting, or for a rare outcome set train.class_weight or decision.share."
        )
    elif (interval := judged["intervals"]["balanced_accuracy"]) and interval[0] <= 1 / len(run.profile.schema.classes):
        warnings.append(
            f"The model cannot be told from chance on {judged['rows']:,} rows: "
            f"its balanced accuracy is {judged['balanced_accuracy']:.0%}."
        )
    unused = [own["class"] for own in judged.get("by_class", []) if _seldom_predicted(own)]
    if unused and not judged["collapsed"]:
        warnings.append(
            f"The model hardly ever predicts {listing(unused)}. To count all classes alike, set train.class_weight "
            "to balanced."
        )
    if trained and trained["rows"] and trained["accuracy"] > judged["intervals"]["accuracy"][1] + _OVERFIT:
        warnings.append(
            f"The model overfits: it is right on {trained['accuracy']:.0%} of training rows and "
            f"{judged['accuracy']:.0%} of validation rows. Try fewer train.rounds, or for a table fewer data.bins."
        )
    if failed := [drop for drop in run.dropped if drop["reason"] != str(DROPPED_OUT)]:
        sites = ", ".join(dict.fromkeys(drop["site"] for drop in failed))
        warnings.append(f"Left out of some rounds: {sites}. The first {failed[0]['reason']}.")
    if decision.kind == "gap" and (decision.budget or 0) >= 0.5:
        warnings.append(f"A gap of {decision.budget:g} allows almost anything. A least ratio goes in method.ratio.")
    return warnings
