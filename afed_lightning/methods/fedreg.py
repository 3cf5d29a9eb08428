"""FedReg: the local regulariser that the AFed paper uses as a baseline (section VI-A2)."""

from afed_lightning.config.methods import FedRegConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch
from afed_lightning.methods.penalties import Cells, penalised, soft_gap


class FedReg(Method[FedRegConfig]):
    """CE + λ·(the gap in mean probability within the client's own batch), which is 0 with only one group."""

    Settings = FedRegConfig

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        logit = nets.label_head(nets.extractor(batch.x))
        gap = soft_gap(self.probability(logit), batch, Cells(self.groups, self.settings.fairness, self.classes))
        return penalised(self.label_loss(logit, batch), self.settings.lam, gap)
