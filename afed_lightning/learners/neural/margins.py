"""Applying a decision rule to a network's outputs."""

import math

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

    It is the logit's lead on the threshold. Under a rule it is the log of the expected gain over the expected
    loss, which has the sign of Σ q·w, and is the logit again where no limit binds.

    With more than two classes it is [rows, classes], and the largest wins: the logits, or under a rule the log
    of each class's expected gain over the worst prediction.
    """
    if decision.budget is None:
        return logit - math.log(decision.threshold / (1 - decision.threshold))
    q = joint(logit, nets.attribute_head(z, site))
    gains = q.new_tensor(decision.point["gains"])
    gains = gains[site] if decision.sites else gains
    if logit.dim() > 1:
        gains = (gains - gains.amin(-1, keepdim=True)).flatten(-3, -2)
        return ((q.unsqueeze(-1) * gains).sum(-2) + _TINY).log()
    expected = q * gains.flatten(-2)
    return (expected.relu().sum(-1) + _TINY).log() - ((-expected).relu().sum(-1) + _TINY).log()


def select(decision: Decision, nets: Networks, z: Tensor, logit: Tensor, site: Tensor | None = None) -> Tensor:
    return chosen(margin_of(decision, nets, z, logit, site))
