"""The transport between Fabric's processes. Rank 0 runs the server, and every rank handles requests for its sites.

It carries pickles, with no authentication, so it is for one owner's GPUs and hosts.
"""

import io
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cloudpickle
import torch
import torch.distributed as distributed
from lightning.fabric import Fabric
from torch import Tensor

from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.federation.requests import Arguments, Handler, Request, Response
from afed_lightning.federation.transport import Transport, combine


class ContactLost(TrainingError):
    """The processes can no longer reach each other."""


class FabricTransport(Transport):
    """`signals` is what this process has received. Rank 0's list gains those of the other ranks."""

    simulated = True

    def __init__(self, fabric: Fabric, sites: Handler, signals: list[int]) -> None:
        super().__init__()
        self._fabric, self._sites, self._signals = fabric, sites, signals
        self.processes = fabric.world_size
        self._broadcasts: list[tuple[str, Arguments]] = []

    def broadcast(self, request: Request, arguments: Arguments) -> None:
        self._broadcasts.append((request.name, arguments))

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        messages, self._broadcasts = [*self._broadcasts, (request.name, arguments)], []
        self._broadcast((messages, None))
        responses, signals = zip(*self._reply(messages), strict=True)
        self._signals.extend(filter(None, signals[1:]))
        for response in responses:
            if isinstance(response, Exception):
                raise response
        return combine(request, responses)

    def close(self, outcome: Any) -> None:
        """End the other ranks' `serve`, which returns `outcome`, or raises it if it is an error."""
        self._broadcast((None, outcome))

    @contextmanager
    def passing_on_errors(self) -> Iterator[None]:
        """A launcher ends every rank once one has failed, so the others fail only after rank 0 has written all."""
        try:
            yield
        except (InputError, Stopped, TrainingError, OSError) as error:
            if not isinstance(error, ContactLost):
                self.close(error)
            raise

    def serve(self) -> Any:
        """On every rank but 0: handle requests until the transport is closed."""
        while True:
            messages, outcome = self._broadcast(None)
            if messages is not None:
                self._reply(messages)
            elif isinstance(outcome, Exception):
                raise outcome
            else:
                return outcome

    def _reply(self, messages: list[tuple[str, Arguments]]) -> list[Any]:
        """Every rank's response to the last message and its last signal, at rank 0."""
        response: Response | Exception
        try:
            response = [self._sites.handle(name, arguments) for name, arguments in messages][-1]
        except (InputError, TrainingError) as error:
            response = error
        replies: list[Any] = [None] * self._fabric.world_size
        with _contact():
            reply = (response, self._signals[-1] if self._signals else 0)
            distributed.gather_object(reply, replies if self._fabric.is_global_zero else None)
        return replies

    def _broadcast(self, message: Any) -> Any:
        content = io.BytesIO()
        _Pickler(content).dump(message)
        with _contact():
            received = self._fabric.broadcast(content.getvalue())
        return message if self._fabric.is_global_zero else pickle.loads(received)


def gather(fabric: Fabric, message: Any) -> list[Any]:
    """Every process's message, in rank order."""
    messages = [message] * fabric.world_size
    if fabric.world_size > 1:
        with _contact():
            distributed.all_gather_object(messages, message)
    return messages


class _Pickler(cloudpickle.Pickler):
    """Sends functions by value, and a tensor on a GPU to the receiver's own."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_cuda:
            return _on_own_device, (value.detach().cpu(),)
        return super().reducer_override(value)


def _on_own_device(tensor: Tensor) -> Tensor:
    return tensor.cuda() if torch.cuda.is_initialized() else tensor


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise ContactLost(f"Another process ended, or was silent for longer than fabric.timeout: {cause}") from error
