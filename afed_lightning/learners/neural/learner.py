"""The neural learner: the checks and automatic choices that need no torch, and its server and sites, which do."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile, LocalDataset
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.spelling import listing
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Request
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.base import Learner, Server, Worker
from afed_lightning.learners.evaluation import COUNT_PREDICTIONS
from afed_lightning.learners.neural import requests
from afed_lightning.learners.user_metrics import check_metrics

if TYPE_CHECKING:
    from afed_lightning.learners.neural.method import Method

#: Vectorising saves the overhead of each step. Past this many rows in a step, the arithmetic outweighs that.
_WIDEST_STACKED_BATCH = 1024


@dataclass(frozen=True, kw_only=True)
class NeuralLearner(Learner):
    """Networks that a `Method` trains."""

    needs_fabric: ClassVar = True

    #: Gives the method's class, which for a shipped method imports torch.
    method: Callable[[], "type[Method[Any]]"]

    def __post_init__(self) -> None:
        if isinstance(extractors := self.code.extractor, Mapping):
            # Sites' names are text, whatever the column held.
            by_name = {str(site): module for site, module in extractors.items()}
            object.__setattr__(self, "code", replace(self.code, extractor=by_name))
        if (self.config.model.personal or isinstance(extractors, Mapping)) and self.method().pooled:
            raise InputError(f"{self.config.method.name} pools all rows, so no site can keep a part of the model.")
        if self.code.given:
            self._check_code()

    def _check_code(self) -> None:
        from torch import nn

        from afed_lightning.learners.neural.client import Client

        code, name, personal = self.code, self.config.method.name, self.config.model.personal
        extractors = code.extractor.values() if isinstance(code.extractor, Mapping) else [code.extractor]
        for module in (code.model, *extractors):
            if not isinstance(module, nn.Module | None):
                raise InputError(f"A model or an extractor must be a torch.nn.Module, not a {type(module).__name__}.")
        if code.client is not None and not (isinstance(code.client, type) and issubclass(code.client, Client)):
            raise InputError("client= must be a subclass of afed_lightning.Client, and not an instance of one.")
        if code.model is not None and (code.extractor is not None or set(personal) - {"batchnorm"}):
            raise InputError("A whole model has no extractor or label head to replace or to keep at a site.")
        if code.model is not None and self.method().needs_latent(self.config):
            raise InputError(
                f"{name} needs a latent between the extractor and the label head, and a whole model has none. Pass "
                "its first layers as extractor=, or set method.name to one that needs none, such as fedavg or fedgft."
            )
        check_metrics(code.metrics)

    def configured(self, profile: DataProfile) -> Config:
        """`train.stack` and `train.threads` follow fixed rules and are saved, so a run repeats exactly."""
        train, table = self.config.train, len(profile.schema.shape) == 1
        stackable = table and self.code.extractor is None and self.code.model is None
        if isinstance(self.code.extractor, Mapping) and (missing := sorted(profile.sites - self.code.extractor.keys())):
            raise InputError(f"extractor= lacks {listing(missing)}. The sites are {listing(profile.sites)}.")
        if train.patience and not profile.totals[1].any():
            raise InputError("train.patience needs validation rows, and there are none. Raise data.validation.")
        if train.stack and not stackable:
            raise InputError(
                "train.stack serves tables and frozen backbones, with the built-in extractor. Leave it out."
            )
        if train.augment and table:
            raise InputError("train.augment changes images, so it serves no table or frozen backbone. Leave it out.")

        width = min(train.batch_size or np.inf, np.median(profile.sizes))
        faster = train.participation * len(profile.sites) >= 3 and width <= _WIDEST_STACKED_BATCH
        # A user's client sees one site at a time, unless it asks for more.
        stack = bool(stackable and faster and not self.code.client) if train.stack is None else train.stack
        threads = train.threads or (1 if table else _threads(self.config.fabric.devices))
        return replace(self.config, train=replace(train, stack=stack, threads=threads))

    def check_at_real_sites(self) -> None:
        method = self.method()
        if method.pooled or method.personal:
            needs = "pools all rows in one place" if method.pooled else "hands over a model for each site"
            name = self.config.method.name
            raise InputError(f"{name} {needs}, so it runs only in a simulation, and not across real sites.")
        requests.check_size(self._least_weights())

    def requests(self) -> list[Request]:
        method = self.method()
        per_site = [requests.TRAINED_WEIGHTS] if method.reads_weights() else []
        best = [requests.BEST_ROUND] if self.config.train.patience and self.config.model.personal else []
        return [*requests.EVERY_RUN, *per_site, *best, *method.asks(self.config), COUNT_PREDICTIONS]

    def server(self, profile: DataProfile, transport: Transport, runtime: Any) -> Server:
        from afed_lightning.learners.neural.server import NeuralServer

        return NeuralServer(self, profile, transport, runtime.device)

    def worker(
        self, dataset: Callable[[], LocalDataset], name: str, runtime: Any, folder: Path | None = None
    ) -> Worker:
        from afed_lightning.learners.neural.site import NeuralWorker

        if self.method().pooled and runtime.world_size > 1:
            raise InputError(f"{self.config.method.name} pools all rows in one place, so it runs on one host.")
        return NeuralWorker(self, dataset, name, runtime, folder)

    def _least_weights(self) -> int:
        """The shared weights that the config alone implies, whatever the width of the rows."""
        model = self.config.model
        widths = [*(model.hidden if self.config.trains_on != "images" else []), model.latent]
        extractor = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        if model.backbone and not model.freeze:
            extractor = sum(weight.numel() for weight in Backbone.find(model.backbone).network.parameters())
        parts = {"extractor": extractor, "label_head": model.head * (model.latent + (model.projection or 0))}
        shared = sum(weights for name, weights in parts.items() if name not in model.personal)
        return shared * getattr(self.config.method, "folds", 1)


def _threads(devices: int) -> int:
    """Unlike `os.cpu_count`, loky's count keeps to a container's CPU quota."""
    from loky import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked) if asked.isdecimal() else cpu_count() // devices, 1)
