"""SCAFFOLD: Karimireddy et al. 2020, "Stochastic Controlled Averaging for Federated Learning", with option II."""

import torch

from afed_lightning.config.baselines import ScaffoldConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.learners.neural.protocol import ClientUpdate, LocalRound, RoundResults, Server


class Scaffold(Method[ScaffoldConfig]):
    """Control variates correct each client's drift: c estimates the mean gradient, and cₖ that of client k.

        each step    w ← w − η·(g − cₖ + c)
        K steps on   Δcₖ = (w₀ − w)/(K·η) − c,   cₖ ← cₖ + Δcₖ
        server       c ← c + ΣΔcₖ / N, where N counts all clients

    The paper's clients are of one size. Here the changes in w are averaged by size, as in FedAvg.
    """

    Settings = ScaffoldConfig

    def initial_state(self, parameters: Tensors) -> Tensors:
        return {name: torch.zeros_like(weight) for name, weight in parameters.items()}

    def brief(self, server: Server) -> Tensors:
        """c, which is 0 until the first round has ended."""
        return dict(self.state)

    def transform_gradients(self, gradients: Tensors, briefing: Tensors, state: Tensors) -> Tensors:
        return {name: g - state[name] + briefing.get(name, 0) for name, g in gradients.items() if name in state}

    def client_update(self, local: LocalRound) -> ClientUpdate:
        c, distance = local.briefing, local.steps * local.lr
        delta = {name: -local.change[name] / distance - c.get(name, 0) for name in local.parameters}
        return ClientUpdate(local.change, sums=delta, state={name: local.state[name] + delta[name] for name in delta})

    def aggregate_updates(self, server: Server, results: RoundResults) -> Tensors:
        clients = self.sizes.count_nonzero()
        self.state |= {name: self.state.get(name, 0) + total / clients for name, total in results.sums.items()}
        return results.change
