"""Cross-validation: a run for each fold, and one evaluation of all the rows that those runs held out."""

import operator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, Literal

from afed_lightning.config import Config
from afed_lightning.config.keys import keys_of
from afed_lightning.config.layers import Layer, Source, to_layer
from afed_lightning.data.load import site_names
from afed_lightning.errors import InputError, Stopped
from afed_lightning.fairness.decision import Decision
from afed_lightning.files import write_json, write_text
from afed_lightning.formats import FORMAT
from afed_lightning.jobs.cluster import Cluster
from afed_lightning.jobs.fit import Result, claim, in_memory, settings_of, train
from afed_lightning.learners.base import UserCode
from afed_lightning.metrics.counter import Totals
from afed_lightning.metrics.evaluation import evaluate
from afed_lightning.privacy.accountant import PrivacyBudget, together
from afed_lightning.reports.evaluation import validation_page
from afed_lightning.runs.folder import CONFIG, FOLDS, MODEL, TOTALS, VALIDATION, RunFolder
from afed_lightning.sites.handover import share_validation
from afed_lightning.terminal import make_console

if TYPE_CHECKING:
    from afed_lightning.jobs.fit import Rows

PAGE = "validation.html"
MOST_FOLDS = 100
#: The metrics that are given for each fold, and whose spread between folds is given.
_METRICS = (
    *("accuracy", "balanced_accuracy", "auc", "precision", "recall", "selection_rate"),
    *("dp_gap", "eo_gap", "eodds_gap", "dp_ratio", "conditional_gap"),
)


@dataclass
class Validation:
    """A finished cross-validation.

    Attributes:
        folder: It holds `validation.html`, and a run folder for each fold.
        evaluation: The content of `validation.json`: an evaluation of every row, with `folds` and their `spread`.
    """

    folder: Path
    evaluation: dict[str, Any] = field(repr=False)


def validate(
    *config: Source,
    folds: int | None = None,
    by: Literal["site"] | None = None,
    data: "Rows | None" = None,
    progress: bool = True,
    **code: Any,
) -> Validation:
    """Score every row with a model that never saw it, schema and post-processing included.

    Args:
        config: As for `fit`. `out` is the folder that holds all folds, and `resume` goes on with one.
        folds: How many folds each site's rows are split into; by default 5. A unit's rows stay together.
        by: `site` leaves out each site in turn instead, which only a simulation can do.
        data: As for `fit`.
        progress: Whether to show progress on standard error.
        code: `extractor`, `model`, `client` or `metrics`, as for `fit`.
    """
    layers, rows = in_memory([to_layer(source) for source in config], data)
    settings = settings_of(layers)
    plan = _stored_plan(settings, folds, by) if settings.resume else _plan(settings, rows, folds, by)
    if Cluster.of(settings.fabric).strategy == "ddp":
        raise InputError("afed validate starts each fold's processes itself, on one host. Use fabric.strategy auto.")
    changed = {key: value for layer in layers for key, value in layer.items()} if settings.resume else {}
    console, results = make_console(stderr=True, soft_wrap=True, quiet=not progress), []

    with ExitStack() as stack:
        path, sites = claim(stack, settings), None
        write_json(path / FOLDS, {"format": FORMAT, **plan})
        if settings.serve.keys or settings.serve.address:
            from afed_lightning.jobs.coordinator import open_job

            sites = stack.enter_context(open_job(settings, path, plan["folds"]))
        for number in range(1, plan["folds"] + 1):
            fold, site = path / f"fold-{number}", plan["sites"][number - 1] if plan["sites"] else None
            console.print(f"Fold {number} of {plan['folds']}{f', without {site}' if site else ''}.")
            if (fold / CONFIG).exists():
                keys = changed | {"resume": fold, "out": None}
            else:
                held_out = {"data.test_site": site} if site else {"data.fold": [number, plan["folds"]]}
                keys = _fold_keys(settings, path) | held_out | {"resume": None, "out": fold}
            try:
                results.append(train([keys], rows, UserCode(**code), (), progress, sites))
            except Stopped as stop:
                raise Stopped(path, stop.rounds, stop.signal) from None
        evaluation = _evaluation(settings, results)
        write_json(path / VALIDATION, evaluation)
        write_text(path / PAGE, validation_page(evaluation))
        if sites:
            share_validation(sites, evaluation)
    return Validation(path, evaluation)


def _plan(config: Config, rows: Any, folds: int | None, by: str | None) -> dict[str, Any]:
    """The number of `folds`, and the `sites` that they leave out, if they do."""
    if config.data.fold or config.data.test_site:
        raise InputError("afed validate sets data.fold and data.test_site itself. Leave them out.")
    if by is None:
        if folds is not None and not 2 <= folds <= MOST_FOLDS:
            raise InputError(f"--folds must be from 2 to {MOST_FOLDS}, not {folds}.")
        return {"folds": folds or 5, "sites": []}
    if by != "site" or folds is not None:
        raise InputError("Give either --folds N or --by site.")
    if config.serve.keys or config.serve.address:
        raise InputError(
            "--by site cannot run at real sites: the sums with a site, less the sums without it, would show the "
            "coordinator that site's own. Use --folds."
        )
    if config.method.personal or config.model.personal or getattr(config.method, "site_budget", None) is not None:
        raise InputError("Here each site has a model or a rule of its own, so one left out has none. Use --folds.")
    sites = site_names(config, rows)
    if not 2 <= len(sites) <= MOST_FOLDS:
        raise InputError(f"--by site takes from 2 to {MOST_FOLDS} sites, and the data has {len(sites)}. Use --folds.")
    return {"folds": len(sites), "sites": sites}


def _stored_plan(config: Config, folds: int | None, by: str | None) -> dict[str, Any]:
    folder = RunFolder(Path(str(config.resume)))
    if not (folder.path / FOLDS).exists():
        raise InputError(f"{folder.path} holds one run, and no cross-validation. Use afed fit --resume.")
    plan = folder.read_json(FOLDS)
    if folds not in (None, plan["folds"]) or (by and not plan["sites"]):
        raise InputError(f"The folds in {folder.path} are fixed, so leave out --folds and --by, or use another --out.")
    return {"folds": plan["folds"], "sites": plan["sites"]}


def _fold_keys(config: Config, folder: Path) -> Layer:
    keys = to_layer(config) | {"wandb.group": config.wandb.group or folder.resolve().name}
    return keys | ({"method.alone": False} if "method.alone" in keys_of(type(config.method)) else {})


def _evaluation(config: Config, results: list[Result]) -> dict[str, Any]:
    folders, summaries = [RunFolder(result.folder) for result in results], [result.summary for result in results]
    totals = reduce(operator.add, (Totals.from_json(folder.read_json(TOTALS)["test"]) for folder in folders))
    limits = Decision(**folders[0].read_json(MODEL)["decision"]).limits
    evaluation = evaluate(totals, limits, rows="held-out rows")
    folds: list[dict[str, Any]] = [
        {"fold": number, "site": result.config.data.test_site}
        | {name: result.summary["test"][name] for name in ("rows", *_METRICS) if name in result.summary["test"]}
        for number, result in enumerate(results, start=1)
    ]
    spread = {
        name: {"mean": fmean(values), "std": stdev(values), "min": min(values), "max": max(values)}
        for name in _METRICS
        if len(values := [fold[name] for fold in folds if fold.get(name) is not None]) > 1
    }
    evaluation |= {key: summaries[0][key] for key in ("format", "method", "fairness", "seed", "label", "sensitive")}
    evaluation |= {"separate": config.data.separate, "by": "site" if folds[0]["site"] else None}
    evaluation |= {"folds": folds, "spread": spread}
    if missing := {site: reason for summary in summaries for site, reason in summary.get("missing", {}).items()}:
        evaluation["missing"] = missing
    if each := PrivacyBudget.of_job(config):
        total = together([each] * len(folds))
        message = (
            f"Each fold spends ε = {each.epsilon:g}, as one fit would. Together the {len(folds)} folds spend "
            f"ε = {total.epsilon:.3g}, with δ = {total.delta:g}. Every metric here carries noise."
        )
        evaluation["privacy"] = {"epsilon": total.epsilon, "delta": total.delta, "message": message}
    return evaluation | {"warnings": _warnings(summaries)}


def _warnings(summaries: list[dict[str, Any]]) -> list[str]:
    """What all folds warn of is said once, and the rest with the folds that it is about."""
    folds: dict[str, list[str]] = {}
    for number, summary in enumerate(summaries, start=1):
        for warning in summary["warnings"]:
            folds.setdefault(warning, []).append(str(number))
    return [text if len(some) == len(summaries) else f"Fold {', '.join(some)}: {text}" for text, some in folds.items()]
