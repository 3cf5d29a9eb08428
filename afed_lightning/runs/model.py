"""The saved classifier. It needs the run folder alone, and no method class."""

import os
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from afed_lightning.config import ModelConfig
from afed_lightning.data.apply import Chunk, read_inputs
from afed_lightning.data.columns.schema import Schema
from afed_lightning.errors import InputError, nearest
from afed_lightning.metrics.evaluation import evaluation
from afed_lightning.metrics.scores import BINS, score_bin
from afed_lightning.models.decision import Decision
from afed_lightning.models.extractors import build_extractor
from afed_lightning.models.networks import AttributeHead, LabelHead, Networks
from afed_lightning.runs import model_files
from afed_lightning.runs.folder import MODEL, WEIGHTS, RunFolder
from afed_lightning.runs.tensors import read_tensors

if TYPE_CHECKING:
    from afed_lightning.federation.orchestrator import Orchestrator

Rows: TypeAlias = pd.DataFrame | str | os.PathLike[str]
Progress = Callable[[str, int, int], None]

_VALUES_AT_ONCE = 2**19


class Model:
    """A trained classifier with its encoder and decision rule. `load` makes one."""

    def __init__(self, nets: Networks, schema: Schema, decision: Decision) -> None:
        # In float64, the other rows of a batch cannot move a score as far as its sixth decimal.
        self._nets, self._schema, self._decision = nets.double().eval(), schema, decision

    @property
    def classes(self) -> list[Any]:
        """The label's values: negative, then positive."""
        return list(self._schema.classes)

    @property
    def groups(self) -> list[str]:
        return list(self._schema.groups)

    def predict(self, rows: Rows, *, budget: float | None = None, keep: Sequence[str] = ()) -> pd.DataFrame:
        """`score` and `prediction` for each row of a DataFrame or file, in order, after the columns in `keep`."""
        parts = [part for part, _ in self._predictions(rows, budget, keep)]
        predictions = pd.concat(parts or [pd.DataFrame(columns=[*keep, "score", "prediction"])], ignore_index=True)
        return predictions.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else predictions

    def evaluate(self, rows: Rows, *, budget: float | None = None) -> dict[str, Any]:
        """Accuracy and gaps on labelled rows, in the form of a summary's `test`, with `warnings`."""
        shape = (len(self.groups) + 1, 2, 2)
        counts, histogram = np.zeros(shape, np.int64), np.zeros((2, BINS), np.int64)
        by_site: dict[str, np.ndarray] = {}
        decision, notes = self._rule(budget)
        for chunk in read_inputs(self._schema, _source(rows), labelled=True):
            logit, selected = self._score(chunk, decision)
            assert chunk.label is not None
            assert chunk.group is not None
            kept = chunk.usable & (chunk.label >= 0)
            cells = (chunk.group[kept], chunk.label[kept], selected[kept].astype(int))
            np.add.at(counts, cells, 1)
            np.add.at(histogram, (cells[1], score_bin(logit).numpy()[kept]), 1)
            if chunk.site is not None:
                for site, own in pd.Series(chunk.site[kept]).groupby(chunk.site[kept]).indices.items():
                    np.add.at(by_site.setdefault(site, np.zeros(shape, np.int64)), tuple(c[own] for c in cells), 1)
            notes += chunk.notes
        if not counts.any():
            raise InputError(f"No row has a value of {self._schema.label!r} that the model knows: {self.classes}.")
        return evaluation(counts, histogram, by_site, self.groups) | {"warnings": list(dict.fromkeys(notes))}

    def _predictions(
        self, rows: Rows, budget: float | None, keep: Sequence[str], progress: Progress | None = None
    ) -> Iterator[tuple[pd.DataFrame, list[str]]]:
        """A chunk at a time, with what should be said about it. An unreadable picture gets no score."""
        keep = [keep] if isinstance(keep, str) else list(keep)
        if clash := {"score", "prediction"}.intersection(keep):
            raise InputError(f"The column {clash.pop()!r} cannot be kept: the output has one of that name.")
        decision, notes = self._rule(budget)
        for chunk in read_inputs(self._schema, _source(rows), carry=keep, progress=progress):
            logit, selected = self._score(chunk, decision)
            score = np.where(chunk.usable, logit.sigmoid().numpy().round(6), np.nan)
            prediction = np.where(chunk.usable, np.array(self.classes, object)[selected.astype(int)], None)
            part = chunk.carried.reset_index(drop=True).reindex(range(len(score)))
            part = part.assign(score=score, prediction=pd.Series(prediction, dtype=object).infer_objects())
            yield part, [*notes, *chunk.notes]

    def _rule(self, budget: float | None) -> tuple[Decision, list[str]]:
        if budget is None:
            return self._decision, []
        decision = self._decision.within(budget)
        return decision, [decision.describe()]

    @torch.no_grad()
    def _score(self, chunk: Chunk, decision: Decision) -> tuple[Tensor, np.ndarray]:
        rows, length = len(chunk.usable), max(_VALUES_AT_ONCE // prod(self._schema.shape), 8)
        logits, selected = torch.empty(rows, dtype=torch.float64), np.empty(rows, bool)
        for start in range(0, rows, length):
            piece = np.arange(start, min(start + length, rows))
            x = torch.from_numpy(chunk.features[piece])
            z = self._nets.extractor(x.double() if x.is_floating_point() else x)
            logits[piece] = logit = self._nets.label_head(z)
            selected[piece] = decision.select(self._nets, z, logit).numpy()
        return logits, selected


def _source(rows: Rows) -> pd.DataFrame | Path:
    return rows if isinstance(rows, pd.DataFrame) else Path(rows).expanduser()


def load(run: str | os.PathLike[str], *, extractor: nn.Module | None = None, site: str | None = None) -> Model:
    """The model in a run folder. Pass the `extractor` it was trained with, if any; under `local`, name a `site`."""
    folder = RunFolder(Path(run))
    record = folder.read_json(MODEL)
    weights, _ = read_tensors(folder.file(WEIGHTS))
    try:
        if record["own_extractor"] != (extractor is not None):
            had = (
                "an extractor of its own: pass one like it to `load`"
                if extractor is None
                else "no extractor of its own"
            )
            raise InputError(f"The model in {folder.path} was trained with {had}.")
        if record["sites"] or site is not None:
            position = _position(site, record["sites"])
            weights = {name: stack[position] for name, stack in weights.items()}
        schema, sizes = Schema.from_json(record["schema"]), ModelConfig(**record["model"])
        decision = Decision(**record["decision"])
        with torch.random.fork_rng(devices=[]):
            nets = Networks(
                extractor=build_extractor(sizes, schema.shape, extractor),
                label_head=LabelHead(sizes.latent, sizes.head),
            )
            if decision.budget is not None:
                nets.attribute_head = AttributeHead(sizes.latent, sizes.head, len(schema.groups), labels=2)
        nets.double().load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{MODEL} and {WEIGHTS} in {folder.path} do not describe one model: {error}") from error
    return Model(nets, schema, decision)


def _position(site: str | None, sites: list[str]) -> int:
    if not sites:
        raise InputError("This run has one model for all sites, so a site cannot be chosen.")
    if site not in sites:
        some = ", ".join(sites[:10])
        raise InputError(
            f"This run has a model for each site. Choose one with --site: {some}.{nearest(site or '', sites)}"
        )
    return sites.index(site)


def save_model(run: "Orchestrator", decision: Decision, own_extractor: bool) -> None:
    sites = run.dataset.sites if run.method.personal else []
    model_files.save_model(
        run.folder, run.config, run.dataset.schema, sites, run.server.weights, decision, own_extractor
    )
