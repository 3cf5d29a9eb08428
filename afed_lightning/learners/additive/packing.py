"""Saving a private `fedavg` or `budget` model in the layout of a network, which is how those were released."""

import numpy as np

from afed_lightning.config import ModelConfig


def as_network(
    sizes: ModelConfig, slopes: np.ndarray, intercepts: np.ndarray, by_label: np.ndarray, longest: float | None = None
) -> dict[str, np.ndarray]:
    """Weights whose logits are x @ slopes + intercepts: the label's, then each group's if there are more.

    A group's logit rises by `by_label` given a positive label. Each logit takes one unit of each layer, lifted so
    that no x between 0 and 1 brings it below the ReLU, or no x up to the `longest` if that is given.
    """
    width, outputs = slopes.shape
    groups = outputs - 1
    lift = 1 + (-slopes.clip(max=0).sum(0) if longest is None else longest * np.linalg.norm(slopes, axis=0))
    weights: dict[str, np.ndarray] = {}

    def layer(name: str, shape: tuple[int, int], corner: np.ndarray, bias: np.ndarray | float = 0) -> None:
        weight = weights[f"{name}.weight"] = np.zeros(shape)
        weight[: corner.shape[0], : corner.shape[1]] = corner
        weights[f"{name}.bias"] = np.pad(np.atleast_1d(bias).astype(float), (0, shape[0] - np.size(bias)))

    layer("extractor.0", (sizes.latent, width), slopes.T, lift)
    layer("label_head.hidden", (sizes.head, sizes.latent), np.eye(1))
    layer("label_head.output", (1, sizes.head), np.eye(1), intercepts[0] - lift[0])
    if groups:
        given_negative = (intercepts - lift)[1:]
        layer("attribute_head.hidden", (sizes.head, sizes.latent), np.eye(groups, outputs, 1))
        biases = np.concatenate([given_negative, given_negative + by_label])
        layer("attribute_head.output", (2 * groups, sizes.head), np.tile(np.eye(groups), (2, 1)), biases)
    return weights
