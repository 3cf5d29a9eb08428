"""A private run's two ends of the boundary: sites that add noise, and a link that accounts for it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile, Dataset
from afed_lightning.data.images.store import Progress
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema as settle_columns
from afed_lightning.data.requests import COUNT_ROWS, UNDER_PRIVACY
from afed_lightning.errors import InputError
from afed_lightning.federation.dispatch import Dispatcher
from afed_lightning.federation.requests import Request
from afed_lightning.federation.transport import LocalTransport, Transport
from afed_lightning.learners.additive.private_site import PrivateSite
from afed_lightning.learners.additive.requests import REQUESTS
from afed_lightning.learners.neural.requests import RESTORE, SAVE_STATE, START
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.coverage import check_sizes
from afed_lightning.privacy.mechanism import GaussianMechanism
from afed_lightning.privacy.release_log import ReleaseLog
from afed_lightning.privacy.transport import PrivateTransport
from afed_lightning.runs.folder import RunFolder

#: In the run folder: the noisy answers, which a resume takes from here instead of paying again.
ANSWERS = "answers"


def requests() -> list[Request]:
    """Every question and notice of a private job. A real site refuses all others."""
    return [*UNDER_PRIVACY, START, RESTORE, SAVE_STATE, *REQUESTS]


def guarded(files: Preprocessor, release_log: ReleaseLog, parts: int = 1) -> GaussianMechanism:
    """The sites that hold these files, adding 1 / `parts` of the noise."""
    return GaussianMechanism(Dispatcher(files, PrivateSite(lambda: files.dataset), _NoClient()), release_log, parts)


def accounted(
    transport: Transport, config: Config, folder: Path | None, parts: int = 1, mechanisms: int = 1
) -> PrivateTransport:
    """The server's end of a link to guarded sites. `folder` is the run's, once it has one."""
    return PrivateTransport(
        transport, ReleaseLog(_terms(config), folder / ANSWERS if folder else None), parts, mechanisms
    )


def infer_schema(transport: PrivateTransport, config: Config) -> DataProfile:
    """A resumed run asks the same questions again, and gets the stored answers."""
    found = settle_columns(transport, config)
    noise = next(
        release.sigma for request, _, release in transport.release_log.releases() if request == COUNT_ROWS.name
    )
    check_sizes(config, found.totals.sum() + 4 * noise * math.sqrt(found.totals.size), len(found.schema.groups))
    return found


@dataclass(kw_only=True)
class Simulation(DataProfile):
    """A survey of simulated sites, with the only way to their rows."""

    transport: PrivateTransport

    def keep_answers_in(self, run: Path) -> None:
        self.transport.release_log.keep_in(run / ANSWERS)


def simulate(
    config: Config, data: pd.DataFrame | Dataset | None, own_extractor: bool, progress: Progress | None = None
) -> Simulation:
    if own_extractor:
        raise InputError("privacy.epsilon does not cover an extractor of your own: the private model is additive.")
    if isinstance(data, Dataset):
        raise InputError("privacy.epsilon does not cover a Dataset, whose columns were settled without noise.")
    folder = RunFolder(Path(config.resume)).path if config.resume else None
    if folder and not any((folder / ANSWERS).glob("*.bin")):
        raise InputError(f"{folder / ANSWERS} is gone, so going on would spend privacy.epsilon twice. Start a new run.")
    # One guard stands for all the sites, since their parts of the noise would add up to the same.
    sites = guarded(Preprocessor(config, data, name="rank 0", progress=progress), ReleaseLog(_terms(config)))
    transport = accounted(LocalTransport(sites), config, folder)
    return Simulation(**vars(infer_schema(transport, config)), transport=transport)


def _terms(config: Config) -> PrivacyBudget:
    terms = PrivacyBudget.of(config.privacy)
    assert terms is not None
    return terms


class _NoClient:
    """The round loop's notices, for sites that train no client and so have no state."""

    def start(self, **arguments: Any) -> None:
        pass

    model = restore = save_state = start
