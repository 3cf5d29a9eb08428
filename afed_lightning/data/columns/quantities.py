"""Reading a column of numbers or dates the same way at every site, and again at prediction time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from afed_lightning.data import requests
from afed_lightning.data.cells.dates import last_year
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.cells.numbers import Readings, blanks, matches, percentages
from afed_lightning.data.columns.context import SchemaContext, denoised
from afed_lightning.errors import InputError

Type = Literal["number", "date"]

#: A column is one of numbers, or of dates, if this share of its filled cells are.
_MOSTLY = 0.9
#: The last year that two digits stand for, where the rows' own years may not be counted.
_LAST_YEAR = 2035
FIXES = {
    "number": "Set data.decimal to point or comma.",
    "date": "Set data.day_first to true or false, or write dates as 2020-04-03.",
}


class Cells(NamedTuple):
    """A column's rows by how they are written. A row is in at most five of these counts."""

    numbers: int
    dates: int
    #: Other filled cells: those with no digit, such as `refused`, and those with one.
    words: int
    codes: int
    #: Those that fit only one convention, and those that mean something else under each.
    point: int
    comma: int
    either_mark: int
    month_first: int
    day_first: int
    either_order: int
    #: Cells such as 987 or 1,234, beside which 1.234 may well have a thousands separator.
    three_digits: int
    #: Numbers with no `%` that lie between 0 and 1, and above 1.
    fractions: int
    larger: int
    #: Numbers that are not whole under some convention.
    uneven: int

    @property
    def filled(self) -> int:
        return self.numbers + self.dates + self.words + self.codes

    def type(self, *, declared: bool = False) -> Type | None:
        """Numbers or dates, if most of the column is either; if it is `declared` continuous, if any of it is."""
        most = max(self.numbers, self.dates)
        if most and (declared or most >= _MOSTLY * self.filled):
            return "date" if self.dates > self.numbers else "number"
        return None

    @property
    def numbers_among_words(self) -> bool:
        """Whether it is numbers, apart from words such as `refused` in up to half of its rows."""
        return self.numbers > 0 and self.numbers >= max(self.filled / 2, _MOSTLY * self.filled - self.words)


def classify(numbers: Readings, dates: Readings | None) -> np.ndarray:
    """[len(Cells), distinct]: the counts that each distinct cell is in. `dates` is None if there can be none."""
    column, nothing = numbers.column, np.zeros(len(numbers.first), bool)
    is_number = numbers.readable
    is_date = dates.readable & ~is_number if dates else nothing
    other = ~(is_number | is_date | blanks(column)) if dates else nothing
    has_digit = matches(column.text, r"\d") if dates else nothing

    def conventions(readings: Readings | None, among: np.ndarray) -> list[np.ndarray]:
        if readings is None:
            return [nothing] * 3
        return [among & np.isnan(readings.second), among & np.isnan(readings.first), among & readings.ambiguous]

    three_digits = (numbers.ambiguous & matches(column.text, ",")) | matches(column.text, r"^\D*\d{3}\D*$")
    marked = nothing.copy()
    marked[column.codes[percentages(column)]] = True
    size = np.where(marked, 0, np.abs(np.fmax(numbers.first, numbers.second)))
    kinds = [is_number, is_date, other & ~has_digit, other & has_digit]
    marks = [*conventions(numbers, is_number), *conventions(dates, is_date)]
    uneven = (numbers.first % 1 > 0) | (numbers.second % 1 > 0)
    return np.array([*kinds, *marks, three_digits, (size > 0) & (size < 1), size > 1, uneven])


def describe(context: SchemaContext, names: Sequence[str], *, training: bool) -> dict[str, Cells]:
    """How these columns' cells are written, in the training rows or else in all rows."""
    training = training and not context.data.format_1
    sums, noise = context.sum(requests.DESCRIBE_CELLS, columns=list(names), training=training)
    return {name: Cells(*denoised(sums[name], noise).tolist()) for name in names}


@dataclass(frozen=True)
class Quantity:
    """A column of numbers or dates."""

    notation: Notation
    #: Whether its numbers are known to be whole, and its rows if no number comes twice at a site.
    whole: bool = False
    unrepeated: int = 0
    #: Whether cells such as 1.234 were taken to have a decimal point, with nothing to confirm it.
    assumed: bool = False

    def up_to(self, largest: float) -> Notation:
        """The notation of a column whose numbers reach this size."""
        return replace(self.notation, whole_up_to=float(largest) if self.whole else None)


def infer_quantities(
    context: SchemaContext, columns: Mapping[str, tuple[Type, Cells]], *, training: bool
) -> dict[str, Quantity]:
    """How each of these columns is written. One that can be read in two ways is refused."""
    numeric = {name: cells for name, (type, cells) in columns.items() if type == "number"}
    quantities = _numbers(context, numeric) | {
        name: _dates(context, cells) for name, (type, cells) in columns.items() if type == "date"
    }
    undecided = [
        name
        for name, quantity in quantities.items()
        if quantity.notation.decimal_comma is None and quantity.notation.day_first is None and not quantity.assumed
    ]
    if context.private:
        for name in undecided:
            type, cells = columns[name]
            if cells.either_mark if type == "number" else cells.either_order:
                raise InputError(f"The {type}s in column {name!r} can be read in two ways. {FIXES[type]}")
        return {name: replace(quantity, whole=not columns[name][1].uneven) for name, quantity in quantities.items()}

    notations = {name: asdict(quantity.notation) for name, quantity in quantities.items()}
    training = training and not context.data.format_1
    response = context.request(requests.INSPECT_QUANTITIES, columns=notations, undecided=undecided, training=training)
    for name, quantity in quantities.items():
        if name in numeric:
            fractions, repeats, rows = response["numbers"][name].tolist()
            # 1.000 is whole only because it was taken to have a point, and must not become 1000 later.
            whole = not fractions and (context.data.format_1 or not quantity.assumed)
            quantities[name] = replace(quantity, whole=whole, unrepeated=0 if repeats else rows)
        elif not context.data.format_1:
            quantities[name] = Quantity(replace(quantity.notation, last_year=last_year(response["years"][name])))
    return quantities


def _agreed(first: int, second: int) -> bool | None:
    """Whether the second convention is the one, if all the cells that show theirs agree."""
    return None if bool(first) == bool(second) else bool(second)


def _dates(context: SchemaContext, cells: Cells) -> Quantity:
    given = context.data.day_first
    day_first = _agreed(cells.month_first, cells.day_first) if given is None else given
    return Quantity(Notation("date", day_first=day_first, last_year=None if context.data.format_1 else _LAST_YEAR))


def _numbers(context: SchemaContext, columns: Mapping[str, Cells]) -> dict[str, Quantity]:
    """The decimal mark is the one given, else the one that a column's own cells show, else the other columns'."""
    given = context.data.decimal
    points, commas = (sum(getattr(cells, mark) for cells in columns.values()) for mark in ("point", "comma"))
    quantities = {}
    for name, cells in columns.items():
        comma = given == "comma" if given else _agreed(cells.point, cells.comma)
        elsewhere = _agreed(points - cells.point, commas - cells.comma)
        # A lone cell may be a slip, so the other columns outvote it.
        open_to_others = (
            cells.either_mark and cells.point + cells.comma <= 1 and not given and not context.data.format_1
        )
        if open_to_others and elsewhere is not None:
            comma = elsewhere
        # A column of 1.234 and 5.678 has decimals. One of 1.234 and 987 may well have thousands.
        assumed = comma is None and cells.either_mark > 0 and not (cells.three_digits or cells.comma)
        percent = 0.01 if cells.fractions > cells.larger else 1.0
        quantities[name] = Quantity(Notation("number", comma, None, percent), assumed=assumed)

    doubted = [name for name, quantity in quantities.items() if quantity.assumed]
    against = [name for name, quantity in quantities.items() if quantity.notation.decimal_comma]
    if doubted and against:
        raise InputError(
            f"Numbers such as 1.234 in column {doubted[0]!r} can be read in two ways, since "
            f"{against[0]!r} has decimal commas. {FIXES['number']}"
        )
    return quantities


def infer_quantity(context: SchemaContext, name: str) -> Quantity | None:
    """For one column that is needed before the rows are split. None if it holds neither numbers nor dates."""
    cells = describe(context, [name], training=False)[name]
    type = cells.type()
    return infer_quantities(context, {name: (type, cells)}, training=False)[name] if type else None
