"""The charts about one model. Each function gives a list, which is empty if there is nothing to show."""

from typing import Any

from afed_lightning.reports.charts import Axis, Chart, Mark, Series, State
from afed_lightning.reports.palette import GROUPS, Style
from afed_lightning.reports.summaries import Summary, gap_front
from afed_lightning.reports.wording import GAPS, counted, decimal, percent

_MODEL, _GUIDE = Style(GROUPS[0]), Style("#888888", dash=(4, 2))


def calibration_chart(evaluation: dict[str, Any]) -> list[Chart]:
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
    series = [Series("calibrated", _GUIDE, diagonal), Series("scores", _MODEL, marks)]
    return [Chart("calibration", "calibration", "", x, y, series)] if marks else []


def front_chart(summary: Summary) -> list[Chart]:
    """Accuracy against gap under each limit that the run solved for, with the run's own rule marked."""
    gap = f"{summary['fairness']}_gap"

    def marks(name: str, figures: dict[str, Any] | None, state: State) -> list[Mark]:
        if not figures or figures.get(gap) is None:
            return []
        tip = [name, f"{percent(figures['accuracy'])} at gap {decimal(figures[gap])}"]
        return [Mark(figures[gap], figures["accuracy"], tip, state)]

    # A collapsed rule would stretch the scale until the rest were flat.
    sound = [point for point in gap_front(summary) if point["test"] and not point["test"].get("collapsed")]
    front = [mark for point in sound for mark in marks(f"Limit {point['budget']:g}", point["test"], "line")]
    own = marks("This model", summary["test"], "chosen")
    if len(front) < 2 or not own:
        return []
    x = Axis(f"Test {GAPS[summary['fairness']]}", from_zero=True, limit=summary["budget"]["limit"])
    series = [Series("every limit", _MODEL, front), Series("this model", Style(GROUPS[1], "D"), own)]
    return [Chart("front", "front", "", x, Axis("Test accuracy", percent=True), series)]
