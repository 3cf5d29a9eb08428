"""Which runs the guarantee covers. All others are refused, before torch is imported."""

import math
from collections.abc import Mapping
from typing import Any

from afed_lightning.config import Config, ModelConfig
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.config.privacy import DELTA
from afed_lightning.config.scorecard import changed_keys
from afed_lightning.data.dataset import DataProfile
from afed_lightning.errors import InputError

METHODS = ("scorecard", "budget", "fedavg")
_DEFAULTS = {"train.rounds": 60, "data.bins": 16}

_EVERY_SITE = "every site responds to every request, since the noise is sized for the sum of all"
_ONE_PROCESS = "a private simulation keeps its one account in one process, and takes seconds there"
#: For each key, the values that are covered and why no other is.
_SETTINGS: dict[str, tuple[tuple[Any, ...], str]] = {
    "data.time": ((None,), "one row more would move another row between splits"),
    "data.imbalance": ((0,), "one row more would change which other rows are removed"),
    "data.numeric": (("bins",), "a standard score has no bound"),
    "data.quantiles": (("grid",), "a sketch shows single values"),
    "latents.plot": ((None,), "the plot shows single rows"),
    "method.site_budget": ((None,), "it needs each site's own counts, and only sums over sites get enough noise"),
    "method.solve_on": (("auto", "train"), "the rule is solved on training rows, which noise keeps from overfitting"),
    "model.hidden": (([],), "the private model is additive, with no hidden layers"),
    "model.pairs": ((0, ModelConfig.pairs), "a private scorecard has no pairs"),
    "model.base": ((None,), "an existing model's scores have no bound"),
    "model.personal": (([],), "the private model is additive, with no parts to keep at a site"),
    "train.participation": ((1,), _EVERY_SITE),
    "train.dropout": ((0,), _EVERY_SITE),
    "fabric.devices": ((1,), _ONE_PROCESS),
    "fabric.num_nodes": ((1,), _ONE_PROCESS),
    "fabric.strategy": (("auto",), _ONE_PROCESS),
}
#: Settings for training networks, which a private run does not do.
_IDLE = (
    *(f"train.{key}" for key in ("local_epochs", "batch_size", "optimizer", "lr", "schedule", "sparsity")),
    *(f"train.{key}" for key in ("weight_decay", "gradient_clip_val", "patience")),
    *(f"server.{key}" for key in ("optimizer", "lr", "weight_decay")),
)


def defaults(method: str, tuned: Mapping[str, Any]) -> dict[str, Any]:
    """In place of the method's `tuned` defaults, most of which are for a network."""
    settings = {key: value for key, value in tuned.items() if key.startswith("method.")}
    return settings | _DEFAULTS | ({"method.folds": 1} if method == "budget" else {})


def check(config: Config) -> None:
    """Raise `InputError` for a private run that the guarantee does not cover."""
    if config.method.name not in METHODS:
        raise InputError(
            f"privacy.epsilon does not cover {config.method.name}: nothing bounds what one row adds to a client's "
            "trained weights. Use method.name scorecard or budget for a fair model, or fedavg for a plain one."
        )
    if config.trains_on == "images":
        raise InputError(
            "privacy.epsilon covers images only under a frozen model.backbone: nothing bounds what one image "
            "adds to a network."
        )
    if config.data.unit and config.privacy.unit_rows is None:
        raise InputError(
            f"privacy.epsilon does not cover data.unit {config.data.unit} alone: a unit has any number of rows. "
            "Set privacy.unit_rows to the most rows of one person that a site may use."
        )
    keys = to_layer(to_dict(config))
    for key, (covered, reason) in _SETTINGS.items():
        if keys.get(key, covered[0]) not in covered:
            raise InputError(f"privacy.epsilon does not cover {key} {keys[key]}: {reason}. Leave one of them out.")


def check_sizes(config: Config, profile: DataProfile) -> None:
    """What can be checked only once the rows have been counted, if that was done with noise."""
    if not profile.noise:
        return
    delta, groups = config.privacy.delta or DELTA, len(profile.schema.groups)
    # The most rows that the noisy count could stand for.
    rows = profile.totals.sum() + 4 * profile.noise * math.sqrt(profile.totals.size)
    if delta * rows >= 1:
        raise InputError(
            f"privacy.delta {delta:g} is not below 1 / rows, for up to about {rows:,.0f} rows. Such a δ would allow "
            f"publishing whole rows. Set it to {10 ** -math.ceil(math.log10(2 * rows)):g} or less."
        )
    if config.method.name == "budget" and min(config.model.latent, config.model.head) <= groups:
        raise InputError(f"A private model of {groups} groups needs model.latent and model.head above {groups}.")


def idle_keys(config: Config) -> list[str]:
    """Those that were set, and have no effect under privacy."""
    folded = ["method.folds"] if getattr(config.method, "folds", 1) != 1 else []
    return [key for key in changed_keys(config) if key in _IDLE] + folded
