"""The scorecard's settings, and which of the other keys it takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from afed_lightning.config.data import Kind
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.config.methods import PostProcessingConfig
from afed_lightning.config.run import Config
from afed_lightning.config.section import setting
from afed_lightning.errors import InputError

#: Keys that no other method takes.
SCORECARD_KEYS = ("model.increasing", "model.decreasing", "model.pairs", "model.base")
#: The sections and keys that are about networks, and the keys in those sections that a scorecard takes all the same.
_FOR_NETWORKS = ("model.", "train.", "server.", "latents.", "data.numeric", "data.quantiles", "fabric.precision")
_TAKEN = (
    *SCORECARD_KEYS,
    *("model.backbone", "model.freeze", "train.rounds", "train.class_weight", "train.threads"),
    "train.checkpoint_seconds",
)
_CHOICES_OF_THRESHOLD = ("decision.threshold", "decision.share", "train.class_weight")


@dataclass(kw_only=True)
class ScorecardConfig(PostProcessingConfig):
    learner: ClassVar = "additive"
    many_classes: ClassVar = False
    in_sweep: ClassVar = {"method.alone": False}
    # The schema's bins are only the grid on which the scorecard places its own, and the rounds are only a cap.
    defaults: ClassVar = {"table": {"data.bins": 256, "train.rounds": 40}}

    match_rate: bool = setting(
        True, "For a rare outcome, select as many rows as have it. Naming a threshold or a class weight turns it off."
    )
    alone: bool = setting(True, "Also fit each site a scorecard of its own, and compare the two on its test rows.")

    @classmethod
    def takes(cls, key: str) -> bool:
        return key in _TAKEN or not key.startswith(_FOR_NETWORKS)

    @classmethod
    def tuned(cls, kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
        """A threshold of 0.5 that the user named must differ from the default, in a stored config too."""
        chosen = any(given.get(key) is not None for key in _CHOICES_OF_THRESHOLD)
        return super().tuned(kind, given) | {"method.match_rate": not chosen}

    def needs_groups(self) -> bool:
        """A budget of 1 is no limit."""
        return self.limits() != {"gap": 1}

    def check(self, config: Config) -> None:
        if config.trains_on == "images":
            raise InputError(
                "scorecard takes images only as the features of a frozen model.backbone. Name one and leave "
                "model.freeze true, or use method.name budget."
            )
        if refused := [key for key in changed_keys(config) if not self.takes(key)]:
            raise InputError(
                f"scorecard does not take {', '.join(refused)}: it is a table of points, fitted on all rows of all "
                "sites, and trains no network. Leave that out, or use method.name budget."
            )
        if both := set(config.model.increasing) & set(config.model.decreasing):
            raise InputError(f"{min(both)!r} is in both model.increasing and model.decreasing. Keep one.")
        super().check(config)


def changed_keys(config: Config) -> list[str]:
    """The dotted keys whose values are not the declared defaults, apart from the method's."""
    keys, plain = to_layer(to_dict(config)), to_layer(to_dict(Config()))
    return [key for key in plain if not key.startswith("method.") and keys[key] != plain[key]]


def check_keys(config: Config) -> None:
    """Refuse a scorecard's keys under any other method, which would ignore them."""
    given = [key for key in changed_keys(config) if key in SCORECARD_KEYS]
    if given and not isinstance(config.method, ScorecardConfig):
        raise InputError(f"{config.method.name} does not take {given[0]}. Set method.name to scorecard, which does.")
