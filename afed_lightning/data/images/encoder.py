"""What the server knows of a backbone: which one it is, and how its features are standardised."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from afed_lightning.config import Config
from afed_lightning.data.images.backbone import Backbone

#: Sums of features travel as whole numbers of this unit.
UNIT = 2**-20
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class Encoder:
    """What a schema says of its backbone."""

    name: str
    digest: str
    #: Of a frozen one: the training images' mean direction, and a feature's typical distance from it.
    mean: list[float] = field(default_factory=list)
    scale: float = 1.0

    @property
    def frozen(self) -> bool:
        return bool(self.mean)

    def fitted(self, total: np.ndarray, rows: float, noise: float) -> Self:
        """From the sum of the rows' directions. As each has length 1, their mean gives their variance too."""
        mean = total / max(rows, 1)
        # Noise lengthens the mean, and the rows lie that much further from it.
        variance = 1 - mean @ mean + 2 * len(mean) * (noise / max(rows, 1)) ** 2
        return replace(
            self, mean=mean.round(9).tolist(), scale=float(max(variance, _LEAST_VARIANCE) / len(mean)) ** 0.5
        )

    def standardised(self, features: np.ndarray) -> np.ndarray:
        mean = np.array(self.mean)
        return np.concatenate([((part - mean) / self.scale).astype(np.float32) for part in _directions(features)])


def encoder_of(config: Config) -> Encoder | None:
    """Of `model.backbone`, if there is one. This fetches it, and tries it on an image."""
    if not config.model.backbone:
        return None
    backbone = Backbone.of(config)
    backbone.network.width(config.data.size)
    return Encoder(backbone.folder.name if Path(backbone.name).is_dir() else backbone.name, backbone.digest)


def summed(features: np.ndarray) -> np.ndarray:
    """The sum of their directions, in whole `UNIT`s."""
    return np.sum([np.rint(part / UNIT).astype(np.int64).sum(0) for part in _directions(features)], axis=0)


def _directions(features: np.ndarray) -> Iterator[np.ndarray]:
    """In parts, each row at length 1, or zeros if it has no finite length. That bounds what an image adds to a sum."""
    for part in np.array_split(features, 1 + len(features) // 4096):
        length = np.linalg.norm(part.astype(np.float64), axis=1, keepdims=True)
        yield np.divide(part, length, out=np.zeros(part.shape), where=np.isfinite(length) & (length > 0))
