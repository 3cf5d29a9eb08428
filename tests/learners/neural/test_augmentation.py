import numpy as np
import torch

from afed_lightning.learners.neural.augmentation import augmented


def test_an_augmented_picture_is_any_crop_of_the_reflected_one_or_its_mirror_image():
    picture = np.arange(16 * 16 * 3).reshape(16, 16, 3)
    padded = np.pad(picture, [(2, 2), (2, 2), (0, 0)], mode="reflect")
    crops = [padded[top : top + 16, left : left + 16] for top in range(5) for left in range(5)]
    found = augmented(torch.tensor(picture).expand(600, -1, -1, -1), np.random.default_rng(0)).numpy()
    assert {own.tobytes() for own in found} == {own.tobytes() for crop in crops for own in (crop, crop[:, ::-1])}
