"""Methods by name. Looking up a built-in method's settings imports no torch."""

import sys
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from afed_lightning.config import baselines
from afed_lightning.config import methods as settings
from afed_lightning.config.method import MethodConfig
from afed_lightning.config.scorecard import ScorecardConfig
from afed_lightning.errors import InputError, nearest

if TYPE_CHECKING:
    from afed_lightning.config import Config
    from afed_lightning.learners.base import Learner, UserCode
    from afed_lightning.learners.neural.method import Method

M = TypeVar("M", bound="type[Method[Any]]")

ENTRY_POINTS = "afed.methods"

_BUILT_IN: dict[str, tuple[type[MethodConfig], str]] = {
    "afed_gan": (settings.AFedGANConfig, "AFedGAN"),
    "afed_g": (settings.AFedGConfig, "AFedG"),
    "budget": (settings.BudgetConfig, "Budget"),
    "scorecard": (ScorecardConfig, ""),
    "fedavg": (baselines.FedAvgConfig, "FedAvg"),
    "fedreg": (settings.FedRegConfig, "FedReg"),
    "fairfed": (settings.FairFedConfig, "FairFed"),
    "fedfb": (settings.FedFBConfig, "FedFB"),
    "fedgft": (settings.FedGFTConfig, "FedGFT"),
    "moon": (baselines.MoonConfig, "Moon"),
    "fedprox": (baselines.FedProxConfig, "FedProx"),
    "scaffold": (baselines.ScaffoldConfig, "Scaffold"),
    "qffl": (baselines.QFFLConfig, "QFFL"),
    "central": (settings.CentralConfig, "Central"),
    "local": (settings.LocalConfig, "Local"),
}
#: These names were free in earlier releases, so a user's method may have one. It then wins.
_NEWLY_SHIPPED = ("scorecard", "scaffold", "qffl")
#: The method that fairness's cost is measured from, and the methods that a sweep compares by default.
BASELINE = "fedavg"
COMPARED = ("fedavg", "local", "budget", "scorecard", "afed_gan", "afed_g", "fedgft")
#: With no method named, any of these keys chooses `budget`.
_LIMIT_KEYS = ("method.budget", "method.ratio", "method.site_budget", "method.confidence", "privacy.epsilon")

_registered: dict[str, "type[Method[Any]]"] = {}


def register(name: str) -> Callable[[M], M]:
    """A class decorator that makes a subclass of `Method` available. It warns of what looks like a misspelt hook.

    Args:
        name: The value of `method.name` that chooses it.
    """
    if name in _BUILT_IN and name not in _NEWLY_SHIPPED:
        raise InputError(f"{name!r} is a built-in method. Register yours under another name.")
    return partial(_add, name)


def _add(name: str, method: M) -> M:
    from afed_lightning.learners.neural.method import mistakes

    for key in ("trade_off", "sweep"):
        if isinstance(vars(method).get(key), str | tuple | list | dict) and not getattr(method.Settings, key):
            raise InputError(f"{method.__name__} sets `{key}`, which belongs on its `Settings` class. Move it there.")
    hides = f"AFed now ships a method named {name!r}. Yours is used in its place; rename yours to have both."
    for sentence in [*mistakes(method), *([hides] if name in _NEWLY_SHIPPED else [])]:
        warnings.warn(sentence, stacklevel=2)
    _registered[name] = method
    return method


def _is_shipped(name: str) -> bool:
    plugged_in = name in _NEWLY_SHIPPED and name in _plug_ins(tuple(sys.path))
    return name in _BUILT_IN and name not in _registered and not plugged_in


@cache
def _plug_ins(path: tuple[str, ...]) -> set[str]:
    """Listing entry points reads every installed package's metadata, so it is done once for each `sys.path`."""
    return entry_points(group=ENTRY_POINTS).names


def registered(wanted: set[str]) -> dict[str, "type[Method[Any]]"]:
    """Those of these methods that are not built in."""
    return {name: method for name, method in _registered.items() if name in wanted}


def adopt(name: str, method: "type[Method[Any]]") -> None:
    """In a new process, take over a method that the parent knew by this name."""
    if name not in _BUILT_IN or name in _NEWLY_SHIPPED:
        _registered[name] = method


def implied(given: Mapping[str, Any]) -> str:
    """The method of a run whose config files and flags hold these dotted keys, and name none."""
    return "budget" if any(given.get(key) is not None for key in _LIMIT_KEYS) else MethodConfig.name


def built_in() -> list[str]:
    return list(_BUILT_IN)


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_registered, *sorted(entry_points(group=ENTRY_POINTS).names)]))


def loaded() -> dict[str, type[MethodConfig]]:
    """The settings of each method that is known without importing a plug-in."""
    shipped = {name: entry[0] for name, entry in _BUILT_IN.items()}
    return shipped | {name: method.Settings for name, method in _registered.items()}


def settings_of(name: str) -> type[MethodConfig]:
    return _BUILT_IN[name][0] if _is_shipped(name) else method_of(name).Settings


def method_of(name: str) -> "type[Method[Any]]":
    if _is_shipped(name):
        if not _BUILT_IN[name][1]:
            raise InputError(f"{name} trains no network, so it has no `Method` class.")
        return resolve_name(f"afed_lightning.methods.{name}:{_BUILT_IN[name][1]}")
    if name not in _registered:
        if name not in names():
            hint = nearest(name, names()) or " To use a method of your own, give its file with --plugin."
            raise InputError(f"method.name must be one of {', '.join(names())}, not {name!r}.{hint}")
        _add(name, entry_points(group=ENTRY_POINTS)[name].load())
    return _registered[name]


def learner_for(config: "Config", code: "UserCode | None" = None) -> "Learner":
    """The learner of this run. Under differential privacy, only the additive one has a solver with bounded sums."""
    from afed_lightning.learners.base import UserCode

    code = code or UserCode()
    if config.privacy.epsilon is not None or config.method.learner == "additive":
        return resolve_name("afed_lightning.learners.additive.learner:AdditiveLearner")(config, code)
    neural = resolve_name("afed_lightning.learners.neural.learner:NeuralLearner")
    return neural(config, code, method=partial(method_of, config.method.name))


def check_fairness(method: MethodConfig, groups: int = 2) -> None:
    """Refuse a gap, or a number of groups, for which the method has no form."""

    def has_form(candidate: MethodConfig | type[MethodConfig]) -> bool:
        return method.fairness in candidate.closes and (groups <= 2 or candidate.many_groups)

    if method.closes and not has_form(method):
        able = ", ".join(name for name, candidate in loaded().items() if has_form(candidate))
        request = f"method.fairness {method.fairness}" + (f" with {groups} groups" if groups > 2 else "")
        raise InputError(f"{method.name} has no form for {request}. These methods have one: {able}.")


def check_labels(config: "Config", groups: int, classes: int) -> None:
    """Refuse a method, or a key, that has no meaning for so many groups and classes."""
    method = config.method
    if not groups and method.needs_groups():
        raise InputError(
            f"{method.name} closes a gap between groups, so set data.sensitive to the column that gives them. "
            f"To train with no groups, set method.name to {BASELINE}."
        )
    check_fairness(method, groups)
    if classes == 2:
        return
    make_two = "To make two classes of them, name the positive ones in data.positive."
    if not method.many_classes:
        able = ", ".join(name for name, candidate in loaded().items() if candidate.many_classes)
        raise InputError(
            f"{method.name} takes two classes, and the label has {classes}. These take more: {able}. {make_two}"
        )
    for_two = {
        "decision.threshold": config.decision.threshold != type(config.decision).threshold,
        "decision.share": config.decision.share is not None,
        "A number for train.class_weight": config.train.class_weight not in (1, "balanced"),
    }
    for key in filter(for_two.get, for_two):
        raise InputError(f"{key} needs a positive class, and the label has {classes} classes. {make_two}")
