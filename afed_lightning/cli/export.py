"""`afed export`."""

from importlib.util import find_spec

from afed_lightning.cli.applying import model_parser, open_model
from afed_lightning.cli.outputs import console_beside, output_path
from afed_lightning.cli.results import show_warnings
from afed_lightning.errors import InputError
from afed_lightning.files import replacing


def main(argv: list[str]) -> None:
    parser = model_parser("export")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="The file to write.")
    options = parser.parse_args(argv)
    if not find_spec("onnx"):
        raise InputError("Exporting needs the extra `export`: pip install 'afed-lightning[export]'")
    out, model = output_path(options.out, runs=[options.run]), open_model(options)
    import onnx

    exported, console = (
        onnx.load_from_string(model.predictor.within(options.budget).export(".onnx")),
        console_beside(out),
    )
    with replacing(out) as scratch:
        scratch.write_bytes(exported.SerializeToString())
    show_warnings(console, [*model.rule_notes(options.budget), *model.cautions(options.budget)])
    inputs = ", ".join(entry.name for entry in exported.graph.input)
    classes = " and ".join(f"{index} is {value!r}" for index, value in enumerate(model.classes))
    console.print(f"Inputs: {inputs}\nOutputs: score, and prediction, in which {classes}\nWrote {out}", soft_wrap=True)
