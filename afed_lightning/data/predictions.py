"""Reading the decisions and scores that someone else's model gave."""

import re
from dataclasses import replace

import numpy as np

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.cells.numbers import percentages, read_numbers
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import unreadable
from afed_lightning.data.columns.label import MISSING, Label, Role, infer_label
from afed_lightning.data.spelling import listing, value_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError

PREDICTION = Role("prediction", "--selected", "--selected", "no gap to measure")
_PERCENTAGE = re.compile(r"\s*([<>≤≥]=?)\s*(\d+\.?\d*)\s*%\s*")


def infer_decisions(context: SchemaContext, column: str, selected: str | list[str] | None) -> Label:
    """How a column of decisions is written. `selected` names those that select, as `data.positive` does for a label.

    A bound such as `>=50%` or `>=0.5` takes the cell `10%` as 0.1, as a score is read. One of 1 or more takes it as 10.
    """
    percentage = _PERCENTAGE.fullmatch(selected) if isinstance(selected, str) else None
    positive = f"{percentage[1]}{float(percentage[2]) / 100:.10g}" if percentage else selected
    data = replace(context.data, label=column, positive=positive)
    decisions = infer_label(replace(context, data=data), many=True, role=PREDICTION)
    if decisions.comparison and decisions.notation and (percentage or abs(decisions.comparison[1]) < 1):
        return replace(decisions, notation=replace(decisions.notation, percent=0.01))
    return decisions


def refuse_scores(column: Column) -> None:
    readings = read_numbers(column)
    fractions = np.flatnonzero(np.fmin(readings.first, readings.second) % 1 > 0)
    if len(fractions) > 2:
        raise InputError(
            f"{column.name!r} holds scores, such as {listing(column.text.take(fractions[:2]).to_pylist())}, not "
            "decisions. Say which scores are selected, as in --selected '>=0.5'. An audit also takes it as --score."
        )


def read_decisions(column: Column, decisions: Label, label: Label | None) -> np.ndarray:
    """Each row's class, or `MISSING`.

    Args:
        column: The cells.
        decisions: How they are written. If that is as the label is, a class's name also stands for that class.
        label: The rows' label, if they have one.
    """
    strict = not column.table.isolated
    if label is None or replace(label, column=decisions.column) != decisions:
        return (decisions if strict or decisions.others != "refused" else replace(decisions, others="missing")).read(
            column
        )
    keys = [[*spellings, value_key(str(name))] for spellings, name in zip(label.keys, label.classes, strict=True)]
    decided = replace(label, keys=keys, others="missing").read(column)
    filled = column.lookup(lambda key: key not in ("", "na")) > 0
    odd = filled & (decided == MISSING)
    if label.comparison and set(column.keys) - {""} == {"0", "1"} and np.ptp(decided[filled]) == 0:
        # These are flags, not numbers on the label's scale.
        odd = filled
    # Under differential privacy one odd row may not end the job, since that would show that it is there.
    if strict and odd.any():
        refuse_scores(column)
        values = listing(column.spellings(odd))
        raise InputError(
            f"The predictions in {column.name!r} have {values}, but the label {label.column!r} has "
            f"{listing(label.classes)}. The first is at {column.table.locate(odd.argmax())}. Write them as the label "
            "is written, or name those that select in --selected."
        )
    return decided


def read_scores(column: Column) -> np.ndarray:
    """NaN for a row that has none."""
    scores = Notation("number").read(column) / np.where(percentages(column), 100, 1)
    if (odd := unreadable(column, scores)).any():
        raise InputError(f"--score must be a column of numbers, but {column.name!r} has {column.cell(odd.argmax())!r}.")
    return scores
