"""The one job runner: infer the schema, run the rounds, post-process, evaluate and save, over any transport."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.data.dataset import DataProfile, Dataset
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError
from afed_lightning.federation.loop import Run, Runtime
from afed_lightning.federation.requests import Dispatcher, Handler
from afed_lightning.federation.transport import LocalTransport, Transport
from afed_lightning.files import write_json
from afed_lightning.formats import FORMAT
from afed_lightning.jobs import alone
from afed_lightning.jobs.cluster import catching
from afed_lightning.learners.base import Learner
from afed_lightning.methods import registry
from afed_lightning.runs.checkpoint import load_checkpoint, save_model
from afed_lightning.runs.folder import SUMMARY, TOTALS, RunFolder
from afed_lightning.runs.model import load
from afed_lightning.runs.resuming import is_incidental
from afed_lightning.runs.summary import summarise


def configured(learner: Learner, profile: DataProfile) -> Learner:
    """Check what depends on the data, and make the automatic choices."""
    registry.check_labels(learner.config, len(profile.schema.groups), len(profile.schema.classes))
    return replace(learner, config=learner.configured(profile))


def run_job(
    learner: Learner,
    transport: Transport,
    runtime: Runtime,
    folder: Path,
    profile: DataProfile | None = None,
    signal: Callable[[], int] = int,
) -> Run:
    """The server's half of a job, up to the written summary.

    Args:
        learner: The kind of model, with the run's config.
        transport: The way to the sites.
        runtime: Fabric, or its stand-in, which has the callbacks.
        folder: The run folder, which the caller has locked.
        profile: The result of schema inference, if that is done already. A simulation gives its whole `Dataset`.
        signal: Gives the number of a signal that has come, or 0.
    """
    dataset = profile if isinstance(profile, Dataset) else None
    profile = dataset.profile if dataset else profile or infer_schema(transport, learner.config)
    learner = configured(learner, profile)
    config = learner.config
    snapshot = load_checkpoint(folder) if config.resume else None
    if snapshot and snapshot.round > config.train.rounds:
        raise InputError(f"train.rounds is {config.train.rounds}, but {snapshot.round} rounds are done already.")

    before = transport.exchanges
    server = learner.server(profile, transport, runtime)
    run, setting_up = Run(runtime, server, folder), transport.exchanges - before
    if snapshot:
        run.restore(snapshot)
    if config.resume:
        (folder / SUMMARY).unlink(missing_ok=True)
    RunFolder(folder).write_config(config)
    try:
        runtime.call("on_run_start", run=run)
        run.train(signal)
        before = transport.exchanges
        decision = server.post_process()
        totals = server.evaluate(decision)
        summary = summarise(run, server, decision, totals)
        summary["exchanges"] = profile.exchanges + setting_up + run.exchanges + transport.exchanges - before
        save_model(folder, config, profile.schema, decision, *server.saved(decision))
        if dataset and transport.simulated and getattr(config.method, "alone", False):
            alone.compare_all(config, dataset, load(folder).predictor, summary)
        if config.data.fold or config.data.test_site:
            write_json(folder / TOTALS, {"format": FORMAT, "test": totals["test"].to_json()})
        write_json(folder / SUMMARY, summary)
        runtime.call("on_run_end", run=run, summary=summary)
    finally:
        runtime.call("on_run_exit", run=run)
    return run


@dataclass
class Simulation:
    """What each process of a simulation does: all hold sites, and the first also runs the job."""

    learner: Learner
    #: Across hosts this is not yet a `Dataset`, since inferring the schema takes every host's sums.
    data: Dataset | pd.DataFrame | None
    #: None on every rank but the first.
    folder: Path | None
    #: The way to sites in this process.
    connect: Callable[[Handler], Transport] = LocalTransport
    #: The signals that this process has received.
    signals: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A spawned process has not seen `register`.
        self._methods = registry.registered({self.learner.config.method.name})

    def __call__(self, runtime: Any) -> tuple[Path, Config, dict[str, Any] | None]:
        """Rank 0's summary is left to be read from the folder: a spawned process hangs on returning over 64 KB."""
        for name, method in self._methods.items():
            registry.adopt(name, method)
        with catching(self.signals.append):
            if runtime.world_size == 1:
                return *self._lead(runtime, self.connect(self._sites(runtime))), None

            from afed_lightning.federation.fabric import FabricTransport, gather

            _check_same(gather(runtime, to_layer(to_dict(self.learner.config))))
            transport = FabricTransport(runtime, self._sites(runtime), self.signals)
            if runtime.global_rank:
                return transport.serve()
            with transport.passing_on_errors():
                folder, config = self._lead(runtime, transport)
            transport.close((folder, config, RunFolder(folder).summary()))
        return folder, config, None

    def _sites(self, runtime: Runtime) -> Handler:
        name, data = f"rank {runtime.global_rank}", self.data
        if isinstance(data, Dataset):
            return Dispatcher(self.learner.worker(lambda: data, name, runtime))
        files = Preprocessor(self.learner.config, data, name=name)
        return Dispatcher(files, self.learner.worker(lambda: files.dataset, name, runtime))

    def _lead(self, runtime: Runtime, transport: Transport) -> tuple[Path, Config]:
        assert self.folder is not None
        profile = self.data if isinstance(self.data, Dataset) else None
        run = run_job(self.learner, transport, runtime, self.folder, profile, lambda: (self.signals or [0])[-1])
        return self.folder, run.config


def _check_same(by_rank: list[dict[str, Any]]) -> None:
    first, *others = by_rank
    deciding = [key for key in first if key == "train.rounds" or not is_incidental(key)]
    for rank, theirs in enumerate(others, start=1):
        if differ := [key for key in deciding if theirs.get(key) != first[key]]:
            raise InputError(f"Rank {rank} and rank 0 were given different values of {', '.join(differ)}.")
