"""A scorecard as a CSV table, as one SQL query, or as an ONNX model."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from afed_lightning.data.columns.encoding import Categorical, Input, Numeric
from afed_lightning.data.spelling import GAPS, value_key
from afed_lightning.errors import InputError
from afed_lightning.files import spreadsheet_text
from afed_lightning.learners.additive.layout import edge_text, intervals

if TYPE_CHECKING:
    from afed_lightning.learners.additive.predictor import ScorecardPredictor

_CSV_COLUMNS = ("column", "value", "risk_points", "decision_points", "rows")
_SQL_NOTE = """/* A scorecard from AFed, with a row for each row of `input`. The score is the probability of the
   positive label, and a row is selected when its margin is above 0. Numbers must be plain, as 1250.5, and dates in UTC,
   as 2020-04-03 or 2020-04-03 14:30:00. Any other cell of such a column is taken as missing. */"""
#: Keeps both databases from copying a subquery's expressions into every place that uses them.
_FENCE = "LIMIT 9223372036854775807 OFFSET 0"
#: Older SQLite parsers take only about 30 nested calls.
_NESTED_CALLS = 12
#: Characters that `value_key` folds to others, besides capitals.
_FOLDED = "’‘“”–—−ßςİ\xa0\t"


def to_csv(predictor: "ScorecardPredictor") -> bytes:
    """The lines of `points`. No name or value can act as a formula in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_CSV_COLUMNS)
    for line in predictor.points():
        writer.writerow(spreadsheet_text(line[k]) if isinstance(line[k], str) else line[k] for k in _CSV_COLUMNS)
    return text.getvalue().encode()


def to_sql(predictor: "ScorecardPredictor", keep: Sequence[str] = ()) -> bytes:
    """One `SELECT` over `input`, for SQLite and PostgreSQL. From the inside out: read the cells, bin them, add up.

    SQL's rows have no order, so the columns in `keep`, such as an id, are passed through to tell them apart.
    """
    schema, layout = predictor.schema, predictor.scorecard.layout
    if clash := {name.lower() for name in keep} & {"score", "margin", "prediction"}:
        raise InputError(f"The column {min(clash)!r} cannot be kept: the output has one of that name.")
    if schema.pictures:
        raise InputError("SQL cannot run a backbone over images. Export this scorecard as .onnx, or as .csv.")
    cells = {f"x{i}": _read(column) for i, column in enumerate(schema.inputs)}
    extras = {f"kept{i}": f"input.{_name(name)}" for i, name in enumerate(keep)}
    if schema.base:
        extras["base"] = f"COALESCE({_read(schema.base)}, {schema.base.fill!r})"
    query, carried = _select(cells | extras, "input"), {name: name for name in extras}
    folds = {f"x{i}": _folds(column) for i, column in enumerate(schema.inputs)}
    for start in range(0, max(map(len, folds.values()), default=0), _NESTED_CALLS):
        folded = {name: _replaced(name, pairs[start : start + _NESTED_CALLS]) for name, pairs in folds.items()}
        query = _select(folded | carried, query)

    combinations = {}
    for number, term in enumerate(layout.terms):
        parts = [_part(f"x{i}", schema.inputs[i], part) for i, part in zip(term.columns, term.parts, strict=True)]
        combinations[f"bin{number}"] = f" * {term.shape[-1]} + ".join(parts)
    query = _select(combinations | carried, query)

    sums = {}
    for name, points in zip(("logit", "margin"), predictor.table.T, strict=True):
        terms = [repr(float(points[0]))]
        if layout.base:
            clipped = "CASE WHEN base < 0 THEN 0 WHEN base > 1 THEN 1 ELSE base END"
            terms.append(
                f"{float(points[1])!r} * {layout.base.formula(clipped if layout.base.probability else 'base')}"
            )
        for bin, (term, span) in zip(combinations, layout, strict=True):
            cases = (f"WHEN {i} THEN {value!r}" for i, value in enumerate(points[span][term.bins].tolist()))
            terms.append(f"CASE {bin} {' '.join(cases)} END")
        sums[name] = "CAST({} AS DOUBLE PRECISION)".format("\n    + ".join(terms))
    outputs = {_name(name): f"kept{i}" for i, name in enumerate(keep)} | {
        # PostgreSQL refuses an exponential that overflows or underflows.
        "score": "CASE WHEN logit < -700 THEN 0 WHEN logit > 700 THEN 1 ELSE 1 / (1 + EXP(-logit)) END",
        "margin": "margin",
        "prediction": "CASE WHEN margin > 0 THEN 1 ELSE 0 END",
    }
    query = _select(outputs, _select(sums | carried, query)).removeprefix("SELECT")
    return f"SELECT {_SQL_NOTE}{query}\n".encode()


def to_onnx(predictor: "ScorecardPredictor") -> bytes:
    """Inputs are the model's columns, by name. Outputs are `score`, `prediction` and `margin`."""
    from afed_lightning.learners.onnx import DOUBLE, INT64, Graph, slots

    schema, layout, table = predictor.schema, predictor.scorecard.layout, predictor.table
    graph = Graph(schema, {"score": (DOUBLE, []), "prediction": (INT64, []), "margin": (DOUBLE, [])})
    total = graph("Identity", table[:1])
    if schema.pictures:
        from afed_lightning.learners.neural.export import frozen_features

        features = frozen_features(graph, schema, predictor.frozen)
        total = graph("Add", total, graph("MatMul", graph("Cast", features, to=DOUBLE), table[1:]))
    if schema.base and (scale := layout.base):
        scores = graph.inputs[schema.base.name]
        scores = graph("Where", graph.present(scores), scores, float(schema.base.fill))
        if scale.probability:
            scores = graph("Min", graph("Max", scores, 0.0), 1.0)
            odds = graph("Div", graph("Add", scores, scale.epsilon), graph("Sub", 1 + scale.epsilon, scores))
            scores = graph("Log", odds)
        scaled = graph("Div", graph("Sub", scores, scale.centre), scale.scale)
        total = graph("Add", total, graph("Mul", graph("Unsqueeze", scaled, [1]), table[1]))
    slot = [slots(graph, column) for column in schema.inputs]
    for term, span in layout:
        parts = [graph("Gather", part, slot[column]) for column, part in zip(term.columns, term.parts, strict=True)]
        combination = graph("Add", graph("Mul", parts[0], term.shape[1]), parts[1]) if parts[1:] else parts[0]
        total = graph("Add", total, graph("Gather", table[span][term.bins], combination))
    graph("Sigmoid", graph("Gather", total, 0, axis=1), name="score")
    graph("Cast", graph("Greater", graph("Gather", total, 1, axis=1, name="margin"), 0.0), to=INT64, name="prediction")
    return graph.model().SerializeToString()


def _select(columns: dict[str, str], source: str) -> str:
    listed = ",\n".join(f"  {expression} AS {name}" for name, expression in columns.items())
    return f"SELECT\n{listed}\nFROM {source if source == 'input' else f'({source} {_FENCE}) AS step'}"


def _name(column: str) -> str:
    return '"{}"'.format(column.replace('"', '""'))


def _text(value: str) -> str:
    return "'{}'".format(value.replace("'", "''").replace("\0", ""))


def _read(column: Input) -> str:
    """A cell as a number or NULL, as a date in text or NULL, or as the start of its category's key."""
    # The table's name keeps SQLite from taking a column that is not there for a string.
    cell = f"input.{_name(column.name)}"
    text = f"LOWER(TRIM(CAST({cell} AS TEXT)))"
    if isinstance(column, Categorical):
        return f"COALESCE(RTRIM({text}, '.'), '')"
    if column.notation.type == "date":
        return f"CASE WHEN {text} LIKE '____-__-__%' THEN REPLACE({text}, 't', ' ') END"
    if set(column.edges) <= {0, 1}:
        # The column may hold truth values, which PostgreSQL casts to text but not to a number.
        cell = text = f"CASE {text} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {text} END"
    rest = f"LTRIM(LTRIM({text}, '+-'), '.0123456789')"
    exponent = f"{rest} LIKE 'e_%' AND LTRIM({rest}, 'e+-0123456789') = ''"
    start = f"SUBSTR(LTRIM({text}, '+-.'), 1, 1) BETWEEN '0' AND '9'"
    is_number = f"{start} AND {text} NOT LIKE '%.%.%' AND ({rest} = '' OR {exponent})"
    return f"CASE WHEN {is_number} THEN CAST({cell} AS DOUBLE PRECISION) END"


def _folds(column: Input) -> list[tuple[str, str]]:
    """The replacements that make a cell its key. SQLite's `LOWER` changes only the letters A to Z."""
    keys = "\n".join(column.categories) if isinstance(column, Categorical) else ""
    capitals = (letter.upper() for letter in sorted(set(keys)) if not letter.isascii() and len(letter.upper()) == 1)
    folded = {letter: value_key(f"x{letter}x")[1:-1] for letter in (*capitals, *_FOLDED)} | {"  ": " "}
    return [(letter, piece) for letter, piece in folded.items() if letter != piece and piece in keys]


def _replaced(expression: str, pairs: Iterable[tuple[str, str]]) -> str:
    for old, new in pairs:
        expression = f"REPLACE({expression}, {_text(old)}, {_text(new)})"
    return expression


def _part(cell: str, column: Input, parts: list[int]) -> str:
    """The part into which a cell falls."""
    if isinstance(column, Numeric):
        shown = _text if column.notation.type == "date" else str
        *bins, (_, _, last) = intervals(column, parts)
        cases = [f"WHEN {cell} < {shown(edge_text(column, high))} THEN {parts[slots[0]]}" for _, high, slots in bins]
        return " ".join([f"CASE WHEN {cell} IS NULL THEN {parts[-1]}", *cases, f"ELSE {parts[last[0]]} END"])
    spelt: dict[int, list[str]] = defaultdict(list)
    for slot, key in enumerate(column.categories):
        spelt[parts[slot]] += _spellings(key)
    spelt[parts[-1]] += sorted(GAPS | {"na"} - set(column.categories))
    if any(key.isdecimal() for key in column.categories):
        # A code's leading zeros do not count.
        cell = f"CASE WHEN {cell} LIKE '0%' THEN '0' || LTRIM({cell}, '0') ELSE {cell} END"
        spelt = {part: [re.sub("^0+", "0", text) for text in texts] for part, texts in spelt.items()}
    cases = [f"WHEN {_text(text)} THEN {part}" for part, texts in spelt.items() for text in dict.fromkeys(texts)]
    return " ".join([f"CASE {cell}", *cases, f"ELSE {parts[-2]} END"])


def _spellings(key: str) -> Iterator[str]:
    yield key.rstrip(".")
    if re.fullmatch("-?[0-9]+", key):
        yield from (f"{key}.0", f"{key}.00", f"0{key}", *(word for word in ("true", "false") if value_key(word) == key))


FORMS = {".csv": to_csv, ".sql": to_sql, ".onnx": to_onnx}
