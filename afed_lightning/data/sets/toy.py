"""The example of the AFed paper's section IV-A: four Gaussians over four clients.

Each client draws 85% of its rows from one Gaussian and 5% from each of the others. The paper gives no
coordinates. Here each Gaussian is one cell of group and label, and they are unequal in size, so that
the most accurate classifier has a gap.
"""

import numpy as np
import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.data.placement import draws
from afed_lightning.data.raw import InMemory, RawData, with_defaults
from afed_lightning.data.sets import table

#: Gaussian k has group k // 2 and label k % 2, and is the main one of client k.
_MEANS = np.array([[-1.5, -1.5], [1.5, -1.5], [-1.5, 1.5], [1.5, 1.5]])
_CLIENT_ROWS = (1400, 600, 600, 1400)


def read(data: DataConfig, seed: int) -> RawData:
    random = draws.generator(seed, "toy")
    client = np.repeat(np.arange(4), _CLIENT_ROWS)
    offsets = [np.repeat(np.arange(4), np.array([17, 1, 1, 1]) * rows // 20) for rows in _CLIENT_ROWS]
    gaussian = (client + np.concatenate(offsets)) % 4
    points = random.normal(_MEANS[gaussian])
    frame = pd.DataFrame(
        {
            "x1": points[:, 0],
            "x2": points[:, 1],
            "a": gaussian // 2,
            "y": gaussian % 2,
            "client": [f"client {number + 1}" for number in client],
        }
    )
    return table.read(with_defaults(data, label="y", sensitive=["a"], site="client"), seed, InMemory(frame))
