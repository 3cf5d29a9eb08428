"""The method and the first networks, which the server and each site make for themselves from the same config."""

from typing import Any

import numpy as np
import torch
from torch import nn

from afed_lightning.config import Config
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.errors import InputError
from afed_lightning.learners.neural.extractors import build_extractor
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks
from afed_lightning.methods import registry


def make_method(config: Config, schema: Schema, sites: list[str], counts: np.ndarray) -> Method[Any]:
    """`counts` is the training rows by [site, group, label]."""
    method = registry.method_for(config)(config, torch.as_tensor(counts))
    method.schema, method.sites = schema, sites
    return method


def first_networks(method: Method[Any], extractor: nn.Module | None, device: torch.device) -> Networks:
    config = method.config
    if (backbone := method.schema.backbone) and not backbone.frozen:
        if extractor is not None:
            raise InputError("A backbone that is fine-tuned is the extractor, so leave out your own, or freeze it.")
        extractor = Backbone.find(config.model.backbone, backbone.digest).network
    torch.default_generator.manual_seed(config.seed)
    nets = method.build(lambda: build_extractor(config.model, method.schema.shape, extractor))
    return nets.to(device, torch.float64 if config.fabric.precision == "64-true" else torch.float32)
