"""What AFed-GAN and AFed-G share: lines 11 to 15 of Algorithm 1 in "AFed: Algorithmic Fair Federated Learning".

docs/methods.md lists where the defaults depart from the paper, why, and the setting that undoes each.
"""

from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from afed_lightning.methods.base.method import Method
from afed_lightning.methods.base.penalties import (
    Cells,
    attribute_loss,
    mixup_noise,
    mixup_slopes,
    oriented_penalty,
    penalised,
    totals,
)
from afed_lightning.methods.base.protocol import Answers, Batch, Server
from afed_lightning.methods.base.settings import AFedConfig
from afed_lightning.models.networks import AttributeHead, Generator, Networks, Tensors

S = TypeVar("S", bound=AFedConfig)


class AFed(Method[S]):
    """CE(y) + CE(a) + λ·penalty, where each real z is mixed with a generated z̃ of another group."""

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.groups, self.settings.fairness)

    def networks(self) -> dict[str, nn.Module]:
        model, own = self.config.model, self.settings
        return {
            "attribute_head": AttributeHead(model.latent, model.head, self.groups),
            "generator": Generator(
                own.noise,
                own.generator_width,
                model.latent,
                len(self.cells),
                own.condition_scale,
                own.generator_activation,
            ),
        }

    def rates(self) -> dict[str, float]:
        return super().rates() | {"attribute_head": self.settings.attribute_lr or self.config.train.lr}

    def epsilon(self, rng: np.random.Generator, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {"epsilon": rng.standard_normal((*shape, self.settings.noise), np.float32)}

    def noise(self, rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, np.ndarray]:
        return mixup_noise(rng, shape, self.settings.mixup_alpha, self.groups) | self.epsilon(rng, shape)

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        z = nets.extractor(batch.x)
        logit = nets.label_head(z)
        terms = penalised(self.label_loss(logit, batch), self.settings.lam, self.penalty(nets, z, batch))
        attribute = attribute_loss(nets.attribute_head(z if self.settings.attribute_head else z.detach())[:, 0], batch)
        loss = terms["loss"] + self.settings.attribute_weight * attribute
        return terms | {"loss": loss, "attribute_loss": attribute} | self.report(z.detach(), logit.detach(), batch)

    def penalty(self, nets: Networks, z: Tensor, batch: Batch) -> Tensor:
        with torch.no_grad():
            fake = nets.generator(batch.noise["epsilon"], self.cells.of(batch, self.cells.other_group(batch)))
        slopes, counted = mixup_slopes(nets.label_head, z, fake, batch.noise["t"]), self.cells.counted(batch)
        if self.settings.penalty == "printed":
            return batch.mean(slopes * counted)
        return oriented_penalty(slopes, counted, batch, self.cells)

    def report(self, z: Tensor, logit: Tensor, batch: Batch) -> Tensors:
        """Each group's share of the rows and of the scores, from which the server judges G."""
        columns = torch.stack([batch.mask, batch.mask * logit.sigmoid()], dim=-1)
        return {"scores": totals(columns, batch.a, self.groups + 1)[:-1] / batch.mask.sum()}

    def fakes(self, nets: Networks, rng: np.random.Generator, each: int) -> Tensor:
        """[cells, each, latent]."""
        noise = torch.from_numpy(self.epsilon(rng, (len(self.cells), each))["epsilon"]).to(nets.generator.codes)
        return nets.generator(noise, torch.arange(len(self.cells), device=noise.device)[:, None].expand(-1, each))

    @torch.no_grad()
    def update(self, server: Server, answers: Answers) -> dict[str, float]:
        """G's health: it is useful only while its fakes score as each group's real rows do."""
        rows, scores = answers.reports["scores"].unbind(-1)
        by_cell = server.nets.label_head(self.fakes(server.nets, server.rng(), 256)).sigmoid().mean(1).cpu()
        mix = self.counts.sum(0)[:-1].T if self.cells.conditions == 2 else torch.ones(1, self.groups)
        fake, real = (by_cell.view_as(mix) * mix).sum(0) / mix.sum(0), scores / rows
        health = {"generator_error": (real - fake).abs().nan_to_num().max().item()}
        for group in range(self.groups):
            health |= {f"real_score_{group}": real[group].item(), f"fake_score_{group}": fake[group].item()}
        return health
