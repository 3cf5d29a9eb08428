"""`fit`: check everything that can be checked without torch, claim the run folder, then train."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, Source, to_layer
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.load import load_dataset
from afed_lightning.data.raw import InMemory
from afed_lightning.errors import InputError
from afed_lightning.jobs.callbacks import assemble, reading_progress
from afed_lightning.jobs.cluster import Cluster, catching
from afed_lightning.jobs.runner import Simulation, configured
from afed_lightning.jobs.runtime import launch
from afed_lightning.learners.base import Learner, UserCode
from afed_lightning.methods import registry
from afed_lightning.privacy.transport import Privacy
from afed_lightning.runs.folder import CONFIG, FOLDS, RunFolder
from afed_lightning.runs.resolve import resolve
from afed_lightning.runs.resuming import nothing_to_resume, resumed_config
from afed_lightning.sites import require_extra
from afed_lightning.sites.job import SUMS
from afed_lightning.sites.settings import check_coordinator

if TYPE_CHECKING:
    import pandas as pd
    from lightning.fabric.loggers import Logger
    from torch import nn
    from torchmetrics import Metric

    from afed_callbacks import Callback
    from afed_lightning.runs.model import Model
    from afed_lightning.sites.transport import SitesTransport

    Rows: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame] | Dataset


@dataclass
class Result:
    """A finished run.

    Attributes:
        folder: The run folder.
        config: Its settings, with the automatic choices made.
        summary: The content of `summary.json`.
        written_here: False on the ranks that trained but wrote nothing: all but the first.
    """

    folder: Path
    config: Config = field(repr=False)
    summary: dict[str, Any] = field(repr=False)
    written_here: bool = field(default=True, repr=False)
    _code: UserCode = field(default_factory=UserCode, repr=False)

    @cached_property
    def history(self) -> "pd.DataFrame":
        """The content of `history.csv`: a row for each round."""
        return RunFolder(self.folder).history()

    @cached_property
    def model(self) -> "Model":
        """The saved model. Where each site has a model of its own, open one with `load(run, site=...)`."""
        from afed_lightning.runs.model import load

        modules = {name: module for name in ("extractor", "model") if (module := getattr(self._code, name)) is not None}
        return load(self.folder, **modules)


def fit(
    *config: Source,
    data: "Rows | None" = None,
    callbacks: "Sequence[Callback]" = (),
    extractor: "nn.Module | Mapping[str, nn.Module] | None" = None,
    model: "nn.Module | None" = None,
    client: type | None = None,
    metrics: "Mapping[str, Metric] | None" = None,
    loggers: "Logger | Sequence[Logger]" = (),
    progress: bool = True,
) -> Result:
    """Train one model.

    Args:
        config: Config files, names of shipped configs, dicts of nested or dotted keys, and `Config`s. Later ones win.
        data: Rows to use in place of `data.path`: a DataFrame, or a dict of them by site.
        callbacks: Your own, which are called after the built-in ones.
        extractor: A module to use in place of the built-in extractor, or a dict with one for each site. It is
            copied, not changed.
        model: A whole model, from encoded rows to logits, for a method that needs no latent. It is copied too.
        client: A subclass of `Client`, to use in its place.
        metrics: torchmetrics with summed states, by name. Each is logged as `validation_NAME`.
        loggers: Lightning's loggers, which get the config, each round's record and the final metrics.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: For a mistake in the config or the data.
        Stopped: If a signal or a callback ended the run early. It can be resumed.
    """
    code = UserCode(extractor, model, client, dict(metrics or {}))
    listeners = [*callbacks, *(loggers if isinstance(loggers, Sequence) else [loggers])]
    return train([to_layer(source) for source in config], data, code, listeners, progress)


def in_memory(layers: list[Layer], data: Any) -> tuple[list[Layer], Any]:
    """Move what a config cannot hold, a function as `partition.by` or frames as `data.test_path`, to the data."""
    given = {key: value for layer in layers for key, value in layer.items()}
    partition = given["partition.by"] if callable(given.get("partition.by")) else None
    test = None if isinstance(given.get("data.test_path"), str | os.PathLike) else given.get("data.test_path")
    if partition is None and test is None:
        return layers, data
    stored: Layer = {"partition.by": "function"} if partition else {}
    stored |= {} if test is None else {"data.test_path": None}
    layers = [layer | {key: stored[key] for key in stored.keys() & layer} for layer in layers]
    return layers, InMemory(data, test, partition)


def settings_of(layers: list[Layer]) -> Config:
    resume = next((layer["resume"] for layer in reversed(layers) if layer.get("resume")), None)
    return resumed_config(resume, [*layers, {"resume": resume}]) if resume else resolve(*layers)


def train(
    layers: list[Layer],
    data: Any,
    code: UserCode,
    callbacks: Sequence[Any],
    progress: bool,
    sites: "SitesTransport | None" = None,
) -> Result:
    """`fit`, with its arguments gathered. `sites` is an open transport, for one of several runs of a job."""
    layers, data = in_memory(layers, data)
    settings = settings_of(layers)
    cluster, resume = Cluster.of(settings.fabric), settings.resume
    folder = RunFolder(Path(place)) if (place := resume or settings.out) else None
    if folder and resume and (folder.path / FOLDS).exists():
        raise InputError(f"{folder.path} holds a cross-validation. Use afed validate --resume.")
    if folder and resume and _done(folder, settings):
        return Result(folder.path, folder.config(), folder.summary(), cluster.leads, code)
    if folder and not resume and cluster.leads:
        folder.check_unused()
    listeners = assemble(settings, callbacks, progress) if cluster.leads else []
    learner = registry.learner_for(settings, code)
    at_real_sites = settings.serve.keys or settings.serve.address
    if at_real_sites:
        if data is not None or code.given:
            name = code.given[0] if data is None else "data"
            raise InputError(f"With serve.keys the rows are at the sites, and no code travels: pass no {name}.")
        check_coordinator(settings)
        require_extra()
    else:
        privacy = Privacy(settings)
        data = _read(learner, data, privacy, cluster, progress)

    signals: list[int] = []
    with ExitStack() as stack:
        stack.enter_context(catching(signals.append))
        path, summary = claim(stack, settings) if cluster.leads else None, None
        if path and at_real_sites:
            from afed_lightning.jobs.coordinator import coordinate

            settings = coordinate(learner, path, listeners, lambda: (signals or [0])[-1], sites)
        else:
            if path:
                privacy.keep_in(path)
            simulation = Simulation(learner, data, path, privacy.simulated, signals)
            path, settings, summary = launch(simulation, learner, listeners, cluster)
    return Result(path, settings, summary or RunFolder(path).summary(), cluster.leads, code)


def _read(learner: Learner, data: Any, privacy: Privacy, cluster: Cluster, progress: bool) -> Any:
    """On one host the schema is inferred now, so that a mistake in the data is caught before torch is imported."""
    config = learner.config
    if config.model.backbone and config.data.name in ("images", "cifar10") and not config.data.sensitive:
        # Before the backbone's pass over the images, which may take an hour.
        registry.check_labels(config, groups=0, classes=2)
    if isinstance(data, Dataset) and config.privacy.epsilon is not None:
        raise InputError("privacy.epsilon does not cover a Dataset, whose schema was inferred without noise.")
    if config.resume:
        privacy.resume(RunFolder(Path(config.resume)).path)
    if cluster.nodes == 1 and not isinstance(data, Dataset):
        with reading_progress(progress and cluster.leads) as report:
            data = load_dataset(config, data, report, privacy.simulated)
    if isinstance(data, Dataset):
        configured(learner, data)
    return data


def _done(folder: RunFolder, config: Config) -> bool:
    """A run across real sites is done only once they have the model."""
    return nothing_to_resume(folder, config) and not (folder.path / SUMS).exists()


def claim(stack: ExitStack, config: Config) -> Path:
    """Lock the folder until the stack closes. A new one gets its config now, so it can be resumed from the start."""
    folder = RunFolder(Path(config.resume)) if config.resume else RunFolder.create(config)
    stack.enter_context(folder.locked())
    if config.resume:
        return folder.path

    def free_if_refused(kind: object, error: BaseException | None, traceback: object) -> None:
        """If the run was refused before it began, the same `out` serves for the mended command."""
        files = [path for path in folder.path.rglob("[!.]*") if path.is_file()]
        if isinstance(error, InputError) and {path.name for path in files} <= {CONFIG, FOLDS}:
            for path in folder.path.glob("[!.]*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    folder.check_unused()
    folder.write_config(config)
    stack.push(free_if_refused)
    return folder.path
