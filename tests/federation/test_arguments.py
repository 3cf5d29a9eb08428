import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pytest
from annotated_types import Interval
from typing_extensions import TypedDict

import afed_lightning
from afed_lightning.errors import TrainingError
from afed_lightning.federation.arguments import SIMULATED, Array, BadRequest, ColumnName, Count, Like
from afed_lightning.federation.requests import REQUESTS, Dispatcher, Field, declare


@dataclass
class Attribute:
    column: ColumnName
    cuts: tuple[float, ...] = ()
    names: list[str] = field(default_factory=list)


class Grid(TypedDict):
    edges: Annotated[np.ndarray, Array(float, None)]


class Part:
    def dimensions(self):
        return {"classes": 2}

    def bins(
        self,
        columns: Mapping[ColumnName, Grid],
        gains: Annotated[np.ndarray, Array(float, "candidates", "classes")],
        offsets: Annotated[np.ndarray, Array(int, "candidates", low=0)],
        schema: Annotated[dict[str, Any], Like(Attribute)],
        round: Count,
        decay: Annotated[float, Interval(ge=0, le=1)] = 1.0,
        owners: Annotated[dict[str, str] | None, SIMULATED] = None,
    ):
        return {}

    def admit_bins(self, round, **_):
        if round > 10:
            raise BadRequest("The job has 10 rounds.")

    def measure(self, name, /, split: str, **arguments):
        return {}


def scaled(nets, rows, scale: float): ...


HONEST = {
    "columns": {"age": {"edges": np.arange(3.0)}},
    "gains": np.ones((4, 2)),
    "offsets": np.arange(4),
    "schema": {"column": "age", "cuts": [1, 2.5], "names": []},
    "round": 3,
}


@pytest.fixture
def admit():
    before = dict(REQUESTS)
    by_column = Field("", shape=lambda arguments, _: {k: (len(v["edges"]),) for k, v in arguments["columns"].items()})
    declare("bins", "", rows=by_column, selected=Field("", shape=("candidates", "classes", 2)))
    declare("scaled", "", via="measure", takes=partial(scaled, None, None), total=Field(""))
    declare("users", "", via="measure", total=Field(""))
    declare("vast", "", via="measure", total=Field("", shape=(2**14, 2**14)))
    yield partial(Dispatcher(Part()).admit, uses_column={"age"}.__contains__)
    REQUESTS.clear()
    REQUESTS.update(before)


def test_honest_arguments_are_parsed_and_imply_the_shapes(admit):
    admitted = admit("bins", HONEST)
    assert admitted.arguments["decay"] == 1.0
    assert admitted.shapes == {"rows": {"age": (3,)}, "selected": (4, 2, 2)}
    admitted.check({"rows": {"age": np.zeros(3)}, "selected": np.zeros((4, 2, 2))})
    for wrong in ({"rows": {"age": np.zeros(4)}}, {"rows": {}}, {"selected": np.zeros(16)}):
        with pytest.raises(TrainingError, match="declares"):
            admitted.check(wrong)


@pytest.mark.parametrize(
    "change",
    [
        {"ignored": 1},
        {"argument_round": 1},
        {"round": "3"},
        {"round": True},
        {"round": -1},
        {"round": 11},
        {"decay": float("nan")},
        {"decay": 2},
        {"owners": {"north": "nobody"}},
        {"columns": {"name": {"edges": np.arange(3.0)}}},
        {"columns": {"age": {"edges": np.ones((3, 100))}}},
        {"columns": {"age": {"edges": np.arange(3.0), "ignored": 1}}},
        {"gains": np.ones((4, 3))},
        {"gains": np.ones((5, 2))},
        {"gains": np.full((4, 2), np.inf)},
        {"gains": [[1.0, 1.0]] * 4},
        {"offsets": np.ones(4)},
        {"offsets": -np.arange(4)},
        {"schema": {"column": "name"}},
        {"schema": {"column": "age", "ignored": 1}},
        {"schema": {"column": "age", "cuts": ["1"]}},
        {"schema": {"column": "age", "cuts": np.ones(2)}},
    ],
    ids=str,
)
def test_malformed_arguments_are_refused(admit, change):
    with pytest.raises(BadRequest):
        admit("bins", HONEST | change)


def test_a_shared_handler_takes_its_schema_from_each_function(admit):
    assert admit("scaled", {"split": "test", "scale": 2}).arguments == {"split": "test", "scale": 2.0}
    assert admit("users", {"split": "test", "anything": 1}).arguments["anything"] == 1
    for arguments in ({"split": "test"}, {"split": "test", "scale": 2, "ignored": 1}):
        with pytest.raises(BadRequest):
            admit("scaled", arguments)
    with pytest.raises(BadRequest, match="a message holds"):
        admit("vast", {"split": "test"})


def test_no_two_shipped_requests_have_one_name():
    sources = Path(afed_lightning.__file__).parent.rglob("*.py")
    names = [name for path in sources for name in re.findall(r'= declare\(\s*"(\w+)"', path.read_text("utf-8"))]
    assert len(set(names)) == len(names) > 30
