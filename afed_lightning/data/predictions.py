"""Reading the decisions and scores that someone else's model gave."""

from dataclasses import replace

import numpy as np

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.cells.numbers import percentages, read_numbers
from afed_lightning.data.columns.encoding import unreadable
from afed_lightning.data.columns.label import MISSING, Label
from afed_lightning.data.spelling import listing, value_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError


def refuse_scores(column: Column) -> None:
    readings = read_numbers(column)
    fractions = np.flatnonzero(np.fmin(readings.first, readings.second) % 1 > 0)
    if len(fractions) > 2:
        raise InputError(
            f"{column.name!r} holds scores, such as {listing(column.text.take(fractions[:2]).to_pylist())}, not "
            "decisions. Give it as --score, or say which scores are selected, as in --selected '>=0.5'."
        )


def read_decisions(column: Column, label: Label) -> np.ndarray:
    """Each row's class, or `MISSING`. A decision is one of the label's values, or the name of one of its classes."""
    if label.column == column.name:
        return label.read(column)
    keys = [[*own, value_key(str(name))] for own, name in zip(label.keys, label.classes, strict=True)]
    decided = replace(label, keys=keys, others="missing").read(column)
    filled = column.lookup(lambda key: key not in ("", "na")) > 0
    odd = filled & (decided == MISSING)
    if label.comparison and set(column.keys) - {""} == {"0", "1"} and np.ptp(decided[filled]) == 0:
        # These are flags, not numbers on the label's scale.
        odd = filled
    if odd.any():
        refuse_scores(column)
        values = listing(column.spellings(odd))
        raise InputError(
            f"The predictions in {column.name!r} have {values}, but the label {label.column!r} has "
            f"{listing(label.classes)}. Write them as the label is written, or name those that select in --selected."
        )
    return decided


def read_scores(column: Column) -> np.ndarray:
    """NaN for a row that has none."""
    scores = Notation("number").read(column) / np.where(percentages(column), 100, 1)
    if (odd := unreadable(column, scores)).any():
        raise InputError(f"--score must be a column of numbers, but {column.name!r} has {column.cell(odd.argmax())!r}.")
    return scores


def as_logits(scores: np.ndarray, probabilities: bool) -> np.ndarray:
    """Other scores keep their order, on a scale that spreads them over the bins of the scores' histogram."""
    if not probabilities:
        return np.arcsinh(scores)
    with np.errstate(divide="ignore"):
        return np.log(scores) - np.log1p(-scores)
