"""What a sweep asks for: methods × their trade-off values × seeds × a grid."""

from dataclasses import dataclass, field
from typing import Any

import yaml

from afed_lightning.config import MethodConfig, setting
from afed_lightning.config.keys import Key
from afed_lightning.config.layers import Layer
from afed_lightning.config.section import Section
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import all_keys

_LOCAL_WORK = ("train.local_steps", "train.local_epochs")


@dataclass(kw_only=True)
class SweepKeys(Section):
    """The plain keys of a sweep file. It may also hold `base`, `methods`, `grid` and any key of a run."""

    name: str | None = setting(None, "The sweep's name, in the report and in W&B.")
    seeds: list[int] = setting([0, 1, 2], "Each deals the rows anew.", at_least=0, below=2**32)  # noqa: RUF009
    within: float = setting(0.05, "The gap within which methods are ranked.", at_least=0, at_most=1)


@dataclass
class Entry:
    """One line of the comparison: a method, with keys of its own."""

    label: str
    method: str
    keys: Layer = field(default_factory=dict)
    #: Values of the trade-off setting, still as typed; None is the method's own choice.
    values: list[Any] | None = None
    #: Not asked for by name, so it is left out where it has no form.
    optional: bool = False

    @property
    def settings(self) -> type[MethodConfig]:
        return registry.settings_of(self.method)

    @property
    def trade_off(self) -> str | None:
        return f"method.{self.settings.trade_off}" if self.settings.trade_off else None

    @property
    def method_keys(self) -> dict[str, Key]:
        """The method's own settings."""
        return {name: key for name, key in all_keys(self.settings).items() if name.startswith("method.")}

    def takes(self, key: str) -> bool:
        return not key.startswith("method.") or key in self.method_keys

    def taken(self, layer: Layer) -> Layer:
        return {key: value for key, value in layer.items() if self.takes(key)}


@dataclass
class Design:
    """A run's keys are `shared`, then its cell of the `grid`, then its entry's: the last is strongest."""

    options: SweepKeys = field(default_factory=SweepKeys)
    shared: Layer = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    #: For a sweep begun in format 1, the defaults of that time, which the entries' keys already hold.
    kept_defaults: dict[str, Any] | None = None

    def layers(self, entry: Entry, cell: Layer) -> list[Layer]:
        # A stored run's config lists every default, which must not undo what a method needs in a sweep.
        declared = all_keys(entry.settings)
        in_sweep = {
            name: value
            for name, value in entry.settings.in_sweep.items()
            if name not in self.shared or declared[name].convert(self.shared[name]) == declared[name].default
        }
        return [entry.taken(layer) for layer in (self.shared, in_sweep, cell, entry.keys)]

    def to_yaml(self) -> str:
        """A sweep file that needs no other. The values must have been checked."""
        known = {name: key for entry in self.entries for name, key in all_keys(entry.settings).items()}

        def plain(name: str, value: Any) -> Any:
            # One method may take null for a key for which another, and so `known`, takes none.
            return None if value is None else known[name].convert(value)

        def typed(layer: Layer) -> Layer:
            return {name: plain(name, value) for name, value in layer.items() if name in known}

        def listed(name: str, values: list[Any]) -> list[Any]:
            return [plain(name, value) for value in values]

        methods = {
            entry.label: {"method.name": entry.method, **typed(entry.keys)}
            | ({"values": listed(entry.trade_off, entry.values)} if entry.trade_off and entry.values else {})
            for entry in self.entries
        }
        grid = {name: listed(name, values) for name, values in self.grid.items() if name in known}
        content = {"name": self.options.name, **typed(self.shared), "methods": methods, "grid": grid}
        content |= {"seeds": self.options.seeds, "within": self.options.within}
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)


def drop_overridden(weaker: Layer, stronger: Layer) -> None:
    """Remove from one layer what another overrides. Setting steps or epochs overrides both."""
    for key in stronger:
        for overridden in _LOCAL_WORK if key in _LOCAL_WORK else [key]:
            weaker.pop(overridden, None)
