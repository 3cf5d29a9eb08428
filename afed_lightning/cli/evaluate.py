"""`afed evaluate`."""

from typing import Any

from afed_lightning.cli.applying import INPUT, model_parser, open_model
from afed_lightning.cli.measuring import GROUP_KEYS, parse, sites_link
from afed_lightning.cli.outputs import console_beside, output_path
from afed_lightning.cli.results import show_evaluations, show_warnings
from afed_lightning.errors import InputError
from afed_lightning.files import write_json
from afed_lightning.runs.folder import RunFolder

_ALARM = 3


def main(argv: list[str]) -> int:
    parser = model_parser("evaluate")
    parser.usage = "afed evaluate RUN INPUT [options]"
    parser.add_argument("--out", metavar="FILE", help="Also write every figure, by group and by site, as JSON.")
    parser.add_argument("--fail-on-miss", action="store_true", help=f"End with status {_ALARM} if a limit is missed.")
    parser.add_argument("--fail-on-drift", action="store_true", help=f"End with status {_ALARM} if an input drifted.")
    options, config = parse(parser, argv, GROUP_KEYS, INPUT)
    out = output_path(options.out, [options.input, *(options.config or [])], [options.run]) if options.out else None
    model, console = open_model(options), console_beside(out)
    if options.input:
        found = model.evaluate(options.input, budget=options.budget, **{k: getattr(config.data, k) for k in GROUP_KEYS})
    else:
        schema = model.predictor.schema
        columns: dict[str, Any] = {
            "label": schema.label,
            "groups": schema.sensitive,
            "inputs": [c.name for c in schema.inputs],
        }
        if schema.backbone:
            backbone = RunFolder(options.run).config().model.backbone
            columns |= {"data.name": schema.source, "model.backbone": backbone}
        with sites_link(config, "evaluate", GROUP_KEYS, **columns) as transport:
            found = model.evaluate_at_sites(transport, options.budget, config.data)

    show_evaluations(console, {"value": found})
    drifted = [entry["message"] for entry in found["drift"] or [] if entry["moved"]]
    for line in drifted or _no_drift(found["drift"], model.predictor.schema.kind):
        console.print(line, soft_wrap=True)
    show_warnings(console, found["warnings"])
    if out:
        write_json(out, found)
        console.print(f"Wrote {out}", soft_wrap=True)
    limits = found.get("limits", [])
    if options.fail_on_miss and all(limit["value"] is None for limit in limits):
        cause = "these rows cannot show its limits" if limits else "the model has no limit"
        raise InputError(f"--fail-on-miss has nothing to check: {cause}.")
    if options.fail_on_drift and found["drift"] is None:
        raise InputError("--fail-on-drift has nothing to check: the model holds no distribution of its inputs.")
    missed = any(limit["verdict"] == "missed" for limit in limits)
    return _ALARM if (options.fail_on_miss and missed) or (options.fail_on_drift and drifted) else 0


def _no_drift(drift: list[dict[str, Any]] | None, kind: str) -> list[str]:
    if drift is None:
        return ["Drift is not measured: a model of format 1 holds no distribution of its inputs."] * (kind == "table")
    measured = any(entry["index"] is not None for entry in drift)
    return ["No input has drifted." if measured else "The rows are too few to measure drift."]
