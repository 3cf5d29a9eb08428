"""What a sweep asks for: methods × their trade-off values × seeds × a grid, from sweep files and flags."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from afed_lightning.config import Config, MethodConfig, setting
from afed_lightning.config.keys import Key, keys_of
from afed_lightning.config.layers import SECTIONS, Layer, Source, find_config, read_yaml, to_layer
from afed_lightning.config.section import Section
from afed_lightning.errors import InputError, nearest
from afed_lightning.methods.base import registry
from afed_lightning.runs.resolve import all_keys

DEFAULT_METHODS = ("fedavg", "local", "budget", "afed_gan", "afed_g", "fedgft")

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
    def declared(self) -> dict[str, Key]:
        """The method's own settings."""
        return {name: key for name, key in all_keys(self.settings).items() if name.startswith("method.")}

    def takes(self, key: str) -> bool:
        return not key.startswith("method.") or key in self.declared


@dataclass
class Design:
    """A run's keys are `shared`, then its cell of the `grid`, then its entry's: the last is strongest."""

    own: SweepKeys = field(default_factory=SweepKeys)
    shared: Layer = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)

    def to_yaml(self) -> str:
        """A sweep file that needs no other. The values must have been checked."""
        known = {name: key for entry in self.entries for name, key in all_keys(entry.settings).items()}

        def typed(layer: Layer) -> Layer:
            return {name: known[name].convert(value) for name, value in layer.items() if name in known}

        def listed(name: str, values: list[Any]) -> list[Any]:
            return [known[name].convert(value) for value in values]

        methods = {
            entry.label: {"method.name": entry.method, **typed(entry.keys)}
            | ({"values": listed(entry.trade_off, entry.values)} if entry.trade_off and entry.values else {})
            for entry in self.entries
        }
        grid = {name: listed(name, values) for name, values in self.grid.items() if name in known}
        content = {"name": self.own.name, **typed(self.shared), "methods": methods, "grid": grid}
        content |= {"seeds": self.own.seeds, "within": self.own.within}
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)


def read_design(sources: Sequence[Source]) -> Design:
    """Merge sweep files, run configs and dicts. Whatever comes later wins, even over a method's own keys."""
    design = Design(entries=[Entry(name, name, optional=True) for name in DEFAULT_METHODS])
    for source in sources:
        if isinstance(source, str | os.PathLike):
            _add(design, read_yaml(source), find_config(source))
        else:
            _add(design, source.chosen() if isinstance(source, Config) else dict(source), None)

    if not design.own.seeds or len(set(design.own.seeds)) < len(design.own.seeds):
        raise InputError(f"seeds must be one or more different numbers, not {design.own.seeds}.")
    # A base may have been written for another method, whose settings mean nothing here.
    design.shared = {
        key: value for key, value in design.shared.items() if any(entry.takes(key) for entry in design.entries)
    }
    return design


def _add(design: Design, content: dict[str, Any], file: Path | None) -> None:
    home = file.parent if file else Path()
    methods, grid = content.pop("methods", None), _grid(content.pop("grid", None))
    base = _bases(content.pop("base", None), home)
    if isinstance(content.get("seeds"), range) or hasattr(content.get("seeds"), "tolist"):
        content["seeds"] = _listed(content["seeds"])
    own = {name: key.convert(content.pop(name)) for name, key in keys_of(SweepKeys).items() if name in content}
    layer = _layer(content)
    if "seed" in layer:
        own.setdefault("seeds", [keys_of(Config)["seed"].convert(layer.pop("seed"))])
    design.own = SweepKeys(**design.own.chosen() | own)

    method = layer.pop("method.name", None)
    for entry in design.entries:
        _forget(entry.keys, layer | grid)
    if methods or method:
        design.entries = _entries(design, methods or [method], home, over=layer | grid)
    for key in layer | grid:
        if not any(entry.takes(key) for entry in design.entries):
            known = [name for entry in design.entries for name in entry.declared]
            raise InputError(f"No method of this sweep has the setting {key}.{nearest(key, known)}")

    # A trade-off setting runs along a front, not across the grid. A flag pins it; a config does not.
    values = ({} if file else {key: [value] for key, value in layer.items()}) | grid
    for entry in design.entries:
        entry.values = values.get(entry.trade_off or "", entry.values)
    trade_offs = {entry.trade_off for entry in design.entries}
    _forget(design.grid, layer)
    design.grid |= {key: values for key, values in grid.items() if key not in trade_offs}
    design.shared = _merged(design.shared, {k: v for k, v in base.items() if k != "method.name"}, layer)


def _entries(design: Design, methods: Any, home: Path, over: Layer) -> list[Entry]:
    """From `all`, a list of names, or a map from labels to values or to keys."""
    if methods in ("all", ["all"]):
        return [Entry(name, name, optional=True) for name in registry.names()]
    if isinstance(methods, Mapping):
        return [_entry(str(label), body, home, over) for label, body in methods.items()]
    names = _listed(methods)
    if not all(isinstance(name, str) for name in names):
        raise InputError("methods must be a list of names, or a map such as `afed_gan: [0.2, 0.7]` with no dashes.")
    # A name picks the entry of an earlier file, with its values and keys, if there is one.
    earlier = {entry.label: replace(entry, optional=False) for entry in design.entries}
    return [earlier.get(name) or _entry(name, None, home, {}) for name in dict.fromkeys(names)]


def _entry(label: str, body: Any, home: Path, over: Layer) -> Entry:
    content = dict(body) if isinstance(body, Mapping) else {"values": body}
    values, base = content.pop("values", None), _bases(content.pop("base", None), home)
    own = _layer(content)
    implied = label if label in registry.names() else base.get("method.name", label)
    entry = Entry(label, str(own.pop("method.name", None) or implied))
    for key in own:
        if key in ("seed", "out", "resume"):
            raise InputError(f"{label}: {key} belongs to the whole sweep, not to one method.")
        if not entry.takes(key):
            raise InputError(f"{label}: {entry.method} has no setting {key}.{nearest(key, entry.declared)}")
    if entry.trade_off is None and values is not None:
        raise InputError(f"{label} has no trade-off setting to take values. To vary another key, use `grid`.")

    base.pop(entry.trade_off or "", None)
    pinned = own.pop(entry.trade_off or "", None)
    values = pinned if values is None else values
    entry.values = None if values is None else _listed(values)
    if entry.values == []:
        raise InputError(f"{label} has an empty list of values.")
    # The rows and their split are the sweep's, whatever the entry's base says of them.
    passed = ("data.", "partition.", "method.name", "method.fairness")
    base = {key: value for key, value in base.items() if entry.takes(key) and not key.startswith(passed)}
    _forget(base, over)
    entry.keys = _merged(base, own)
    return entry


def _grid(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping | None):
        raise InputError("grid must map keys to lists of values, such as `partition.alpha: [0.1, 1]`.")
    axes = {key: _listed(values) for key, values in to_layer(grid or {}).items()}
    for key, values in axes.items():
        if key in ("seed", "method.name", "out", "resume"):
            raise InputError(f"grid cannot vary {key}. Seeds go under `seeds`, and methods under `methods`.")
        if not values:
            raise InputError(f"grid gives no values for {key}.")
    return axes


def _bases(names: Any, home: Path) -> Layer:
    """The configs that `base` names: beside the sweep file, or else wherever `--config` would find them."""
    paths = [home / name if (home / name).is_file() else name for name in map(str, _listed(names or []))]
    merged = _merged(*(_layer(read_yaml(path)) for path in paths))
    return {key: value for key, value in merged.items() if key not in ("seed", "out", "resume")}


def _layer(content: Mapping[str, Any]) -> Layer:
    layer = to_layer(content)
    for key, value in layer.items():
        if key.partition(".")[0] not in SECTIONS and key not in keys_of(Config):
            known = ["base", "methods", "grid", "values", *keys_of(SweepKeys), *all_keys(MethodConfig)]
            raise InputError(f"There is no key {key!r}.{nearest(key, known)}")
        if key in ("data.path", "data.test_path") and isinstance(value, str | os.PathLike) and value:
            layer[key] = str(Path(value).expanduser().absolute())
    return layer


def _listed(values: Any) -> list[Any]:
    if isinstance(values, str):
        return [part.strip() for part in values.split(",")]
    if hasattr(values, "tolist"):
        return _listed(values.tolist())
    return list(values) if isinstance(values, Iterable) and not isinstance(values, Mapping) else [values]


def _merged(*layers: Layer) -> Layer:
    merged: Layer = {}
    for layer in layers:
        _forget(merged, layer)
        merged |= layer
    return merged


def _forget(weaker: Layer, stronger: Layer) -> None:
    """Remove from one layer what another overrides. Setting steps or epochs overrides both."""
    for key in stronger:
        for overridden in _LOCAL_WORK if key in _LOCAL_WORK else [key]:
            weaker.pop(overridden, None)
