"""From a config to a `Dataset`: both halves of the survey, in one process."""

import uuid
from dataclasses import dataclass

import pandas as pd

from afed_lightning.boundary.link import LocalLink, combine
from afed_lightning.boundary.question import QUESTIONS, Answer, Arguments
from afed_lightning.boundary.responder import Responder
from afed_lightning.config import Config
from afed_lightning.data.dataset import Dataset, Gather
from afed_lightning.data.pictures.store import Progress
from afed_lightning.data.preparation import Preparation
from afed_lightning.data.survey import survey
from afed_lightning.errors import InputError


@dataclass
class _AllRanks:
    """For processes that each run the server's half."""

    own: Responder
    gather: Gather

    def answer(self, name: str, arguments: Arguments) -> Answer:
        try:
            answers = self.gather(self.own.answer(name, arguments))
        except InputError as error:
            answers = self.gather(str(error))
        if failure := next((answer for answer in answers if isinstance(answer, str)), None):
            raise InputError(failure)
        return combine(QUESTIONS[name], answers)


def load_dataset(
    config: Config, frame: pd.DataFrame | None = None, gather: Gather | None = None, progress: Progress | None = None
) -> Dataset:
    if gather:
        token = uuid.uuid4().hex
        preparation = Preparation(config, frame, name=f"rank {gather(token).index(token)}")
        found = survey(LocalLink(_AllRanks(Responder(preparation), gather)), config)
        return Dataset(**vars(found) | vars(preparation.holding))
    return prepared(Preparation(config, frame, name="rank 0", progress=progress))


def prepared(preparation: Preparation) -> Dataset:
    """The data set of a holder that has every site."""
    found = survey(LocalLink(Responder(preparation)), preparation.config)
    return Dataset(**vars(found) | vars(preparation.holding))
