"""An additive model written into the ordinary networks, so that it is saved, explained and exported as they are."""

import numpy as np
import torch

from afed_lightning.learners.neural.networks import Networks


@torch.no_grad()
def write_additive(
    nets: Networks, slopes: np.ndarray, intercepts: np.ndarray, by_label: np.ndarray, longest: float | None = None
) -> None:
    """Make the logits x @ slopes + intercepts: the label's, then each group's if there are more.

    A group's logit rises by `by_label` given a positive label. Each logit takes one unit of each layer, lifted so
    that no x between 0 and 1 brings it below the ReLU, or no x up to the `longest` if that is given. All other
    weights become zero.
    """
    outputs = slopes.shape[1]
    groups = outputs - 1
    lift = 1 + (-slopes.clip(max=0).sum(0) if longest is None else longest * np.linalg.norm(slopes, axis=0))
    for weight in nets.parameters():
        weight.zero_()

    first, bias = nets.extractor.parameters()
    first[:outputs], bias[:outputs] = first.new_tensor(slopes.T), bias.new_tensor(lift)
    nets.label_head.hidden.weight[0, 0] = nets.label_head.output.weight[0, 0] = 1
    nets.label_head.output.bias[0] = intercepts[0] - lift[0]
    if groups:
        head, given_negative = nets.attribute_head, (intercepts - lift)[1:]
        head.hidden.weight[:groups, 1:outputs] = torch.eye(groups)
        head.output.weight[:, :groups] = torch.eye(groups).repeat(2, 1)
        head.output.bias[:] = bias.new_tensor(np.concatenate([given_negative, given_negative + by_label]))
