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
from afed_lightning.data.dataset import Survey
from afed_lightning.data.images.encoder import encoder_of
from afed_lightning.data.profiling import survey
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.federation.transport import Link
from afed_lightning.files import write_json
from afed_lightning.jobs.choices import settle
from afed_lightning.jobs.cluster import Cluster
from afed_lightning.runs.folder import CONFIG, FORMAT, RunFolder
from afed_lightning.sites.job import JOB, SUMS, Job
from afed_lightning.sites.replay import Replay
from afed_lightning.sites.settings import check_method, job_settings
from afed_lightning.sites.transport import SitesLink, open_link

if TYPE_CHECKING:
    from lightning.fabric import Fabric

    from afed_lightning.federation.loop import Orchestrator
    from afed_lightning.federation.snapshot import Snapshot


def coordinate(config: Config, path: Path, callbacks: list[Callback], signal: Callable[[], int]) -> Config:
    """Returns the settled config. `signal` gives the number of a signal that has come, or 0."""
    # A backbone that cannot be used is refused before any site is asked.
    encoder_of(config)
    folder, job = RunFolder(path), Job("fit", job_settings(config))
    if (path / JOB).exists():
        job = replace(job, id=folder.read_json(JOB)["id"])
    try:
        with open_link(config.serve, job) as link:
            _check_sampling(config, len(link.sites))
            # Torch is imported only now, so that the sites can read the job meanwhile.
            from afed_lightning.jobs.processes import launch

            run = _Run(config, folder, link, signal)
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
    def __init__(self, config: Config, folder: RunFolder, link: SitesLink, signal: Callable[[], int]) -> None:
        self.config, self.folder, self.link, self.signal = config, folder, link, signal
        self._saved_round = 0
        link.hub.interrupt = self._stop_waiting

    def lead(self, fabric: "Fabric") -> Config:
        from afed_lightning.jobs.serving import run_server
        from afed_lightning.runs.checkpoint import load_checkpoint
        from afed_lightning.sites.handover import hand_over

        config, path, link = self.config, self.folder.path, self.link
        check_method(config)
        write_json(path / JOB, {"format": FORMAT, "id": link.hub.job.id})
        link.sums = fsspec.get_mapper(str((path / SUMS).absolute()), create=True)
        snapshot = load_checkpoint(path) if config.resume else None
        self._saved_round = snapshot.round if snapshot else 0
        found, training = self._survey()
        config = settle(config, found, 1, own_extractor=False)
        run_server(fabric, config, found, training, path, signal=self.signal, snapshot=snapshot)
        hand_over(link, self.folder)
        return config

    def _survey(self) -> tuple[Survey, Link]:
        """With the link to train over."""
        config, link, replay = self.config, self.link, Replay(self.link, self.link.sums)
        if not link.hub.job.private:
            return survey(replay, config), link
        from afed_lightning.jobs import private

        accounted = private.accounted(replay, config, self.folder.path, config.serve.min_sites, len(link.sites))
        found, accounted.link = private.survey(accounted, config), link
        return found, accounted

    def on_run_start(self, run: "Orchestrator") -> None:
        if not run.config.resume:
            run.request_snapshot()

    def on_snapshot(self, run: "Orchestrator", snapshot: "Snapshot") -> None:
        """The checkpoint is written by now, so no resume will ask again for the rounds before it."""
        self._saved_round = snapshot.round
        while self.link.given:
            self.link.sums.pop(self.link.given.pop(), None)

    def _stop_waiting(self) -> None:
        if number := self.signal():
            raise Stopped(self.folder.path, self._saved_round, number)
