"""The end of a run: the coordinator sends the model, and each site makes a run folder with its own figures."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from afed_lightning.config import Config
from afed_lightning.data.dataset import SPLITS, Holding
from afed_lightning.errors import TrainingError
from afed_lightning.federation.requests import declare
from afed_lightning.federation.transport import Link
from afed_lightning.files import replacing, write_json
from afed_lightning.learners.neural.predictor import Scorer
from afed_lightning.metrics.evaluation import count, evaluation
from afed_lightning.metrics.scores import chosen
from afed_lightning.runs.counting import OUTSIDE_PRIVACY
from afed_lightning.runs.folder import MODEL, SUMMARY, WEIGHTS, RunFolder
from afed_lightning.runs.model_files import keep_backbone
from afed_lightning.runs.tensors import read_tensors, write_tensors

HAND_OVER = declare("hand_over", "At the end of a run across real sites")

_HELD_OUT = SPLITS[1:]
#: What sites are told of the coordinator's summary. The rest may speak of single sites.
_JOINT = (
    *("format", "method", "fairness", "seed", "rounds", "seconds", "label", "sensitive", "classes", "groups"),
    *("collapsed", "budget", "limits", "privacy", "versions"),
)


def hand_over(link: Link, folder: RunFolder) -> None:
    summary, (weights, _) = folder.summary(), read_tensors(folder.file(WEIGHTS))
    joint = {key: summary[key] for key in _JOINT if key in summary}
    joint["all_sites"] = {split: summary[split] | {"by_site": []} for split in _HELD_OUT}
    link.tell(HAND_OVER, {"record": folder.read_json(MODEL), "weights": weights, "summary": joint})


class Handover:
    """A part for `Responder`."""

    _given: tuple[dict[str, Any], dict[str, np.ndarray], dict[str, Any]] | None = None

    def hand_over(self, record: dict[str, Any], weights: dict[str, np.ndarray], summary: dict[str, Any]) -> None:
        self._given = record, weights, summary

    def save(self, folder: Path, config: Config, site: str, holding: Holding) -> dict[str, Any]:
        """Returns the test figures of all sites, and of this one."""
        if self._given is None:
            raise TrainingError("The coordinator ended the job without sending the model.")
        record, arrays, joint = self._given
        weights = {name: torch.tensor(array) for name, array in arrays.items()}
        scorer = Scorer.of(record, weights, config.method.fairness, site, backbone=config.model.backbone)
        keep_backbone(folder, config, scorer.schema)
        with replacing(folder / WEIGHTS) as scratch:
            write_tensors(scratch, weights)
        write_json(folder / MODEL, record)
        RunFolder(folder).write_config(config)

        held = holding.held[site]
        own = {split: _evaluation(scorer, holding, held[split], site) for split in _HELD_OUT}
        makeup = np.zeros((len(holding.schema.groups) + 1, len(holding.schema.classes)), int)
        np.add.at(makeup, (holding.group[held["train"]], holding.label[held["train"]]), 1)
        sizes = {"site": site, **{str(split): len(held[split]) for split in SPLITS}, "makeup": makeup.tolist()}
        warnings = []
        if "limits" in joint or "budget" in joint:
            warnings.append(f"The limits were judged on all sites' rows. The other figures are of {site}'s alone.")
        if "privacy" in joint:
            warnings.append(OUTSIDE_PRIVACY)
        write_json(folder / SUMMARY, joint | own | {"site": site, "sites": [sizes], "warnings": warnings})
        return {"all sites": joint["all_sites"]["test"], "this site": own["test"]}


def _evaluation(scorer: Scorer, holding: Holding, rows: np.ndarray, site: str) -> dict[str, Any]:
    sites = torch.full((len(rows),), scorer.position(site)) if scorer.classifier.sites else None
    (logit, margin), schema = scorer.outputs(_Some(holding, rows), sites), holding.schema
    sums = count(
        chosen(margin), holding.label[rows], holding.group[rows], len(schema.groups), logit, len(schema.classes)
    )
    return evaluation(
        sums["counts"], sums["histogram"], {site: sums["counts"]}, schema.grouping, classes=schema.classes
    )


class _Some:
    """Some of a holding's rows, as `Features`."""

    def __init__(self, holding: Holding, rows: np.ndarray) -> None:
        self._features, self._rows = holding.features, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self._features[self._rows[rows]]
