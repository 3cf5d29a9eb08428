"""No federation: what joining one has to beat."""

from typing import Any

from afed_lightning.config import Config
from afed_lightning.config.methods import LocalConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.methods.budget import PostProcessed


class Local(Method[LocalConfig]):
    """Each site trains a model of its own, which is scored on that site's rows."""

    Settings = LocalConfig
    personal = True

    def __new__(cls, config: Config | None = None, *_: Any) -> "Local":
        limited = cls is Local and config and isinstance(config.method, LocalConfig) and config.method.limits()
        return super().__new__(LimitedLocal if limited else cls)

    @classmethod
    def needs_latent(cls, config: Config) -> bool:
        return config.method.needs_groups()


class LimitedLocal(PostProcessed[LocalConfig], Local):
    """Under a limit, each site does alone what `budget` does for all, and meets the limit on its own rows."""
