"""The random crop and flip of MOON's training on CIFAR-10."""

import numpy as np
import torch
from torch import Tensor


def augmented(pictures: Tensor, rng: np.random.Generator) -> Tensor:
    """Shift each of [rows, size, size, 3] by up to an eighth, with its edges reflected, and mirror half of them."""
    rows, size = pictures.shape[:2]
    reach = size // 8
    padded = np.pad(np.arange(size), reach, mode="reflect")
    down, across = padded[rng.integers(2 * reach + 1, size=(2, rows, 1)) + np.arange(size)]
    across = np.where(rng.random((rows, 1)) < 0.5, across[:, ::-1], across)
    # Whole lines, then places within a line, is several times faster than one index for each pixel.
    lines = torch.as_tensor(down + size * np.arange(rows)[:, None], device=pictures.device).flatten()
    places = torch.as_tensor(3 * across[..., None] + np.arange(3), device=pictures.device).view(rows, 1, -1)
    shifted = pictures.reshape(rows * size, -1).index_select(0, lines).view(rows, size, -1)
    return shifted.gather(2, places.expand_as(shifted)).view_as(pictures)
