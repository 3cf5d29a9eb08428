"""`afed evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsonargparse import Namespace

from afed_lightning.cli.applying import (
    COUNTING_KEYS,
    INPUT,
    add_selection,
    model_parser,
    open_model,
    parse_rows,
    real_sites,
)
from afed_lightning.cli.options import lone
from afed_lightning.cli.outputs import console_beside, is_page, output_path
from afed_lightning.cli.results import show_comparison, show_evaluations, show_notes
from afed_lightning.config import Config
from afed_lightning.errors import InputError
from afed_lightning.files import write_json, write_text
from afed_lightning.runs.folder import RunFolder

if TYPE_CHECKING:
    from afed_lightning.runs.model import Model

_ALARM = 3


def main(argv: list[str]) -> int:
    parser = model_parser(
        "evaluate",
        "runs/loans march.csv --fail-on-miss --fail-on-drift --out march.json",
        "runs/new march.csv --against runs/old --out comparison.html",
    )
    parser.usage = "afed evaluate RUN INPUT [options]"
    parser.add_argument("--out", metavar="FILE", help="Also write every metric as JSON, or a page as .html.")
    parser.add_argument(
        "--against", metavar="RUN_OR_COLUMN", help="Compare with another run, or a column of decisions."
    )
    parser.add_argument(
        "--selected",
        nargs="+",
        metavar="VALUE",
        help="That column's values that select, or a comparison such as '>=5'. By default, as for the label.",
    )
    add_selection(parser, "the rows, or of their weight if they have one")
    alarm = f"End with status {_ALARM} if"
    parser.add_argument("--fail-on-miss", action="store_true", help=f"{alarm} a limit is missed, or met by a constant.")
    parser.add_argument("--fail-on-drift", action="store_true", help=f"{alarm} an input has drifted.")
    options, config = parse_rows(parser, argv, (*COUNTING_KEYS, "sheet"), INPUT)
    page, inputs = is_page(options.out), [options.input, *(options.config or [])]
    kind = "page" if page else "evaluation"
    out = options.out and output_path(options.out, inputs, [options.run, options.against], kind=kind)
    model, console = open_model(options), console_beside(out)
    evaluation, schema = _evaluate(model, options, config), model.predictor.schema

    if against := evaluation.get("against"):
        console.print(against["message"], soft_wrap=True)
    show_evaluations(console, {"value": evaluation})
    if against:
        show_comparison(console, evaluation)
    for line in _drift_lines(evaluation["drift"], schema.kind):
        console.print(line, soft_wrap=True)
    show_notes(console, evaluation)
    if page:
        from afed_lightning.reports.evaluation import evaluation_page

        title = f"{model.name} on {Path(options.input).name if options.input else 'the rows of all sites'}"
        sensitive, separate = (
            config.data.sensitive or schema.sensitive,
            config.data.separate or schema.grouping.separate,
        )
        write_text(out, evaluation_page(evaluation, title=title, sensitive=sensitive, separate=separate))
    elif out:
        write_json(out, evaluation)
    if out:
        console.print(f"Wrote {out}", soft_wrap=True)
    return _status(evaluation, options)


def _evaluate(model: "Model", options: Namespace, config: Config) -> dict[str, Any]:
    from afed_lightning.runs.monitoring import ADOPT_MODELS, columns_used, evaluate_sites

    asked = {key: options[key] for key in ("budget", "share", "threshold", "against")}
    asked["selected"] = lone(options.selected)
    if options.input:
        # A config file's sheet is that of the training rows.
        data = {key: getattr(config.data, key) for key in COUNTING_KEYS} | {"sheet": options.get("data.sheet")}
        return model.evaluate(options.input, **asked, privacy=asdict(config.privacy), **data)
    evaluated = model.evaluated(config, **asked)
    schemas = [predictor.schema for predictor in evaluated.predictors]
    job = {"columns": columns_used(schemas, config.data, evaluated.column), "against": evaluated.column}
    for run, schema in zip([options.run, options.against], schemas, strict=False):
        if schema.backbone:
            job |= {"data.name": schema.source, "model.backbone": RunFolder(run).config().model.backbone}
    with real_sites(config, "evaluate", COUNTING_KEYS, **job) as transport:
        transport.broadcast(ADOPT_MODELS, {"models": evaluated.stored})
        return evaluate_sites(transport, evaluated, config)


def _drift_lines(drift: list[dict[str, Any]] | None, kind: str) -> list[str]:
    if drift is None:
        unmeasured = "Drift is not measured: a model of format 1 holds no distribution of its inputs."
        return [unmeasured] if kind == "table" else []
    if all(entry["index"] is None for entry in drift):
        return ["The rows are too few to measure drift."]
    return [entry["message"] for entry in drift if entry["moved"]] or ["No input has drifted."]


def _status(evaluation: dict[str, Any], options: Namespace) -> int:
    """A check that could not be made on every site's rows never passes."""
    limits, drift = evaluation.get("limits", []), evaluation["drift"] or []
    missed = any(limit["verdict"] in ("missed", "constant") for limit in limits)
    if (options.fail_on_miss and missed) or (options.fail_on_drift and any(entry["moved"] for entry in drift)):
        return _ALARM
    if options.fail_on_miss and all(limit["value"] is None for limit in limits):
        cause = "these rows cannot show its limits" if limits else "the model has no limit"
        raise InputError(f"--fail-on-miss has nothing to check: {cause}.")
    if options.fail_on_drift and all(entry["index"] is None for entry in drift):
        cause = "the rows are too few" if drift else "the model holds no distribution of its inputs"
        raise InputError(f"--fail-on-drift has nothing to check: {cause}.")
    if (options.fail_on_miss or options.fail_on_drift) and (missing := evaluation.get("missing")):
        flag = "--fail-on-miss" if options.fail_on_miss else "--fail-on-drift"
        raise InputError(f"{flag} cannot pass without the rows of {', '.join(missing)}. Run it again with every site.")
    return 0
