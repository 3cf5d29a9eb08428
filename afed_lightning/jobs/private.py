"""A private run's two ends of the boundary: sites that add noise, and a link that accounts for it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.data.dataset import Dataset, Survey
from afed_lightning.data.images.store import Progress
from afed_lightning.data.preprocessor import Preparation
from afed_lightning.data.profiling import survey as settle_columns
from afed_lightning.data.requests import COUNT_ROWS, UNDER_PRIVACY
from afed_lightning.errors import InputError
from afed_lightning.federation.dispatch import Responder
from afed_lightning.federation.requests import Question
from afed_lightning.federation.transport import Link, LocalLink
from afed_lightning.learners.additive.private_site import PrivateSite
from afed_lightning.learners.additive.requests import QUESTIONS
from afed_lightning.learners.neural.requests import RESTORE, SAVE_STATE, START
from afed_lightning.privacy.accountant import Terms
from afed_lightning.privacy.coverage import check_sizes
from afed_lightning.privacy.mechanism import Guard
from afed_lightning.privacy.release_log import Journal
from afed_lightning.privacy.transport import PrivateLink
from afed_lightning.runs.folder import RunFolder

#: In the run folder: the noisy answers, which a resume takes from here instead of paying again.
ANSWERS = "answers"


def questions() -> list[Question]:
    """Every question and notice of a private job. A real site refuses all others."""
    return [*UNDER_PRIVACY, START, RESTORE, SAVE_STATE, *QUESTIONS]


def guarded(files: Preparation, journal: Journal, parts: int = 1) -> Guard:
    """The sites that hold these files, adding 1 / `parts` of the noise."""
    return Guard(Responder(files, PrivateSite(lambda: files.holding), _NoClient()), journal, parts)


def accounted(link: Link, config: Config, folder: Path | None, parts: int = 1, guards: int = 1) -> PrivateLink:
    """The server's end of a link to guarded sites. `folder` is the run's, once it has one."""
    return PrivateLink(link, Journal(_terms(config), folder / ANSWERS if folder else None), parts, guards)


def survey(link: PrivateLink, config: Config) -> Survey:
    """A resumed run asks the same questions again, and gets the stored answers."""
    found = settle_columns(link, config)
    noise = next(release.sigma for question, _, release in link.journal.releases() if question == COUNT_ROWS.name)
    check_sizes(config, found.totals.sum() + 4 * noise * math.sqrt(found.totals.size), len(found.schema.groups))
    return found


@dataclass(kw_only=True)
class Simulation(Survey):
    """A survey of simulated sites, with the only way to their rows."""

    link: PrivateLink

    def keep_answers_in(self, run: Path) -> None:
        self.link.journal.keep_in(run / ANSWERS)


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
    sites = guarded(Preparation(config, data, name="rank 0", progress=progress), Journal(_terms(config)))
    link = accounted(LocalLink(sites), config, folder)
    return Simulation(**vars(survey(link, config)), link=link)


def _terms(config: Config) -> Terms:
    terms = Terms.of(config.privacy)
    assert terms is not None
    return terms


class _NoClient:
    """The round loop's notices, for sites that train no client and so have no state."""

    def start(self, **arguments: Any) -> None:
        pass

    model = restore = save_state = start
