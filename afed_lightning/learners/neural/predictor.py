"""A saved model's classifier, run over chunks of new rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from afed_lightning.data.apply import Chunk
from afed_lightning.data.columns.encoding import TableFeatures
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.dataset import Features
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.spelling import listing, value_key
from afed_lightning.errors import InputError, nearest
from afed_lightning.learners.neural.classifier import Classifier
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.runs.folder import MODEL

if TYPE_CHECKING:
    from afed_lightning.data.images.pretrained import Pretrained

_VALUES_AT_ONCE, _UNEXPANDED_ROWS = 2**18, 2048


class _Unexpanded:
    """Stands in for a table's rows, of which the built-in extractor asks only their product with its weights."""

    def __init__(self, features: TableFeatures, rows: slice) -> None:
        self._times = features.product(rows)

    def __matmul__(self, matrix: Tensor) -> Tensor:
        return torch.from_numpy(self._times(matrix.numpy()))


@dataclass(frozen=True)
class Predictor:
    classifier: Classifier
    schema: Schema
    #: The site that all rows are taken to be of.
    site: str | None = None
    #: Under a frozen backbone, what makes the classifier's inputs of pictures.
    frozen: "Pretrained | None" = None
    #: Whether the extractor is AFed's own.
    built_in: bool = False

    @classmethod
    def of(
        cls,
        record: dict[str, Any],
        weights: Tensors,
        fairness: str,
        site: str | None = None,
        extractor: nn.Module | None = None,
        backbone: str | Path | None = None,
    ) -> Self:
        """From the contents of `model.json` and `model.safetensors`, and where the backbone is, if it has one."""
        if bool(record.get("own_extractor")) != (extractor is not None):
            own = "an extractor of its own: pass one like it to `load`"
            raise InputError(f"The model was trained with {own if extractor is None else 'no extractor of its own'}.")
        try:
            schema = Schema.from_json(record.get("schema", {}))
        except InputError as error:
            raise InputError(f"{MODEL}: {error}") from None
        pretrained = Backbone.find(backbone, schema.backbone.digest).network if schema.backbone else None
        if schema.backbone and not schema.backbone.frozen:
            extractor, pretrained = pretrained, None
        classifier = Classifier.from_record(record, weights, schema, extractor=extractor, site=site, fairness=fairness)
        # In float64, the other rows of a batch cannot move a score as far as its sixth decimal.
        return cls(classifier.double().requires_grad_(False), schema, site, pretrained, extractor is None)

    def within(self, budget: float | None) -> Self:
        return self if budget is None else replace(self, classifier=self.classifier.within(budget))

    @property
    def needs_sites(self) -> bool:
        return bool(self.classifier.sites) and self.site is None

    def score(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Each row's logit and margin, as in `Output`."""
        features = chunk.features
        if self.frozen and self.schema.backbone:
            features = self.schema.backbone.standardised(self.frozen.features(np.asarray(features)))
        return self.outputs(features, self.sites(chunk))

    @torch.no_grad()
    def outputs(self, features: Features, sites: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        classes = len(self.schema.classes)
        found = torch.empty(2, len(features), *([] if classes == 2 else [classes]), dtype=torch.float64)
        with self.threads():
            for rows, x in self._inputs(features):
                found[0, rows], found[1, rows] = self.classifier(x, None if sites is None else sites[rows])
        logit, margin = found.numpy()
        return logit, margin

    @contextmanager
    def threads(self) -> Iterator[None]:
        """One for a table. Its products are too small to share, and take ten times as long if another core is busy."""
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

    def sites(self, chunk: Chunk) -> Tensor | None:
        """Each row's index among the sites that have a rule of their own, if any do."""
        if not self.classifier.sites:
            return None
        if self.site is not None:
            return torch.full((len(chunk.usable),), self.position(self.site))
        if chunk.site is None:
            column = f"the column {self.schema.site!r}" if self.schema.site else "a folder with one file a site"
            raise InputError(
                f"This model has a rule for each site. Give {column}, or name the site with --site: "
                f"{listing(self.classifier.sites, 10)}."
            )
        codes, names = pd.factorize(chunk.site)
        return torch.tensor([self.position(name) for name in names], dtype=torch.int64)[codes]

    def position(self, site: str) -> int:
        known = self.classifier.sites
        if site in known:
            return known.index(site)
        if value_key(site) in (keys := [value_key(name) for name in known]):
            return keys.index(value_key(site))
        hint = nearest(site, known) or f" It has {listing(known, 10)}."
        raise InputError(f"This model has no rule for {f'the site {site!r}' if site else 'a row with no site'}.{hint}")
