"""Each built-in method's settings and tuned defaults. They are kept from its code so that `--help` needs no torch.

The defaults were chosen on validation rows; docs/results.md says how.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from afed_lightning.config.baselines import (
    FEATURES,
    IMAGES,
    LOCAL_FEATURES,
    LOCAL_STEPS,
    LONGER_FEATURES,
    SERVER_ADAM,
    FedAvgConfig,
)
from afed_lightning.config.data import Kind
from afed_lightning.config.method import KEYS, BudgetKind, Fairness, MethodConfig, for_kind
from afed_lightning.config.section import setting
from afed_lightning.errors import InputError

if TYPE_CHECKING:
    from afed_lightning.config.run import Config

_EVERY_GAP: tuple[Fairness, ...] = ("dp", "eo", "eodds")
#: The gap that `budget` and AFed aim at when they are told nothing.
DEFAULT_GAP = 0.02
#: A group with fewer rows is too small to be held to a limit, or to be judged by an audit.
SMALL_GROUP = 50
_FOLDS = 3
_RULE_TABLES = {"data.bins": 96, "model.latent": 32, "train.sparsity": None}
_AFED_TABLES = SERVER_ADAM | {"data.bins": 32, "train.rounds": 200, "method.attribute_weight": 0.3, "method.ramp": None}


@dataclass(kw_only=True)
class LimitedConfig(MethodConfig):
    """Of a method that can be told the gap to reach."""

    budget: float | None = setting(None, "The largest gap allowed.", at_least=0, at_most=1)
    min_rows: int = setting(SMALL_GROUP, "A group with fewer rows is not held to a limit, and is named.", at_least=1)
    slack: float = setting(1.0, "Scales how far a small group may stray by chance; 0 holds every count.", at_least=0)

    def limits(self) -> dict[BudgetKind, float]:
        """Those that are in force."""
        named = {kind: getattr(self, key, None) for kind, key in KEYS.items()}
        return {kind: value for kind, value in named.items() if value is not None}


@dataclass(kw_only=True)
class _Penalised(FedAvgConfig):
    trade_off: ClassVar = "lam"
    closes: ClassVar = _EVERY_GAP

    lam: float = setting(0.7, "The weight λ of the fairness penalty.", at_least=0)


@dataclass(kw_only=True)
class MixupConfig(_Penalised):
    mixup_alpha: float = setting(1.0, "Mixing weights t are drawn from Beta(α, α).", above=0)


@dataclass(kw_only=True)
class AFedConfig(LimitedConfig):
    trade_off: ClassVar = "lam"
    closes: ClassVar = _EVERY_GAP
    sweep: ClassVar = {
        "table": (0.1, 0.25, 0.4, 0.6, 0.8, 1.2),
        "images": (0.7, 2.0, 5.0, 15.0),
        "features": (1.0, 3.0, 10.0),
    }

    lam: float | None = setting(None, "The weight λ of the penalty; null steers it to `method.budget`.", at_least=0)
    ramp: float | None = setting(
        0.0,
        "The share of the rounds in which λ's target falls to the budget; null is 0.5 for under 10,000 training rows.",
        at_least=0,
        below=1,
    )
    steer_at_share: bool = setting(True, "Under `decision.share`, steer the gap at that share, not at the threshold.")
    mixup_alpha: float = setting(1.0, "Mixing weights t are drawn from Beta(α, α).", above=0)
    penalty: Literal["oriented", "printed"] = setting("oriented", "`printed` is Eq. 21 to the letter.")
    attribute_head: bool = setting(True, "If false the attribute head no longer shapes the extractor.")
    attribute_weight: float = setting(1.0, "The weight of the attribute loss (η/β in E's update).", at_least=0)
    attribute_lr: float | None = setting(None, "The attribute head's rate (η); null is `train.lr`.", above=0)
    noise: int = setting(32, "Width of the generator's noise ε.", at_least=1, at_most=4096)
    generator_width: int = setting(128, "Hidden width of G.", at_least=1, at_most=4096)
    generator_lr: float = setting(0.002, "G's RMSprop rate.", above=0)
    generator_activation: bool = setting(True, "End G in the extractor's ReLU. The paper does not.")
    condition_scale: float = setting(5.0, "Scale of the one-hot condition. The paper's is 1.", above=0)

    @classmethod
    def tuned(cls, kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
        """Eq. 21 as printed has no direction to steer in, so it keeps a fixed λ."""
        defaults = super().tuned(kind, given)
        if given.get("method.lam") is not None or given.get("method.penalty") == "printed":
            return defaults
        return defaults | {"method.budget": DEFAULT_GAP, "method.lam": None}

    def check(self, config: "Config") -> None:
        if self.lam is None and (self.budget is None or self.penalty == "printed"):
            raise InputError("With no method.lam, λ is steered, which needs method.budget and the oriented penalty.")


@dataclass(kw_only=True)
class AFedGANConfig(AFedConfig):
    defaults: ClassVar = {
        "table": _AFED_TABLES | {"method.lam": 0.8, "method.gan_steps": 2, "method.condition_scale": 20.0},
        "images": IMAGES | {"method.lam": 2.0, "method.gan_batch_size": 32},
        "features": LONGER_FEATURES | {"method.lam": 3.0, "method.gan_batch_size": 64},
    }

    gan_steps: int = setting(5, "Steps on D and G in a round (T₂).", at_least=1)
    gan_batch_size: int | None = setting(128, "A cap on `train.batch_size` in those steps.", at_least=1)
    discriminator_width: int = setting(128, "Hidden width of D.", at_least=1, at_most=4096)
    discriminator_lr: float = setting(0.003, "D's RMSprop rate.", above=0)
    gan_loss: Literal["cross_entropy", "printed"] = setting("cross_entropy", "`printed` is Eqs. 14 and 15.")
    score_weight: float = setting(50.0, "Weight of matching each group's mean score; 0 is the paper's G.", at_least=0)
    discriminator_condition: bool = setting(True, "Show D the group. Eq. 14 does not.")


@dataclass(kw_only=True)
class AFedGConfig(AFedConfig):
    defaults: ClassVar = {
        "table": _AFED_TABLES | {"method.lam": 0.9, "method.generator_steps": 2},
        "images": IMAGES | {"method.lam": 2.0, "method.generator_lr": 0.003, "method.generator_steps": 15},
        "features": LONGER_FEATURES | {"method.lam": 3.0},
    }

    generator_steps: int = setting(5, "The server's steps on G in a round.", at_least=1)
    generator_batch_size: int = setting(256, "Fakes in each of those steps.", at_least=2, at_most=100_000)
    moment_weight: float = setting(100.0, "Weight of matching z's moments; 0 is the paper's method.", at_least=0)
    moment_rows: int = setting(5, "A group with fewer rows in a batch sends no moments.", at_least=1)


@dataclass(kw_only=True)
class PostProcessingConfig(LimitedConfig):
    """Of a method that meets its limits by post-processing, and so gives their whole front."""

    closes: ClassVar = _EVERY_GAP
    trade_off: ClassVar[str | None] = "budget"
    whole_front: ClassVar[bool] = True
    sweep: ClassVar = {
        "table": (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2),
        "images": (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4),
        "features": (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4),
    }

    ratio: float | None = setting(None, "The least ratio of selection rates, such as 0.8.", above=0, at_most=1)
    confidence: float | None = setting(
        None, "The chance with which the limits hold on new rows, such as 0.9.", at_least=0.5, below=1
    )
    exchanges: int = setting(300, "The most exchanges in the search for the multipliers.", at_least=1, at_most=10_000)
    candidates: int = setting(3, "The steps that an exchange tries for each point of the front.", at_least=1, at_most=9)

    def limits(self) -> dict[BudgetKind, float]:
        return super().limits() or {"gap": DEFAULT_GAP}

    @classmethod
    def tuned(cls, kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().tuned(kind, given) | ({} if _names_a_limit(given) else {"method.budget": DEFAULT_GAP})

    def check(self, config: "Config") -> None:
        if self.fairness != "dp" and list(self.limits()) == ["ratio"]:
            raise InputError(
                "method.ratio compares selection rates, so alone it needs method.fairness dp. "
                f"To limit the {self.fairness} gap beside it, give method.budget too."
            )


@dataclass(kw_only=True)
class RuleConfig(PostProcessingConfig):
    """Of a network that is post-processed. It can overfit, so it matters which rows the rule is solved on."""

    folds: int = setting(
        1, "Models in the ensemble. Each scores the fold that it did not train on.", at_least=1, at_most=10
    )
    solve_on: Literal["auto", "all", "train", "validation"] = setting(
        "auto", "The rows that fix the rule. With folds, `auto` is `train`; without, `all` while the two splits agree."
    )
    attribute_weight: float = setting(0.5, "The weight of the attribute loss.", above=0)

    @classmethod
    def tuned(cls, kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
        """Each fold costs a model. On images that is costly, so it is paid only where training rows alone must do."""
        folded = given.get("method.solve_on") == "train" if kind == "images" else True
        return super().tuned(kind, given) | ({"method.folds": _FOLDS} if folded else {})

    def check(self, config: "Config") -> None:
        super().check(config)
        if self.solve_on == "validation" and config.data.validation == 0:
            raise InputError("method.solve_on is validation, but data.validation is 0.")


@dataclass(kw_only=True)
class BudgetConfig(RuleConfig):
    in_sweep: ClassVar = {"method.solve_on": "train"}
    defaults: ClassVar = {
        "table": SERVER_ADAM | _RULE_TABLES | {"train.rounds": 500, "server.lr": 0.02},
        "features": FEATURES,
        "images": IMAGES,
    }

    site_budget: float | None = setting(None, "The largest gap allowed at each site.", at_least=0, at_most=1)


@dataclass(kw_only=True)
class FedRegConfig(_Penalised):
    sweep: ClassVar = {
        "table": (0.1, 0.2, 0.35, 0.5, 0.7, 1.0),
        "images": (0.3, 1.0, 2.0, 4.0),
        "features": (0.7, 1.5, 4.0),
    }


@dataclass(kw_only=True)
class FairFedConfig(MixupConfig):
    closes: ClassVar = ("dp", "eo")
    many_groups: ClassVar = False
    many_classes: ClassVar = False
    sweep: ClassVar = FedRegConfig.sweep

    beta: float = setting(0.1, "How fast a client's weight follows its distance from the global gap.", at_least=0)
    debias: Literal["mixup", "reweight", "none"] = setting("mixup", "What each client does on its own rows.")


@dataclass(kw_only=True)
class FedFBConfig(FedAvgConfig):
    trade_off: ClassVar = "step"
    closes: ClassVar = ("dp",)
    many_classes: ClassVar = False
    sweep: ClassVar = {"table": (0.01, 0.03, 0.06, 0.1, 0.3, 1.0), "images": (0.03, 0.1, 0.3, 1.0)}

    step: float = setting(0.3, "The step α of the cell weights.", at_least=0)
    cell_loss: Literal["zero_one", "cross_entropy"] = setting("zero_one", "The loss that steers those weights.")


@dataclass(kw_only=True)
class FedGFTConfig(_Penalised):
    many_classes: ClassVar = False
    defaults: ClassVar = {
        "table": {"method.lam": 10.0},
        "images": IMAGES | {"method.lam": 8.0},
        "features": LONGER_FEATURES | {"method.lam": 20.0},
    }
    sweep: ClassVar = {
        "table": (0.5, 1.0, 2.0, 5.0, 10.0, 20.0),
        "images": (1.0, 3.0, 10.0, 30.0),
        "features": (5.0, 20.0, 80.0),
    }


@dataclass(kw_only=True)
class CentralConfig(MixupConfig):
    reference: ClassVar = "pools all rows"
    # As many rows in a round as five clients would see.
    defaults: ClassVar = {
        "table": {"train.batch_size": 2560},
        "images": IMAGES | {"train.batch_size": 320},
        "features": LOCAL_FEATURES | {"train.batch_size": 640},
    }
    sweep: ClassVar = FedRegConfig.sweep

    def check(self, config: "Config") -> None:
        _refuse_federation(config, "central pools all rows in one place")
        if config.fabric.devices * config.fabric.num_nodes > 1:
            raise InputError("central trains one model in one process, so fabric.devices and num_nodes must be 1.")


@dataclass(kw_only=True)
class LocalConfig(RuleConfig):
    reference: ClassVar = "each site alone"
    personal: ClassVar = True
    closes: ClassVar = ()
    trade_off: ClassVar = None
    whole_front: ClassVar = False
    sweep: ClassVar = {}
    defaults: ClassVar = LOCAL_STEPS

    def limits(self) -> dict[BudgetKind, float]:
        """None, unless one is named."""
        return LimitedConfig.limits(self)

    @classmethod
    def tuned(cls, kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
        """Under a limit a site has what `budget` has against overfitting, so that the two compare fairly."""
        if not _names_a_limit(given):
            return for_kind(cls.defaults, kind, {})
        return super().tuned(kind, given) | (_RULE_TABLES if kind == "table" else {})

    def needs_groups(self) -> bool:
        return bool(self.limits())

    def check(self, config: "Config") -> None:
        _refuse_federation(config, "local trains each site alone")
        if self.limits():
            super().check(config)
        elif self.confidence is not None:
            raise InputError("method.confidence needs a limit to hold: method.budget or method.ratio.")


def _names_a_limit(given: Mapping[str, Any]) -> bool:
    return any(given.get(f"method.{key}") is not None for key in KEYS.values())


def _refuse_federation(config: "Config", reason: str) -> None:
    asked = {
        "train.participation": config.train.participation < 1,
        "train.dropout": config.train.dropout > 0,
        "server.optimizer": config.server.optimizer != "average",
    }
    for key in filter(asked.get, asked):
        raise InputError(f"{reason}, so {key} has no meaning. Leave it out.")
