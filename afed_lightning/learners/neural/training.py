"""The sites' half of a training round: each site's own state, and leaving out the sites that fail."""

from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor

from afed_lightning.diagnostics import Diagnostic
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.requests import Response
from afed_lightning.federation.transport import combine
from afed_lightning.learners.neural.augmentation import augmented
from afed_lightning.learners.neural.batching import client_batches
from afed_lightning.learners.neural.client import Client
from afed_lightning.learners.neural.layout import is_transposed, select, working_copy
from afed_lightning.learners.neural.networks import Tensors, part
from afed_lightning.learners.neural.plans import batches, draw_plan
from afed_lightning.learners.neural.products import quick_products
from afed_lightning.learners.neural.requests import LARGEST_CHANGE, TRAIN
from afed_lightning.learners.neural.rows import SplitRows


class NotFinite(Exception):
    """A site's weights or losses cannot be summed."""


@dataclass
class Round:
    """What the server has said about a round."""

    number: int
    #: The state dict to start from. Under a personal method each entry has one row for each site.
    weights: Tensors
    briefing: Tensors
    #: The factor on every learning rate.
    decay: float
    #: A site's weight in the average is its share of all training rows times its factor, which is 1 unless listed.
    factors: dict[str, float] = field(default_factory=dict)


class Training:
    def __init__(self, client: Client, rows: SplitRows, positions: dict[str, int], stack: bool) -> None:
        self.client, self.method, self.rows, self.positions, self.stack = client, client.method, rows, positions, stack
        self.slots = {site: slot for slot, site in enumerate(rows.spans)}
        self.sent = part(client.weights, *client.trained)
        fresh = client.fresh_moments() | self.method.remember(self.sent)
        copy = working_copy if stack else torch.clone
        #: What each site keeps between rounds, [sites, ...].
        self.state = {name: copy(value.expand(len(self.slots), *value.shape)) for name, value in fresh.items()}
        #: By cohort, the last round's weights of the networks that the method must see site by site.
        self.trained: list[tuple[list[str], Tensors]] = []
        self._apart = (self.method.seen_by_site or client.trained) if self.method.reads_weights() else ()
        shape = (len(self.slots), *self.method.counts.shape[1:])
        slot = np.repeat(np.arange(len(self.slots)), list(rows.sizes.values()))
        counts = np.zeros(shape)
        np.add.at(counts, (slot, rows.a.cpu().numpy(), rows.y.cpu().numpy()), 1)
        self._counts, self._all_rows = client.as_tensor(counts), self.method.sizes.sum().item()
        self._indices = client.as_tensor(np.array([positions[site] for site in self.slots], np.int64))

    def run(self, sampled: list[str] | None, round: Round) -> Response:
        """Train those of the sampled sites that are held here. None stands for all that have rows."""
        wanted = self.slots if sampled is None else set(sampled)
        sizes = {site: size for site, size in self.rows.sizes.items() if size and site in wanted}
        self.trained = []
        self.client.train()
        if not self.method.personal:
            self.client.take({name: value for name, value in round.weights.items() if name not in self.sent})
        groups = client_batches(self.client, sizes) if self.stack else ([site] for site in sizes)
        return combine(TRAIN, (self._attempt(cohort, round) for cohort in groups))

    def _attempt(self, sites: list[str], round: Round) -> Response:
        try:
            return self._train(sites, round)
        except NotFinite:
            reason = Diagnostic("not_finite")
        except Exception as error:
            reason = Diagnostic.raised(error)
        if len(sites) == 1:
            return {"failure": {sites[0]: asdict(reason)}}
        # One at a time finds the site at fault, and serves a loss that cannot be stacked.
        response = combine(TRAIN, (self._attempt([site], round) for site in sites))
        return response if "failure" in response else response | {"unstacked": {sites[0]: str(reason)}}

    def _train(self, sites: list[str], round: Round) -> Response:
        client, seed = self.client, self.method.config.seed
        slots = client.as_tensor(np.array([self.slots[site] for site in sites]))
        if self.method.personal:
            start = {name: round.weights[name][[self.positions[site] for site in sites]] for name in self.sent}
        else:
            start = {name: round.weights[name].expand(len(sites), *value.shape) for name, value in self.sent.items()}
        # Training works on a copy of the state, so a site that fails is left as it was.
        state = {name: select(value, slots) for name, value in self.state.items()}
        client.take_cohort(start, state | {"counts": self._counts[slots], "site": self._indices[slots]})
        if len(sites) == 1:
            _seed_torch(stream(seed, round.number, f"torch/{sites[0]}"), client.device)

        streams = {site: stream(seed, round.number, f"site/{site}") for site in sites}
        reports: Tensors = {}
        for phase in client.phases:
            plans = [draw_plan(phase, self.rows.sizes[site], rng) for site, rng in streams.items()]
            steps = batches(self.rows, sites, plans)
            if self.method.config.train.augment:
                steps = (batch._replace(x=augmented(batch.x, streams[sites[0]])) for batch in steps)
            with quick_products(len(sites) * plans[0].batches.shape[1]):
                reports |= client.train_phase(phase.objectives, steps, round.briefing, round.decay)

        response = self._sums(sites, start, reports, round)
        kept = client.state | self.method.remember(client.stack)
        for name, stack in self.state.items():
            stack.index_copy_(0, slots, kept[name])
        if apart := part(client.stack, *self._apart):
            self.trained.append((sites, {name: stack.clone() for name, stack in apart.items()}))
        return response

    def _sums(self, sites: list[str], start: Tensors, reports: Tensors, round: Round) -> Response:
        """The cohort's part of each sum, in whole units."""
        shares = np.array([self.rows.sizes[site] for site in sites]) / self._all_rows
        weights = shares * [round.factors.get(site, 1) for site in sites]
        changes = {name: stack - start[name] for name, stack in self.client.stack.items()}
        return {
            "changes": _in_units(changes, self.client.as_tensor(weights), "changes"),
            "reports": _in_units(reports, self.client.as_tensor(shares), "reports"),
            "shares": (np.stack([weights, shares]) / TRAIN.fields["shares"].unit).round().astype(np.int64).sum(1),
        }


def _in_units(stacks: Tensors, weights: Tensor, field: str) -> dict[str, np.ndarray]:
    """Each stack's weighted sum over its sites, as integers."""
    sums = {}
    for name, stack in stacks.items():
        # Summing in memory order saves a copy of the stack.
        transposed = is_transposed(stack)
        ordered = stack.mT if transposed else stack
        total = (weights @ ordered.reshape(len(weights), -1).to(weights.dtype)).numpy(force=True)
        total = np.rint(total.astype(np.float64) / TRAIN.fields[field].unit)
        if not np.abs(total).max(initial=0) < LARGEST_CHANGE / TRAIN.fields["changes"].unit:
            raise NotFinite
        whole = total.astype(np.int64).reshape(ordered.shape[1:])
        sums[name] = whole.T if transposed else whole
    return sums


def _seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    """A user's extractor may draw from torch's own generator, for dropout."""
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
