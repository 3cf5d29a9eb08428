"""The page of `afed audit`."""

from typing import Any

from afed_lightning.reports.model_charts import calibration_chart
from afed_lightning.reports.page import render
from afed_lightning.reports.wording import counted, decimal, percent

_FOUR_FIFTHS = 0.8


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
    return render(
        "audit.html",
        calibration_chart(evaluation),
        evaluation=evaluation,
        findings=findings(evaluation, sensitive),
        source=source,
        prediction=prediction,
        sensitive=sensitive,
        separate=separate,
        label=label,
        selected=selected,
    )


def findings(evaluation: dict[str, Any], sensitive: list[str]) -> list[list[str]]:
    """For each attribute, how it stands to the four-fifths rule, and then the groups at the two ends."""
    if classes := [own for own in evaluation.get("by_class", []) if own["dp_ratio"] is not None]:
        worst = min(classes, key=lambda own: own["dp_ratio"])
        first, *rest = _finding(" + ".join(sensitive), worst)
        return [[f"The least even class is “{worst['class']}”. {first}", *rest]]
    attributes = evaluation.get("by_attribute") or {" + ".join(sensitive): evaluation}
    return [_finding(attribute, figures) for attribute, figures in attributes.items()]


def _finding(attribute: str, figures: dict[str, Any]) -> list[str]:
    ratio, interval = figures.get("dp_ratio"), (figures.get("intervals") or {}).get("dp_ratio")
    if ratio is None:
        reason = (figures.get("undefined") or {}).get("dp_ratio", "the rows are too few")
        return [f"By {attribute}, selection rates cannot be compared: {reason}."]
    low, high = interval or (ratio, ratio)
    outcome = "meets" if ratio >= _FOUR_FIFTHS else "falls short of"
    doubt = ", though within sampling error" if low < _FOUR_FIFTHS <= high else ""
    sentences = [
        f"By {attribute}, the ratio of selection rates is {decimal(ratio)}, which {outcome} four-fifths{doubt}."
    ]
    if groups := [group for group in figures.get("by_group", []) if group.get("selection_rate") is not None]:
        ends = (end(groups, key=lambda group: group["selection_rate"]) for end in (min, max))
        least, most = (
            f"{percent(g['selection_rate'])} for {g['group']} ({counted(g.get('rows'), 'row')})" for g in ends
        )
        sentences.append(f"The share selected runs from {least} to {most}.")
    return sentences
