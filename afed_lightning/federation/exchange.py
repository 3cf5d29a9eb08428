"""The boundary between the server and the sites. Only weights and sums cross it, never a row."""

from math import prod

import torch
from torch import Tensor

from afed_lightning.data.dataset import SPLITS, Dataset, Split
from afed_lightning.federation.client import Client
from afed_lightning.federation.measuring import UNIT, Measuring
from afed_lightning.federation.plans import Orders, extent
from afed_lightning.federation.rows import Rows, place
from afed_lightning.federation.training import Training
from afed_lightning.federation.transport import Transport
from afed_lightning.methods.base.protocol import Answers, Question
from afed_lightning.models.networks import Tensors


class Exchange:
    """Asks the sites something, wherever they are held, and returns their answers in site order."""

    def __init__(self, client: Client, dataset: Dataset, transport: Transport) -> None:
        self.transport, self.names, self.sizes = transport, dataset.sites, client.method.sizes
        costs = {
            name: 1 + sum(prod(extent(phase, int(size))) for phase in client.phases)
            for name, size in zip(self.names, self.sizes, strict=True)
        }
        owners = place(costs, transport.gather(list(dataset.held)))
        self.held = [site for site, name in enumerate(self.names) if owners[name] == transport.rank]
        dtype = client.nets.label_head.output.bias.dtype
        rows = {split: Rows(dataset, split, self.held, client.device, dtype) for split in SPLITS}
        self.training = Training(client, rows["train"], self.names)
        self.measuring = {split: Measuring(client, rows[split], len(self.names)) for split in SPLITS}
        #: By all sites to the server so far.
        self.bytes_sent = 0

    def train(self, sampled: list[int], orders: Orders) -> tuple[Answers, dict[int, str]]:
        """Have the sampled sites train. Returns the answers of those that finished, and why the others did not."""
        outcome = self.training.run(sampled, orders)
        weights = self.transport.total(outcome.weights)
        notes = self.transport.gather((outcome.reports, outcome.failures))
        failures = dict(sorted(failure for _, failed in notes for failure in failed.items()))
        finished = [place for place, site in enumerate(sampled) if site not in failures]
        if failures:
            weights = {name: stack[finished] for name, stack in weights.items()}
        reports = _in_site_order([piece for pieces, _ in notes for piece in pieces])
        self.bytes_sent += sum(value.nbytes for value in (weights | reports).values())

        sites = [sampled[place] for place in finished]
        shares = self.sizes[sites] / self.sizes[sites].sum()
        means = {name: torch.tensordot(shares, values.double(), 1) for name, values in reports.items()}
        return Answers(sites, weights, means), failures

    def measure(self, question: Question, weights: Tensors, split: Split, by_site: bool) -> Tensors:
        """Have every site score its rows with these weights. Unless `by_site`, only the sum is known."""
        own, fractions = self.measuring[split].answer(question, weights, by_site)
        sums = self.transport.total(own)
        self.bytes_sent += len(self.names) * sum(total[0].nbytes for total in sums.values())
        sums = {name: total.double() * UNIT if name in fractions else total for name, total in sums.items()}
        return sums if by_site else {name: total[0] for name, total in sums.items()}

    def weights_changed(self) -> None:
        for measuring in self.measuring.values():
            measuring.forget()

    def state(self) -> Tensors:
        """What every site keeps between rounds, [sites, ...], for a checkpoint."""
        if self.transport.alone:
            return self.training.state
        return self.transport.total({name: self._among_all(own) for name, own in self.training.state.items()})

    def restore(self, state: Tensors) -> None:
        for name, own in self.training.state.items():
            own.copy_(state[name][self.held])

    def _among_all(self, own: Tensor) -> Tensor:
        everyone = own.new_zeros(len(self.names), *own.shape[1:])
        everyone[self.held] = own
        return everyone


def _in_site_order(pieces: list[tuple[list[int], Tensors]]) -> Tensors:
    if not pieces:
        return {}
    order = torch.tensor([site for sites, _ in pieces for site in sites], dtype=torch.long).argsort()
    return {name: torch.cat([reports[name] for _, reports in pieces])[order] for name in pieces[0][1]}
