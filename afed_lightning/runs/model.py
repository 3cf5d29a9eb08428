"""The saved classifier. It needs the run folder alone, and no method class."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.config.layers import to_layer
from afed_lightning.data.apply import Chunk, Rows, read_inputs, source_of
from afed_lightning.data.images.store import Progress
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import LocalTransport, Transport
from afed_lightning.learners.predictor import Predictor, contrast, lead
from afed_lightning.metrics.limits import cautions
from afed_lightning.metrics.scores import chosen
from afed_lightning.runs.checkpoint import read_tensors
from afed_lightning.runs.counting import OUTSIDE_PRIVACY
from afed_lightning.runs.folder import BACKBONE, CONFIG, MODEL, WEIGHTS, RunFolder
from afed_lightning.runs.monitoring import ADOPT_MODEL, EvaluationSite, evaluate_sites
from afed_lightning.runs.reasons import reason_columns
from afed_lightning.runs.resolve import resolve

if TYPE_CHECKING:
    from torch import nn


class Model:
    """A trained classifier with its encoder and decision rule. `load` makes one."""

    def __init__(self, predictor: Predictor, stored: dict[str, Any], summary: dict[str, Any], unit: str | None) -> None:
        self.predictor, self._stored, self._summary, self._unit = predictor, stored, summary, unit

    @property
    def classes(self) -> list[Any]:
        """The label's values. Of two, the second is the positive one."""
        return list(self.predictor.schema.classes)

    @property
    def groups(self) -> list[str]:
        return list(self.predictor.schema.groups)

    def predict(
        self, rows: Rows, *, budget: float | None = None, keep: Sequence[str] = (), reasons: int | None = None
    ) -> pd.DataFrame:
        """`score` and `prediction` for each row, in order, after the columns in `keep`. Notes come as warnings.

        `reasons` adds the margin that decides, and that many columns that moved it most. With more than two classes,
        `score` is the prediction's probability, a `score_CLASS` follows for each, and the margin is the prediction's
        lead on the runner-up.
        """
        source, keep = source_of(rows), [keep] if isinstance(keep, str) else list(keep)
        parts, notes = zip(*self.predictions(source, budget, keep, reasons), strict=True)
        for note in dict.fromkeys(note for own in notes for note in own):
            warnings.warn(note, stacklevel=2)
        predictions = pd.concat(parts, ignore_index=True)
        if isinstance(source, Path):
            return predictions
        return predictions.set_axis(source.index).assign(**{name: _column(source, name) for name in keep})

    def predictions(
        self,
        rows: Rows,
        budget: float | None = None,
        keep: Sequence[str] = (),
        reasons: int | None = None,
        progress: Progress | None = None,
    ) -> Iterator[tuple[pd.DataFrame, list[str]]]:
        """A chunk at a time, with what should be said about it. An unreadable picture gets no score."""
        if reasons is not None and reasons < 0:
            raise InputError(f"The number of reasons must be 0 or more, not {reasons}.")
        predictor, notes = self.predictor.within(budget), self.cautions(budget)
        if reasons and not predictor.schema.inputs:
            notes.append("A picture has no columns to name as reasons, so only the margin is given.")
        for chunk in read_inputs(predictor.schema, rows, sited=predictor.needs_sites, carry=keep, progress=progress):
            logit, margin = predictor.score(chunk)
            found = self._columns(chunk, logit, margin)
            if reasons is not None:
                # Rounding up keeps the margin of a selected row above 0.
                found["margin"] = pd.Series(np.ceil(lead(margin, contrast(margin)) * 1e6) / 1e6 + 0.0).where(
                    chunk.usable
                )
            if reasons and predictor.schema.inputs:
                found |= reason_columns(predictor, chunk, margin, reasons)
            if clash := found.keys() & set(keep):
                raise InputError(f"The column {min(clash)!r} cannot be kept: the output has one of that name.")
            yield chunk.carried.assign(**found), [*notes, *chunk.notes]

    def evaluate(self, rows: Rows, *, budget: float | None = None, **data: Any) -> dict[str, Any]:
        """Accuracy and gaps in the form of a summary's `test`, with `limits`, `drift` and `warnings`.

        The rows need no label. `data` is `data.*` keys that choose other groups, as `sensitive="race"`.
        """
        site = EvaluationSite(rows, resolve({"data": data}).data)
        site.predictor = self.predictor.within(budget)
        found = self._evaluate(LocalTransport(Dispatcher(site)), budget, site.data)
        return found | {"warnings": [*site.notes, *found["warnings"]]}

    def evaluate_at_sites(self, transport: Transport, budget: float | None, data: DataConfig) -> dict[str, Any]:
        """The same for rows at real sites, which are sent the model."""
        transport.broadcast(ADOPT_MODEL, self._stored | {"budget": budget})
        return self._evaluate(transport, budget, data)

    def importance(self) -> list[dict[str, Any]]:
        """`{column, share}` for each input, largest first. Empty for pictures, and for a model of format 1."""
        inputs = self.predictor.schema.inputs
        if (
            not inputs
            or not all(column.counts for column in inputs)
            or not (sizes := self.predictor.importance()).any()
        ):
            return []
        return [
            {"column": inputs[i].name, "share": float(sizes[i] / sizes.sum())}
            for i in np.argsort(-sizes, kind="stable")
        ]

    def rule_notes(self, budget: float | None) -> list[str]:
        """Which point of the front a budget chooses."""
        return [] if budget is None else [self.predictor.within(budget).decision.describe()]

    def cautions(self, budget: float | None = None) -> list[str]:
        """That the run collapsed or missed a limit. Neither holds for another point of its front."""
        return cautions(self._summary) if self._summary and budget is None else []

    def _evaluate(self, transport: Transport, budget: float | None, data: DataConfig) -> dict[str, Any]:
        found = evaluate_sites(transport, self.predictor.within(budget), data)
        notes = [*self.rule_notes(budget), *found["warnings"]]
        if self._unit and not data.unit:
            notes.append(f"The intervals count rows. To count units as training did, set data.unit to {self._unit!r}.")
        if self._summary.get("privacy"):
            notes.append(OUTSIDE_PRIVACY)
        return found | {"warnings": notes}

    def _columns(self, chunk: Chunk, logit: np.ndarray, margin: np.ndarray) -> dict[str, pd.Series]:
        index = chosen(margin).astype(np.intp)
        prediction = pd.Series(self.classes).take(index).reset_index(drop=True)
        if not chunk.usable.all():
            prediction = prediction.astype(object).where(chunk.usable, None).infer_objects()
        if logit.ndim == 1:
            scores = {"score": 0.5 + np.tanh(logit / 2) / 2}
        else:
            each = np.exp(logit - logit.max(1, keepdims=True))
            each /= each.sum(1, keepdims=True)
            scores = {"score": each[np.arange(len(each)), index]}
            scores |= {f"score_{name}": own for name, own in zip(self.classes, each.T, strict=True)}
        columns = {name: pd.Series(own.round(6)).where(chunk.usable) for name, own in scores.items()}
        return {"score": columns["score"], "prediction": prediction} | columns


def _column(frame: pd.DataFrame, name: str) -> Any:
    """A column, or a level of the index, in its own dtype."""
    levels = [(level, frame.index.get_level_values(level)) for level in frame.index.names if level is not None]
    return next(values.array for title, values in [*frame.items(), *levels] if name_key(str(title)) == name_key(name))


def load(
    run: str | os.PathLike[str],
    *,
    extractor: "nn.Module | None" = None,
    site: str | None = None,
    model: "nn.Module | None" = None,
) -> Model:
    """The model in a run folder. Pass the `extractor` it was trained with, if any.

    `site` chooses among the models of `local`, or among the rules of `method.site_budget`.
    """
    folder = RunFolder(Path(run))
    record, (weights, _) = folder.read_json(MODEL), read_tensors(folder.file(WEIGHTS))
    summary = folder.summary() if folder.finished else {}
    stored = {"record": record, "weights": weights, "fairness": summary.get("fairness", "dp")}
    try:
        predictor = Predictor.of(
            **stored,
            site=site,
            extractor=extractor if model is None else model,
            backbone=folder.path.absolute() / BACKBONE,
        )
    except InputError as error:
        raise InputError(f"{folder.path}: {error}") from error
    if site is not None and predictor.decision.sites:
        predictor.position(site)
    elif site is not None and not record["sites"]:
        raise InputError("This run has one model for all sites, so a site cannot be chosen.")
    keys = to_layer(folder.path / CONFIG) if (folder.path / CONFIG).is_file() else {}
    return Model(predictor, stored, summary, keys.get("data.unit"))
