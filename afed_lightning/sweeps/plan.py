"""From a design to its runs. Everything that can be refused is refused here, before any training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer
from afed_lightning.config.method import for_kind
from afed_lightning.errors import InputError
from afed_lightning.methods import registry
from afed_lightning.reports.wording import describe
from afed_lightning.runs.identity import flat_keys, gives_front, run_identity
from afed_lightning.runs.resolve import all_keys, resolve
from afed_lightning.sweeps.design import Design, Entry
from afed_lightning.sweeps.inputs import Inputs

_GAP_LIMIT, _RATIO_LIMIT = "method.budget", "method.ratio"
_LIMITS = (_GAP_LIMIT, _RATIO_LIMIT, "method.confidence")


@dataclass(eq=False)
class PlannedRun:
    #: In words, such as `fedreg, lam 0.5, seed 1`.
    title: str
    config: Config
    #: Changes when the rows do, or the user's extractor.
    digest: str

    @cached_property
    def keys(self) -> Layer:
        return flat_keys(self.config)

    @cached_property
    def identity(self) -> str:
        return run_identity(self.keys, self.digest)


@dataclass
class Trial:
    """One row of the results. Trials share a run that gives a whole front, or lacks the key that sets them apart."""

    label: str
    cell: Layer
    #: The keys that the entry sets for itself.
    entry_keys: Layer
    #: The value of the trade-off setting, if there is one.
    value: float | None
    run: PlannedRun


@dataclass
class Plan:
    #: The design, less the methods that were left out.
    design: Design
    inputs: Inputs
    trials: list[Trial] = field(default_factory=list)
    #: Sentences on what was left out, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def runs(self) -> list[PlannedRun]:
        """Runs that share their rows are neighbours, so that a worker reads them once."""
        runs = dict.fromkeys(trial.run for trial in self.trials)
        return sorted(runs, key=lambda run: (self.design.options.seeds.index(run.config.seed), run.digest))


def make_plan(design: Design, inputs: Inputs) -> Plan:
    design = replace(design, entries=list(_with_limited_baselines(design)))
    plan = Plan(design, inputs)
    runs: dict[str, PlannedRun] = {}
    refusals: dict[str, str] = {}
    for cell, entry in product(_cells(design), design.entries):
        layers = design.layers(entry, cell)
        digest, groups, classes = inputs.probe(_checked(layers, entry))
        try:
            settings = list(_settings(layers, entry, design.options.within))
            registry.check_labels(settings[0][1], groups, classes)
        except InputError as refusal:
            refusals[entry.label] = str(refusal)
            where = f" at {describe(cell)}" if cell else ""
            plan.notes.append(f"{entry.label} is left out{where}: {refusal}")
            continue
        for (value, config), seed in product(settings, design.options.seeds):
            run = _planned(design, entry, cell, replace(config, seed=seed), digest)
            entry_keys = {key: run.keys[key] for key in entry.keys}
            plan.trials.append(Trial(entry.label, cell, entry_keys, value, runs.setdefault(run.identity, run)))

    kept = {trial.label for trial in plan.trials}
    for entry in design.entries:
        if entry.label not in kept and not (entry.optional and kept):
            raise InputError(refusals[entry.label])
    plan.design = replace(design, entries=[entry for entry in design.entries if entry.label in kept])
    return plan


def _with_limited_baselines(design: Design) -> Iterator[Entry]:
    """Where the sweep chose the methods, sites train alone both with no limit and with the sweep's own."""
    named = [key for key in _LIMITS if key in design.grid or design.shared.get(key) is not None]
    for entry in design.entries:
        if entry.optional and entry.settings.personal and entry.takes(_GAP_LIMIT) and not design.kept_defaults:
            gap = {} if {_GAP_LIMIT, _RATIO_LIMIT} & set(named) else {_GAP_LIMIT: design.options.within}
            yield replace(entry, keys=entry.keys | dict.fromkeys(named))
            yield replace(entry, label=f"{entry.label}, limited", keys=entry.keys | gap)
        else:
            yield entry


def _cells(design: Design) -> list[Layer]:
    axes = []
    for name, values in design.grid.items():
        entry = next((entry for entry in design.entries if entry.takes(name)), None)
        if entry is None:
            raise InputError(f"No method of this sweep has the setting {name}, which the grid varies.")
        _checked([entry.taken(design.shared), {name: values[0]}], entry)
        typed = [all_keys(entry.settings)[name].convert(value) for value in values]
        axes.append([value for index, value in enumerate(typed) if value not in typed[:index]])
    return [dict(zip(design.grid, values, strict=True)) for values in product(*axes)]


def _checked(layers: list[Layer], entry: Entry) -> Config:
    """Raise for a mistake, as opposed to a request that the method has no form for.

    Returns the config under the baseline method, which refuses nothing.
    """
    declared = entry.method_keys
    given = {key: value for layer in layers for key, value in layer.items() if key in declared}
    for varied in [{entry.trade_off: value} for value in entry.values or []] or [{}]:
        typed = {str(key): declared[str(key)].convert(value) for key, value in (given | varied).items()}
        entry.settings(**{key.removeprefix("method."): value for key, value in typed.items()})
    common = [{key: value for key, value in layer.items() if key not in declared} for layer in layers]
    config = resolve(*common, {"method.name": registry.BASELINE})
    if config.data.validation == 0:
        raise InputError("A sweep chooses among its runs on validation rows, so data.validation cannot be 0.")
    if config.fabric.devices * config.fabric.num_nodes > 1:
        raise InputError("A sweep gives each run one device, so leave fabric.devices out and use --workers.")
    return config


def _settings(layers: list[Layer], entry: Entry, within: float) -> Iterator[tuple[Any, Config]]:
    """Each value of the trade-off setting, with the config that trains it."""
    named = {"method.name": entry.method}
    # With no value a method steers toward its gap, which is the sweep's unless the user named one.
    gap = {name: value for layer in layers for name, value in layer.items()}.get(_GAP_LIMIT)
    aim = entry.taken({_GAP_LIMIT: within}) if gap is None and entry.trade_off not in (None, _GAP_LIMIT) else {}
    config = resolve(*layers, named | aim)
    method, keys = config.method, flat_keys(config)
    if entry.trade_off is None or (method.whole_front and keys.get(_RATIO_LIMIT) is not None and not entry.values):
        yield None, config
        return
    key = entry.method_keys[entry.trade_off]
    tuned = for_kind(method.sweep, config.trains_on, ()) if isinstance(method.sweep, Mapping) else method.sweep
    if method.whole_front and not gives_front(keys):
        # Each limit would be a run of its own, and would add to the privacy that the sweep spends.
        tuned = (within,)
    values = list(dict.fromkeys(map(key.convert, entry.values or list(tuned) or [keys[key.name]])))
    if gives_front(keys) and None not in values:
        # One run holds the rule for every limit. It keeps as its own the one likeliest to be chosen.
        limits = sorted(values if entry.values else {*values, within})
        own = max((limit for limit in limits if limit <= within), default=limits[0])
        config = resolve(*layers, named | {key.name: own})
        yield from ((limit, config) for limit in limits)
        return
    for value in values:
        yield value, resolve(*layers, named | (aim if value is None else {}) | {key.name: value})


def _planned(design: Design, entry: Entry, cell: Layer, config: Config, digest: str) -> PlannedRun:
    method, sweep = config.method, design.options.name or "sweep"
    value = getattr(method, method.trade_off) if method.trade_off and not gives_front(flat_keys(config)) else None
    setting = {} if value is None else {str(method.trade_off): value}
    applied = {key: value for key, value in entry.taken(cell).items() if key not in entry.keys}
    tags = [*config.wandb.tags, sweep, entry.label, *(describe({key: applied[key]}) for key in applied)]
    config = replace(
        config,
        train=replace(config.train, threads=config.train.threads or 1),
        wandb=replace(config.wandb, group=config.wandb.group or sweep, tags=tags),
    )
    return PlannedRun(f"{entry.label}, {describe(setting | applied | {'seed': config.seed})}", config, digest)
