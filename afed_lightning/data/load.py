"""From a config to a `Dataset`: both halves of schema inference, in one process."""

from collections.abc import Callable
from copy import deepcopy

from afed_lightning.config import Config
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.images.store import Progress
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema
from afed_lightning.data.raw import Frames
from afed_lightning.federation.requests import Dispatcher, Handler
from afed_lightning.federation.transport import LocalTransport, Transport


def load_dataset(
    config: Config,
    frame: Frames = None,
    progress: Progress | None = None,
    connect: Callable[[Handler], Transport] = LocalTransport,
) -> Dataset:
    """Read, split and encode the rows of a simulation.

    Args:
        config: The run's settings.
        frame: Rows in place of `data.path`.
        progress: Is told how far the images have been decoded.
        connect: Gives the transport to the sites, which under differential privacy adds noise.
    """
    return prepared(Preprocessor(config, frame, name="rank 0", progress=progress), connect)


def prepared(preprocessor: Preprocessor, connect: Callable[[Handler], Transport] = LocalTransport) -> Dataset:
    """The data set of a worker that has every site."""
    profile = infer_schema(connect(Dispatcher(preprocessor)), preprocessor.config)
    return Dataset(**vars(profile) | vars(preprocessor.dataset))


def site_names(config: Config, frame: Frames = None) -> list[str]:
    """The simulated sites that `data.test_site` may name. No image is decoded, and no privacy budget is spent."""
    config = deepcopy(config)
    # Under a fold, the sites that have only test rows are kept too.
    config.data.fold, config.data.test_site = [1, 1000], None
    if config.privacy.epsilon is not None:
        config.data.site = None
    config.privacy.epsilon = config.model.backbone = None
    return prepared(Preprocessor(config, frame, name="rank 0", decode=False)).sites
