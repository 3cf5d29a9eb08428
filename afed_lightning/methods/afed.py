"""What AFed-GAN and AFed-G share: lines 11 to 15 of Algorithm 1 in "AFed: Algorithmic Fair Federated Learning".

docs/results.md lists where the defaults depart from the paper, why, and the setting that undoes each.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from afed_lightning.config import DecisionConfig
from afed_lightning.config.methods import AFedConfig
from afed_lightning.fairness.adaptive import OFFSETS, AdaptiveLambda
from afed_lightning.fairness.constraints import Constraint, Sample, constraints
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.remarks import small_groups
from afed_lightning.learners.neural import measurements
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import AttributeHead, Generator, Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, RoundResults, Server
from afed_lightning.methods.penalties import (
    Cells,
    attribute_loss,
    mixup_noise,
    mixup_slopes,
    oriented_penalty,
    pair_weights,
    penalised,
    totals,
)

S = TypeVar("S", bound=AFedConfig)

#: Under an adaptive λ the penalty scales the logits to this root mean square. A spread under the second is not scaled
#: up further.
_SPREAD, _FLAT = 6.0, 0.3


class AFed(Method[S]):
    """CE(y) + CE(a) + λ·penalty, where each real z is mixed with a generated z̃ of another group.

    With no `method.lam`, λ is adaptive: the server steers it toward `method.budget`, at the threshold or the share
    that the model will be used with. A subclass says how G is trained.
    """

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.groups, self.settings.fairness, self.classes)

    def networks(self) -> dict[str, nn.Module]:
        model, settings = self.config.model, self.settings
        return {
            "attribute_head": AttributeHead(model.latent, model.head, self.groups),
            "generator": Generator(
                settings.noise,
                settings.generator_width,
                model.latent,
                len(self.cells),
                settings.condition_scale,
                settings.generator_activation,
            ),
        }

    def rates(self) -> dict[str, float]:
        return super().rates() | {"attribute_head": self.settings.attribute_lr or self.config.train.lr}

    def epsilon(self, rng: np.random.Generator, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """G's noise ε, [*shape, method.noise]."""
        return {"epsilon": rng.standard_normal((*shape, self.settings.noise), np.float32)}

    def noise(self, rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, np.ndarray]:
        return mixup_noise(rng, shape, self.settings.mixup_alpha, self.groups) | self.epsilon(rng, shape)

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        z = nets.extractor(batch.x)
        hidden = nets.label_head.hidden(z)
        logit = nets.label_head.from_hidden(hidden)
        lam = 1.0 if self.settings.lam is None else self.settings.lam
        terms = penalised(self.label_loss(logit, batch), lam, self.penalty(nets, hidden, logit, batch, briefing))
        attribute = attribute_loss(nets.attribute_head(z if self.settings.attribute_head else z.detach())[:, 0], batch)
        loss = terms["loss"] + self.settings.attribute_weight * attribute
        report = self.report(z.detach(), logit.detach(), batch, briefing)
        return terms | {"loss": loss, "attribute_loss": attribute} | report

    def penalty(self, nets: Networks, hidden: Tensor, logit: Tensor, batch: Batch, briefing: Tensors) -> Tensor:
        """Eqs. 19 to 21: the slope of f between each real latent and a generated one of another group.

        `hidden` is the label head's first layer, [rows, head]. An adaptive λ comes in the briefing, for each pair of
        groups and with the sign of their gap.
        """
        other, counted = self.cells.other_group(batch), self.cells.counted(batch)
        with torch.no_grad():
            fake = nets.generator(batch.noise["epsilon"], self.cells.of(batch, other))
        head, sharpening = nets.label_head, self.sharpening(logit, batch, briefing)
        slopes = mixup_slopes(head, hidden, head.hidden(fake), batch.noise["t"], *sharpening)
        if self.settings.lam is None:
            # Past equality it stops, since the head could otherwise gain without end from G's errors.
            weighted = self.cells.compared(briefing["pair_weights"][self.cells.of(batch), other] * slopes, batch)
            return batch.mean(weighted.sum(-1) * (counted > 0)).relu()
        if self.settings.penalty == "printed":
            # The slopes of all classes add up to 0, so of more than two, the row's own stands in.
            of_label = replace(self.cells, fairness="eo").compared(slopes, batch).squeeze(-1)
            return batch.mean(of_label * (counted > 0))
        return oriented_penalty(slopes, counted, batch, self.cells)

    def sharpening(self, logit: Tensor, batch: Batch, briefing: Tensors) -> tuple[Tensor | float, Tensor | float]:
        """k and c of the score f = sigmoid(k·(logit − c)) that is to be equal between groups.

        With a given λ it is the paper's probability, whose gap a model can close by crowding its scores around the
        threshold. With an adaptive λ, k keeps the logits' spread fixed, so that this gains it nothing.
        """
        if self.settings.lam is not None:
            return 1.0, 0.0
        threshold = self.config.decision.threshold
        centre = math.log(threshold / (1 - threshold)) + briefing.get("shift", 0.0)
        margin = logit - centre if self.classes == 2 else logit.topk(2).values.diff().squeeze(-1)
        sharpness = _SPREAD / (batch.mean(margin.square()) + _FLAT**2).sqrt()
        if self.classes > 2:
            return sharpness, centre
        # The same values, but in the gradient both follow the logits. So neither shifting nor shrinking them all helps.
        mean = batch.mean(logit)
        deviation = (batch.mean((logit - mean).square()) + 1e-4).sqrt()
        growth = deviation / deviation.detach()
        return sharpness.detach() / growth, mean + growth * (centre - mean.detach())

    def report(self, z: Tensor, logit: Tensor, batch: Batch, briefing: Tensors) -> Tensors:
        """Each group's share of the rows and of the scores, by which the server judges G, and of the decisions."""
        scores = self.probability(logit).view(len(logit), -1)
        columns = batch.mask.unsqueeze(-1) * nn.functional.pad(scores, (1, 0), value=1.0)
        report = {"scores": totals(columns, batch.a, self.groups + 1)[:-1]}
        if self.settings.lam is None:
            shape, logit = (self.groups + 1, self.classes, self.classes), logit - briefing.get("shift", 0.0)
            cell = (batch.a * self.classes + batch.y) * self.classes + self.predicted(logit)
            report["decisions"] = totals(batch.mask, cell, math.prod(shape)).view(shape)
        if "shift" in briefing:
            above = self.predicted(logit.unsqueeze(-1) - logit.new_tensor(OFFSETS))
            report["selected"] = (batch.mask.unsqueeze(-1) * above).sum(0)
        return {name: sums / batch.mask.sum() for name, sums in report.items()}

    def fakes(self, nets: Networks, rng: np.random.Generator, each: int) -> Tensor:
        """Generated latents z̃ = G(ε, cell), [cells, each, latent]."""
        noise = torch.from_numpy(self.epsilon(rng, (len(self.cells), each))["epsilon"]).to(nets.generator.codes)
        return nets.generator(noise, torch.arange(len(self.cells), device=noise.device)[:, None].expand(-1, each))

    @cached_property
    def constraints(self) -> list[Constraint]:
        rows, weights = (counts.sum(0, keepdim=True).numpy() for counts in (self.counts, self.weighted_counts))
        sample = Sample(rows, weights, weights**2 / rows.clip(min=1)) if self.config.data.weight else Sample(rows)
        return constraints(self.settings, self.schema.grouping, sample)

    @property
    def adaptive(self) -> AdaptiveLambda:
        return AdaptiveLambda(self.constraints, self.config.train.rounds, self.state, self.settings.ramp)

    def brief(self, server: Server) -> Tensors:
        """An adaptive λ as `pair_weights` [cells, groups], and under a share the `shift` of the threshold's logit."""
        if self.settings.lam is not None:
            return {}
        costs = torch.from_numpy(self.adaptive.costs())
        briefing = {"pair_weights": pair_weights(costs, self.weighted_counts.sum(0), self.cells)}
        at_share = self.config.decision.share and self.settings.steer_at_share
        return briefing | ({"shift": torch.tensor(self.adaptive.shift)} if at_share else {})

    def update(self, server: Server, results: RoundResults) -> dict[str, float]:
        metrics, reports = self.health(server, results), results.reports
        if self.settings.lam is None:
            metrics |= self.adaptive.update(reports["decisions"].cpu().numpy(), server.round)
        if "selected" in reports and (share := self.config.decision.share):
            self.adaptive.follow(share, reports["selected"].cpu().numpy())
        return metrics

    def decide(self, server: Server) -> Decision:
        """The plain threshold or the share. After a near collapse, the threshold that comes nearest to the limit."""
        notes = small_groups(self.constraints, self.schema.grouping, self.config.data, self.sites)
        decision = super().decide(server)
        if self.adaptive.backed_off and self.classes == 2 and self.config.decision == DecisionConfig():
            decision = Decision(self.adaptive.threshold(server.measure(measurements.scores)["histogram"].numpy()))
            notes.append(
                f"λ was held back, since the model came close to one prediction for all. The threshold is "
                f"{decision.threshold:.3f}, which comes nearest to the limit on training rows without that."
            )
        return replace(decision, limits=[limit.limit for limit in self.constraints], notes=[*decision.notes, *notes])

    @torch.no_grad()
    def sample_fakes(self, nets: Networks, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        each = max(rows // len(self.cells), 1)
        fakes = self.fakes(nets, rng, each).flatten(0, 1)
        score = self.probability(nets.label_head(fakes)).cpu().numpy()
        score, likeliest = (score, score > 0.5) if self.classes == 2 else (score.max(1), score.argmax(1))
        asked, group = np.divmod(np.arange(len(self.cells)).repeat(each), self.groups)
        label = asked if self.cells.conditions > 1 else likeliest.astype(int)
        return {"fake": fakes.cpu().numpy(), "fake_group": group, "fake_score": score, "fake_label": label}

    @torch.no_grad()
    def health(self, server: Server, results: RoundResults) -> dict[str, float]:
        """Metrics for the history. G is useful only while its fakes score as each group's real rows do."""
        rows, scores = results.reports["scores"].tensor_split([1], dim=-1)
        by_cell = self.probability(server.nets.label_head(self.fakes(server.nets, server.rng(), 256))).mean(1).cpu()
        # A group's fakes are made for each label, and weighed as its real rows fall among the labels.
        by_label = self.weighted_counts.sum(0)[:-1].T
        mix = (by_label if self.cells.conditions > 1 else torch.ones(1, self.groups)).unsqueeze(-1)
        fake, real = (by_cell.view(len(mix), self.groups, -1) * mix).sum(0) / mix.sum(0), scores / rows
        health = {"generator_error": (real - fake).abs().nan_to_num().max().item()}
        for group in range(self.groups) if self.classes == 2 else []:
            health |= {f"real_score_{group}": real[group].item(), f"fake_score_{group}": fake[group].item()}
        return health
