"""What every model's ONNX file shares: an input for each column, how to prepare it, and the table's encoding."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper

from afed_lightning.data.columns.encoding import Categorical, Input, Numeric
from afed_lightning.data.columns.schema import Schema
from afed_lightning.learners.spellings import patterns

DOUBLE, INT64 = TensorProto.DOUBLE, TensorProto.INT64
#: The first to have RegexFullMatch, and the file format that goes with it.
OPSET, _IR_VERSION = 20, 9
#: Inner values start with a control character, which no column's name does.
_INNER = "\x1f"
_LARGEST = 1e100

#: By an input's `type` in the metadata: its element type, and how a cell becomes one.
_TYPES = {
    "number": (DOUBLE, "The number, with this `decimal` mark; times `percent` after a % sign; true is 1. NaN if none."),
    "date": (DOUBLE, "Days since 1970-01-01 in UTC, with the time as a fraction. NaN if missing."),
    "text": (TensorProto.STRING, "The cell's text as it is written, NA included. The empty string if missing."),
    "image": (TensorProto.UINT8, "The RGB centre square, scaled to the input's size."),
}


class Graph:
    """An ONNX model in the making. Calling it adds a node, whose operands are the names of values, or arrays.

    Args:
        schema: The columns, each of which becomes an input.
        outputs: Each output's element type, and its axes after the rows.
        site: The name of a further input of text, for each row's site.

    Attributes:
        inputs: Each column's input. ONNX has one set of names, so a column named as an output gains ` (input)`.
    """

    def __init__(self, schema: Schema, outputs: Mapping[str, tuple[int, list[int]]], site: str | None = None) -> None:
        self.schema, self.outputs = schema, outputs
        self.nodes: list[NodeProto] = []
        self._initializers: list[TensorProto] = []
        self._prepared = {column.name: _preparation(column) for column in filter(None, [*schema.inputs, schema.base])}
        self._prepared |= {schema.pictures.column: {"type": "image"}} if schema.pictures else {}
        self._prepared |= {site: {"type": "text"}} if site else {}
        self.inputs = {name: f"{name} (input)" if name in outputs else name for name in self._prepared}

    def __call__(self, operator: str, *operands: Any, name: str | None = None, **attributes: Any) -> str:
        inputs = [
            operand if isinstance(operand, str) else self("Constant", value=numpy_helper.from_array(np.array(operand)))
            for operand in operands
        ]
        output = name or f"{_INNER}encoding/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def present(self, numbers: str) -> str:
        """Whether each is a number that `predict` would not take as missing."""
        return self("Less", self("Abs", numbers), _LARGEST)

    def include(self, traced: ModelProto, **inputs: str) -> dict[str, str]:
        """Add the nodes of a traced network, given the value for each of its inputs. Returns those of its outputs."""
        for name, value in inputs.items():
            self("Identity", value, name=_INNER + name)
        inner = compose.add_prefix(traced, _INNER).graph
        self.nodes += inner.node
        self._initializers += inner.initializer
        return {output.name: _INNER + output.name for output in traced.graph.output}

    def model(self) -> ModelProto:
        """Its metadata has the `label`, and as JSON its `classes` and how each of the `inputs` is prepared."""
        schema, inputs, prepared = self.schema, [], {}
        for column, how in self._prepared.items():
            element, words = _TYPES[how["type"]]
            axes = schema.pictures.shape if schema.pictures and how["type"] == "image" else ()
            inputs.append(helper.make_tensor_value_info(self.inputs[column], element, ["rows", *axes], words))
            prepared[self.inputs[column]] = {"column": column, **how, "preparation": words}
        outputs = [helper.make_tensor_value_info(n, kind, ["rows", *axes]) for n, (kind, axes) in self.outputs.items()]
        graph = helper.make_graph(self.nodes, "afed", inputs, outputs, self._initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="afed-lightning")
        metadata = {"label": schema.label, "classes": json.dumps(schema.classes), "inputs": json.dumps(prepared)}
        helper.set_model_props(model, metadata)
        return model


def encode(graph: Graph, inputs: Iterable[Input]) -> str:
    """A network's rows, float64 [rows, width], laid out as `TableFeatures` does it."""
    levels, indicators = [], []
    for column in inputs:
        cells = graph("Unsqueeze", graph.inputs[column.name], [1])
        if isinstance(column, Categorical):
            equal = graph("Equal", _category(graph, column, cells), np.arange(1, column.indicators + 1))
            indicators.append(graph("Cast", equal, to=TensorProto.FLOAT))
            continue
        present = graph.present(cells)
        if column.levels:
            levels.append(_levels(graph, column, graph("Where", present, cells, float(column.fill))))
        if column.flags_missing:
            indicators.append(graph("Cast", graph("Not", present), to=TensorProto.FLOAT))
    return graph("Cast", graph("Concat", *levels, *indicators, axis=1), to=DOUBLE)


def slots(graph: Graph, column: Input) -> str:
    """Each row's slot, int64 [rows], as the column's `slot` gives it."""
    cells, missing = graph.inputs[column.name], column.slots - 1
    if isinstance(column, Categorical):
        return graph("Gather", [missing - 1, *range(missing - 1), missing], _category(graph, column, cells))
    reached = graph("GreaterOrEqual", graph("Unsqueeze", cells, [1]), np.array(column.edges, np.float64))
    slot = graph("ReduceSum", graph("Cast", reached, to=INT64), [1], keepdims=0)
    return graph("Where", graph.present(cells), slot, missing)


def lookup(graph: Graph, text: str, numbers: Mapping[str, int]) -> str:
    """The number of each cell's key, or 0. One pattern for each bit takes log₂ as many passes as one for each key."""
    total = None
    for bit in range(max(numbers.values()).bit_length()):
        for pattern in patterns(key for key, number in numbers.items() if number >> bit & 1):
            matched = graph("RegexFullMatch", text, pattern=pattern)
            value = graph("Mul", graph("Cast", matched, to=INT64), 1 << bit)
            total = graph("Add", total, value) if total else value
    return str(total)


def _preparation(column: Input) -> dict[str, Any]:
    if isinstance(column, Categorical):
        return {"type": "text"}
    notation = column.notation
    if notation.type == "date":
        return {"type": "date", "day_first": bool(notation.day_first)}
    return {"type": "number", "decimal": "," if notation.decimal_comma else ".", "percent": notation.percent}


def _category(graph: Graph, column: Categorical, cells: str) -> str:
    """The categories count from 1, and a missing value follows them. Any other cell gives 0."""
    numbers = dict.fromkeys(["", "na"], len(column.categories) + 1)
    return lookup(graph, cells, numbers | {key: number for number, key in enumerate(column.categories, start=1)})


def _levels(graph: Graph, column: Numeric, values: str) -> str:
    """Rounded to float32 at the step where training rounds them."""
    if column.scale:
        score = graph("Div", graph("Sub", values, float(column.mean or 0)), float(column.scale))
        return graph("Cast", graph("Clip", score, -1e4, 1e4), to=TensorProto.FLOAT)
    edges = np.array(column.edges, np.float64)
    filled = graph("Clip", graph("Div", graph("Sub", values, edges[:-1]), np.diff(edges)), 0.0, 1.0)
    level = graph("Cast", graph("ReduceSum", filled, [1]), to=TensorProto.FLOAT)
    return graph("Clip", graph("Sub", level, np.arange(column.levels, dtype=np.float32)), np.float32(0), np.float32(1))
