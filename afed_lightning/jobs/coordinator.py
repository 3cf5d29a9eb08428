"""A run whose rows are at real sites: the server's half, over the link to them."""

import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import fsspec

from afed_callbacks import Callback
from afed_lightning.config import Config
from afed_lightning.data.images.encoder import encoder_of
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.federation.loop import Run, Runtime, Snapshot
from afed_lightning.files import write_json
from afed_lightning.formats import FORMAT
from afed_lightning.jobs.runner import run_job
from afed_lightning.jobs.runtime import launch
from afed_lightning.learners.base import Learner
from afed_lightning.privacy.transport import Privacy
from afed_lightning.runs.checkpoint import load_checkpoint
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.sites.handover import hand_over
from afed_lightning.sites.job import JOB, SUMS, Job
from afed_lightning.sites.replay import Replay
from afed_lightning.sites.settings import job_settings
from afed_lightning.sites.transport import SitesTransport, open_transport


def coordinate(learner: Learner, path: Path, callbacks: list[Callback], signal: Callable[[], int]) -> Config:
    """Returns the settled config. `signal` gives the number of a signal that has come, or 0."""
    config = learner.config
    # A backbone that cannot be used is refused before any site is asked.
    encoder_of(config)
    folder, job = RunFolder(path), Job("fit", job_settings(config))
    if (path / JOB).exists():
        job = replace(job, id=folder.read_json(JOB)["id"])
    try:
        with open_transport(config.serve, job) as transport:
            _check_sampling(config, len(transport.sites))
            run = _Run(learner, folder, transport, signal)
            # Torch is imported only now, so that the sites can read the job meanwhile.
            config = launch(run.lead, learner, [*callbacks, run])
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
    def __init__(
        self, learner: Learner, folder: RunFolder, transport: SitesTransport, signal: Callable[[], int]
    ) -> None:
        self.learner, self.folder, self.transport, self.signal = learner, folder, transport, signal
        self._saved_round = 0
        transport.hub.interrupt = self._stop_waiting

    def lead(self, runtime: Runtime) -> Config:
        config, path, sites = self.learner.config, self.folder.path, self.transport
        self.learner.check_at_real_sites()
        write_json(path / JOB, {"format": FORMAT, "id": sites.hub.job.id})
        sites.sums = fsspec.get_mapper(str((path / SUMS).absolute()), create=True)
        snapshot = load_checkpoint(path) if config.resume else None
        self._saved_round = snapshot.round if snapshot else 0

        privacy = Privacy(config)
        privacy.keep_in(path)
        replayed, live = (
            privacy.server(transport, config.serve.min_sites, len(sites.sites))
            for transport in (Replay(sites, sites.sums), sites)
        )
        run = run_job(self.learner, live, runtime, path, infer_schema(replayed, config), self.signal)
        hand_over(sites, self.folder)
        return run.config

    def on_run_start(self, run: Run) -> None:
        if not run.config.resume:
            run.request_snapshot()

    def on_snapshot(self, run: Run, snapshot: Snapshot) -> None:
        """The checkpoint is written by now, so no resume will ask again for the rounds before it."""
        self._saved_round = snapshot.round
        while self.transport.given:
            self.transport.sums.pop(self.transport.given.pop(), None)

    def _stop_waiting(self) -> None:
        if number := self.signal():
            raise Stopped(self.folder.path, self._saved_round, number)
