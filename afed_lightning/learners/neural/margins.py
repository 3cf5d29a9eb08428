"""Applying a decision rule to a network's outputs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from afed_lightning.fairness.decision import Decision
from afed_lightning.learners.neural.networks import Networks
from afed_lightning.metrics.scores import chosen

_TINY = 1e-30


def joint(logit: Tensor, attribute_logits: Tensor) -> Tensor:
    """q(a, y | x) = P(y | x)·P(a | x, y), [rows, groups × label], from the label's logit and [rows, label, groups]."""
    label = torch.stack([-logit, logit], dim=-1).sigmoid() if logit.dim() == 1 else logit.softmax(-1)
    return (label.unsqueeze(-1) * attribute_logits.softmax(-1)).transpose(1, 2).flatten(1)


def margin_of(decision: Decision, nets: Networks, z: Tensor, logit: Tensor, site: Tensor | None = None) -> Tensor:
    """Positive exactly for the rows that are selected, [rows].

    It is the logit less that of the threshold. Under a rule it is the log of the expected gain over the expected
    loss, which has the sign of Σ q·w, and is the logit again where no limit binds.

    With more than two classes it is [rows, classes], and the largest wins: the logits, or under a rule the log
    of each class's expected gain over the worst prediction.
    """
    if decision.budget is None:
        return logit - math.log(decision.threshold / (1 - decision.threshold))
    return _under_rule(decision, joint(logit, nets.attribute_head(z, site)), site)


def _under_rule(decision: Decision, q: Tensor, site: Tensor | None) -> Tensor:
    gains = q.new_tensor(decision.point["gains"])
    gains = gains[site] if decision.sites else gains
    if gains.shape[-1] > 2:
        gains = (gains - gains.amin(-1, keepdim=True)).flatten(-3, -2)
        return ((q.unsqueeze(-1) * gains).sum(-2) + _TINY).log()
    expected = q * gains.flatten(-2)
    return (expected.relu().sum(-1) + _TINY).log() - ((-expected).relu().sum(-1) + _TINY).log()


def select(decision: Decision, nets: Networks, z: Tensor, logit: Tensor, site: Tensor | None = None) -> Tensor:
    """Whether each row is selected, or with more than two classes, its class."""
    return chosen(margin_of(decision, nets, z, logit, site))


def select_each(decisions: Sequence[Decision], nets: Networks, z: Tensor, logit: Tensor, site: Tensor) -> Tensor:
    """Each row's class under each decision, [rows, decisions]. The attribute head runs once for them all."""
    ruled = any(decision.budget is not None for decision in decisions)
    q = joint(logit, nets.attribute_head(z, site)) if ruled else logit
    predicted = site.new_empty(len(logit), len(decisions))
    for column, decision in enumerate(decisions):
        plain = decision.budget is None
        predicted[:, column] = chosen(margin_of(decision, nets, z, logit) if plain else _under_rule(decision, q, site))
    return predicted
