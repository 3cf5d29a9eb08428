"""The model card: one page about one run, for a reader who was not there."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from afed_lightning.config import MethodConfig
from afed_lightning.data.columns.encoding import Input, Numeric
from afed_lightning.data.columns.schema import Schema
from afed_lightning.errors import InputError
from afed_lightning.methods import registry
from afed_lightning.metrics.limits import point_within
from afed_lightning.reports.details import Site, sites_of
from afed_lightning.reports.model_charts import calibration_chart, front_chart
from afed_lightning.reports.page import render
from afed_lightning.reports.study import Recipe
from afed_lightning.reports.summaries import Summary, limits_of, read_summary, warnings_of
from afed_lightning.reports.wording import accuracy_against, counted, whole
from afed_lightning.runs.folder import CONFIG, MODEL, RunFolder


@dataclass(frozen=True)
class InputColumn:
    column: str
    #: How it is read, in words.
    kind: str
    #: How much it matters; 0 if that is not known.
    share: float


@dataclass(frozen=True)
class Card:
    name: str
    summary: Summary
    #: Paragraphs by the model's owner.
    intended_use: list[str]
    #: The held-out rows that the figures are from, and those figures; empty if there were none.
    split: str
    evaluation: dict[str, Any]
    #: The gap that the run closes or shows, by what it is between.
    gaps: dict[str, float]
    closes_gap: bool
    #: The test figures of a model with no limit, and what to call it.
    unconstrained: dict[str, Any] | None
    unconstrained_name: str
    #: Under a rule, the scores that it selects in each group; and the threshold that it takes the place of.
    selected_scores: dict[str, str]
    threshold: float
    sites: list[Site]
    facts: dict[str, str]
    inputs: list[InputColumn]
    warnings: list[str]
    recipe: Recipe | None

    @property
    def cost(self) -> str:
        return accuracy_against(self.evaluation["accuracy"], (self.unconstrained or {})["accuracy"])


def card_page(run: Path, intended_use: str = "", baseline: Path | None = None) -> str:
    """`baseline` is a run with no fairness on the same rows, for a method that cannot tell its own cost."""
    card = _read_card(run, intended_use, baseline)
    charts = [*front_chart(card.summary), *calibration_chart(card.evaluation)]
    return render("card.html", charts, card=card, baseline=registry.BASELINE)


def _read_card(run: Path, intended_use: str, baseline: Path | None) -> Card:
    summary, model = read_summary(run), RunFolder(run).read_json(MODEL)
    schema, name = Schema.from_json(model.get("schema", {})), run.resolve().name
    split = next((split for split in ("test", "validation") if (summary[split] or {}).get("rows")), "")
    # The method may be one that is not installed here.
    settings = registry.loaded().get(summary["method"])
    unconstrained, unconstrained_name = _unconstrained(summary, baseline) if split == "test" else (None, "")
    return Card(
        name=name,
        summary=summary,
        intended_use=[paragraph.strip() for paragraph in re.split(r"\n\s*\n", intended_use) if paragraph.strip()],
        split=split,
        evaluation=summary[split] if split else {},
        gaps=_gaps(summary[split] if split else {}, f"{summary['fairness']}_gap", schema),
        closes_gap=settings is None or bool(limits_of(summary) or (settings.closes and not settings.personal)),
        unconstrained=unconstrained,
        unconstrained_name=unconstrained_name,
        selected_scores=_selected_scores(model["decision"], schema.groups, len(schema.classes)),
        threshold=model["decision"]["threshold"],
        sites=sites_of(summary),
        facts=_facts(summary, schema, settings or MethodConfig),
        inputs=_inputs(schema, _importance(run, model) if schema.inputs else {}),
        warnings=warnings_of(summary),
        recipe=Recipe.of(name, "fit", run / CONFIG) if (run / CONFIG).exists() else None,
    )


def _gaps(evaluation: dict[str, Any], gap: str, schema: Schema) -> dict[str, float]:
    together = {} if schema.grouping.separate else {" + ".join(schema.sensitive): evaluation}
    divisions = (evaluation.get("by_attribute") or {}) | together
    return {name: figures[gap] for name, figures in divisions.items() if figures.get(gap) is not None}


def _unconstrained(summary: Summary, baseline: Path | None) -> tuple[dict[str, Any] | None, str]:
    if baseline is None:
        loosest = summary["front"][-1]["test"] if len(summary.get("front", [])) > 1 else None
        return (summary.get("rule") or {}).get("unconstrained") or loosest, "the same model with no limit"
    other = read_summary(baseline)
    # A private run's counts by site are noisy.
    counts = [] if summary.get("privacy") or other.get("privacy") else ["sites"]
    if differing := [key for key in ("label", "groups", "seed", *counts) if other[key] != summary[key]]:
        raise InputError(f"--baseline {baseline} was measured on other rows: the runs differ in their {differing[0]}.")
    return other["test"], f"the {other['method']} model in {baseline.resolve().name}"


def _selected_scores(decision: dict[str, Any], groups: list[str], classes: int) -> dict[str, str]:
    """For a row whose inferred group is beyond doubt."""
    if decision["budget"] is None or classes > 2:
        return {}
    point = point_within(decision["front"], decision["budget"], decision["kind"]) or decision["front"][0]
    by_group = np.reshape(point["gains"], (-1, len(groups), 2)).swapaxes(0, 1).tolist()
    ends = [[_scores_that_gain(*end(rules, key=sum)) for end in (max, min)] for rules in by_group]
    return {
        group: lax if lax == strict else f"{lax} at the laxest site, {strict} at the strictest"
        for group, (lax, strict) in zip(groups, ends, strict=True)
    }


def _scores_that_gain(negative: float, positive: float) -> str:
    """The scores p at which p·positive + (1 − p)·negative > 0."""
    if (negative > 0) == (positive > 0):
        return "any" if positive > 0 else "none"
    return f"{'above' if positive > 0 else 'below'} {negative / (negative - positive):.2f}"


def _facts(summary: Summary, schema: Schema, settings: type[MethodConfig]) -> dict[str, str]:
    training = [site.get("train") for site in summary["sites"]]
    sizes = {"training": None if None in training else sum(training)}
    sizes |= {split: (summary[split] or {}).get("rows") for split in ("validation", "test")}
    seen = " and ".join(column.name for column in schema.inputs if column.name in schema.sensitive)
    facts = {
        "Data": "" if schema.source in ("table", "images") else schema.source,
        "Rows": ", ".join(f"{whole(rows)} {split}" for split, rows in sizes.items() if rows),
        "Sites": summary.get("site") or (whole(len(summary["sites"])) if summary["sites"] else ""),
        "Label": f"{summary['label']}, with the values {', '.join(map(str, summary['classes']))}",
        "Groups": f"by {' + '.join(summary['sensitive'])}: {', '.join(summary['groups'])}",
        "Sees the group": f"Yes, it takes {seen}" if seen else "No, but other inputs may stand in for it",
        "Input": f"A picture, scaled to {schema.pictures.size} pixels square" if schema.pictures else "",
        "Backbone": _backbone(schema),
        "Method": ", ".join(filter(None, [summary["method"], settings.reference, f"seed {summary['seed']}"])),
        "Training": counted(summary["rounds"], "round") if summary.get("rounds") else "",
    }
    if not schema.groups:
        del facts["Groups"], facts["Sees the group"]
    return {name: fact for name, fact in facts.items() if fact}


def _backbone(schema: Schema) -> str:
    if not (backbone := schema.backbone):
        return ""
    return f"{backbone.name}, {'frozen' if backbone.frozen else 'fine-tuned'}. It was pretrained on other pictures."


def _importance(run: Path, model: dict[str, Any]) -> dict[str, float]:
    """Empty for format 1, and unless the folder alone gives one model. Only then is torch imported."""
    if model["format"] == 1 or model.get("sites") or model.get("own_extractor") or model["schema"]["pictures"]:
        return {}
    from afed_lightning.runs.model import load

    return {entry["column"]: entry["share"] for entry in load(run).importance()}


def _inputs(schema: Schema, shares: dict[str, float]) -> list[InputColumn]:
    inputs = [InputColumn(column.name, _kind(column), shares.get(column.name, 0.0)) for column in schema.inputs]
    return sorted(inputs, key=lambda column: -column.share)


def _kind(column: Input) -> str:
    if isinstance(column, Numeric):
        return f"a {column.notation.type}"
    return f"one of {counted(len(column.categories), 'value')}"
