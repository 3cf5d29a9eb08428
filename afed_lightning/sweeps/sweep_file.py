"""Reading sweep files, run configs and flags into a design."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from afed_lightning.config import Config, MethodConfig
from afed_lightning.config.keys import keys_of
from afed_lightning.config.layers import SECTIONS, Layer, Source, find_config, read_yaml, to_layer
from afed_lightning.errors import InputError, nearest
from afed_lightning.formats import upgraded_keys
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import all_keys
from afed_lightning.sweeps.design import Design, Entry, SweepKeys, drop_overridden


def read_design(sources: Sequence[Source]) -> Design:
    """Merge sweep files, run configs and dicts. Whatever comes later wins, even over a method's own keys."""
    design = Design(entries=[Entry(name, name, optional=True) for name in registry.COMPARED])
    for source in sources:
        if isinstance(source, str | os.PathLike):
            _merge_into(design, read_yaml(source), find_config(source))
        else:
            _merge_into(design, source.chosen() if isinstance(source, Config) else dict(source), None)

    if any(layer.get("serve.keys") for layer in (design.shared, design.grid, *(e.keys for e in design.entries))):
        raise InputError(
            "A sweep cannot run at real sites, which consent to one job at a time, so leave serve.keys out. "
            "Sweep on rows that you hold, and train the winner with `afed fit --serve.keys`."
        )
    if not design.options.seeds or len(set(design.options.seeds)) < len(design.options.seeds):
        raise InputError(f"seeds must be one or more different numbers, not {design.options.seeds}.")
    # A base may have been written for another method, whose settings mean nothing here.
    design.shared = {
        key: value for key, value in design.shared.items() if any(entry.takes(key) for entry in design.entries)
    }
    return design


def _merge_into(design: Design, content: dict[str, Any], file: Path | None) -> None:
    home = file.parent if file else Path()
    methods, grid = content.pop("methods", None), _grid(content.pop("grid", None))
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
        drop_overridden(entry.keys, layer | grid)
    if methods or method:
        design.entries = _entries(design, methods or [method], home, stronger=layer | grid)
    for key in layer | grid:
        if not any(entry.takes(key) for entry in design.entries):
            known = [name for entry in design.entries for name in entry.method_keys]
            raise InputError(f"No method of this sweep has the setting {key}.{nearest(key, known)}")

    # A trade-off setting runs along a front, not across the grid. A flag pins it; a config does not.
    values = ({} if file else {key: [value] for key, value in layer.items()}) | grid
    for entry in design.entries:
        entry.values = values.get(entry.trade_off or "", entry.values)
    trade_offs = {entry.trade_off for entry in design.entries}
    drop_overridden(design.grid, layer)
    design.grid |= {key: values for key, values in grid.items() if key not in trade_offs}
    design.shared = _merged(design.shared, {k: v for k, v in base.items() if k != "method.name"}, layer)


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
    own = _layer(content)
    implied = label if label in registry.names() else base.get("method.name", label)
    entry = Entry(label, str(own.pop("method.name", None) or implied))
    for key in own:
        if key in ("seed", "out", "resume"):
            raise InputError(f"{label}: {key} belongs to the whole sweep, not to one method.")
        if not entry.takes(key):
            raise InputError(f"{label}: {entry.method} has no setting {key}.{nearest(key, entry.method_keys)}")
    if entry.trade_off is None and values is not None:
        raise InputError(f"{label} has no trade-off setting to take values. To vary another key, use `grid`.")

    base.pop(entry.trade_off or "", None)
    if entry.trade_off in own:
        pinned = _listed(own.pop(entry.trade_off))
        values = pinned if values is None else values
    entry.values = None if values is None else _listed(values)
    if entry.values == []:
        raise InputError(f"{label} has an empty list of values.")
    # The rows and their split are the sweep's, whatever the entry's base says of them.
    ignored = ("data.", "partition.", "method.name", "method.fairness")
    base = {key: value for key, value in base.items() if entry.takes(key) and not key.startswith(ignored)}
    drop_overridden(base, stronger)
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
    layer = upgraded_keys(to_layer(content))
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
        drop_overridden(merged, layer)
        merged |= layer
    return merged
