"""A user's torchmetrics: each process of a simulation updates a copy, and the server adds up their states."""

import inspect
import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from afed_lightning.data.dataset import LocalDataset, Split
from afed_lightning.errors import InputError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.requests import Field, declare
from afed_lightning.federation.transport import Transport

if TYPE_CHECKING:
    from torchmetrics import Metric

    from afed_lightning.learners.base import Predictions

METRIC_STATES = declare(
    "metric_states", "Under `fit(metrics=)`", states=Field("Each metric's states, by process", "site", simulated=True)
)


def check_metrics(metrics: Mapping[str, "Metric"]) -> None:
    """Refuse what is no `Metric`, or has a state that does not add up over sites."""
    from torchmetrics import Metric
    from torchmetrics.utilities.data import dim_zero_sum

    for name, metric in metrics.items():
        if not isinstance(metric, Metric):
            raise InputError(f"The metric {name!r} is a {type(metric).__name__}, and must be a torchmetrics Metric.")
        for state, reduction in metric._reductions.items():
            if reduction is not dim_zero_sum or isinstance(getattr(metric, state), list):
                raise InputError(
                    f"The metric {name!r} has the state {state!r}, which does not add up over sites. Every state "
                    "needs dist_reduce_fx='sum'. For AUROC and other curves, pass thresholds=200."
                )


def metric_states(metrics: Mapping[str, "Metric"], rows: "Predictions", dataset: LocalDataset) -> dict[str, Any]:
    """Each metric's states after `update(probability, label)` on these rows.

    A metric that would cut the probability at 0.5 is given the model's own decisions instead. An `update` that has a
    parameter named `group`, `groups` or `weight` also gets that.
    """
    import torch

    numbers = np.concatenate([np.empty(0, np.int64), *rows.rows.values()])
    logit, label = torch.as_tensor(rows.logit), torch.as_tensor(dataset.label[numbers]).long()
    probability = logit.sigmoid() if logit.dim() == 1 else logit.softmax(-1)
    decided = torch.as_tensor(rows.predicted[:, 0]).to(probability)
    extras = dict.fromkeys(("group", "groups"), torch.as_tensor(dataset.group[numbers]).long())
    extras["weight"] = torch.ones(len(label)) if dataset.weights is None else torch.as_tensor(dataset.weights[numbers])
    states = {}
    for name, original in metrics.items():
        metric = _fresh(original)
        taken = {key: extras[key] for key in inspect.signature(metric.update).parameters if key in extras}
        decides = logit.dim() == 1 and getattr(metric, "threshold", None) == 0.5
        try:
            if len(label):
                metric.update(decided if decides else probability, label, **taken)
        except (ValueError, RuntimeError, TypeError) as error:
            shape = ["rows", *probability.shape[1:]]
            raise InputError(f"The metric {name!r} must take probabilities {shape} and labels: {error}") from error
        states[name] = metric.metric_state
    return states


def request_metrics(
    transport: Transport, metrics: Mapping[str, "Metric"], split: Split, decision: Decision
) -> dict[str, float | None]:
    """Each metric over all sites' rows of a split. One that gives several values gives `NAME_KEY` for each."""
    if not metrics:
        return {}
    in_force = asdict(replace(decision, front=[decision.point] if decision.front else []))
    by_process = transport.request(METRIC_STATES, {"split": split, "decision": in_force})["states"].values()
    values: dict[str, float | None] = {}
    for name, original in metrics.items():
        metric = _fresh(original)
        for state in metric.metric_state:
            setattr(metric, state, sum(states[name][state] for states in by_process))
        metric._update_count = 1
        values |= _flattened(name, metric.compute())
    return values


def _fresh(metric: "Metric") -> "Metric":
    copy = deepcopy(metric).cpu()
    copy.reset()
    # The processes of a simulation are not in step, so a metric must not wait for the others.
    copy.sync_on_compute = copy._to_sync = False
    return copy


def _flattened(name: str, value: Any) -> dict[str, float | None]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping | list | tuple):
        parts = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {key: number for part, inner in parts for key, number in _flattened(f"{name}_{part}", inner).items()}
    return {name: float(value) if isinstance(value, int | float) and math.isfinite(value) else None}
