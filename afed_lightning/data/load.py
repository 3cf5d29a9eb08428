"""From a config to a `Dataset`: both halves of the survey, in one process."""

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.images.store import Progress
from afed_lightning.data.preprocessor import Preparation
from afed_lightning.data.profiling import survey
from afed_lightning.federation.dispatch import Responder
from afed_lightning.federation.transport import LocalLink


def load_dataset(config: Config, frame: pd.DataFrame | None = None, progress: Progress | None = None) -> Dataset:
    return prepared(Preparation(config, frame, name="rank 0", progress=progress))


def prepared(preparation: Preparation) -> Dataset:
    """The data set of a holder that has every site."""
    found = survey(LocalLink(Responder(preparation)), preparation.config)
    return Dataset(**vars(found) | vars(preparation.holding))
