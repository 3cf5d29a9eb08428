"""The keys that every method has, and what a method says about itself without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from afed_lightning.config.data import Kind
from afed_lightning.config.section import Section, setting

if TYPE_CHECKING:
    from afed_lightning.config.run import Config

Fairness = Literal["dp", "eo", "eodds"]
#: The largest gap allowed, the least ratio of selection rates, or the largest gap at any one site.
BudgetKind = Literal["gap", "ratio", "site"]
#: The config key that sets each kind.
KEYS: dict[BudgetKind, str] = {"gap": "budget", "ratio": "ratio", "site": "site_budget"}
T = TypeVar("T")


def for_kind(tuned: Mapping[Kind, T], kind: Kind, otherwise: T) -> T:
    """A backbone's features train as a table does, unless they have values of their own."""
    return tuned.get(kind, tuned.get("table", otherwise) if kind == "features" else otherwise)


@dataclass(kw_only=True)
class MethodConfig(Section):
    """Subclass this to give a method settings of its own; each field becomes a `method.*` key."""

    prefix: ClassVar[str] = "method."

    #: The kind of model that it trains.
    learner: ClassVar[Literal["neural", "additive"]] = "neural"
    #: The setting that trades accuracy for fairness, and the values a sweep tries by default.
    trade_off: ClassVar[str | None] = None
    sweep: ClassVar[dict[Kind, tuple[float, ...]] | tuple[float, ...]] = {}
    #: Whether one run stores a `front` that has every value of `trade_off`.
    whole_front: ClassVar[bool] = False
    #: Defaults by dotted key that apply only in a sweep, such as one that keeps a method off the validation rows.
    in_sweep: ClassVar[dict[str, Any]] = {}
    #: For a method that is no federation, and is there to be compared with: what it does.
    reference: ClassVar[str | None] = None
    #: Whether each site keeps a model of its own.
    personal: ClassVar[bool] = False
    #: The gaps that the method can close. With none, `fairness` only picks the gap that is shown.
    closes: ClassVar[tuple[Fairness, ...]] = ()
    #: Whether it takes more than two groups, and more than two classes.
    many_groups: ClassVar[bool] = True
    many_classes: ClassVar[bool] = True
    #: Its own defaults for any config key, by kind of data: `{"table": {"train.optimizer": "sgd"}}`. The kinds are
    #: `table`, `images` and `features`, which falls back on `table`. Config files and flags override them.
    defaults: ClassVar[dict[Kind, dict[str, Any]]] = {}

    name: str = setting("afed_gan", "The method to train with.")
    fairness: Fairness = setting("dp", "The gap to close and to show.")

    @classmethod
    def tuned(cls, kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults for a run whose config files and flags hold the `given` dotted keys."""
        return for_kind(cls.defaults, kind, {})

    def needs_groups(self) -> bool:
        return bool(self.closes)

    def check(self, config: "Config") -> None:
        """Raise `InputError` if the rest of the config asks for something that has no meaning here."""
