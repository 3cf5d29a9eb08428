"""A table's encoding as ONNX operators: one input for each column → the encoded rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from afed_lightning.data.columns.encoding import Categorical, Input, Numeric
from afed_lightning.learners.spellings import patterns

_LARGEST = 1e100


class Graph:
    """Nodes in order. An operand is the name of a value, or an array."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []

    def __call__(self, operator: str, *operands: Any, name: str | None = None, **attributes: Any) -> str:
        inputs = [
            operand if isinstance(operand, str) else self("Constant", value=numpy_helper.from_array(np.array(operand)))
            for operand in operands
        ]
        output = name or f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output


def encode(graph: Graph, inputs: Sequence[Input], names: Mapping[str, str]) -> str:
    """float64 [rows, width], laid out as `TableFeatures` does it. `names` gives each column's input."""
    levels, indicators = [], []
    for column in inputs:
        cells = graph("Unsqueeze", names[column.name], [1])
        if isinstance(column, Categorical):
            indicators.append(_indicators(graph, column, cells))
            continue
        present = graph("Less", graph("Abs", cells), _LARGEST)
        if column.levels:
            levels.append(_levels(graph, column, graph("Where", present, cells, float(column.fill))))
        if column.flags_missing:
            indicators.append(graph("Cast", graph("Not", present), to=TensorProto.FLOAT))
    return graph("Cast", graph("Concat", *levels, *indicators, axis=1), to=TensorProto.DOUBLE)


def lookup(graph: Graph, text: str, numbers: Mapping[str, int]) -> str:
    """The number of each cell's key, or 0. One pattern for each bit takes log₂ as many passes as one for each key."""
    total = None
    for bit in range(max(numbers.values()).bit_length()):
        for pattern in patterns(key for key, number in numbers.items() if number >> bit & 1):
            matched = graph("RegexFullMatch", text, pattern=pattern)
            value = graph("Mul", graph("Cast", matched, to=TensorProto.INT64), 1 << bit)
            total = graph("Add", total, value) if total else value
    return str(total)


def _indicators(graph: Graph, column: Categorical, cells: str) -> str:
    numbers = dict.fromkeys(["", "na"] if column.flags_missing else [], column.indicators)
    numbers |= {key: number for number, key in enumerate(column.categories, start=1)}
    equal = graph("Equal", lookup(graph, cells, numbers), np.arange(1, column.indicators + 1))
    return graph("Cast", equal, to=TensorProto.FLOAT)


def _levels(graph: Graph, column: Numeric, values: str) -> str:
    """Rounded to float32 at the step where training rounds them."""
    if column.scale:
        score = graph("Div", graph("Sub", values, float(column.mean or 0)), float(column.scale))
        return graph("Cast", graph("Clip", score, -1e4, 1e4), to=TensorProto.FLOAT)
    edges = np.array(column.edges, np.float64)
    filled = graph("Clip", graph("Div", graph("Sub", values, edges[:-1]), np.diff(edges)), 0.0, 1.0)
    level = graph("Cast", graph("ReduceSum", filled, [1]), to=TensorProto.FLOAT)
    return graph("Clip", graph("Sub", level, np.arange(column.levels, dtype=np.float32)), np.float32(0), np.float32(1))
