"""Telling whether two runs compute the same thing."""

import json

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_dict, to_layer
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import all_keys

#: Keys that say where a run happens or is logged, and not what it computes. The data is known by its digest.
PLACEMENT = (
    "wandb.",
    "serve.",
    "data.path",
    "data.test_path",
    "data.cache",
    "data.as_format",
    "fabric.accelerator",
    "fabric.timeout",
    "train.threads",
    "train.checkpoint_seconds",
)


def flat_keys(config: Config) -> Layer:
    return to_layer(to_dict(config))


def gives_front(keys: Layer) -> bool:
    """Whether a run serves every value of its trade-off setting. A private one spends its ε on a single value."""
    return registry.settings_of(keys["method.name"]).whole_front and keys.get("privacy.epsilon") is None


def run_identity(keys: Layer, digest: str) -> str:
    """Equal for runs that give equal results. A key that a later release adds counts only once it is set."""
    settings = registry.settings_of(keys["method.name"])
    declared = all_keys(settings)
    deciding = {
        name: value
        for name, value in keys.items()
        if name in declared and value != declared[name].default and not name.startswith(PLACEMENT)
    }
    if gives_front(keys):
        # Any value gives the same front, but having none is another request.
        deciding[f"method.{settings.trade_off}"] = keys[f"method.{settings.trade_off}"] is not None
    return json.dumps([deciding, digest], sort_keys=True)


def rows_identity(config: Config) -> str:
    """Equal for runs that read the same rows and deal them in the same way."""
    return repr((config.data, config.partition, config.seed, config.model.backbone, config.model.freeze))
