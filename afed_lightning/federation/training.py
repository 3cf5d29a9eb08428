"""The sites' half of a training round: each site's own state, and leaving out the sites that fail."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from afed_lightning.federation.client import Client
from afed_lightning.federation.plans import Orders, Plan, draw_plan, stream
from afed_lightning.federation.rows import Rows
from afed_lightning.federation.stacked import cohorts, train_cohort, working_copy
from afed_lightning.models.networks import Tensors, part


@dataclass
class Outcome:
    """What one process's sites did in a round."""

    #: Each sampled site's row in `weights`.
    places: dict[int, int]
    #: [sampled sites, ...], zero for those that failed or are held elsewhere.
    weights: Tensors
    #: Some sites at a time: their positions, and their reports as [sites, ...].
    reports: list[tuple[list[int], Tensors]] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)


class Training:
    def __init__(self, client: Client, rows: Rows, names: list[str]) -> None:
        self.client, self.rows, self.names = client, rows, names
        self.config = client.method.config
        self.slots = {site: slot for slot, site in enumerate(rows.spans)}
        self.sent = part(client.weights, *client.trained)
        fresh = client.fresh_moments() | client.method.remember(self.sent)
        #: What each held site keeps between rounds, [held sites, ...].
        self.state = {name: value.expand(len(self.slots), *value.shape).clone() for name, value in fresh.items()}
        self._counts = client.as_tensor(client.method.counts[list(self.slots)])

    def run(self, sampled: list[int], orders: Orders) -> Outcome:
        """Train those of the sampled sites that are held here."""
        empty = {name: value.new_zeros(len(sampled), *value.shape) for name, value in self.sent.items()}
        outcome = Outcome({site: place for place, site in enumerate(sampled)}, empty)
        sizes = {site: span.stop - span.start for site, span in self.rows.spans.items() if site in outcome.places}
        self.client.train()
        if not self.client.method.personal:
            self.client.take(orders.weights)
        for cohort in cohorts(self.client, sizes) if self.config.train.stack else ([site] for site in sizes):
            self._attempt(cohort, orders, outcome, stacked=bool(self.config.train.stack))
        return outcome

    def _attempt(self, sites: list[int], orders: Orders, outcome: Outcome, stacked: bool) -> None:
        # Training works on a copy of the state, so a site that fails is left as it was.
        slots = self._index([self.slots[site] for site in sites])
        state = {name: value.index_select(0, slots) for name, value in self.state.items()}
        state["counts"] = self._counts[slots]
        try:
            weights, reports = (self._stacked if stacked else self._single)(sites, orders, state)
        except Exception as error:
            if stacked:
                # One at a time finds the site at fault, and serves a loss that cannot be stacked.
                for site in sites:
                    self._attempt([site], orders, outcome, stacked=False)
            else:
                outcome.failures[sites[0]] = f"raised {type(error).__name__}: {error}"
        else:
            self._keep_finite(sites, weights, reports, state | self.client.method.remember(weights), outcome)

    def _keep_finite(
        self, sites: list[int], weights: Tensors, reports: Tensors, state: Tensors, outcome: Outcome
    ) -> None:
        sums = [stack.unsqueeze(-1).sum(list(range(1, stack.dim() + 1))) for stack in (weights | reports).values()]
        finite = torch.stack([total.isfinite() for total in sums]).all(0)
        good = [site for site, fine in zip(sites, finite.tolist(), strict=True) if fine]
        if len(good) < len(sites):
            outcome.failures |= {site: "sent numbers that are not finite" for site in sites if site not in good}
            weights, state, reports = ({k: v[finite] for k, v in stack.items()} for stack in (weights, state, reports))
        slots, places = (self._index([rows[site] for site in good]) for rows in (self.slots, outcome.places))
        for name, stack in self.state.items():
            stack.index_copy_(0, slots, state[name])
        for name, stack in outcome.weights.items():
            stack.index_copy_(0, places, weights[name])
        outcome.reports.append((good, {name: value.cpu() for name, value in reports.items()}))

    def _single(self, sites: list[int], orders: Orders, state: Tensors) -> tuple[Tensors, Tensors]:
        (site,) = sites
        self.client.take({name: value[0] for name, value in self._start(sites, orders).items()})
        # A user's extractor may draw from torch's own generator, for dropout.
        seed = int(stream(self.config.seed, orders.round, f"torch/{self.names[site]}").integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.client.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        own = {name: value[0] for name, value in state.items()}
        reports = self.client.train_site(self.rows, site, self._plans(site, orders.round), orders, own)
        return {k: v[None] for k, v in self.sent.items()}, {k: v[None] for k, v in reports.items()}

    def _stacked(self, sites: list[int], orders: Orders, state: Tensors) -> tuple[Tensors, Tensors]:
        weights = {name: working_copy(value) for name, value in self._start(sites, orders).items()}
        state |= {name: working_copy(value) for name, value in state.items()}
        plans = {site: self._plans(site, orders.round) for site in sites}
        return weights, train_cohort(self.client, self.rows, plans, orders, weights, state)

    def _start(self, sites: list[int], orders: Orders) -> Tensors:
        if self.client.method.personal:
            return {name: orders.weights[name][sites] for name in self.sent}
        return {name: orders.weights[name].expand(len(sites), *value.shape) for name, value in self.sent.items()}

    def _plans(self, site: int, round: int) -> list[Plan]:
        span, rng = self.rows.spans[site], stream(self.config.seed, round, f"site/{self.names[site]}")
        return [draw_plan(phase, span.stop - span.start, rng) for phase in self.client.phases]

    def _index(self, positions: list[int]) -> Tensor:
        return torch.tensor(positions, dtype=torch.long, device=self.client.device)
