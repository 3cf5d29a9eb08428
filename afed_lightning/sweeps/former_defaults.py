"""A sweep begun by an earlier release keeps the defaults of its time, or it would train every run again.

Its sweep file lists only what the user gave. What the defaults were is read from the keys of its runs, once, and
then kept in the manifest. So this needs no change for a new format, whose migrations go in `formats`.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.config.layers import Layer
from afed_lightning.formats import FORMAT, upgraded_keys
from afed_lightning.methods import registry
from afed_lightning.reports.results import read_results
from afed_lightning.runs.identity import PLACEMENT, flat_keys
from afed_lightning.runs.resolve import all_keys, resolve
from afed_lightning.sweeps.design import Design, drop_overridden, read_design
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.plan import with_limited_baselines


def former_defaults(folder: SweepFolder) -> dict[str, Any] | None:
    """The sweep's first `format`, the keys `given` for all methods, and by label the `entries`' former defaults."""
    manifest = folder.read()
    kept: dict[str, Any] | None = manifest.kept_defaults and {"format": 1, **manifest.kept_defaults}
    if manifest.format == FORMAT or not folder.results.exists():
        return kept
    design, results = read_design([folder.design]), read_results(folder.results)
    kept = kept or {"format": manifest.format, "given": dict(design.shared), "entries": {}}
    design.shared = _upgraded(design.shared, kept["format"])
    for entry in design.entries:
        rows = results[results["label"] == entry.label]
        if not len(rows) or not (run := manifest.runs.get(Path(rows["run"].iloc[0]).name)):
            continue
        then = flat_keys(resolve(run["keys"]))
        varied = {name: then[name] for name in [*design.grid, "seed", entry.trade_off] if name in then}
        if manifest.format == 1 and entry.trade_off and then[entry.trade_off] is None:
            # Format 1 dropped a budget that was given beside a ratio.
            del varied[entry.trade_off]
        now = flat_keys(resolve(*design.layers(entry, varied), {"method.name": entry.method}))
        changed = {name: value for name, value in then.items() if value != now[name] and not name.startswith(PLACEMENT)}
        values = [None if pd.isna(value) else float(value) for value in rows["value"].unique()]
        earlier = kept["entries"].get(entry.label, {}).get("keys", {})
        kept["entries"][entry.label] = {"method": entry.method, "keys": earlier | changed, "values": values}
    return kept


def keep_defaults(design: Design, kept: dict[str, Any], within: float) -> None:
    """Put the former defaults under whatever the user has asked for since."""
    design.kept_defaults = kept
    design.options.within = within if design.options.within is None else design.options.within
    if [entry.label for entry in design.entries if entry.optional] == list(registry.COMPARED):
        # The default comparison had no scorecard, whose runs would add to the privacy that the sweep has spent.
        design.entries = [entry for entry in design.entries if entry.method != "scorecard"]
    # Format 1 had no baseline that trains alone under a limit.
    if kept["format"] > 1:
        design.entries = list(with_limited_baselines(design))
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
    design.shared = _upgraded(design.shared, kept["format"])


def _upgraded(shared: Layer, version: int) -> Layer:
    """The shared keys over those that every method had in that format, so that an added method splits alike."""
    common = {name: value for name, value in shared.items() if not name.startswith("method.")}
    return upgraded_keys(common | {"format": version}) | shared
