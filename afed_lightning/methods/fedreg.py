"""FedReg: the local regulariser that the AFed paper uses as a baseline (section VI-A2)."""

from afed_lightning.methods.base.method import Method
from afed_lightning.methods.base.penalties import Cells, penalised, soft_gap
from afed_lightning.methods.base.protocol import Batch
from afed_lightning.methods.base.settings import FedRegConfig
from afed_lightning.models.networks import Networks, Tensors


class FedReg(Method[FedRegConfig]):
    """CE + λ·(the gap in mean probability within the client's own batch), which is 0 with only one group."""

    Settings = FedRegConfig

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        logit = nets.label_head(nets.extractor(batch.x))
        gap = soft_gap(self.probability(logit), batch, Cells(self.groups, self.settings.fairness, self.classes))
        return penalised(self.label_loss(logit, batch), self.settings.lam, gap)
