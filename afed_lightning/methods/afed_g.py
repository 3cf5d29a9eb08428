"""AFed-G: the server trains the generator against the clients' attribute heads (section IV-C1)."""

import torch
from torch import Tensor
from torch.func import functional_call, vmap

from afed_lightning.config.methods import AFedGConfig
from afed_lightning.learners.neural.networks import AttributeHead, Tensors, part
from afed_lightning.learners.neural.optimizers import attach, fresh_moments
from afed_lightning.learners.neural.protocol import Batch, RoundResults, Server
from afed_lightning.methods.afed import AFed
from afed_lightning.methods.penalties import totals


def head_loss(head: AttributeHead, heads: Tensors, fakes: Tensor) -> Tensor:
    """Eq. 13 as a mean: every client's head should give a fake the group that was asked for.

    `heads` is their weights, [clients, ...], and `fakes` is [conditions, groups, rows, latent].
    """
    logits = vmap(lambda weights: functional_call(head, weights, fakes))(heads).squeeze(-2)
    return -logits.mT.log_softmax(-2).diagonal(dim1=2, dim2=3).mean()


def moment_loss(fakes: Tensor, moments: Tensor) -> Tensor:
    """The squared error of each cell's mean and standard deviation, over z's total variance.

    `fakes` is [cells, rows, latent]; `moments` is the sums of 1, z and z², [cells, 3, latent].
    """
    seen = moments[:, 0, 0] > 0
    mean, variance = _mean_and_variance(moments[seen])
    spread = (fakes[seen].var(1) + 1e-8).sqrt()
    errors = (fakes[seen].mean(1) - mean).square() + (spread - variance.sqrt()).square()
    total = _mean_and_variance(moments.sum(0))[1].sum()
    return errors.sum() / (seen.sum() * total).nan_to_num().clamp(min=1e-8)


def _mean_and_variance(moments: Tensor) -> tuple[Tensor, Tensor]:
    rows, sums, squares = moments.unbind(-2)
    return sums / rows, (squares / rows - (sums / rows).square()).clamp(min=0)


class AFedG(AFed[AFedGConfig]):
    """Eq. 13 alone gives a useless G (the paper's Theorem 1), so G also matches the pooled moments of z."""

    Settings = AFedGConfig
    seen_by_site = ("attribute_head",)

    def report(self, z: Tensor, logit: Tensor, batch: Batch, briefing: Tensors) -> Tensors:
        """Adds each cell's sums of 1, z and z², [cells, 3, latent], unless it has too few rows to hide them."""
        report = super().report(z, logit, batch, briefing)
        if self.settings.moment_weight == 0:
            return report
        known, cell = self.cells.known(batch).view(-1, 1, 1), self.cells.of(batch)
        moments = totals(torch.stack([torch.ones_like(z), z, z.square()], dim=1) * known, cell, len(self.cells))
        enough = totals((known > 0).to(known.dtype), cell, len(self.cells)) >= self.settings.moment_rows
        return report | {"moments": moments * enough / batch.mask.sum()}

    def update(self, server: Server, results: RoundResults) -> dict[str, float]:
        """Train G on the server, by Eq. 13 and the moment loss."""
        settings, nets, rng = self.settings, server.nets, server.rng()
        heads = {name.partition(".")[2]: value for name, value in part(results.weights, "attribute_head").items()}
        weights: Tensors = dict(nets.generator.named_parameters())
        for name, zero in fresh_moments("rmsprop", weights).items():
            self.state[name] = self.state.get(name, zero).to(zero.device)
        optimizer = torch.optim.RMSprop(weights.values(), settings.generator_lr * server.decay)
        attach(optimizer, weights, self.state)
        for _ in range(settings.generator_steps):
            fakes = self.fakes(nets, rng, max(settings.generator_batch_size // len(self.cells), 2))
            loss = head_loss(nets.attribute_head, heads, fakes.unflatten(0, (-1, self.groups)))
            if settings.moment_weight:
                loss = loss + settings.moment_weight * moment_loss(fakes, self._moments(results).to(fakes))
            optimizer.zero_grad()
            loss.backward(inputs=list(weights.values()))
            optimizer.step()
        return super().update(server, results) | {"generator_loss": loss.item()}

    def _moments(self, results: RoundResults) -> Tensor:
        """This round's, or for a cell that no client reported, the last that one did."""
        latest = results.reports["moments"]
        self.state["moments"] = latest.where(latest[:, :1] > 0, self.state.get("moments", latest))
        return self.state["moments"]
