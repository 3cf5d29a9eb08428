"""q-FFL: Li, Sanjabi, Beirami and Smith 2020, "Fair Resource Allocation in Federated Learning", by q-FedAvg."""

from afed_lightning.config.baselines import QFFLConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.learners.neural.protocol import ClientUpdate, LocalRound, RoundResults, Server


class QFFL(Method[QFFLConfig]):
    """Minimises Σ Fₖ^(q+1), which evens out accuracy between clients. It closes no gap between groups.

    With L = 1/η, Fₖ the client's loss at the global weights w₀, and Δwₖ = L·(w₀ − w):

        client   Δₖ = Fₖ^q·Δwₖ,   hₖ = q·Fₖ^(q−1)·‖Δwₖ‖² + L·Fₖ^q
        server   w ← w₀ − ΣΔₖ / Σhₖ

    Buffers, such as BatchNorm's statistics, have no gradient and are averaged as in FedAvg.
    """

    Settings = QFFLConfig

    def client_update(self, local: LocalRound) -> ClientUpdate:
        q, lipschitz = self.settings.q, 1 / local.lr
        # The floor keeps Fₖ^(q−1) finite for q < 1.
        loss = local.evaluate()["loss"].clamp(min=1e-10)
        delta_w = {name: -lipschitz * local.change[name] for name in local.parameters}
        h = q * loss ** (q - 1) * sum(delta.square().sum() for delta in delta_w.values()) + lipschitz * loss**q
        buffers = {name: change for name, change in local.change.items() if name not in delta_w}
        # Both are sent over L, which cancels, and which grows without bound under a cosine schedule.
        sums = {name: loss**q * delta for name, delta in delta_w.items()} | {"h": h}
        return ClientUpdate(buffers, sums={name: value / lipschitz for name, value in sums.items()})

    def aggregate_updates(self, server: Server, results: RoundResults) -> Tensors:
        h = results.sums["h"]
        return results.change | {name: -total / h for name, total in results.sums.items() if name != "h" and h > 0}
