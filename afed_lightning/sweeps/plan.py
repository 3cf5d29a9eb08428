"""From a design to its runs. Everything that can be refused is refused here, before any training."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_dict, to_layer
from afed_lightning.data.dataset import SPLITS
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError
from afed_lightning.methods.base import registry
from afed_lightning.reports.wording import describe
from afed_lightning.runs.resolve import all_keys, resolve
from afed_lightning.sweeps.design import Design, Entry

#: Keys that say where a run happens or is logged, and not what it computes. The data is known by its digest.
PLACEMENT = (
    "wandb.",
    "data.path",
    "data.test_path",
    "data.cache",
    "fabric.accelerator",
    "fabric.timeout",
    "train.threads",
    "train.checkpoint_seconds",
)


@dataclass(eq=False)
class Job:
    """One training run."""

    #: In words, such as `afed_gan, lam 0.5, seed 1`.
    title: str
    config: Config
    #: Changes when the rows do.
    digest: str

    @property
    def keys(self) -> Layer:
        return to_layer(to_dict(self.config))

    def identity(self) -> str:
        return identity(self.keys, self.digest)


@dataclass
class Trial:
    """One row of the results. Trials share a job if they differ only in `budget`, or in keys it lacks."""

    label: str
    cell: Layer
    #: The keys that the entry sets for itself.
    own: Layer
    #: The value of the trade-off setting, if there is one.
    value: float | None
    job: Job


@dataclass
class Plan:
    #: The design, less the methods that were left out.
    design: Design
    trials: list[Trial] = field(default_factory=list)
    #: Sentences on what was left out, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        """Jobs that share their rows are neighbours, so that a worker reads them once."""
        jobs = dict.fromkeys(trial.job for trial in self.trials)
        return sorted(jobs, key=lambda job: (self.design.own.seeds.index(job.config.seed), job.digest))


def identity(keys: Layer, digest: str) -> str:
    """Equal for runs that give equal results. A key that a later release adds counts only once it is set."""
    declared = all_keys(registry.settings_of(keys["method.name"]))
    deciding = {
        name: value
        for name, value in keys.items()
        if name in declared and value != declared[name].default and not name.startswith(PLACEMENT)
    }
    if keys["method.name"] == "budget":
        deciding.pop("method.budget", None)
    return json.dumps([deciding, digest], sort_keys=True)


def rows_of(config: Config) -> str:
    """Equal for runs that read the same rows and deal them in the same way."""
    return repr((config.data, config.partition, config.seed))


def make_plan(design: Design, frame: pd.DataFrame | None = None) -> Plan:
    plan = Plan(design)
    probes: dict[str, tuple[str, int]] = {}
    jobs: dict[str, Job] = {}
    refusals: dict[str, str] = {}

    def probe(config: Config) -> tuple[str, int]:
        """The digest of the rows and the number of groups, from one reading of the data."""
        config = replace(config, seed=0)
        if rows_of(config) not in probes:
            dataset = load_dataset(config, frame)
            if not dataset.counts[:, SPLITS.index("test")].any():
                raise InputError("A sweep reports on test rows, and there are none. Set data.test above 0.")
            probes[rows_of(config)] = dataset.digest, len(dataset.schema.groups)
        return probes[rows_of(config)]

    for cell, entry in product(_cells(design), design.entries):
        layers = [_taken(layer, entry) for layer in (design.shared, cell, entry.keys)]
        plain = _check(layers, entry)
        digest, groups = probe(plain)
        try:
            settings = list(_settings(layers, entry, plain, design.own.within))
            registry.check_fairness(settings[0][1].method, groups)
        except InputError as refusal:
            refusals[entry.label] = str(refusal)
            where = f" at {describe(cell)}" if cell else ""
            plan.notes.append(f"{entry.label} is left out{where}: {refusal}")
            continue
        for (value, config), seed in product(settings, design.own.seeds):
            job = _job(design, entry, cell, replace(config, seed=seed), digest)
            own = {key: job.keys[key] for key in entry.keys}
            plan.trials.append(Trial(entry.label, cell, own, value, jobs.setdefault(job.identity(), job)))

    kept = {trial.label for trial in plan.trials}
    for entry in design.entries:
        if entry.label not in kept and not (entry.optional and kept):
            raise InputError(refusals[entry.label])
    plan.design = replace(design, entries=[entry for entry in design.entries if entry.label in kept])
    return plan


def _cells(design: Design) -> list[Layer]:
    axes = []
    for name, values in design.grid.items():
        entry = next((entry for entry in design.entries if entry.takes(name)), None)
        if entry is None:
            raise InputError(f"No method of this sweep has the setting {name}, which the grid varies.")
        _check([_taken(design.shared, entry), {name: values[0]}], entry)
        typed = [all_keys(entry.settings)[name].convert(value) for value in values]
        axes.append([value for index, value in enumerate(typed) if value not in typed[:index]])
    return [dict(zip(design.grid, values, strict=True)) for values in product(*axes)]


def _taken(layer: Layer, entry: Entry) -> Layer:
    return {key: value for key, value in layer.items() if entry.takes(key)}


def _check(layers: list[Layer], entry: Entry) -> Config:
    """Raise for a mistake, as opposed to a request that the method has no form for.

    Returns the config under FedAvg, which refuses nothing.
    """
    own = entry.declared
    given = {key: value for layer in layers for key, value in layer.items() if key in own}
    for varied in [{entry.trade_off: value} for value in entry.values or []] or [{}]:
        typed = {str(key): own[str(key)].convert(value) for key, value in (given | varied).items()}
        entry.settings(**{key.removeprefix("method."): value for key, value in typed.items()})
    plain = [{key: value for key, value in layer.items() if key not in own} for layer in layers]
    config = resolve(*plain, {"method.name": "fedavg"})
    if config.data.validation == 0:
        raise InputError("A sweep chooses among its runs on validation rows, so data.validation cannot be 0.")
    if config.fabric.devices * config.fabric.num_nodes > 1:
        raise InputError("A sweep gives each run one device, so leave fabric.devices out and use --workers.")
    return config


def _settings(layers: list[Layer], entry: Entry, plain: Config, within: float) -> Iterator[tuple[Any, Config]]:
    """Each value of the trade-off setting, with the config that trains it."""
    config = resolve(*layers, {"method.name": entry.method})
    name = config.method.trade_off
    if name is None or getattr(config.method, "ratio", None) is not None:
        yield None, config
        return
    key = entry.declared[f"method.{name}"]
    values = entry.values or config.method.sweep.get(plain.data.kind) or [getattr(config.method, name)]
    if entry.method == "budget":
        # One run holds the rule for every budget. It keeps as its own the one likeliest to be chosen.
        budgets = sorted(set(map(key.convert, values if entry.values else [*values, within])))
        own = max((budget for budget in budgets if budget <= within), default=budgets[0])
        config = resolve(*layers, {"method.name": entry.method, key.name: own})
        yield from ((budget, config) for budget in budgets)
        return
    for value in dict.fromkeys(map(key.convert, values)):
        yield value, resolve(*layers, {"method.name": entry.method, key.name: value})


def _job(design: Design, entry: Entry, cell: Layer, config: Config, digest: str) -> Job:
    name, sweep = config.method.trade_off, design.own.name or "sweep"
    setting = {name: getattr(config.method, name)} if name and entry.method != "budget" else {}
    applied = {key: value for key, value in _taken(cell, entry).items() if key not in entry.keys}
    tags = [*config.wandb.tags, sweep, entry.label, *(describe({key: applied[key]}) for key in applied)]
    config = replace(
        config,
        train=replace(config.train, threads=config.train.threads or 1),
        wandb=replace(config.wandb, group=config.wandb.group or sweep, tags=tags),
    )
    return Job(f"{entry.label}, {describe(setting | applied | {'seed': config.seed})}", config, digest)
