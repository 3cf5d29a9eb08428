"""Lines that people put among a table's rows, and that are no rows: units above them, and totals below."""

import re

NUMBER = re.compile(r"\s*-?[\d.,]+\s*")
_UNIT = re.compile(r"(?i)[(\[]\D.*[)\]]|[$€£¥%°].?|(?!n/a)\D{1,9}/\D{1,9}\d?|[cmk]?[gm]|lbs?|years?|days?|mmhg|usd|eur")
_TOTAL = re.compile(
    r"(?i)\W*(((grand )?totals?|summe|gesamt\w*)(\W+\d.*)?|(totals?|sum|source|notes?) ?:.*|\d+ (row|record)s?\b.*)"
)


def starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has no number, and a unit such as `kg` or `(years)` above a number; or only rules."""
    if len(rows) < 2 or any(map(NUMBER.fullmatch, rows[0])):
        return False
    # A row of nothing but single dashes may be one whose every value is missing.
    if not "".join(rows[0]).strip("- ") and {*map(str.strip, rows[0])} != {"-"}:
        return True
    return any(_UNIT.fullmatch(unit.strip()) and NUMBER.fullmatch(cell) for unit, cell in zip(*rows[:2], strict=False))


def could_be_footer(row: list[str], width: int) -> bool:
    """Of a row that lacks cells: whether it starts like a total, or is one sentence."""
    first, *others = filter(None, map(str.strip, row))
    return bool(_TOTAL.fullmatch(first)) or (first.count(" ") > 1 and width > 2 and not others)
