"""The server's half of a job, over any link: from the first round to the written summary."""

from collections.abc import Callable
from pathlib import Path

from lightning.fabric import Fabric
from torch import nn

from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile
from afed_lightning.errors import InputError
from afed_lightning.federation.loop import Run
from afed_lightning.federation.snapshot import Snapshot
from afed_lightning.federation.transport import Transport
from afed_lightning.files import write_json
from afed_lightning.runs.folder import SUMMARY, RunFolder
from afed_lightning.runs.model_files import save_model
from afed_lightning.runs.summary import summarise


def run_server(
    fabric: Fabric,
    config: Config,
    profile: DataProfile,
    transport: Transport,
    folder: Path,
    *,
    signal: Callable[[], int],
    snapshot: Snapshot | None = None,
    extractor: nn.Module | None = None,
) -> Run:
    """`signal` gives the number of a signal that has come, or 0. Returns the finished run."""
    if snapshot and snapshot.round > config.train.rounds:
        raise InputError(f"train.rounds is {config.train.rounds}, but {snapshot.round} rounds are done already.")
    run = Run(fabric, config, profile, transport, folder, extractor)
    if snapshot:
        run.restore(snapshot)
    if config.resume:
        (folder / SUMMARY).unlink(missing_ok=True)
    RunFolder(folder).write_config(config)
    try:
        fabric.call("on_run_start", run=run)
        run.train(signal)
        run.decision = run.method.decide(run.server)
        summary = summarise(run, run.decision)
        sites = profile.sites if run.method.personal else []
        save_model(folder, config, profile.schema, sites, run.server.weights, run.decision, extractor is not None)
        write_json(folder / SUMMARY, summary)
        fabric.call("on_run_end", run=run, summary=summary)
    finally:
        fabric.call("on_run_exit", run=run)
    return run
