"""The pages about one evaluation: those of `afed audit`, `afed evaluate` and `afed validate`."""

from typing import Any

from afed_lightning.reports.charts import GROUPS, Axis, Chart, Mark, Series, Style
from afed_lightning.reports.page import render
from afed_lightning.reports.summaries import warnings_of
from afed_lightning.reports.wording import counted, decimal, percent, without_folders

_FOUR_FIFTHS = 0.8


def evaluation_page(evaluation: dict[str, Any], *, title: str, sensitive: list[str], separate: bool = False) -> str:
    """HTML for a saved model's evaluation, with its limits, its drift and any model that it was set `against`.

    Args:
        evaluation: What `Model.evaluate` returns.
        title: Which model, on which rows.
        sensitive: The columns that give the groups.
        separate: Whether each of them has gaps of its own.
    """
    return _page(evaluation, "Evaluation", title, sensitive, separate)


def validation_page(validation: dict[str, Any]) -> str:
    """HTML for the content of `validation.json`."""
    folds = counted(len(validation["folds"]), "site" if validation["by"] == "site" else "fold")
    facts = [f"{folds}, each left out in turn", f"seed {validation['seed']}"]
    title = f"{validation['method']} for {validation['label']}"
    return _page(validation, "Cross-validation", title, validation["sensitive"], validation.get("separate"), facts)


def audit_page(
    evaluation: dict[str, Any],
    *,
    source: str,
    prediction: str,
    sensitive: list[str],
    separate: bool = False,
    label: str | None = None,
    selected: str | None = None,
) -> str:
    """HTML for an evaluation of the column `prediction` of `source`, in which the value `selected` is positive."""
    facts = [f"against {label}" if label else "no label", selected and f"“{selected}” counts as selected"]
    title = f"{prediction} in {source}"
    return _page(evaluation, "Audit", title, sensitive, separate, facts, findings(evaluation, sensitive))


def findings(evaluation: dict[str, Any], sensitive: list[str]) -> list[list[str]]:
    """For each attribute, how it stands to the four-fifths rule, and then the groups at the two ends."""
    if classes := [entry for entry in evaluation.get("by_class", []) if entry["dp_ratio"] is not None]:
        worst = min(classes, key=lambda entry: entry["dp_ratio"])
        first, *rest = _finding(" + ".join(sensitive), worst)
        return [[f"The least even class is “{worst['class']}”. {first}", *rest]]
    attributes = evaluation.get("by_attribute") or {" + ".join(sensitive): evaluation}
    return [_finding(attribute, metrics) for attribute, metrics in attributes.items()]


def calibration_chart(evaluation: dict[str, Any]) -> list[Chart]:
    """The share of positives against the mean score, or no chart if the evaluation has no scores."""
    marks = [
        Mark(
            tenth["score"],
            tenth["observed"],
            [
                f"Mean score {decimal(tenth['score'])}",
                f"{percent(tenth['observed'])} of {counted(tenth['rows'], 'row')}",
            ],
        )
        for tenth in evaluation.get("calibration") or []
        if tenth["observed"] is not None
    ]
    diagonal = [Mark(end, end, ["A score that is the true chance"], "line") for end in (0, 1)]
    observed = "Share that is right" if "by_class" in evaluation else "Share of positives"
    x, y = Axis("Mean score", from_zero=True), Axis(observed, percent=True, from_zero=True)
    series = [Series("calibrated", Style("#888888", dash=(4, 2)), diagonal), Series("scores", Style(GROUPS[0]), marks)]
    return [Chart("calibration", "calibration", "", x, y, series)] if marks else []


def _page(
    evaluation: dict[str, Any],
    kind: str,
    title: str,
    sensitive: list[str],
    separate: bool | None,
    facts: list[Any] | None = None,
    findings: list[list[str]] | None = None,
) -> str:
    facts = [counted(evaluation.get("rows"), "row"), sensitive and f"by {' + '.join(sensitive)}", *(facts or [])]
    return render(
        "evaluation.html",
        calibration_chart(evaluation),
        evaluation=evaluation,
        page_kind=kind,
        page_title=without_folders(title),
        facts=list(filter(None, facts)),
        findings=findings,
        sensitive=sensitive,
        separate=separate,
        warnings=warnings_of(evaluation),
    )


def _finding(attribute: str, metrics: dict[str, Any]) -> list[str]:
    ratio, interval = metrics.get("dp_ratio"), (metrics.get("intervals") or {}).get("dp_ratio")
    if ratio is None:
        reason = (metrics.get("undefined") or {}).get("dp_ratio", "the rows are too few")
        return [f"By {attribute}, selection rates cannot be compared: {reason}."]
    if metrics.get("selection_rate") == 1:
        return [f"By {attribute}, selection rates cannot be compared: every row is selected."]
    low, high = interval or (ratio, ratio)
    outcome = "meets" if ratio >= _FOUR_FIFTHS else "falls short of"
    doubt = ", though within sampling error" if low < _FOUR_FIFTHS <= high else ""
    sentences = [
        f"By {attribute}, the ratio of selection rates is {decimal(ratio)}, which {outcome} four-fifths{doubt}."
    ]
    if groups := [group for group in metrics.get("by_group", []) if group.get("selection_rate") is not None]:
        ends = (end(groups, key=lambda group: group["selection_rate"]) for end in (min, max))
        least, most = (
            f"{percent(g['selection_rate'])} for {g['group']} ({counted(g.get('rows'), 'row')})" for g in ends
        )
        sentences.append(f"The share selected runs from {least} to {most}.")
    return sentences
