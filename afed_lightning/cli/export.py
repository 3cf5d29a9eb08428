"""`afed export`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from afed_lightning.cli.applying import model_parser, open_model
from afed_lightning.cli.outputs import console_beside, output_path
from afed_lightning.cli.results import show_warnings
from afed_lightning.errors import InputError
from afed_lightning.files import replacing

_HOW_TO_USE = {
    ".csv": "Add up a row's decision_points, with the intercept's. Above 0 it is predicted {positive!r}.",
    ".sql": "Inputs, in a table named input: {inputs}\nOutputs: score, margin, and prediction{classes}",
    ".onnx": "Inputs: {inputs}\nOutputs: score, and prediction{classes}",
}


def main(argv: list[str]) -> None:
    parser = model_parser("export")
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="The file to write: .onnx, or for a scorecard also .csv or .sql."
    )
    parser.add_argument("--keep", nargs="+", default=[], metavar="COLUMN", help="Columns that the SQL passes through.")
    options = parser.parse_args(argv)
    # Any other name gets ONNX, as it did when that was the only form.
    suffix = Path(options.out).suffix.lower()
    suffix = suffix if suffix in _HOW_TO_USE else ".onnx"
    if suffix == ".onnx" and not find_spec("onnx"):
        raise InputError("Exporting to ONNX needs the extra `export`: pip install 'afed-lightning[export]'")
    out, model = output_path(options.out, runs=[options.run], kind=suffix), open_model(options)
    predictor = model.predictor.within(options.budget)
    from afed_lightning.learners.additive.export import to_sql

    if suffix != ".onnx" and not predictor.points():
        raise InputError(f"Only a scorecard can be written as {suffix}. Name a .onnx file, or train with scorecard.")
    if options.keep and suffix != ".sql":
        raise InputError("--keep is for a .sql file, whose rows have no order. Leave it out.")
    content = to_sql(cast(Any, predictor), options.keep) if options.keep else predictor.export(suffix)
    console = console_beside(out)
    with replacing(out) as scratch:
        scratch.write_bytes(content)

    show_warnings(console, [*model.rule_notes(options.budget), *model.cautions(options.budget)])
    inputs = [column.name for column in predictor.columns]
    if suffix == ".onnx":
        import onnx

        inputs = [entry.name for entry in onnx.load_from_string(content).graph.input]
    classes = ", in which " + " and ".join(f"{index} is {value!r}" for index, value in enumerate(model.classes))
    if model.classes == [0, 1]:
        classes = ""
    usage = _HOW_TO_USE[suffix].format(inputs=", ".join(inputs), classes=classes, positive=model.classes[1])
    console.print(f"{usage}\nWrote {out}", soft_wrap=True)
