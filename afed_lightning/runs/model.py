"""A saved classifier: its predictions, their reasons, and its evaluation. It needs the run folder alone."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_layer
from afed_lightning.data.apply import Chunk, Rows, Source, read_inputs, source_of
from afed_lightning.data.images.store import Progress
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.learners.predictor import Predictor, contrast, lead, weighted_share
from afed_lightning.metrics.limits import cautions
from afed_lightning.metrics.scores import chosen, probabilities
from afed_lightning.runs.checkpoint import read_tensors
from afed_lightning.runs.folder import BACKBONE, CONFIG, MODEL, WEIGHTS, RunFolder
from afed_lightning.runs.resolve import resolve

if TYPE_CHECKING:
    from torch import nn

    from afed_lightning.runs.monitoring import Evaluated

_SAME_RULE = "The model was fitted to its limits at this very share or threshold, so its own rule is used unchanged."


class Model:
    """A trained classifier with its schema and decision rule. `load` makes one.

    Attributes:
        name: That of its run folder.
        predictor: What scores the rows.
    """

    def __init__(
        self, name: str, predictor: Predictor, stored: dict[str, Any], summary: dict[str, Any], keys: Layer
    ) -> None:
        self.name, self.predictor = name, predictor
        self._stored, self._summary, self._keys = stored, summary, keys

    @property
    def classes(self) -> list[Any]:
        """The label's values. Of two, the second is the positive one."""
        return list(self.predictor.schema.classes)

    @property
    def groups(self) -> list[str]:
        """The names of the groups that it was trained on."""
        return list(self.predictor.schema.groups)

    def predict(
        self,
        rows: Rows,
        *,
        budget: float | None = None,
        keep: Sequence[str] = (),
        reasons: int | None = None,
        principal: bool = False,
        share: float | None = None,
        threshold: float | None = None,
        sheet: str | None = None,
    ) -> pd.DataFrame:
        """A `score` and a `prediction` for each row, in order. What should be known of the rows comes as warnings.

        With more than two classes, `score` is the prediction's probability, and a `score_CLASS` follows for each.

        Args:
            rows: A table: a path, a pandas or polars DataFrame, a dict of columns or a list of dicts.
            budget: Another point of the model's front.
            keep: Columns to carry over, such as an id. They come first.
            reasons: Adds the `margin` that decides, and this many columns that moved it most. With more than two
                classes the margin is the prediction's lead on the runner-up.
            principal: Whether to give only the reasons that pushed a row toward its decision.
            share: Select this share of these rows, whatever their weights. It is refused if it would void a limit.
            threshold: Select the rows whose score is above this, on the same condition.
            sheet: The sheet to read from a workbook.
        """
        source, keep = source_of(rows), [keep] if isinstance(keep, str) else list(keep)
        options: dict[str, Any] = {"principal": principal, "share": share, "threshold": threshold, "sheet": sheet}
        parts, notes = zip(*self.predictions(source, budget, keep, reasons, **options), strict=True)
        for note in dict.fromkeys(note for of_chunk in notes for note in of_chunk):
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
        *,
        principal: bool = False,
        share: float | None = None,
        threshold: float | None = None,
        sheet: str | None = None,
    ) -> Iterator[tuple[pd.DataFrame, list[str]]]:
        """`predict` a chunk at a time, each with its notes. `progress` is told how many images are decoded."""
        if reasons is not None and reasons < 0:
            raise InputError(f"The number of reasons must be 0 or more, not {reasons}.")
        if principal and not reasons:
            raise InputError("--principal chooses among the reasons. Say how many to give, as in --reasons 4.")
        predictor, notes = self.predictor.within(budget), self.cautions(budget)

        def chunks() -> Iterator[Chunk]:
            sited = predictor.needs_sites
            return read_inputs(predictor.schema, rows, sited=sited, carry=keep, progress=progress, sheet=sheet)

        @cache
        def scores() -> np.ndarray:
            return np.concatenate([probabilities(predictor.score(chunk)[0][chunk.usable]) for chunk in chunks()])

        def count_scores(edges: np.ndarray) -> np.ndarray:
            return np.bincount(np.searchsorted(edges, scores(), side="right"), minlength=len(edges) + 1)

        if moved := predictor.moved(share, threshold, count_scores):
            predictor, notes = replace(predictor, decision=moved), list(moved.notes)
        elif weighted := weighted_share(predictor.decision, predictor.schema):
            if share:
                raise InputError(
                    f"{weighted} --share counts rows, which would void the model's limits. Leave it out, or train "
                    "again without data.weight."
                )
            notes.append(weighted)
        elif share or threshold:
            notes.append(_SAME_RULE)
        if reasons and not predictor.columns:
            notes.append("An image has no columns to name as reasons, so only the margin is given.")
        for chunk in chunks():
            logit, margin = predictor.score(chunk)
            columns = self._columns(chunk, logit, margin)
            if reasons is not None:
                # Rounding up keeps the margin of a selected row above 0.
                rounded = np.ceil(lead(margin, contrast(margin)) * 1e6) / 1e6 + 0.0
                columns["margin"] = pd.Series(rounded).where(chunk.usable)
            if reasons and predictor.columns:
                columns |= _reasons(predictor, chunk, margin, reasons, principal)
            if clash := columns.keys() & set(keep):
                raise InputError(f"The column {min(clash)!r} cannot be kept: the output has one of that name.")
            yield chunk.carried.assign(**columns), [*notes, *chunk.notes]

    def evaluate(
        self,
        rows: Rows,
        *,
        budget: float | None = None,
        share: float | None = None,
        threshold: float | None = None,
        against: "Model | str | os.PathLike[str] | None" = None,
        selected: Any = None,
        privacy: Mapping[str, Any] | None = None,
        **data: Any,
    ) -> dict[str, Any]:
        """Accuracy and gaps in the form of a summary's `test`, with `limits`, `drift` and `warnings`.

        Args:
            rows: A table, as for `predict`. It needs no label.
            budget: Another point of the model's front.
            share: As for `predict`, but of the rows' weight if they have one, as the metrics are.
            threshold: As for `predict`.
            against: Another model, its run folder, or a column of decisions. Adds `against`: the other's metrics on the
                same rows, `differences` (this less the other) with paired `intervals`, `swaps` and a `verdict`.
            selected: The values of that column that select, if it is not written as the label is.
            privacy: `privacy.*` keys, such as `{"epsilon": 1}`, to release the metrics under differential privacy.
            data: `data.*` keys. `sensitive`, `groups`, `cuts` and `separate` choose other groups, as in
                `sensitive="race"`. Others are `site`, `unit`, `weight`, `control` and `sheet`.
        """
        # Imported here, since prediction needs none of it and should start quickly.
        from afed_lightning.privacy.transport import Privacy
        from afed_lightning.runs.monitoring import EvaluationSite, evaluate_sites

        config = resolve({"data": data, "privacy": dict(privacy or {})})
        against = _run_or_column(against)
        evaluated = self.evaluated(config, budget, share, threshold, against, selected)
        site = EvaluationSite(rows, config.data, privacy=config.privacy, against=evaluated.column)
        transport = Privacy(config).simulated(Dispatcher(site))
        site.score(evaluated.predictors)
        evaluation = evaluate_sites(transport, evaluated, config)
        seen = [
            f"These rows are in the file that {model.name!r} was trained on, so they flatter it. For rows that it has "
            "not seen, read the run's test metrics, or use `afed validate`."
            for model in (self, against)
            if isinstance(model, Model) and model._trained_on(site.source)
        ]
        return evaluation | {"warnings": [*seen, *site.shown_notes(), *evaluation["warnings"]]}

    def evaluated(
        self,
        config: Config,
        budget: float | None = None,
        share: float | None = None,
        threshold: float | None = None,
        against: "Model | str | os.PathLike[str] | None" = None,
        selected: Any = None,
    ) -> "Evaluated":
        """What `evaluate` asks with these arguments, checked before any row is read or any site is asked."""
        from afed_lightning.runs.counting import OUTSIDE_PRIVACY
        from afed_lightning.runs.monitoring import Evaluated

        predictors, stored, name = [self.predictor.within(budget)], [self._stored | {"budget": budget}], None
        other = _run_or_column(against)
        if selected is not None and not (isinstance(other, str) and len(self.classes) == 2):
            raise InputError("--selected is for a column of decisions that --against names, and for two classes.")
        if isinstance(other, str):
            name, selected = other, resolve({"data.positive": selected}).data.positive
        elif other is not None:
            self._check_comparable(other)
            predictors.append(other.predictor)
            stored.append(other._stored | {"budget": None})
            name = other.name

        notes, exact = self.rule_notes(budget), config.privacy.epsilon is None
        if not predictors[0].check_movable(share, threshold) and (share or threshold):
            notes.append(_SAME_RULE)
        if exact and (unit := self._keys.get("data.unit")) and not config.data.unit:
            notes.append(f"The intervals count rows. To count units as training did, set data.unit to {unit!r}.")
        if exact and self._summary.get("privacy"):
            notes.append(f"{OUTSIDE_PRIVACY} Give privacy.epsilon to add noise to them.")
        return Evaluated(predictors, stored, share, threshold, name, selected, notes)

    def importance(self) -> list[dict[str, Any]]:
        """`{column, share}` for each input, largest first. Empty for images, and for a model of format 1."""
        columns = self.predictor.columns
        if not columns or not all(column.counts for column in columns):
            return []
        sizes = self.predictor.importance()
        order = np.argsort(-sizes, kind="stable").tolist() if sizes.any() else []
        return [{"column": columns[i].name, "share": float(sizes[i] / sizes.sum())} for i in order]

    def rule_notes(self, budget: float | None) -> list[str]:
        """Which point of the front a budget chooses."""
        return [] if budget is None else [self.predictor.within(budget).decision.describe()]

    def cautions(self, budget: float | None = None) -> list[str]:
        """That the run collapsed or missed a limit. Neither holds for another point of its front."""
        return cautions(self._summary) if self._summary and budget is None else []

    def _trained_on(self, source: Source) -> bool:
        path = self._keys.get("data.path")
        return bool(path) and isinstance(source, Path) and source.resolve() == Path(str(path)).expanduser().resolve()

    def _check_comparable(self, other: "Model") -> None:
        """Their classes must stand for the same values. Of two classes, it is enough that the positive ones do."""
        this, that = ([*map(sorted, model.predictor.schema.outcome.keys)] for model in (self, other))
        if this != that and not (len(this) == len(that) == 2 and this[1] == that[1]):
            raise InputError(
                f"The two models cannot be compared: {self.name!r} predicts {listing(self.classes)}, and "
                f"{other.name!r} predicts {listing(other.classes)}."
            )

    def _columns(self, chunk: Chunk, logit: np.ndarray, margin: np.ndarray) -> dict[str, pd.Series]:
        index, score = chosen(margin).astype(np.intp), probabilities(logit)
        prediction = pd.Series(self.classes).take(index).reset_index(drop=True)
        if not chunk.usable.all():
            prediction = prediction.astype(object).where(chunk.usable, None).infer_objects()
        scores = {"score": score}
        if score.ndim > 1:
            scores = {"score": score[np.arange(len(score)), index]}
            scores |= {f"score_{name}": of_class for name, of_class in zip(self.classes, score.T, strict=True)}
        columns = {name: pd.Series(values.round(6)).where(chunk.usable) for name, values in scores.items()}
        return {"score": columns["score"], "prediction": prediction} | columns


def _run_or_column(against: Model | str | os.PathLike[str] | None) -> Model | str | None:
    if isinstance(against, str) and not (Path(against).expanduser() / MODEL).is_file():
        return against
    return against if against is None or isinstance(against, Model) else load(against)


def _column(frame: pd.DataFrame, name: str) -> Any:
    """A column, or a level of the index, in its own dtype."""
    levels = [(level, frame.index.get_level_values(level)) for level in frame.index.names if level is not None]
    return next(values.array for title, values in [*frame.items(), *levels] if name_key(str(title)) == name_key(name))


def _reasons(
    predictor: Predictor, chunk: Chunk, margin: np.ndarray, most: int, principal: bool
) -> dict[str, pd.Series]:
    """`reason_1` and so on, each as `age = 23 (-0.412)`. A row that has fewer principal reasons has empty cells."""
    parts, rows = predictor.contributions(chunk, margin), np.arange(len(margin))
    # With more than two classes the parts add up to the prediction's lead, so a positive one always pushes toward it.
    toward = parts * np.where(margin > 0, 1, -1)[:, None] if margin.ndim == 1 else parts
    sizes = toward if principal else np.abs(parts)
    cells = pa.concat_arrays([_cells(chunk, column.name) for column in predictor.columns])
    reasons = {}
    for rank, column in enumerate(np.argsort(-sizes, kind="stable").T[:most], start=1):
        text = pc.binary_join_element_wise(cells.take(column * len(rows) + rows), _signed(parts[rows, column]), " ")
        reasons[f"reason_{rank}"] = text.to_pandas().where((sizes[rows, column].round(3) > 0) | (not principal))
    return reasons


def _cells(chunk: Chunk, name: str) -> pa.Array:
    column = chunk.table[name]
    shown = pc.if_else(pc.equal(column.text, ""), "empty", column.text)
    return pc.binary_join_element_wise(name, shown, " = ").take(column.codes)


def _signed(parts: np.ndarray) -> pa.Array:
    distinct, index = np.unique(parts.round(3) + 0.0, return_inverse=True)
    return pa.array([f"({part:+.3f})" for part in distinct.tolist()], pa.string()).take(index)


def load(
    run: str | os.PathLike[str],
    *,
    extractor: "nn.Module | Mapping[str, nn.Module] | None" = None,
    site: str | None = None,
    model: "nn.Module | None" = None,
) -> Model:
    """Open the model in a run folder. Nothing in the folder runs as code.

    Args:
        run: The folder.
        extractor: If `fit` was given an extractor, a module of the same architecture. If each site had one, that of
            `site`, or the whole dict.
        site: Whose model to use, if the run has one for each site, or whose rule under `method.site_budget`.
        model: If `fit` was given a whole model, a module of the same architecture.
    """
    folder = RunFolder(Path(run))
    record, (weights, _) = folder.read_json(MODEL), read_tensors(folder.file(WEIGHTS))
    summary = folder.summary() if folder.finished else {}
    stored = {"record": record, "weights": weights, "fairness": summary.get("fairness", "dp")}
    module, backbone = extractor if model is None else model, folder.path.absolute() / BACKBONE
    try:
        predictor = Predictor.of(**stored, site=site, extractor=module, backbone=backbone)
    except InputError as error:
        raise InputError(f"{folder.path}: {error}") from error
    if site is not None and predictor.decision.sites:
        predictor.position(site)
    elif site is not None and not record.get("sites"):
        raise InputError("This run has one model for all sites, so a site cannot be chosen.")
    keys = to_layer(folder.path / CONFIG) if (folder.path / CONFIG).is_file() else {}
    return Model(folder.path.resolve().name, predictor, stored, summary, keys)
