"""The sites' half of a round: client batches, each site's state, its update, and leaving out the sites that fail."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from afed_lightning.diagnostics import Diagnostic
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.requests import Response
from afed_lightning.federation.transport import combine
from afed_lightning.learners.neural.client import Client, working_copy
from afed_lightning.learners.neural.matmuls import fast_matmuls
from afed_lightning.learners.neural.method import overrides
from afed_lightning.learners.neural.networks import Tensors, part
from afed_lightning.learners.neural.protocol import ClientUpdate, LocalRound
from afed_lightning.learners.neural.requests import TRAIN
from afed_lightning.learners.neural.rows import SplitRows, augmented, draw_plan

#: Weights and activations of one client batch. Past this, memory traffic costs more than another batch's overhead.
_BATCH_VALUES = {"cpu": 2**24, "cuda": 2**27}
_FEWEST_CLIENTS = 8
#: Rows of padding that cost less than the overhead of one more client batch.
_CHEAP_PADDING = 1024
#: A sum over all sites must stay below this many units, to fit in 64 bits.
_MOST_UNITS = 2.0**62


class NotFinite(Exception):
    """A site's weights or losses cannot be summed."""


@dataclass
class Round:
    """What the server has broadcast for a round."""

    number: int
    #: The state dict to start from, without the personal parts.
    weights: Tensors
    briefing: Tensors
    #: The factor on every learning rate.
    decay: float
    #: A site's weight in the average is its share of all training rows times its factor, which is 1 unless listed.
    factors: dict[str, float] = field(default_factory=dict)


class SiteTrainer:
    """Trains those of a process's sites that have one architecture.

    Args:
        client: The module that takes their steps.
        rows: Their training rows.
        personal: The entries of the state dict that each site keeps to itself.
        stack: Whether to train many sites at once.
    """

    def __init__(self, client: Client, rows: SplitRows, personal: list[str], stack: bool) -> None:
        self.client, self.method, self.rows, self.personal, self.stack = client, client.method, rows, personal, stack
        self.slots = {site: slot for slot, site in enumerate(rows.spans)}
        self._trained = part(client.weights, *client.trained)
        self._shared = [name for name in self._trained if name not in personal]
        self._parameters = [name for name in self._shared if name in client.trainable]
        parameters = {name: self._trained[name] for name in self._parameters}
        # A plain 0 becomes a float, so that a later fraction is not cut off.
        fresh = {
            name: client.as_tensor(float(value) if isinstance(value, int) else value)
            for name, value in self.method.initial_state(parameters).items()
        }
        fresh |= self.method.remember(self._trained)
        self._visible = ["counts", "site", *fresh]
        fresh |= client.fresh_moments() | {f"{name}/personal": client.weights[name] for name in personal}
        if personal and self.method.config.train.patience:
            # `/round` is the last round in which the site trained.
            fresh |= {f"{name}/best": client.weights[name] for name in personal} | {"/round": client.as_tensor(0)}
        copy = working_copy if stack else torch.clone
        #: What each site keeps between rounds, [sites, ...].
        self.state = {name: copy(value.expand(len(self.slots), *value.shape)) for name, value in fresh.items()}
        #: By client batch, the last round's weights of the networks that the method must see site by site.
        self.seen: list[tuple[list[str], Tensors]] = []

        counts = np.zeros((len(self.slots), *self.method.counts.shape[1:]))
        np.add.at(counts, (rows.slot.numpy(force=True), rows.a.numpy(force=True), rows.y.numpy(force=True)), 1)
        indices = np.array(list(rows.positions.values()), np.int64)
        self._constants = {"counts": client.as_tensor(counts), "site": client.as_tensor(indices)}
        self._shares = rows.site_weights / self.method.sizes.sum().item()

    def run(self, sampled: list[str] | None, round: Round) -> Response:
        """Train those of the sampled sites that are held here. None stands for all that have rows."""
        wanted = self.slots if sampled is None else set(sampled)
        sizes = {site: size for site, size in self.rows.sizes.items() if size and site in wanted}
        self.seen = []
        self.client.train()
        self.client.load_weights({name: value for name, value in round.weights.items() if name not in self._trained})
        batches = client_batches(self.client, sizes) if self.stack else ([site] for site in sizes)
        return combine(TRAIN, (self._attempt(sites, round) for sites in batches))

    def personal_weights(self, slot: int | Tensor) -> Tensors:
        """The personal parts of the site in this slot."""
        return {name: self.state[f"{name}/personal"][slot] for name in self.personal}

    def mark_best(self, round: int, final: bool) -> None:
        """Keep the personal parts as they were after this round, or if it is `final`, go back to them."""
        unchanged = self.state["/round"] <= round
        for name in self.personal:
            personal, best = self.state[f"{name}/personal"], self.state[f"{name}/best"]
            best[unchanged] = personal[unchanged]
            if final:
                personal.copy_(best)

    def _attempt(self, sites: list[str], round: Round) -> Response:
        try:
            return self._train(sites, round)
        except NotFinite:
            reason = Diagnostic("not_finite")
        except Exception as error:
            reason = Diagnostic.raised(error)
        if len(sites) == 1:
            return {"failure": {sites[0]: asdict(reason)}}
        # One at a time finds the site at fault, and serves a loss that cannot be vectorised.
        response = combine(TRAIN, (self._attempt([site], round) for site in sites))
        return response if "failure" in response else response | {"unstacked": {sites[0]: str(reason)}}

    def _train(self, sites: list[str], round: Round) -> Response:
        client, method, seed = self.client, self.method, self.method.config.seed
        slots = np.array([self.slots[site] for site in sites])
        index = client.as_tensor(slots)
        # Training works on a copy of the state, so a site that fails is left as it was.
        state = {name: _select(value, index) for name, value in (self.state | self._constants).items()}
        weights = round.weights | {name: state[f"{name}/personal"] for name in self.personal}
        start = {name: weights[name].expand(len(sites), *like.shape) for name, like in self._trained.items()}
        client.load_sites(start, state, self._visible)
        if len(sites) == 1:
            _seed_torch(stream(seed, round.number, f"torch/{sites[0]}"), client.device)

        streams = {site: stream(seed, round.number, f"site/{site}") for site in sites}
        reports: Tensors = {}
        for phase in client.phases:
            plans = [draw_plan(phase, self.rows.sizes[site], rng) for site, rng in streams.items()]
            batches = self.rows.batches(sites, plans)
            if method.config.train.augment:
                batches = (batch._replace(x=augmented(batch.x, streams[sites[0]])) for batch in batches)
            with fast_matmuls(len(sites) * plans[0].positions.shape[1]):
                reports |= client.train_phase(phase.objectives, batches, round.briefing, round.decay)

        update = ClientUpdate(change={name: client.stack[name] - start[name] for name in self._shared})
        if overrides(type(method), "client_update"):
            update = self._client_updates(sites, start, update.change, round)
        response = self._sums(update, reports, self._shares[slots], [round.factors.get(site, 1) for site in sites])
        self._keep(sites, index, update.state, round)
        return response

    @torch.no_grad()
    def _client_updates(self, sites: list[str], start: Tensors, change: Tensors, round: Round) -> ClientUpdate:
        """The method's update for each site, stacked."""
        client, updates = self.client, []
        for number, site in enumerate(sites):
            state = {name: client.state[name][number] for name in self._visible}
            local = LocalRound(
                start={name: start[name][number] for name in change},
                change={name: stack[number] for name, stack in change.items()},
                parameters=self._parameters,
                state=state,
                briefing=round.briefing,
                steps=client.phases[0].extent(self.rows.sizes[site])[0],
                lr=self.method.config.train.lr * round.decay,
                evaluate=partial(self._evaluate, site, number, start, state, round),
            )
            updates.append(vars(self.method.client_update(local)))
        if unknown := updates[0]["state"].keys() - self._visible:
            raise KeyError(f"client_update returned the state {min(unknown)!r}, which initial_state did not begin")

        def stacked(kind: str) -> Tensors:
            names = updates[0][kind]
            return {name: torch.stack([client.as_tensor(update[kind][name]) for update in updates]) for name in names}

        return ClientUpdate(stacked("change"), stacked("sums"), stacked("state"))

    def _evaluate(
        self, site: str, number: int, start: Tensors, state: Tensors, round: Round, trained: bool = False
    ) -> Tensors:
        """The mean of each of the loss's terms over a site's training rows."""
        nets, rng = self.client.nets, stream(self.method.config.seed, round.number, f"evaluate/{site}")
        weights = {name: stack[number] for name, stack in (self.client.stack if trained else start).items()}
        means: Tensors = {}
        nets.eval()
        try:
            for piece in self.rows.pieces([self.rows.spans[site]]):
                draws = self.method.noise(rng, (1, piece.stop - piece.start))
                batch = self.rows.batch(piece, {name: values[0] for name, values in draws.items()})
                share = batch.mask.sum() / self.rows.mask[self.rows.spans[site]].sum()
                terms = functional_call(nets, weights, (self.method.loss, batch, round.briefing, state))
                means = {name: means.get(name, 0) + share * term for name, term in terms.items()}
        finally:
            nets.train()
        return means

    def _sums(self, update: ClientUpdate, reports: Tensors, shares: np.ndarray, factors: list[float]) -> Response:
        """The client batch's part of each sum, in whole units."""
        weights, tensor = shares * factors, self.client.as_tensor
        response = {
            "changes": _in_units(update.change, tensor(weights), "changes"),
            "reports": _in_units(reports, tensor(shares), "reports"),
            "shares": (np.stack([weights, shares]) / TRAIN.fields["shares"].unit).round().astype(np.int64).sum(1),
        }
        if update.sums:
            most = _MOST_UNITS * len(shares) / len(self.method.sites)
            response["sums"] = _in_units(update.sums, tensor(np.ones(len(shares))), "sums", most)
        return response

    def _keep(self, sites: list[str], slots: Tensor, new_state: Tensors, round: Round) -> None:
        """Store the state of sites that have finished the round."""
        client, method = self.client, self.method
        personal = {f"{name}/personal": client.stack[name] for name in self.personal if name in client.stack}
        if not all(weight.isfinite().all() for weight in personal.values()):
            raise NotFinite
        kept = client.state | method.remember(client.stack) | new_state | personal
        if "/round" in kept:
            kept["/round"].fill_(round.number + 1)
        for name, stack in self.state.items():
            stack.index_copy_(0, slots, kept[name].to(stack.dtype))
        if method.reads_weights():
            shown = client.stack if method.personal else {name: client.stack[name] for name in self._shared}
            shown = part(shown, *(method.seen_by_site or client.trained))
            self.seen.append((sites, {name: stack.clone() for name, stack in shown.items()}))


def client_batches(client: Client, sizes: dict[str, int]) -> Iterator[list[str]]:
    """The sites that take their steps together, largest first. Small sites are not padded up to a much larger one."""
    parameters = sum(weight.numel() for weight in client.trainable.values())
    per_row = 3 * sum(weight.numel() for name, weight in client.trainable.items() if name.endswith("bias"))
    most, batch_size = _BATCH_VALUES[client.device.type], client.phases[0].batch_size
    batch: list[str] = []
    widest = 0
    for done, site in enumerate(sorted(sizes, key=lambda site: -sizes[site])):
        width = min(batch_size or sizes[site], sizes[site])
        full = len(batch) >= _FEWEST_CLIENTS and len(batch) * (parameters + widest * per_row) > most
        wasteful = 2 * width < widest and (widest - width) * (len(sizes) - done) > _CHEAP_PADDING
        if full or wasteful:
            yield batch
            batch = []
        widest = widest if batch else width
        batch.append(site)
    if batch:
        yield batch


def _is_transposed(stack: Tensor) -> bool:
    return stack.dim() == 3 and not stack.is_contiguous()


def _select(stack: Tensor, slots: Tensor) -> Tensor:
    """A copy of these sites, laid out in memory as the stack is."""
    return stack.mT.index_select(0, slots).mT if _is_transposed(stack) else stack.index_select(0, slots)


def _in_units(stacks: Tensors, weights: Tensor, field: str, most: float = _MOST_UNITS) -> dict[str, np.ndarray]:
    """Each stack's weighted sum over its sites, as integers."""
    sums = {}
    for name, stack in stacks.items():
        # Summing in memory order saves a copy of the stack.
        transposed = _is_transposed(stack)
        ordered = stack.mT if transposed else stack
        total = (weights @ ordered.reshape(len(weights), -1).to(weights.dtype)).numpy(force=True)
        total = np.rint(total.astype(np.float64) / TRAIN.fields[field].unit)
        if not np.abs(total).max(initial=0) < most:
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
