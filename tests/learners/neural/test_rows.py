import numpy as np
import torch

from afed_lightning.learners.neural.protocol import Phase
from afed_lightning.learners.neural.rows import PADDING, augmented, draw_plan


def test_an_augmented_picture_is_any_crop_of_the_reflected_one_or_its_mirror_image():
    picture = np.arange(16 * 16 * 3).reshape(16, 16, 3)
    padded = np.pad(picture, [(2, 2), (2, 2), (0, 0)], mode="reflect")
    crops = [padded[top : top + 16, left : left + 16] for top in range(5) for left in range(5)]
    found = augmented(torch.tensor(picture).expand(600, -1, -1, -1), np.random.default_rng(0)).numpy()
    assert {own.tobytes() for own in found} == {own.tobytes() for crop in crops for own in (crop, crop[:, ::-1])}


def test_each_epoch_sees_every_row_once():
    positions, _ = draw_plan(Phase([], None, 2, 64, lambda rng, shape: {}), 65, np.random.default_rng(0))
    assert (positions != PADDING).sum(1).tolist() == [64, 1, 64, 1]
    assert np.bincount(positions[positions != PADDING]).tolist() == [2] * 65
