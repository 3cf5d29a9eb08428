"""A run whose rows are at real sites: the server's half, over the transport to them."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import fsspec

from afed_callbacks import Callback
from afed_lightning.config import Config
from afed_lightning.data.images.encoder import encoder_of
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.federation.loop import Run, Runtime, Snapshot
from afed_lightning.federation.wire import from_bytes, to_bytes
from afed_lightning.files import replacing, write_json
from afed_lightning.formats import FORMAT
from afed_lightning.jobs.runner import run_job
from afed_lightning.jobs.runtime import launch
from afed_lightning.learners.base import Learner
from afed_lightning.privacy.transport import RESPONSES, Privacy
from afed_lightning.runs.checkpoint import load_checkpoint
from afed_lightning.runs.folder import RunFolder
from afed_lightning.runs.resuming import nothing_to_resume
from afed_lightning.sites.handover import FOLD, hand_over
from afed_lightning.sites.job import JOB, SUMS, Job
from afed_lightning.sites.settings import job_settings
from afed_lightning.sites.transport import SitesTransport, open_transport, say

#: Among the stored sums of a finished run: the broadcasts that end in its model, and the sites that still lack it.
_DELIVERY = "delivery"


@contextmanager
def open_job(config: Config, path: Path, folds: int | None = None) -> Iterator[SitesTransport]:
    """Offer the sites a job that can be resumed, and listen for them.

    Args:
        config: The job's settings.
        path: Its folder. The job is stored there before any site hears of it, so that a resume offers the same.
        folds: For a cross-validation, how many runs it will make.
    """
    job = Job("validate", job_settings(config) | {"folds": folds}) if folds else Job("fit", job_settings(config))
    if (path / JOB).exists():
        stored = RunFolder(path).read_json(JOB)
        # The config now holds the run's automatic choices too, which the sites did not agree to.
        settings = stored.get("settings", job.settings) | {"train.rounds": config.train.rounds}
        job = replace(job, id=stored["id"], settings=settings)
    write_json(path / JOB, {"format": FORMAT, "id": job.id, "settings": job.settings})
    try:
        with open_transport(config.serve, job) as sites:
            _check_sampling(config, len(sites.sites))
            yield sites
    except InputError:
        if not config.resume and not any(path.rglob("*.safetensors")) and not any(path.rglob("*.bin")):
            # Nothing is worth resuming, so the same --out can be used for the mended command.
            for leftover in (*path.rglob(SUMS), *path.rglob(RESPONSES)):
                shutil.rmtree(leftover)
            (path / JOB).unlink()
        raise
    except TrainingError as error:
        advice = f"To go on: afed {job.kind} --resume {shlex.quote(str(path))}"
        raise TrainingError(str(error) if advice in str(error) else f"{error} {advice}") from error


def coordinate(
    learner: Learner,
    path: Path,
    callbacks: list[Callback],
    signal: Callable[[], int],
    sites: SitesTransport | None = None,
) -> Config:
    """Train one model at real sites, and hand it over to them. Returns the config with its automatic choices.

    Args:
        learner: The kind of model, with the run's config.
        path: The run folder, which the caller has locked.
        callbacks: The run's listeners.
        signal: Gives the number of a signal that has come, or 0.
        sites: The open transport of a cross-validation. The run is then its `data.fold`, and hands nothing over.
    """
    config, folder = learner.config, RunFolder(path)
    # What cannot run is refused before any site is asked.
    encoder_of(config)
    learner.check_at_real_sites()
    if sites:
        sites.restart()
        sites.broadcast(FOLD, {"fold": config.data.fold[0]})
        config = _Run(learner, path, sites, signal).train(callbacks)
        shutil.rmtree(path / SUMS)
        return config

    delivery = path / SUMS / _DELIVERY
    with open_job(config, path) as sites:
        run = _Run(learner, path, sites, signal)
        if delivery.exists() and nothing_to_resume(folder, config):
            broadcasts, waiting = from_bytes(delivery.read_bytes())
            say(f"The run is finished. Waiting for {', '.join(waiting)} to fetch the model.")
            sites.restart(broadcasts)
            sites.hub.gather(only=waiting)
        else:
            delivery.unlink(missing_ok=True)
            config = run.train(callbacks)
            hand_over(sites, folder)
            waiting = sorted(sites.hub.joined | {site["site"] for site in folder.summary()["sites"]})
            _keep_delivery(delivery, sites, waiting)
    if waiting := [site for site in waiting if site not in sites.finished]:
        _keep_delivery(delivery, sites, waiting)
        say(
            f"To give {', '.join(waiting)} the model later, run `afed fit --resume {shlex.quote(str(path))}` here, and "
            "the same `afed join` there."
        )
    else:
        shutil.rmtree(path / SUMS)
    return config


def _keep_delivery(path: Path, sites: SitesTransport, waiting: list[str]) -> None:
    """Store what these sites need to get the model. No sum is needed from now on."""
    with replacing(path) as scratch:
        scratch.write_bytes(to_bytes([sites.broadcasts, waiting]))
    for stored in set(path.parent.iterdir()) - {path}:
        stored.unlink()


def _check_sampling(config: Config, sites: int) -> None:
    share, least = config.train.participation, config.serve.min_sites
    if (sampled := round(share * sites)) < least:
        raise InputError(
            f"train.participation {share:g} samples {sampled} of {sites} sites, and a sum needs {least} "
            "(serve.min_sites). Raise it."
        )


class _Run(Callback):
    """One run over the transport. It keeps the sums that a resume would ask for again, and no others."""

    def __init__(self, learner: Learner, path: Path, sites: SitesTransport, signal: Callable[[], int]) -> None:
        self.learner, self.path, self.sites, self.signal = learner, path, sites, signal
        snapshot = load_checkpoint(path) if learner.config.resume else None
        self._saved_round = snapshot.round if snapshot else 0
        sites.hub.interrupt = self._stop_waiting
        sites.sums = fsspec.get_mapper(str((path / SUMS).absolute()), create=True)

    def train(self, callbacks: list[Callback]) -> Config:
        return launch(self._lead, self.learner, [*callbacks, self])

    def on_run_start(self, run: Run) -> None:
        # A resume sets the server up again, with the same requests.
        self.sites.given.clear()
        if not run.config.resume:
            run.request_snapshot()

    def on_round_end(self, run: Run, record: dict[str, float | None]) -> None:
        """The history names those who missed a round. The summary's `missing` is for what follows the rounds."""
        self.sites.forget_missing()

    def on_snapshot(self, run: Run, snapshot: Snapshot) -> None:
        """The checkpoint is written by now, so no resume will ask again for the rounds before it."""
        self._saved_round = snapshot.round
        while self.sites.given:
            self.sites.sums.pop(self.sites.given.pop(), None)

    def _lead(self, runtime: Runtime) -> Config:
        privacy = Privacy(self.learner.config)
        privacy.keep_in(self.path)
        transport = privacy.server(self.sites)
        profile = self.sites.once(lambda: infer_schema(transport, self.learner.config))
        return run_job(self.learner, transport, runtime, self.path, profile, self.signal).config

    def _stop_waiting(self) -> None:
        if number := self.signal():
            raise Stopped(self.path, self._saved_round, number)
