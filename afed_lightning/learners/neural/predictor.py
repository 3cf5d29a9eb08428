"""A saved model's classifier, run over chunks of new rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from afed_lightning.data.apply import Chunk
from afed_lightning.data.columns.encoding import TableFeatures
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.dataset import Features
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.errors import InputError
from afed_lightning.learners.neural.attribution import Attribution
from afed_lightning.learners.neural.classifier import Classifier
from afed_lightning.learners.neural.networks import Networks
from afed_lightning.learners.predictor import Predictor

if TYPE_CHECKING:
    from afed_lightning.data.images.pretrained import Pretrained

_VALUES_AT_ONCE, _UNEXPANDED_ROWS = 2**18, 2048


class _Unexpanded:
    """Stands in for a table's rows, of which the built-in extractor asks only their matmul with its weights."""

    def __init__(self, features: TableFeatures, rows: slice) -> None:
        self._times = features.product(rows)

    def __matmul__(self, matrix: Tensor) -> Tensor:
        return torch.from_numpy(self._times(matrix.numpy()))


@dataclass(frozen=True, kw_only=True)
class NeuralPredictor(Predictor):
    nets: Networks
    #: Under a frozen backbone, what makes the classifier's inputs of images.
    frozen: "Pretrained | None" = None
    #: Whether the extractor is AFed's own.
    built_in: bool = False

    @classmethod
    def from_files(cls, record: dict[str, Any], weights: dict[str, np.ndarray], schema: Schema, **options: Any) -> Self:
        extractor, site = options.get("extractor"), options.get("site")
        if bool(record.get("own_extractor")) != (extractor is not None):
            given = "model" if record.get("whole_model") else "extractor"
            if extractor is None:
                raise InputError(f"The run was trained with your own {given}: pass one like it to `load` as {given}=.")
            raise InputError("The model was trained with no extractor of its own.")
        pretrained = Backbone.find(options.get("backbone"), schema.backbone.digest).network if schema.backbone else None
        if schema.backbone and not schema.backbone.frozen:
            extractor, pretrained = pretrained, None
        tensors, fairness = {name: torch.tensor(array) for name, array in weights.items()}, options["fairness"]
        classifier = Classifier.from_record(record, tensors, schema, extractor=extractor, site=site, fairness=fairness)
        # In float64, the other rows of a batch cannot move a score as far as its sixth decimal.
        nets, decision = classifier.nets.double().requires_grad_(False), classifier.decision
        return cls(
            schema=schema, decision=decision, site=site, nets=nets, frozen=pretrained, built_in=extractor is None
        )

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier(self.nets, self.decision)

    def features(self, chunk: Chunk) -> Features:
        if self.frozen and self.schema.backbone:
            return self.schema.backbone.standardised(self.frozen.features(np.asarray(chunk.features)))
        return chunk.features

    @torch.no_grad()
    def outputs(self, features: Features, sites: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        classes = len(self.schema.classes)
        outputs = torch.empty(2, len(features), *([] if classes == 2 else [classes]), dtype=torch.float64)
        with self.threads():
            for rows, x in self._inputs(features):
                site = None if sites is None else torch.as_tensor(sites[rows])
                outputs[0, rows], outputs[1, rows] = self.classifier(x, site)
        logit, margin = outputs.numpy()
        return logit, margin

    def contributions(self, chunk: Chunk, margin: np.ndarray) -> np.ndarray:
        return self._attribution.contributions(chunk.features, self.sites(chunk), margin)

    def importance(self) -> np.ndarray:
        return self._attribution.importance()

    def export(self, suffix: str) -> bytes:
        from afed_lightning.learners.neural.export import to_onnx

        return to_onnx(self).SerializeToString()

    @cached_property
    def _attribution(self) -> Attribution:
        return Attribution(self)

    @contextmanager
    def threads(self) -> Iterator[None]:
        """One for a table. Its matmuls are too small to share, and take ten times as long if another core is busy."""
        before = torch.get_num_threads()
        torch.set_num_threads(1 if len(self.schema.shape) == 1 else before)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def _inputs(self, features: Features) -> Iterator[tuple[slice, Tensor | _Unexpanded]]:
        if isinstance(features, TableFeatures) and features.binned and self.built_in:
            for start in range(0, len(features), _UNEXPANDED_ROWS):
                rows = slice(start, start + _UNEXPANDED_ROWS)
                yield rows, _Unexpanded(features, rows)
        else:
            for rows, x, _ in self.batches(features, None):
                yield rows, x.double() if x.is_floating_point() else x

    def batches(self, features: Features, sites: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
        length = max(_VALUES_AT_ONCE // prod(self.schema.shape), 8)
        for start in range(0, len(features), length):
            rows = slice(start, min(start + length, len(features)))
            x = torch.from_numpy(features[np.arange(rows.start, rows.stop)])
            yield rows, x, None if sites is None else sites[rows]
