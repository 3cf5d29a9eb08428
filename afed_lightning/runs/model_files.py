"""`model.json`, `model.safetensors` and any backbone: all that prediction needs."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from afed_lightning.config import Config
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.fairness.decision import Decision
from afed_lightning.files import replacing, write_json
from afed_lightning.learners.neural.classifier import weights_to_save
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.runs.folder import BACKBONE, FORMAT, MODEL, WEIGHTS
from afed_lightning.runs.tensors import write_tensors


def save_model(
    folder: Path,
    config: Config,
    schema: Schema,
    sites: Sequence[str],
    weights: Tensors,
    decision: Decision,
    own_extractor: bool = False,
) -> None:
    """Keep those of the weights that the decision needs. With `sites`, each has its own along the first axis."""
    keep_backbone(folder, config, schema)
    with replacing(folder / WEIGHTS) as scratch:
        write_tensors(scratch, weights_to_save(weights, decision))
    record = {
        "format": FORMAT,
        "model": asdict(config.model),
        "own_extractor": own_extractor,
        "sites": list(sites),
        "decision": asdict(decision),
        "schema": schema.to_json(),
    }
    write_json(folder / MODEL, record)


def keep_backbone(folder: Path, config: Config, schema: Schema) -> None:
    if schema.backbone:
        Backbone.find(config.model.backbone, schema.backbone.digest).keep_in(folder / BACKBONE)
