"""A run whose rows are at real sites: the server's half, over the link to them."""

import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import fsspec

from afed_callbacks import Callback
from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile
from afed_lightning.data.images.encoder import encoder_of
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.federation.transport import Transport
from afed_lightning.files import write_json
from afed_lightning.jobs.choices import settle
from afed_lightning.jobs.cluster import Cluster
from afed_lightning.runs.folder import CONFIG, FORMAT, RunFolder
from afed_lightning.sites.job import JOB, SUMS, Job
from afed_lightning.sites.replay import Replay
from afed_lightning.sites.settings import check_method, job_settings
from afed_lightning.sites.transport import SitesTransport, open_transport

if TYPE_CHECKING:
    from lightning.fabric import Fabric

    from afed_lightning.federation.loop import Run
    from afed_lightning.federation.snapshot import Snapshot


def coordinate(config: Config, path: Path, callbacks: list[Callback], signal: Callable[[], int]) -> Config:
    """Returns the settled config. `signal` gives the number of a signal that has come, or 0."""
    # A backbone that cannot be used is refused before any site is asked.
    encoder_of(config)
    folder, job = RunFolder(path), Job("fit", job_settings(config))
    if (path / JOB).exists():
        job = replace(job, id=folder.read_json(JOB)["id"])
    try:
        with open_transport(config.serve, job) as transport:
            _check_sampling(config, len(transport.sites))
            # Torch is imported only now, so that the sites can read the job meanwhile.
            from afed_lightning.jobs.processes import launch

            run = _Run(config, folder, transport, signal)
            config = launch(run.lead, config.fabric, Cluster(1, 1, "auto", leads=True), [*callbacks, run])
    except InputError:
        if not config.resume and {entry.name for entry in path.glob("[!.]*")} <= {CONFIG, JOB, SUMS}:
            # Nothing is worth resuming, so the same --out can be used for the mended command.
            shutil.rmtree(path / SUMS, ignore_errors=True)
            (path / JOB).unlink(missing_ok=True)
        raise
    except TrainingError as error:
        raise TrainingError(f"{error} To go on: afed fit --resume {shlex.quote(str(path))}") from error
    shutil.rmtree(path / SUMS)
    return config


def _check_sampling(config: Config, sites: int) -> None:
    share, least = config.train.participation, config.serve.min_sites
    if (sampled := round(share * sites)) < least:
        raise InputError(
            f"train.participation {share:g} samples {sampled} of {sites} sites, and a sum needs {least} "
            "(serve.min_sites). Raise it."
        )


class _Run(Callback):
    def __init__(self, config: Config, folder: RunFolder, transport: SitesTransport, signal: Callable[[], int]) -> None:
        self.config, self.folder, self.transport, self.signal = config, folder, transport, signal
        self._saved_round = 0
        transport.hub.interrupt = self._stop_waiting

    def lead(self, fabric: "Fabric") -> Config:
        from afed_lightning.jobs.serving import run_server
        from afed_lightning.runs.checkpoint import load_checkpoint
        from afed_lightning.sites.handover import hand_over

        config, path, transport = self.config, self.folder.path, self.transport
        check_method(config)
        write_json(path / JOB, {"format": FORMAT, "id": transport.hub.job.id})
        transport.sums = fsspec.get_mapper(str((path / SUMS).absolute()), create=True)
        snapshot = load_checkpoint(path) if config.resume else None
        self._saved_round = snapshot.round if snapshot else 0
        found, training = self._survey()
        config = settle(config, found, 1, own_extractor=False)
        run_server(fabric, config, found, training, path, signal=self.signal, snapshot=snapshot)
        hand_over(transport, self.folder)
        return config

    def _survey(self) -> tuple[DataProfile, Transport]:
        """With the link to train over."""
        config, transport, replay = self.config, self.transport, Replay(self.transport, self.transport.sums)
        if not transport.hub.job.private:
            return infer_schema(replay, config), transport
        from afed_lightning.jobs import private

        accounted = private.accounted(replay, config, self.folder.path, config.serve.min_sites, len(transport.sites))
        found, accounted.transport = private.infer_schema(accounted, config), transport
        return found, accounted

    def on_run_start(self, run: "Run") -> None:
        if not run.config.resume:
            run.request_snapshot()

    def on_snapshot(self, run: "Run", snapshot: "Snapshot") -> None:
        """The checkpoint is written by now, so no resume will ask again for the rounds before it."""
        self._saved_round = snapshot.round
        while self.transport.given:
            self.transport.sums.pop(self.transport.given.pop(), None)

    def _stop_waiting(self) -> None:
        if number := self.signal():
            raise Stopped(self.folder.path, self._saved_round, number)
