"""`afed audit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from afed_lightning.cli.applying import COUNTING_KEYS, parse_rows, real_sites
from afed_lightning.cli.options import Parser, lone
from afed_lightning.cli.outputs import console_beside, is_page, output_path
from afed_lightning.cli.results import show_evaluations, show_notes
from afed_lightning.errors import InputError
from afed_lightning.files import write_json, write_text

#: The `data.*` keys that the sites share, and those that say how one file is read.
_SHARED = ("label", "positive", *COUNTING_KEYS, "categorical")
_READING = ("path", "columns", "sheet", "decimal")


def main(argv: list[str]) -> None:
    parser = Parser("audit", ["decisions.csv --prediction granted --data.sensitive sex race --out audit.html"])
    parser.usage = "afed audit INPUT --prediction COLUMN --data.sensitive COLUMN... [options]"
    parser.add_argument("--prediction", required=True, metavar="COLUMN", help="The column of decisions.")
    parser.add_argument("--score", metavar="COLUMN", help="A column of scores, for the AUC and calibration.")
    parser.add_argument(
        "--selected",
        nargs="+",
        metavar="VALUE",
        help="The predictions that select, or a comparison such as '>=5'. By default, as for the label.",
    )
    parser.add_argument("--out", metavar="FILE", help="Write every metric as .json, or a page as .html.")
    options, config = parse_rows(parser, argv, (*_SHARED, *_READING), "A table, or a folder with one file a site.")
    out, page = options.out, is_page(options.out)
    if out and not page and Path(out).suffix.lower() not in ("", ".json"):
        raise InputError(f"--out must name a .json or an .html file, not {out!r}.")
    out = out and output_path(out, [options.input, *(options.config or [])], kind="page" if page else "evaluation")
    from afed_lightning.reports.evaluation import audit_page, findings
    from afed_lightning.runs.audit import Audited, audit_rows, audit_sites

    audited, data = Audited(options.prediction, options.score, lone(options.selected)), config.data
    console = console_beside(out)
    audited.check(data)
    if options.input:
        evaluation = audit_rows(options.input, config, audited)
    else:
        with real_sites(config, "audit", _SHARED, **asdict(audited)) as transport:
            evaluation = audit_sites(transport, config, audited)

    selected = None if evaluation["selected"] is None else str(evaluation["selected"])
    if selected:
        console.print(f"A row counts as selected where {audited.prediction} is {selected}.", soft_wrap=True)
    show_evaluations(console, {"value": evaluation})
    for sentences in findings(evaluation, data.sensitive):
        console.print(" ".join(sentences), soft_wrap=True)
    show_notes(console, evaluation)
    if page:
        about: dict[str, Any] = {"prediction": audited.prediction, "label": data.label, "selected": selected}
        about["source"] = Path(options.input).name if options.input else "the sites' rows"
        write_text(out, audit_page(evaluation, sensitive=data.sensitive, separate=data.separate, **about))
    elif out:
        write_json(out, evaluation)
    if out:
        console.print(f"Wrote {out}", soft_wrap=True)
