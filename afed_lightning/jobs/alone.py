"""Joint against alone: a site fits a scorecard on its own rows, and compares the two on its own test rows."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from afed_lightning.config import Config, PrivacyConfig
from afed_lightning.data.dataset import SPLITS, Dataset, LocalDataset
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.loop import Run
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import LocalTransport
from afed_lightning.jobs.runtime import SingleProcess
from afed_lightning.learners.evaluation import axes_of, evaluate_rows, predict_rows, scored_rows
from afed_lightning.learners.predictor import Predictor
from afed_lightning.methods import registry
from afed_lightning.metrics import comparison

#: A simulation of more sites than this makes no comparison, since each site's takes a fit.
MOST_SITES = 100
_METRICS: tuple[str, ...] = ("accuracy", "balanced_accuracy", "auc", "precision", "recall", "selection_rate")
_METRICS += ("dp_gap", "eo_gap", "eodds_gap")


def compare(config: Config, dataset: LocalDataset, site: str, joint: Predictor) -> dict[str, Any]:
    """Both models' metrics, their paired `differences` (joint less alone) and a `message`; or only why there are none.

    The site's own model has the same limits, and no noise, since it never leaves the site.
    """
    test, config = dataset.held[site]["test"], replace(config, privacy=PrivacyConfig())
    if not len(test):
        return {"verdict": None, "message": "There are no test rows to compare the joint model on."}
    alone, runtime = _of_site(dataset, site), SingleProcess()
    if not alone.totals[0].sum(0).all():
        return {"verdict": None, "message": "The site has no model of its own, as its training rows lack a class."}
    try:
        learner = registry.learner_for(config)
        worker = learner.worker(lambda: alone, site, runtime)
        server = learner.server(alone, LocalTransport(Dispatcher(worker)), runtime)
        Run(runtime, server, Path()).train()
        _, logit, predicted = worker.predict("test", [server.post_process()])
    except (InputError, TrainingError) as error:
        return {"verdict": None, "message": f"The site cannot fit a model of its own. {error}"}
    compared = comparison.compare(
        axes_of(dataset.schema),
        predict_rows(joint, dataset, test, site),
        scored_rows(dataset, test, predicted, logit),
        names=("The joint model", "the site's own"),
        gap=f"{config.method.fairness}_gap",
    )
    models = {"joint": evaluate_rows(joint, dataset, test, site), "alone": compared}
    metrics = {model: {name: evaluation[name] for name in _METRICS} for model, evaluation in models.items()}
    return {key: compared[key] for key in ("verdict", "message", "rows", "differences")} | metrics


def compare_all(config: Config, dataset: Dataset, joint: Predictor, summary: dict[str, Any]) -> None:
    """In a simulation, add each site's comparison to its entry in the summary."""
    if len(dataset.sites) > MOST_SITES:
        summary["warnings"].append(f"With over {MOST_SITES} sites, none is compared with a model of its own.")
    elif len(dataset.sites) > 1:
        for entry in summary["sites"]:
            entry["alone"] = compare(config, dataset, entry["site"], joint)


def _of_site(dataset: LocalDataset, site: str) -> Dataset:
    """One site as a federation of its own. The columns are encoded as before, and their counts are the site's."""
    held, schema = dataset.held[site], dataset.schema
    counts = np.zeros((len(SPLITS), len(schema.groups) + 1, len(schema.classes)), np.int64)
    for number, split in enumerate(SPLITS):
        np.add.at(counts[number], (dataset.group[held[split]], dataset.label[held[split]]), 1)
    inputs = [
        replace(column, counts=np.bincount(slots[held["train"]], minlength=column.slots).tolist())
        for column, slots in zip(schema.inputs, getattr(dataset.features, "slots", ()), strict=True)
    ]
    rows = {key.name: getattr(dataset, key.name) for key in fields(LocalDataset)}
    rows |= {"schema": replace(schema, inputs=inputs, noisy_rows=None), "held": {site: held}}
    sizes = np.array([len(held["train"])])
    return Dataset(**rows, sites=[site], sizes=sizes, totals=counts, by_site={site: counts}, digest="")
