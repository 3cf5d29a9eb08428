"""The end of a run: the coordinator sends the model, and each site makes a run folder with its own figures."""

from pathlib import Path
from typing import Any

import numpy as np

from afed_lightning.config import Config
from afed_lightning.data.dataset import SPLITS, LocalDataset
from afed_lightning.errors import TrainingError
from afed_lightning.federation.requests import declare
from afed_lightning.federation.transport import Transport
from afed_lightning.files import replacing, write_json
from afed_lightning.learners.predictor import Predictor
from afed_lightning.metrics.evaluation import count, evaluation
from afed_lightning.metrics.scores import chosen
from afed_lightning.runs.checkpoint import keep_backbone, read_tensors, write_tensors
from afed_lightning.runs.counting import OUTSIDE_PRIVACY
from afed_lightning.runs.folder import MODEL, SUMMARY, WEIGHTS, RunFolder

HAND_OVER = declare("hand_over", "At the end of a run across real sites")

_HELD_OUT = SPLITS[1:]
#: What sites are told of the coordinator's summary. The rest may speak of single sites.
_JOINT = (
    *("format", "method", "fairness", "seed", "rounds", "seconds", "label", "sensitive", "classes", "groups"),
    *("collapsed", "budget", "limits", "privacy", "versions"),
)


def hand_over(transport: Transport, folder: RunFolder) -> None:
    summary, (weights, _) = folder.summary(), read_tensors(folder.file(WEIGHTS))
    joint = {key: summary[key] for key in _JOINT if key in summary}
    joint["all_sites"] = {split: summary[split] | {"by_site": []} for split in _HELD_OUT}
    transport.broadcast(HAND_OVER, {"record": folder.read_json(MODEL), "weights": weights, "summary": joint})


class Handover:
    """A part for `Dispatcher`."""

    _given: tuple[dict[str, Any], dict[str, np.ndarray], dict[str, Any]] | None = None

    def hand_over(self, record: dict[str, Any], weights: dict[str, np.ndarray], summary: dict[str, Any]) -> None:
        self._given = record, weights, summary

    def save(self, folder: Path, config: Config, site: str, dataset: LocalDataset) -> dict[str, Any]:
        """Returns the test figures of all sites, and of this one."""
        if self._given is None:
            raise TrainingError("The coordinator ended the job without sending the model.")
        record, weights, joint = self._given
        predictor = Predictor.of(
            record, weights, fairness=config.method.fairness, site=site, backbone=config.model.backbone
        )
        keep_backbone(folder, config, predictor.schema)
        with replacing(folder / WEIGHTS) as scratch:
            write_tensors(scratch, weights)
        write_json(folder / MODEL, record)
        RunFolder(folder).write_config(config)

        held = dataset.held[site]
        own = {split: _evaluation(predictor, dataset, held[split], site) for split in _HELD_OUT}
        makeup = np.zeros((len(dataset.schema.groups) + 1, len(dataset.schema.classes)), int)
        np.add.at(makeup, (dataset.group[held["train"]], dataset.label[held["train"]]), 1)
        sizes = {"site": site, **{str(split): len(held[split]) for split in SPLITS}, "makeup": makeup.tolist()}
        warnings = []
        if "limits" in joint or "budget" in joint:
            warnings.append(f"The limits were judged on all sites' rows. The other figures are of {site}'s alone.")
        if "privacy" in joint:
            warnings.append(OUTSIDE_PRIVACY)
        write_json(folder / SUMMARY, joint | own | {"site": site, "sites": [sizes], "warnings": warnings})
        return {"all sites": joint["all_sites"]["test"], "this site": own["test"]}


def _evaluation(predictor: Predictor, dataset: LocalDataset, rows: np.ndarray, site: str) -> dict[str, Any]:
    sites = np.full(len(rows), predictor.position(site)) if predictor.decision.sites else None
    (logit, margin), schema = predictor.outputs(_Some(dataset, rows), sites), dataset.schema
    sums = count(
        chosen(margin), dataset.label[rows], dataset.group[rows], len(schema.groups), logit, len(schema.classes)
    )
    return evaluation(
        sums["counts"], sums["histogram"], {site: sums["counts"]}, schema.grouping, classes=schema.classes
    )


class _Some:
    """Some of a holding's rows, as `Features`."""

    def __init__(self, dataset: LocalDataset, rows: np.ndarray) -> None:
        self._features, self._rows = dataset.features, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self._features[self._rows[rows]]
