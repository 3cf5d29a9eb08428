"""A sweep begun in format 1 keeps the defaults of its time, or it would train every run again.

Its sweep file lists only what the user gave. What the defaults were is read from the keys of its runs, once, and
then kept in the manifest.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.config.layers import Layer
from afed_lightning.formats import upgraded_keys
from afed_lightning.methods import registry
from afed_lightning.reports.results import read_results
from afed_lightning.runs.identity import PLACEMENT, flat_keys
from afed_lightning.runs.resolve import all_keys, resolve
from afed_lightning.sweeps.design import Design, Entry, drop_overridden
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.sweep_file import read_design


def kept_defaults(folder: SweepFolder) -> dict[str, Any] | None:
    """The keys `given` for all methods, and by label the `entries`' former defaults. None for a later sweep."""
    manifest = folder.read()
    if manifest.format > 1 or not folder.results.exists():
        return manifest.kept_defaults
    design, results = read_design([folder.design]), read_results(folder.results)
    kept = {"given": dict(design.shared), "entries": {}}
    design.shared = _common_defaults() | design.shared
    for entry in design.entries:
        rows = results[results["label"] == entry.label]
        if len(rows) and (run := manifest.runs.get(Path(rows["run"].iloc[0]).name)):
            values = [None if pd.isna(value) else float(value) for value in rows["value"].unique()]
            keys = _changed(design, entry, flat_keys(resolve(run["keys"])))
            kept["entries"][entry.label] = {"method": entry.method, "keys": keys, "values": values}
    return kept


def keep_defaults(design: Design, kept: dict[str, Any]) -> None:
    """Put the former defaults under whatever the user has asked for since."""
    design.kept_defaults = kept
    for entry in design.entries:
        former = kept["entries"].get(entry.label)
        if former is None or former["method"] != entry.method:
            continue
        keys, declared = dict(former["keys"]), all_keys(entry.settings)
        asked = {
            name: value
            for name, value in entry.taken(design.shared).items()
            if name in declared
            and (
                name not in kept["given"]
                or declared[name].convert(value) != declared[name].convert(kept["given"][name])
            )
        }
        drop_overridden(keys, asked | design.grid | entry.keys)
        entry.keys = keys | entry.keys
        if entry.trade_off and not entry.settings.whole_front:
            entry.values = entry.values or former["values"]
    design.shared = _common_defaults() | design.shared


def _common_defaults() -> Layer:
    keys = upgraded_keys({"format": 1, "method.name": registry.BASELINE})
    return {name: value for name, value in keys.items() if not name.startswith("method.")}


def _changed(design: Design, entry: Entry, then: Layer) -> Layer:
    """The keys of one of the entry's runs that the same sweep file would set otherwise today."""
    varied = {name: then[name] for name in [*design.grid, "seed", entry.trade_off] if name in then}
    if entry.trade_off and then[entry.trade_off] is None:
        # Format 1 dropped a budget that was given beside a ratio.
        del varied[entry.trade_off]
    now = flat_keys(resolve(*design.layers(entry, varied), {"method.name": entry.method}))
    return {name: value for name, value in then.items() if value != now[name] and not name.startswith(PLACEMENT)}
