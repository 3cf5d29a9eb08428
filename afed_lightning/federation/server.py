"""The server: it holds the combined model, and turns the clients' state dicts into the next one."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afed_lightning.data.dataset import Split
from afed_lightning.federation.exchange import Exchange
from afed_lightning.federation.plans import stream
from afed_lightning.methods.base.method import Method
from afed_lightning.methods.base.protocol import Answers, Question
from afed_lightning.models.networks import Networks, Tensors, part
from afed_lightning.models.optimizers import fresh_moments, step


def average(stacks: Tensors, weights: Tensor) -> Tensors:
    """The weighted mean of state dicts, each entry [clients, ...]. Integer entries are rounded and stay integers."""
    shares = weights / weights.sum()

    def mean(stack: Tensor) -> Tensor:
        if stack.is_floating_point():
            return torch.tensordot(shares.to(stack), stack, 1)
        return torch.tensordot(shares.to(stack.device, torch.float64), stack.double(), 1).round().to(stack.dtype)

    return {name: mean(stack) for name, stack in stacks.items()}


def weight_decay_for(rows: int) -> float:
    """A small table is soon learnt by heart. The curve follows what did well at 300, 3,700 and 26,000 rows."""
    return round(min(0.1 * max(25_000 / rows, 1) ** 0.75, 3.0), 2)


class Server:
    """Every process runs the same server on the same answers, so none waits on another for its decisions."""

    def __init__(self, nets: Networks, method: Method[Any], exchange: Exchange) -> None:
        self.nets, self.method, self.exchange = nets.eval(), method, exchange
        self.config = method.config
        self.round = 0
        self.weights: Tensors = nets.state_dict()
        if method.personal:
            self.weights = {k: v.expand(len(method.sizes), *v.shape).clone() for k, v in self.weights.items()}
        # The server's optimizer moves the classifier's parameters. Buffers and the GAN are always averaged.
        parameters = {name: weight for name, weight in nets.named_parameters() if weight.requires_grad}
        self._optimized = part(parameters, *method.rates()) if self.config.server.optimizer == "adam" else {}
        self.moments = fresh_moments("adam", self._optimized)
        given = self.config.server.weight_decay
        self._weight_decay = weight_decay_for(int(method.sizes.sum())) if given is None else given

    @property
    def decay(self) -> float:
        train = self.config.train
        return (1 + math.cos(math.pi * self.round / train.rounds)) / 2 if train.schedule == "cosine" else 1.0

    def rng(self, purpose: str = "method") -> np.random.Generator:
        return stream(self.config.seed, self.round, f"server/{purpose}")

    def measure(self, question: Question, split: Split = "train", by_site: bool = False) -> Tensors:
        return self.exchange.measure(question, self.weights, split, by_site)

    def sample(self) -> tuple[list[int], list[int]]:
        """The sites that train this round, and those that were sampled too but drop out."""
        train, rng = self.config.train, self.rng("sample")
        able = self.method.sizes.nonzero()[:, 0].numpy()
        sampled = np.sort(rng.choice(able, max(1, round(train.participation * len(able))), replace=False))
        stays = rng.random(len(sampled)) >= train.dropout
        return sampled[stays].tolist(), sampled[~stays].tolist()

    @torch.no_grad()
    def combine(self, answers: Answers) -> None:
        self.exchange.weights_changed()
        if self.method.personal:
            for name, stack in answers.weights.items():
                self.weights[name][answers.sites] = stack
            return
        means = average(answers.weights, self.method.weigh(answers.sites))
        # AdamW on the clients' mean change (Reddi et al. 2021).
        gradients = {name: weight - means.pop(name) for name, weight in self._optimized.items()}
        lr = self.config.server.lr * self.decay
        for weight in self._optimized.values():
            weight.mul_(1 - lr * self._weight_decay)
        step("adam", self._optimized, gradients, self.moments, lr)
        for name, mean in means.items():
            self.weights[name].copy_(mean)
