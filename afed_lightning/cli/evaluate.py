"""`afed evaluate`."""

from afed_lightning.cli.applying import INPUT, model_parser, open_model
from afed_lightning.cli.outputs import output_path
from afed_lightning.files import write_json


def main(argv: list[str]) -> None:
    parser = model_parser("evaluate")
    parser.add_argument("input", metavar="INPUT", help=INPUT)
    parser.add_argument("--out", metavar="FILE", help="Also write every figure, by group and by site, as JSON.")
    options = parser.parse_args(argv)
    out = output_path(options.out, [options.input], [options.run]) if options.out else None
    found = open_model(options).evaluate(options.input, budget=options.budget)
    from afed_lightning.cli.results import console, show_evaluations, show_warnings

    show_evaluations(console(), {"value": found})
    show_warnings(console(), found["warnings"])
    if out:
        write_json(out, found)
