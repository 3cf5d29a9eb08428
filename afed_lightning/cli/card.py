"""`afed card`: a model card, as one HTML page."""

from pathlib import Path

from afed_lightning.cli.options import Parser
from afed_lightning.cli.outputs import is_page, output_path
from afed_lightning.errors import InputError
from afed_lightning.files import write_text


def main(argv: list[str]) -> None:
    options = _parser().parse_args(argv)
    run = Path(options.run).expanduser()
    if options.out and not is_page(options.out):
        raise InputError(f"--out must name an .html file, not {options.out!r}. For a PDF, print the page.")

    from afed_lightning.reports.card import card_page
    from afed_lightning.terminal import printable

    text = (
        _read_text(Path(options.intended_use_file).expanduser()) if options.intended_use_file else options.intended_use
    )
    page = card_page(run, text or "", options.baseline and Path(options.baseline).expanduser())
    out = output_path(
        options.out or run / "card.html", [options.intended_use_file], [run, options.baseline], kind="page"
    )
    write_text(out, page)
    print(printable(f"Card: {out}"))


def _parser() -> Parser:
    parser = Parser("card")
    parser.add_argument("run", metavar="RUN", help="A run's folder, a real site's, or one with a copy of a model.")
    parser.add_argument("--out", metavar="FILE.html", help="By default card.html, in the run's folder.")
    text = parser.add_mutually_exclusive_group()
    text.add_argument("--intended-use", metavar="TEXT", help="What the model is for, and what it is not for.")
    text.add_argument("--intended-use-file", metavar="FILE", help="The same, from a text file.")
    parser.add_argument("--baseline", metavar="RUN", help="A run with no fairness on the same rows, to show the cost.")
    return parser


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read --intended-use-file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"--intended-use-file {path} is not UTF-8 text. Save it as that.") from None
