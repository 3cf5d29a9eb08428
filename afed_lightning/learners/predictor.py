"""A saved model of any kind, run over chunks of new rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from afed_lightning.data.columns.encoding import Input
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.dataset import Features
from afed_lightning.data.spelling import listing, value_key
from afed_lightning.errors import InputError, nearest
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.postprocessing import at_share
from afed_lightning.metrics.scores import EDGES

if TYPE_CHECKING:
    from afed_lightning.data.apply import Chunk

#: By `learner` in `model.json`. Each is imported only when a model of its kind is opened.
_KINDS = {"neural": "neural.predictor:NeuralPredictor", "additive": "additive.predictor:ScorecardPredictor"}


@dataclass(frozen=True, kw_only=True)
class Predictor(ABC):
    """Evaluation, prediction, reasons, drift and the card use this, and never ask which kind of model it is."""

    schema: Schema
    decision: Decision
    #: The site that all rows are taken to be of.
    site: str | None = None

    @staticmethod
    def of(record: dict[str, Any], weights: dict[str, np.ndarray], **options: Any) -> "Predictor":
        """From the contents of `model.json` and `model.safetensors`. The options are those of `from_files`."""
        if (kind := record.get("learner", "neural")) not in _KINDS:
            raise InputError(f"model.json is of a kind of model that this AFed does not know: {kind!r}.")
        try:
            schema = Schema.from_json(record.get("schema", {}))
        except InputError as error:
            raise InputError(f"model.json: {error}") from None
        return resolve_name(f"afed_lightning.learners.{_KINDS[kind]}").from_files(record, weights, schema, **options)

    @classmethod
    @abstractmethod
    def from_files(cls, record: dict[str, Any], weights: dict[str, np.ndarray], schema: Schema, **options: Any) -> Self:
        """The options are `fairness`, `site`, a user's `extractor`, and where the `backbone` is."""

    @abstractmethod
    def outputs(self, features: Features, sites: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each encoded row's logit, and its margin, which is positive exactly for the rows that are selected.

        Both are [rows]. With more than two classes they are [rows, classes], and the largest margin wins.
        """

    @abstractmethod
    def contributions(self, chunk: "Chunk", margin: np.ndarray) -> np.ndarray:
        """[rows, columns]: each column's part of how far a row's margin lies from the average row's."""

    @abstractmethod
    def importance(self) -> np.ndarray:
        """[columns]: the mean size of each column's contribution."""

    @abstractmethod
    def export(self, suffix: str) -> bytes:
        """The model as a file of this kind, such as `.onnx`. Raises `InputError` for a kind that it has no form in."""

    @property
    def columns(self) -> list[Input]:
        """The columns that `contributions` and `importance` have an entry for."""
        return list(self.schema.inputs)

    def points(self) -> list[dict[str, Any]]:
        """The rows of a scorecard's table. Other models have none."""
        return []

    def features(self, chunk: "Chunk") -> Features:
        return chunk.features

    def score(self, chunk: "Chunk") -> tuple[np.ndarray, np.ndarray]:
        return self.outputs(self.features(chunk), self.sites(chunk))

    def within(self, budget: float | None) -> Self:
        """The same model at another point of its front."""
        return self if budget is None else replace(self, decision=self.decision.within(budget))

    def check_movable(self, share: float | None, threshold: float | None) -> bool:
        """Whether a `--share` or a `--threshold` changes the rule. Raises `InputError` if it cannot be applied."""
        flag, value = ("--threshold", threshold) if share is None else ("--share", share)
        if value is None:
            return False
        if share is not None and threshold is not None:
            raise InputError("--share and --threshold are two ways to say who is selected. Give one.")
        if len(self.schema.classes) > 2:
            raise InputError(f"{flag} is for two classes, and this model has {len(self.schema.classes)}.")
        if not 0 < value < 1:
            raise InputError(f"{flag} must be between 0 and 1, not {value:g}.")
        trained = (self.decision.share, None) if self.decision.share else (None, self.decision.threshold)
        try:
            self.decision.check_movable(flag)
        except InputError:
            if (share, threshold) == trained:
                return False
            raise
        return True

    def moved(
        self, share: float | None, threshold: float | None, count: Callable[[np.ndarray], np.ndarray]
    ) -> Decision | None:
        """The rule that selects this share of some rows, or their scores above this threshold. None for no change.

        `count` gives the rows in each bin of score between some edges.
        """
        if not self.check_movable(share, threshold):
            return None
        if share is None or not (histogram := count(EDGES[1:-1])).any():
            return self.decision.with_threshold(threshold or self.decision.threshold)
        cut = at_share(share, histogram, lambda cut: count(np.array([np.nextafter(cut, 1)]))[1] / histogram.sum())
        return replace(self.decision.with_threshold(cut.threshold), share=share, notes=cut.notes)

    @property
    def needs_sites(self) -> bool:
        return bool(self.decision.sites) and self.site is None

    def sites(self, chunk: "Chunk") -> np.ndarray | None:
        """Each row's index among the sites that have a rule of their own, if any do."""
        if not self.decision.sites:
            return None
        if self.site is not None:
            return np.full(len(chunk.usable), self.position(self.site))
        if chunk.site is None:
            column = f"the column {self.schema.site!r}" if self.schema.site else "a folder with one file a site"
            raise InputError(
                f"This model has a rule for each site. Give {column}, or name the site with --site: "
                f"{listing(self.decision.sites, 10)}."
            )
        codes, names = pd.factorize(chunk.site)
        return np.array([self.position(name) for name in names], np.int64)[codes]

    def position(self, site: str) -> int:
        known = self.decision.sites
        if site in known:
            return known.index(site)
        if value_key(site) in (keys := [value_key(name) for name in known]):
            return keys.index(value_key(site))
        hint = nearest(site, known) or f" It has {listing(known, 10)}."
        raise InputError(f"This model has no rule for {f'the site {site!r}' if site else 'a row with no site'}.{hint}")


def weighted_share(decision: Decision, schema: Schema) -> str | None:
    """A warning, if the rule was made to select a share of the weight."""
    if not (decision.share and schema.weight):
        return None
    share, column = f"{100 * decision.share:.3g}%", schema.weight.column
    return f"The model's share of {share} is of the weight in {column!r}, not of the rows."


def contrast(margin: np.ndarray) -> np.ndarray:
    """What each margin counts in a row's lead. Of more than two classes: 1 for the predicted, and −1 for the next."""
    if margin.ndim == 1:
        return np.ones_like(margin)
    order, one_hot = np.argsort(-margin, kind="stable"), np.eye(margin.shape[1])
    return one_hot[order[:, 0]] - one_hot[order[:, 1]]


def lead(margin: Any, contrasts: Any) -> Any:
    """The one number for each row that reasons explain. Takes arrays or tensors."""
    return margin if margin.ndim == 1 else (margin * contrasts).sum(1)
