"""Fair mixup on pooled rows: Chuang and Mroueh 2021, "Fair Mixup". The AFed paper calls it CML."""

from typing import TypeVar

import numpy as np

from afed_lightning.config import Config
from afed_lightning.config.methods import CentralConfig, MixupConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch
from afed_lightning.methods.penalties import Cells, fair_mixup, mixup_noise, penalised

S = TypeVar("S", bound=MixupConfig)


class FairMixup(Method[S]):
    """CE + λ·|mean slope of f between real rows of different groups|."""

    @classmethod
    def needs_latent(cls, config: Config) -> bool:
        return getattr(config.method, "debias", "mixup") == "mixup"

    def noise(self, rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, np.ndarray]:
        pick = rng.random(shape, np.float32)
        return mixup_noise(rng, shape, self.settings.mixup_alpha, self.groups) | {"pick": pick}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        hidden = nets.label_head.hidden(nets.extractor(batch.x))
        penalty = fair_mixup(nets.label_head, hidden, batch, Cells(self.groups, self.settings.fairness, self.classes))
        return penalised(self.label_loss(nets.label_head.from_hidden(hidden), batch), self.settings.lam, penalty)


class Central(FairMixup[CentralConfig]):
    """The one method in which rows leave their sites."""

    Settings = CentralConfig
    pooled = True
