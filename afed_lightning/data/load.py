"""From a config to a `Dataset`: both halves of the survey, in one process."""

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.images.store import Progress
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema
from afed_lightning.federation.dispatch import Dispatcher
from afed_lightning.federation.transport import LocalTransport


def load_dataset(config: Config, frame: pd.DataFrame | None = None, progress: Progress | None = None) -> Dataset:
    return prepared(Preprocessor(config, frame, name="rank 0", progress=progress))


def prepared(preprocessor: Preprocessor) -> Dataset:
    """The data set of a holder that has every site."""
    found = infer_schema(LocalTransport(Dispatcher(preprocessor)), preprocessor.config)
    return Dataset(**vars(found) | vars(preprocessor.dataset))
