"""What a sweep asks for (methods × trade-off values × seeds × a grid), read from sweep files, configs and flags."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from afed_lightning.config import Config, MethodConfig, setting
from afed_lightning.config.keys import Key, keys_of
from afed_lightning.config.layers import SECTIONS, Layer, Source, find_config, read_yaml, to_layer
from afed_lightning.config.scorecard import SCORECARD_KEYS, ScorecardConfig
from afed_lightning.config.section import Section
from afed_lightning.errors import InputError, nearest
from afed_lightning.formats import upgraded_keys
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import all_keys

GAP_LIMIT, RATIO_LIMIT = "method.budget", "method.ratio"

_LOCAL_WORK = ("train.local_steps", "train.local_epochs")
#: Tuning compares runs on the same validation rows and the same gap, so it may vary only these.
_TUNABLE = ("method.", "model.", "train.", "server.", "decision.", "data.bins", "data.numeric")


@dataclass(kw_only=True)
class SweepKeys(Section):
    """The plain keys of a sweep file. It may also hold `base`, `methods`, `grid`, `tune` and any key of a run."""

    name: str | None = setting(None, "The sweep's name, in the report and in W&B.")
    seeds: list[int] = setting([0, 1, 2], "Each partitions and splits the rows anew.", at_least=0, below=2**32)  # noqa: RUF009
    within: float | None = setting(
        None, "The gap within which methods are ranked; by default method.budget, or else 0.05.", at_least=0, at_most=1
    )
    rank_by: str = setting(
        "accuracy", "The metric that ranks, such as worst_site_accuracy. A leading minus says that less is better."
    )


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

    @cached_property
    def method_keys(self) -> dict[str, Key]:
        """The settings that the method declares."""
        return {name: key for name, key in all_keys(self.settings).items() if name.startswith("method.")}

    def takes(self, key: str) -> bool:
        """Whether a key that the sweep shares has a meaning for this method."""
        if key.startswith("method."):
            return key in self.method_keys
        return self.settings.takes(key) if issubclass(self.settings, ScorecardConfig) else key not in SCORECARD_KEYS

    def taken(self, layer: Layer) -> Layer:
        return {key: value for key, value in layer.items() if self.takes(key)}


@dataclass
class Design:
    """A run's keys are `shared`, then its values of `grid` and `tune`, then its entry's: the last is strongest."""

    options: SweepKeys = field(default_factory=SweepKeys)
    shared: Layer = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    tune: dict[str, list[Any]] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    #: For a sweep begun in an earlier format, the defaults of that time, which the entries' keys already hold.
    kept_defaults: dict[str, Any] | None = None

    def limit(self, name: str) -> float | None:
        """The value of a limit that the user named for the whole sweep."""
        entry = next((entry for entry in self.entries if entry.takes(name)), None)
        return entry.method_keys[name].convert(self.shared.get(name)) if entry else None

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
        content = {"name": self.options.name, **typed(self.shared), "methods": methods}
        for axes_name, axes in (("grid", self.grid), ("tune", self.tune)):
            content[axes_name] = {name: listed(name, values) for name, values in axes.items() if name in known}
        content |= asdict(self.options)
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)


def read_design(sources: Sequence[Source]) -> Design:
    """Merge sweep files, run configs and dicts. Whatever comes later wins, even over a method's own keys."""
    design = Design(entries=[Entry(name, name, optional=True) for name in registry.COMPARED])
    flags: Layer = {}
    for source in sources:
        if isinstance(source, str | os.PathLike):
            _merge_into(design, read_yaml(source), find_config(source))
        else:
            flags |= _merge_into(design, source.chosen() if isinstance(source, Config) else dict(source), None)
    _check_taken(design, [key for key in flags if not key.startswith("method.")])

    if any(layer.get("serve.keys") for layer in (design.shared, design.grid, *(e.keys for e in design.entries))):
        raise InputError(
            "A sweep cannot run at real sites, which consent to one job at a time, so leave serve.keys out. "
            "Sweep on rows that you hold, and train the winner with `afed fit --serve.keys`."
        )
    if not design.options.seeds or len(set(design.options.seeds)) < len(design.options.seeds):
        raise InputError(f"seeds must be one or more different numbers, not {design.options.seeds}.")
    # A file may have been written for another method, whose settings mean nothing here.
    design.shared = {
        key: value for key, value in design.shared.items() if any(entry.takes(key) for entry in design.entries)
    }
    return design


def drop_overridden(weaker: Layer, stronger: Layer) -> None:
    """Remove from one layer what another overrides. Setting steps or epochs overrides both."""
    for key in stronger:
        for overridden in _LOCAL_WORK if key in _LOCAL_WORK else [key]:
            weaker.pop(overridden, None)


def _merge_into(design: Design, content: dict[str, Any], file: Path | None) -> Layer:
    """Returns the keys of a run that the content gives itself, and not through a base."""
    home = file.parent if file else Path()
    methods, grid, tune = content.pop("methods", None), _axes(content, "grid"), _axes(content, "tune")
    if both := grid.keys() & tune.keys():
        raise InputError(f"{both.pop()} is in both grid and tune. Keep it in one.")
    varied = grid | tune
    base = _bases(content.pop("base", None), home)
    if isinstance(content.get("seeds"), range) or hasattr(content.get("seeds"), "tolist"):
        content["seeds"] = _listed(content["seeds"])
    options = {name: key.convert(content.pop(name)) for name, key in keys_of(SweepKeys).items() if name in content}
    layer = _layer(content)
    if "seed" in layer:
        options.setdefault("seeds", [keys_of(Config)["seed"].convert(layer.pop("seed"))])
    design.options = SweepKeys(**design.options.chosen() | options)

    method = layer.pop("method.name", None)
    for entry in design.entries:
        drop_overridden(entry.keys, layer | varied)
    if methods or method:
        design.entries = _entries(design, methods or [method], home, stronger=layer | varied)
    _check_taken(design, [key for key in layer | varied if key.startswith("method.")])

    # A trade-off setting runs along a front, not across the grid. A flag pins it; a config does not.
    values = ({} if file else {key: [value] for key, value in layer.items()}) | varied
    for entry in design.entries:
        entry.values = values.get(entry.trade_off or "", entry.values)
    trade_offs = {entry.trade_off for entry in design.entries}
    for axes, given in ((design.grid, grid), (design.tune, tune)):
        drop_overridden(axes, layer | {key: None for key in varied if key not in given})
        axes |= {key: values for key, values in given.items() if key not in trade_offs}
    design.shared = _merged(design.shared, {k: v for k, v in base.items() if k != "method.name"}, layer)
    return layer


def _check_taken(design: Design, keys: list[str]) -> None:
    for key in keys:
        if not any(entry.takes(key) for entry in design.entries):
            known = [name for entry in design.entries for name in entry.method_keys]
            raise InputError(f"No method of this sweep has the setting {key}.{nearest(key, known)}")


def _entries(design: Design, methods: Any, home: Path, stronger: Layer) -> list[Entry]:
    """From `all`, a list of names, or a map from labels to values or to keys."""
    if methods in ("all", ["all"]):
        return [Entry(name, name, optional=True) for name in registry.names()]
    if isinstance(methods, Mapping):
        return [_entry(str(label), body, home, stronger) for label, body in methods.items()]
    names = _listed(methods)
    if not all(isinstance(name, str) for name in names):
        raise InputError("methods must be a list of names, or a map such as `NAME: [0.2, 0.7]` with no dashes.")
    # A name picks the entry of an earlier file, with its values and keys, if there is one.
    earlier = {entry.label: replace(entry, optional=False) for entry in design.entries}
    return [earlier.get(name) or _entry(name, None, home, {}) for name in dict.fromkeys(names)]


def _entry(label: str, body: Any, home: Path, stronger: Layer) -> Entry:
    content = dict(body) if isinstance(body, Mapping) else {"values": body}
    values, base = content.pop("values", None), _bases(content.pop("base", None), home)
    keys = _layer(content)
    implied = label if label in registry.names() else base.get("method.name", label)
    entry = Entry(label, str(keys.pop("method.name", None) or implied))
    for key in keys:
        if key in ("seed", "out", "resume"):
            raise InputError(f"{label}: {key} belongs to the whole sweep, not to one method.")
        if not entry.takes(key):
            raise InputError(f"{label}: {entry.method} has no setting {key}.{nearest(key, entry.method_keys)}")
    if entry.trade_off is None and values is not None:
        raise InputError(f"{label} has no trade-off setting to take values. To vary another key, use `grid`.")

    base.pop(entry.trade_off or "", None)
    if entry.trade_off in keys:
        pinned = _listed(keys.pop(entry.trade_off))
        values = pinned if values is None else values
    entry.values = None if values is None else _listed(values)
    if entry.values == []:
        raise InputError(f"{label} has an empty list of values.")
    # The rows and their split are the sweep's, whatever the entry's base says of them.
    ignored = ("data.", "partition.", "method.name", "method.fairness")
    base = {key: value for key, value in base.items() if entry.takes(key) and not key.startswith(ignored)}
    drop_overridden(base, stronger)
    entry.keys = _merged(base, keys)
    return entry


def _axes(content: dict[str, Any], name: str) -> dict[str, list[Any]]:
    """Take `grid` or `tune` out of a file's content."""
    if not isinstance(given := content.pop(name, None), Mapping | None):
        raise InputError(f"{name} must map keys to lists of values, such as `train.lr: [0.01, 0.1]`.")
    axes = {key: _listed(values) for key, values in to_layer(given or {}).items()}
    for key, values in axes.items():
        if key in ("seed", "method.name", "out", "resume"):
            raise InputError(f"{name} cannot vary {key}. Seeds go under `seeds`, and methods under `methods`.")
        if name == "tune" and (key == "method.fairness" or not key.startswith(_TUNABLE)):
            raise InputError(f"tune cannot vary {key}, since its trials would not be judged alike. Use `grid`.")
        if not values:
            raise InputError(f"{name} gives no values for {key}.")
    return axes


def _bases(names: Any, home: Path) -> Layer:
    """The configs that `base` names: beside the sweep file, or else wherever `--config` would find them."""
    paths = [home / name if (home / name).is_file() else name for name in map(str, _listed(names or []))]
    merged = _merged(*(_layer(read_yaml(path)) for path in paths))
    return {key: value for key, value in merged.items() if key not in ("seed", "out", "resume")}


def _layer(content: Mapping[str, Any]) -> Layer:
    layer = upgraded_keys(to_layer(content))
    for key, value in layer.items():
        if key.partition(".")[0] not in SECTIONS and key not in keys_of(Config):
            known = ["base", "methods", "grid", "tune", "values", *keys_of(SweepKeys), *all_keys(MethodConfig)]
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
        drop_overridden(merged, layer)
        merged |= layer
    return merged
