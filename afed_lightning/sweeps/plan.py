"""From a design to its runs. Everything that can be refused is refused here, before any training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from random import Random
from typing import Any

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer
from afed_lightning.config.method import for_kind
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.config.scorecard import SCORECARD_KEYS
from afed_lightning.errors import InputError
from afed_lightning.methods import registry
from afed_lightning.privacy.accountant import PrivacyBudget, together
from afed_lightning.reports.comparison import Goal
from afed_lightning.reports.results import Trial
from afed_lightning.reports.wording import counted, describe
from afed_lightning.runs.identity import flat_keys, gives_front, run_identity
from afed_lightning.runs.resolve import all_keys, resolve
from afed_lightning.sweeps.design import GAP_LIMIT, RATIO_LIMIT, Design, Entry, drop_overridden
from afed_lightning.sweeps.inputs import Inputs

_LIMITS = (GAP_LIMIT, RATIO_LIMIT, "method.confidence")


@dataclass(eq=False)
class PlannedRun:
    #: In words, such as `fedreg, lam 0.5, seed 1`.
    title: str
    config: Config
    #: Changes when the rows do, or the objects that the user passed.
    digest: str
    #: Changes when the user's code is edited.
    code: str

    @cached_property
    def keys(self) -> Layer:
        return flat_keys(self.config)

    @cached_property
    def identity(self) -> str:
        return run_identity(self.keys, self.digest)


@dataclass
class Plan:
    #: The design, less the methods that were left out.
    design: Design
    inputs: Inputs
    goal: Goal
    #: Trials share a run that gives a whole front, or that lacks the key in which they differ.
    trials: dict[Trial, PlannedRun] = field(default_factory=dict)
    #: Sentences on what was left out, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def runs(self) -> list[PlannedRun]:
        """Runs that share their rows are neighbours, so that a worker reads them once."""
        runs = dict.fromkeys(self.trials.values())
        return sorted(runs, key=lambda run: (self.design.options.seeds.index(run.config.seed), run.digest))


def make_plan(design: Design, inputs: Inputs) -> Plan:
    """Every run of the design. A method is left out, with a note, wherever it has no form."""
    plan = Plan(design, inputs, _goal(design, inputs))
    runs: dict[tuple[str, str], PlannedRun] = {}
    refusals: dict[str, str] = {}
    tuning = _tuning(design, plan.notes)
    for cell, entry in product(_cells(design, design.grid), design.entries):
        code = inputs.code_digest(entry.method)
        for tuned in tuning[entry.label]:
            layers = design.layers(entry, cell | tuned)
            digest, groups, classes = inputs.probe(_checked(layers, entry))
            try:
                settings = list(_settings(layers, entry, plan.goal.within))
                registry.check_labels(settings[0][1], groups, classes)
                if inputs.code.given:
                    registry.learner_for(settings[0][1], inputs.code)
            except InputError as refusal:
                refusals[entry.label] = str(refusal)
                where = f" at {describe(cell | tuned)}" if cell | tuned else ""
                plan.notes.append(f"{entry.label} is left out{where}: {refusal}")
                continue
            for (value, config), seed in product(settings, design.options.seeds):
                run = PlannedRun(*_titled(design, entry, cell | tuned, replace(config, seed=seed)), digest, code)
                run = runs.setdefault((run.identity, code), run)
                entry_keys = {key: run.keys[key] for key in entry.keys}
                plan.trials[Trial(entry.label, run.config, value, entry_keys, cell, tuned)] = run

    kept = {trial.label for trial in plan.trials}
    for entry in design.entries:
        if entry.label not in kept and not (entry.optional and kept):
            raise InputError(refusals[entry.label])
    plan.design = replace(design, entries=[entry for entry in design.entries if entry.label in kept])
    return plan


def _within(design: Design) -> float:
    """The gap within which methods are ranked. A ratio alone puts no limit on the gap."""
    for gap in (design.options.within, design.limit(GAP_LIMIT)):
        if gap is not None:
            return gap
    return Goal.within if design.limit(RATIO_LIMIT) is None else 1


def with_limited_baselines(design: Design) -> Iterator[Entry]:
    """Where the sweep chose the methods, sites train alone both with no limit and with the sweep's."""
    named = [key for key in _LIMITS if key in design.grid or design.shared.get(key) is not None]
    for entry in design.entries:
        if entry.optional and entry.settings.personal and entry.takes(GAP_LIMIT):
            gap = {} if {GAP_LIMIT, RATIO_LIMIT} & set(named) else {GAP_LIMIT: _within(design)}
            yield replace(entry, keys=entry.keys | dict.fromkeys(named))
            yield replace(entry, label=f"{entry.label}, limited", keys=entry.keys | gap)
        else:
            yield entry


def privacy_spent(runs: Sequence[Layer]) -> list[str]:
    """A note on what the runs with these keys spend together, since all see the same rows; none without privacy."""
    settings = [PrivacyConfig(epsilon=keys.get("privacy.epsilon"), delta=keys.get("privacy.delta")) for keys in runs]
    private = [budget for budget in map(PrivacyBudget.of, settings) if budget]
    if not private:
        return []
    total = together(private)
    spent = f"ε = {total.epsilon:.3g} and δ = {total.delta:.3g}"
    if others := len(runs) - len(private):
        caveat = f"With {counted(others, 'run')} that had no privacy.epsilon, the sweep as a whole has no guarantee."
    else:
        caveat = "A model chosen from it has that guarantee, and not its own run's."
    return [f"With its {counted(len(private), 'private run')}, this sweep spends {spent} in all. {caveat}"]


def _goal(design: Design, inputs: Inputs) -> Goal:
    rank_by, metrics = design.options.rank_by, inputs.code.metrics
    if getattr(metrics.get(rank_by), "higher_is_better", None) is False:
        rank_by = f"-{rank_by}"
    goal = Goal(_within(design), rank_by, design.limit(RATIO_LIMIT))
    goal.check(list(metrics))
    return goal


def _tuning(design: Design, notes: list[str]) -> dict[str, list[Layer]]:
    """The trials of each label, which are equally many for all that have something to tune.

    A method with more tuned keys than another tries a random sample of its combinations, the same each time.
    """
    cells, trials = _cells(design, design.tune), {}
    for entry in design.entries:
        applied = [entry.taken(cell) for cell in cells]
        for cell in applied:
            drop_overridden(cell, entry.keys)
        trials[entry.label] = [cell for index, cell in enumerate(applied) if cell not in applied[:index]]
    if not design.tune:
        return trials
    each = min((len(cells) for cells in trials.values() if len(cells) > 1), default=1)
    notes.append(f"Each method gets the best of {counted(each, 'trial')} of tune, chosen on validation rows.")
    for label, cells in trials.items():
        if len(cells) > each:
            notes.append(f"So that the trials are equal, {label} tries {each} of its {len(cells)} combinations.")
            trials[label] = [cells[index] for index in sorted(Random(0).sample(range(len(cells)), each))]
        elif len(cells) < each:
            notes.append(f"{label} has nothing to tune.")
    return trials


def _cells(design: Design, axes: dict[str, list[Any]]) -> list[Layer]:
    """Every combination of the values of `grid` or `tune`, typed and without repeats."""
    distinct = []
    for name, values in axes.items():
        entry = next((entry for entry in design.entries if entry.takes(name)), None)
        if entry is None:
            raise InputError(f"No method of this sweep has the setting {name}, which it varies.")
        _checked([entry.taken(design.shared), {name: values[0]}], entry)
        typed = [all_keys(entry.settings)[name].convert(value) for value in values]
        distinct.append([value for index, value in enumerate(typed) if value not in typed[:index]])
    return [dict(zip(axes, values, strict=True)) for values in product(*distinct)]


def _checked(layers: list[Layer], entry: Entry) -> Config:
    """Raise for a mistake, as opposed to a request that the method has no form for.

    Returns the config under the baseline method, which refuses nothing.
    """
    declared = entry.method_keys
    given = {key: value for layer in layers for key, value in layer.items() if key in declared}
    for varied in [{entry.trade_off: value} for value in entry.values or []] or [{}]:
        typed = {str(key): declared[str(key)].convert(value) for key, value in (given | varied).items()}
        entry.settings(**{key.removeprefix("method."): value for key, value in typed.items()})
    common = [{k: v for k, v in layer.items() if k not in declared and k not in SCORECARD_KEYS} for layer in layers]
    config = resolve(*common, {"method.name": registry.BASELINE})
    if config.data.validation == 0:
        raise InputError("A sweep chooses among its runs on validation rows, so data.validation cannot be 0.")
    if config.fabric.devices * config.fabric.num_nodes > 1:
        raise InputError("A sweep gives each run one device, so leave fabric.devices out and use --workers.")
    return config


def _settings(layers: list[Layer], entry: Entry, within: float) -> Iterator[tuple[Any, Config]]:
    """Each value of the trade-off setting, with the config that trains it."""
    named = {"method.name": entry.method}
    # With no value a method adapts it to reach a gap, which is the sweep's unless the user named one.
    gap = {name: value for layer in layers for name, value in layer.items()}.get(GAP_LIMIT)
    aim = entry.taken({GAP_LIMIT: within}) if gap is None and entry.trade_off not in (None, GAP_LIMIT) else {}
    config = resolve(*layers, named | aim)
    method, keys = config.method, flat_keys(config)
    if entry.trade_off is None or (method.whole_front and keys.get(RATIO_LIMIT) is not None and not entry.values):
        yield None, config
        return
    key = entry.method_keys[entry.trade_off]
    defaults = for_kind(method.sweep, config.trains_on, ()) if isinstance(method.sweep, Mapping) else method.sweep
    if method.whole_front and not gives_front(keys):
        # Each limit would be a run of its own, and would add to the privacy that the sweep spends.
        defaults = (within,)
    values = list(dict.fromkeys(map(key.convert, entry.values or list(defaults) or [keys[key.name]])))
    if gives_front(keys) and None not in values:
        # One run holds the rule for every limit. It saves the one likeliest to be chosen.
        limits = sorted(values if entry.values else {*values, within})
        if limits == [within] and gap is not None:
            # A rule that just meets the user's limit misses it on half of all validation sets. Tighter ones are free.
            limits = sorted({within, *(limit for limit in defaults if limit < within)})
        saved = max((limit for limit in limits if limit <= within), default=limits[0])
        config = resolve(*layers, named | {key.name: saved})
        yield from ((limit, config) for limit in limits)
        return
    for value in values:
        yield value, resolve(*layers, named | (aim if value is None else {}) | {key.name: value})


def _titled(design: Design, entry: Entry, cell: Layer, config: Config) -> tuple[str, Config]:
    """A run's title, and its config with what a sweep adds: one thread, and W&B's group and tags."""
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
    return f"{entry.label}, {describe(setting | applied | {'seed': config.seed})}", config
