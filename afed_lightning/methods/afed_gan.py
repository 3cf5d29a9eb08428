"""AFed-GAN: each client trains a conditional GAN on its own latents, and the server averages it (section IV-C2)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from afed_lightning.config.methods import AFedGANConfig
from afed_lightning.learners.neural.networks import Discriminator, Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, Objective, Phase
from afed_lightning.methods.afed import AFed
from afed_lightning.methods.penalties import or_one, totals


class AFedGAN(AFed[AFedGANConfig]):
    """After its classifier's steps, a client trains D and G on its latents z, conditioned on the row's cell."""

    Settings = AFedGANConfig

    def networks(self) -> dict[str, nn.Module]:
        settings = self.settings
        scale = settings.condition_scale if settings.discriminator_condition else 0.0
        discriminator = Discriminator(self.config.model.latent, settings.discriminator_width, len(self.cells), scale)
        return super().networks() | {"discriminator": discriminator}

    def phases(self) -> list[Phase]:
        """After the classifier, lines 16 to 19 of Algorithm 1."""
        settings = self.settings
        d_rate, g_rate = {"discriminator": settings.discriminator_lr}, {"generator": settings.generator_lr}
        objectives = [
            Objective(self.discriminator_loss, "rmsprop", d_rate, "discriminator_loss", hands_on=("z", "fake")),
            Objective(self.generator_loss, "rmsprop", g_rate, "generator_loss"),
        ]
        batch_size = min(filter(None, (settings.gan_batch_size, self.config.train.batch_size)), default=None)
        return [*super().phases(), Phase(objectives, settings.gan_steps, None, batch_size, self.epsilon)]

    def discriminator_loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        """−log D(z) − log(1 − D(z̃)), or as printed in Eq. 14, log(1 − D(z)) + log D(z̃)."""
        cell = self.cells.of(batch)
        fake = nets.generator(batch.noise["epsilon"], cell)
        with torch.no_grad():
            z = nets.extractor(batch.x)
        real, generated = nets.discriminator(z, cell), nets.discriminator(fake.detach(), cell)
        loss = batch.mean((self._cost(-real) + self._cost(generated)) * (batch.a < self.groups))
        return {"loss": loss, "z": z, "fake": fake}

    def generator_loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        """−log D(z̃), or as printed in Eq. 15, log(1 − D(z̃)); plus the weighted score error."""
        cell, fake = self.cells.of(batch), batch.noise["fake"]
        loss = batch.mean(self._cost(-nets.discriminator(fake, cell)) * (batch.a < self.groups))
        if self.settings.score_weight:
            loss = loss + self.settings.score_weight * self.score_error(nets, batch.noise["z"], fake, batch, briefing)
        return {"loss": loss}

    def score_error(self, nets: Networks, z: Tensor, fake: Tensor, batch: Batch, briefing: Tensors) -> Tensor:
        """(mean f(z̃) − mean f(z))² in each cell, weighted by its share of the batch.

        Whatever of this error remains is a gap that the penalty cannot see. The paper has no such term.
        """
        with torch.no_grad():
            logit = nets.label_head(z)
        sharpness, centre = self.sharpening(logit, batch, briefing)
        real, generated = (self.probability(sharpness * (x - centre)) for x in (logit, nets.label_head(fake)))
        known, cell, size = self.cells.known(batch), self.cells.of(batch), len(self.cells)
        errors = totals((generated - real).view(len(cell), -1) * known.unsqueeze(-1), cell, size)
        return (errors.square().amax(-1) / or_one(totals(known, cell, size))).sum() / batch.mask.sum()

    def _cost(self, wrong: Tensor) -> Tensor:
        """The cost of a logit on the wrong side. The printed form has no gradient where it is most wrong."""
        return softplus(wrong) if self.settings.gan_loss == "cross_entropy" else -softplus(-wrong)
