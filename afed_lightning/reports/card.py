"""The model card: one page about one run, for a reader who was not there."""

import re
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from afed_lightning.config import MethodConfig
from afed_lightning.config.layers import to_layer
from afed_lightning.data.columns.encoding import Numeric
from afed_lightning.data.columns.schema import Schema
from afed_lightning.errors import InputError
from afed_lightning.methods import registry
from afed_lightning.metrics.evaluation import is_rare
from afed_lightning.reports.charts import GROUPS, Axis, Chart, Mark, Series, State, Style
from afed_lightning.reports.evaluation import calibration_chart
from afed_lightning.reports.page import render
from afed_lightning.reports.points import terms_of
from afed_lightning.reports.summaries import (
    Recipe,
    Summary,
    gap_front,
    limited_gap,
    limits_of,
    read_summary,
    sites_of,
    split_of,
    warnings_of,
)
from afed_lightning.reports.wording import counted, decimal, in_sentence, percent, plain, whole
from afed_lightning.runs.folder import CONFIG, HISTORY, MODEL, RunFolder

if TYPE_CHECKING:
    from afed_lightning.runs.model import Model

_COPIED = "This folder holds a copy of the model without summary.json, so the card has none of its metrics."


def card_page(run: Path, intended_use: str = "", baseline: Path | None = None) -> str:
    """The card's HTML.

    Args:
        run: A run's folder, a real site's, or one that holds only a copy of the model's two files.
        intended_use: Paragraphs by the model's owner.
        baseline: A run with no fairness on the same rows, for a method that cannot tell its own cost.
    """
    folder = RunFolder(run)
    copied = (run / MODEL).exists() and not folder.finished and not (run / HISTORY).exists()
    summary = {} if copied else read_summary(run)
    record = folder.read_json(MODEL)
    schema, decision = Schema.from_json(record.get("schema", {})), record["decision"]
    summary = summary or _summary_of_copy(run, schema, decision)
    split = next((split for split in ("test", "validation") if (summary[split] or {}).get("rows")), "")
    evaluation = summary[split] if split else {}

    # At a fixed share, or for a rare outcome, accuracy hardly moves.
    by_precision = evaluation.get("precision") and (decision.get("share") or is_rare(evaluation))
    gap, metric = limited_gap(summary), "precision" if by_precision else "accuracy"
    # The method may be one that is not installed here.
    settings = registry.loaded().get(summary["method"])
    model = _loaded(run, record)
    points = model.predictor.points() if model else []
    terms = terms_of(points)
    penalised = settings is None or (settings.closes and not settings.personal and not points)
    return render(
        "card.html",
        [*_front_chart(summary, gap, metric), *calibration_chart(evaluation), *(t.chart() for t in terms if t.charted)],
        name=run.resolve().name,
        summary=summary,
        copied=copied,
        intended_use=[paragraph.strip() for paragraph in re.split(r"\n\s*\n", intended_use) if paragraph.strip()],
        split=split,
        evaluation=evaluation,
        gap=gap,
        gaps=_gaps(evaluation, gap, schema),
        metric=metric,
        closes_gap=limits_of(summary) or penalised,
        unconstrained=_unconstrained(summary, baseline) if split == "test" else None,
        baseline=registry.BASELINE,
        intercept=points[0] if points else None,
        terms=terms,
        sites=sites_of(summary),
        alone=_alone(summary),
        facts=_facts(summary, schema, settings or MethodConfig),
        inputs=_inputs(schema, model.importance() if model and schema.inputs else []),
        warnings=warnings_of(summary),
        recipe=Recipe.of(run) if (run / CONFIG).exists() else None,
    )


def _summary_of_copy(run: Path, schema: Schema, decision: dict[str, Any]) -> Summary:
    """What the model's files, and any config beside them, tell of a run."""
    keys = to_layer(run / CONFIG) if (run / CONFIG).exists() else {}
    unjudged = {"verdict": "unclear", "message": "The verdict is in the summary.json of the run that trained it."}
    return {
        **{name: getattr(schema, name) for name in ("label", "sensitive", "classes", "groups")},
        **{"method": keys.get("method.name"), "fairness": keys.get("method.fairness", "dp"), "seed": keys.get("seed")},
        **{"validation": None, "test": None, "sites": [], "warnings": [_COPIED]},
        "limits": [limit | unjudged for limit in decision.get("limits", [])],
    }


def _loaded(run: Path, record: dict[str, Any]) -> "Model | None":
    """The model, if it is not of format 1 and the folder alone gives one. Only a network imports torch."""
    if record["format"] == 1 or record.get("sites") or record.get("own_extractor"):
        return None
    if record["schema"]["pictures"] and "terms" not in record:
        return None
    from afed_lightning.runs.model import load

    return load(run)


def _gaps(evaluation: dict[str, Any], gap: str, schema: Schema) -> dict[str, float]:
    """The gap by what it is between."""
    together = {} if schema.grouping.separate else {" + ".join(schema.sensitive): evaluation}
    divisions = (evaluation.get("by_attribute") or {}) | together
    return {name: metrics[gap] for name, metrics in divisions.items() if metrics.get(gap) is not None}


def _unconstrained(summary: Summary, baseline: Path | None) -> dict[str, Any] | None:
    """The test metrics of a model with no limit, with what to call it as its `name`."""
    if baseline is None:
        loosest = summary["front"][-1]["test"] if len(summary.get("front", [])) > 1 else None
        metrics = (summary.get("rule") or {}).get("unconstrained") or loosest
        return metrics | {"name": "the same model with no limit"} if metrics and limits_of(summary) else None
    other = read_summary(baseline)
    differing = [key for key in ("label", "groups", "seed") if other[key] != summary[key]]
    # A private run's counts by site are noisy.
    if not (summary.get("privacy") or other.get("privacy")) and split_of(other) != split_of(summary):
        differing.append("sites")
    if differing:
        raise InputError(f"--baseline {baseline} was measured on other rows: the runs differ in their {differing[0]}.")
    return other["test"] and other["test"] | {"name": f"the {other['method']} model in {baseline.resolve().name}"}


def _front_chart(summary: Summary, gap: str, metric: str) -> list[Chart]:
    """The metric against the gap under each limit that the run solved for, with the saved model marked."""

    def marks(name: str, metrics: dict[str, Any] | None, state: State) -> list[Mark]:
        metrics = metrics or {}
        width = metrics.get("held_gap", metrics.get(gap))
        if width is None or metrics.get(metric) is None:
            return []
        return [Mark(width, metrics[metric], [name, f"{percent(metrics[metric])} at gap {decimal(width)}"], state)]

    # A collapsed point would stretch the scale until the rest were flat.
    sound = [point for point in gap_front(summary) if point["test"] and not point["test"].get("collapsed")]
    front = [mark for point in sound for mark in marks(f"Limit {point['budget']:g}", point["test"], "line")]
    saved = marks("This model", summary["test"], "chosen")
    if len(front) < 2 or not saved:
        return []
    exempt = ", small groups aside" if summary.get("exempt") else ""
    x = Axis(f"Test {in_sentence(gap)}{exempt}", from_zero=True, limit=summary["budget"]["limit"])
    series = [Series("every limit", Style(GROUPS[0]), front), Series("this model", Style(GROUPS[1], "D"), saved)]
    return [Chart("front", "front", "", x, Axis(f"Test {metric}", percent=True), series)]


def _alone(summary: Summary) -> dict[str, dict[str, Any]]:
    """Joint against alone, by site. A real site has only its own."""
    if "alone" in summary:
        return {summary["site"]: summary["alone"]}
    return {site["site"]: site["alone"] for site in summary["sites"] if "alone" in site}


def _facts(summary: Summary, schema: Schema, settings: type[MethodConfig]) -> dict[str, str]:
    training = [site.get("train") for site in summary["sites"]]
    sizes = {"training": None if None in training else sum(training)}
    sizes |= {split: (summary[split] or {}).get("rows") for split in ("validation", "test")}
    sites = whole(len(summary["sites"])) if summary["sites"] else ""
    sites += f", of which {len(summary['missing'])} missing" if summary.get("missing") else ""
    seed = "" if summary["seed"] is None else f"seed {summary['seed']}"
    facts = {
        "Data": "" if schema.source in ("table", "images") else schema.source,
        "Rows": ", ".join(f"{whole(rows)} {split}" for split, rows in sizes.items() if rows),
        "Sites": summary.get("site") or sites,
        "Label": f"{summary['label']}, with the values {', '.join(map(str, summary['classes']))}",
        "Groups": f"by {' + '.join(summary['sensitive'])}: {', '.join(summary['groups'])}",
        "Sees the group": _sees_group(schema, summary["warnings"]),
        "Input": f"An image, scaled to {schema.pictures.size} pixels square" if schema.pictures else "",
        "Backbone": _backbone(schema),
        "Method": ", ".join(filter(None, [summary["method"], settings.reference, seed])),
        "Training": counted(summary["rounds"], "round") if summary.get("rounds") else "",
    }
    if not schema.groups:
        del facts["Groups"], facts["Sees the group"]
    return {name: fact for name, fact in facts.items() if fact}


def _sees_group(schema: Schema, warnings: list[str]) -> str:
    if seen := [column.name for column in schema.inputs if column.name in schema.sensitive]:
        return f"Yes, it takes {' and '.join(seen)}"
    # A stored run keeps this finding only as the sentence of its warning, which earlier releases worded otherwise.
    verbs = ("is nearly a copy of", "all but copies")
    copies = [
        column.name
        for column, attribute in product(schema.inputs, schema.sensitive)
        if any(
            warning.startswith(f"{column.name!r} {verb} {attribute!r}") for warning, verb in product(warnings, verbs)
        )
    ]
    if copies:
        return f"In effect, since the group can be read from {' and '.join(copies)}"
    return "Not as a column, but other inputs may stand in for it"


def _backbone(schema: Schema) -> str:
    if not schema.backbone:
        return ""
    state = "frozen" if schema.backbone.frozen else "fine-tuned"
    return f"{plain(schema.backbone.name)}, {state}. It was pretrained on other images."


def _inputs(schema: Schema, importance: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each `column`, the `kind` that it is read as, and its `share` of importance, which is 0 if that is not known."""
    shares, inputs = {entry["column"]: entry["share"] for entry in importance}, []
    for column in schema.inputs:
        if isinstance(column, Numeric):
            kind = f"a {column.notation.type}"
        else:
            kind = f"one of {counted(len(column.categories), 'value')}"
        inputs.append({"column": column.name, "kind": kind, "share": shares.get(column.name, 0.0)})
    return sorted(inputs, key=lambda entry: -entry["share"])
