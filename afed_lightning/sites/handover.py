"""The end of a run: the coordinator sends the model, and each site makes a run folder with its own metrics."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

from afed_lightning.config import Config
from afed_lightning.data.dataset import SPLITS
from afed_lightning.errors import TrainingError
from afed_lightning.federation.arguments import Array
from afed_lightning.federation.requests import declare
from afed_lightning.federation.transport import Transport
from afed_lightning.files import replacing, write_json
from afed_lightning.learners.base import Worker
from afed_lightning.learners.evaluation import evaluate_rows
from afed_lightning.learners.predictor import Predictor
from afed_lightning.runs.checkpoint import keep_backbone, read_tensors, write_tensors
from afed_lightning.runs.folder import MODEL, SUMMARY, WEIGHTS, RunFolder
from afed_lightning.sites.transport import SitesTransport

HAND_OVER = declare("hand_over", "At the end of a run across real sites")
FOLD = declare("adopt_fold", "Before each fold of a cross-validation")
VALIDATION = declare("adopt_validation", "At the end of a cross-validation")
#: A site's own metrics from an audit or an evaluation.
EVALUATION = "evaluation.json"

_HELD_OUT = SPLITS[1:]
#: What sites are told of the coordinator's summary. The rest may speak of single sites.
_JOINT = (
    *("format", "method", "fairness", "seed", "rounds", "seconds", "label", "sensitive", "classes", "groups"),
    *("collapsed", "budget", "limits", "privacy", "missing", "without", "exchanges", "versions"),
)
_PER_SITE: dict[str, Any] = {"by_site": [], "worst_site_accuracy": None, "site_accuracy_spread": None}


def hand_over(transport: Transport, folder: RunFolder) -> None:
    """Broadcast a finished run's model, with its metrics over all sites."""
    summary, (weights, _) = folder.summary(), read_tensors(folder.file(WEIGHTS))
    joint = {key: summary[key] for key in _JOINT if key in summary}
    joint["all_sites"] = {split: summary[split] | _PER_SITE for split in _HELD_OUT}
    transport.broadcast(HAND_OVER, {"record": folder.read_json(MODEL), "weights": weights, "summary": joint})


def share_validation(sites: SitesTransport, evaluation: dict[str, Any]) -> None:
    """Broadcast a cross-validation's result, without what speaks of single sites."""
    if not sites.round_trips:
        sites.hub.gather(only=sites.sites)
    sites.broadcast(VALIDATION, {"validation": evaluation | _PER_SITE | {"warnings": []}})


class Handover:
    """The site's half: a part for `Dispatcher`, beside the `worker` that has trained there."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._given: tuple[dict[str, Any], dict[str, np.ndarray], dict[str, Any]] | None = None

    def hand_over(
        self,
        record: dict[str, Any],
        weights: dict[str, Annotated[np.ndarray, Array(float, ..., finite=False)]],
        summary: dict[str, Any],
    ) -> None:
        self._given = record, weights, summary

    def save(self, folder: Path, config: Config) -> tuple[dict[str, Any], Predictor]:
        """Write the site's run folder. Returns its summary and the model."""
        if self._given is None:
            raise TrainingError("The coordinator ended the job without sending the model.")
        record, weights, joint = self._given
        site, dataset, weights = self._worker.name, self._worker.dataset(), weights | self._worker.personal_weights()
        predictor = Predictor.of(
            record, weights, fairness=config.method.fairness, site=site, backbone=config.model.backbone
        )
        keep_backbone(folder, config, predictor.schema)
        with replacing(folder / WEIGHTS) as scratch:
            write_tensors(scratch, weights)
        write_json(folder / MODEL, record)
        RunFolder(folder).write_config(config)

        held = dataset.held[site]
        makeup = np.zeros((len(dataset.schema.groups) + 1, len(dataset.schema.classes)), int)
        np.add.at(makeup, (dataset.group[held["train"]], dataset.label[held["train"]]), 1)
        sizes = {"site": site, **{str(split): len(held[split]) for split in SPLITS}, "makeup": makeup.tolist()}
        warnings = []
        if "limits" in joint or "budget" in joint:
            warnings.append(f"The limits were judged on all sites' rows. The other metrics are of {site}'s alone.")
        if "privacy" in joint:
            warnings.append(f"The metrics of {site} are exact, and outside the guarantee of differential privacy.")
        summary = joint | {split: evaluate_rows(predictor, dataset, held[split], site) for split in _HELD_OUT}
        summary |= {"site": site, "sites": [sizes], "warnings": warnings}
        write_json(folder / SUMMARY, summary)
        return summary, predictor
