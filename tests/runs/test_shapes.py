"""A field of the wrong type, however deep in `model.json` or `summary.json`, is named with its file."""

import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from afed_lightning.cli import main
from afed_lightning.runs.folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    ("command", "file", "path", "value", "place"),
    [
        ("predict", "model.json", ("schema", "inputs", 0, "name"), 7, "schema.inputs[0].name"),
        ("predict", "model.json", ("decision", "front", 1, "budget"), "x", "decision.front[1].budget"),
        ("predict", "model.json", ("schema", "outcome", "classes", 0), [7], "schema.outcome.classes[0]"),
        (
            "card",
            "model.json",
            ("schema", "grouping", "attributes", 0, "column"),
            [],
            "schema.grouping.attributes[0].column",
        ),
        ("predict", "summary.json", ("limits", 0), None, "limits[0]"),
        ("card", "model.json", ("decision", "front", 0, "gains", 1, 0), "x", "decision.front[0].gains[1][0]"),
        ("card", "summary.json", ("test", "by_group", 1, "rows"), "many", "test.by_group[1].rows"),
        ("report", "summary.json", ("test", "intervals", "dp_gap"), 0.1, "test.intervals.dp_gap"),
        ("report", "summary.json", ("front", 2, "test", "accuracy"), [], "front[2].test.accuracy"),
    ],
)
def test_a_mistyped_field_is_named(tmp_path, capsys, command, file, path, value, place):
    run = shutil.copytree(FIXTURES / "format-2/budget", tmp_path / "run")
    content = json.loads((run / file).read_text())
    reduce(getitem, path[:-1], content)[path[-1]] = value
    (run / file).write_text(json.dumps(content))
    rows = [str(FIXTURES / "format-2/rows.csv"), "--out", str(tmp_path / "out.csv")] if command == "predict" else []
    assert main([command, str(run), *rows]) == 2
    assert f"{run / file} is damaged: its {place!r} is not what AFed writes." in capsys.readouterr().err


def test_every_stored_run_fits():
    files = [*FIXTURES.rglob("model.json"), *FIXTURES.rglob("summary.json")]
    assert {RunFolder(file.parent).read_json(file.name)["format"] for file in files} == {1, 2, 3}
