"""Where this process stands among those of a run, and the signals that it gets. This needs no torch."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, Self

from afed_lightning.config import FabricConfig
from afed_lightning.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    devices: int
    nodes: int
    #: `auto` for a lone process, else `ddp` or `ddp_spawn`.
    strategy: str
    #: Whether this is rank 0, or the parent of a spawned rank 0: the one that owns the run folder.
    leads: bool
    #: What has started the processes, if Fabric is not to.
    launcher: Literal["torchrun", "slurm"] | None = None

    @classmethod
    def of(cls, fabric: FabricConfig) -> Self:
        env, devices, nodes = os.environ, fabric.devices, fabric.num_nodes
        if "TORCHELASTIC_RUN_ID" in env:
            _refuse_spawn(fabric, "torchrun has started the processes already")
            devices = int(env["LOCAL_WORLD_SIZE"])
            return cls(devices, int(env["WORLD_SIZE"]) // devices, "ddp", env["RANK"] == "0", "torchrun")
        if devices * nodes == 1:
            return cls(1, 1, "auto", True)
        if hasattr(sys, "ps1") or sys.flags.interactive:
            raise InputError(
                "A notebook or an interactive Python cannot start further processes. Leave fabric.devices at 1, "
                "or run a script or `afed fit`."
            )
        if nodes > 1:
            _refuse_spawn(fabric, "There are several hosts")
            _warn_of_loopback()
        if _started_by_slurm(devices, nodes):
            _refuse_spawn(fabric, "srun has started the processes already")
            if "SLURM_NTASKS_PER_NODE" not in env:
                raise InputError(f"Give srun --ntasks-per-node {devices}, one task for each of fabric.devices.")
            return cls(devices, nodes, "ddp", env["SLURM_PROCID"] == "0", "slurm")
        if nodes == 1 and fabric.strategy != "ddp":
            return cls(devices, 1, "ddp_spawn", True)
        if nodes > 1 and (missing := [name for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if name not in env]):
            raise InputError(f"fabric.num_nodes is {nodes}, so set {', '.join(missing)} on every host.")
        return cls(devices, nodes, "ddp", all(env.get(name, "0") == "0" for name in ("NODE_RANK", "LOCAL_RANK")))


def _started_by_slurm(devices: int, nodes: int) -> bool:
    """Any process of a job sees SLURM's variables, but only one that srun started is in a step."""
    env = os.environ
    a_task_each = "SLURM_PROCID" in env and env.get("SLURM_NTASKS") == str(devices * nodes)
    return a_task_each and (nodes > 1 or "SLURM_STEP_ID" in env)


def _refuse_spawn(fabric: FabricConfig, reason: str) -> None:
    if fabric.strategy == "ddp_spawn":
        raise InputError(f"{reason}, so fabric.strategy cannot be ddp_spawn. Use ddp.")


def _warn_of_loopback() -> None:
    """Gloo tells the other hosts the address of this host's name, which Debian and Ubuntu map to 127.0.1.1."""
    if "GLOO_SOCKET_IFNAME" in os.environ or os.environ.get("MASTER_ADDR", "").startswith(("127.", "localhost")):
        return
    with suppress(OSError):
        if (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
            logger.warning(
                "This host's name stands for %s, which no other host can reach. Set GLOO_SOCKET_IFNAME to the "
                "interface that faces them: %s.",
                address,
                ", ".join(name for _, name in socket.if_nameindex() if name != "lo"),
            )


@contextmanager
def catching(handle: Callable[[int], None]) -> Iterator[None]:
    """Pass the first Ctrl-C and every SIGTERM to `handle`. A second Ctrl-C interrupts at once, as usual."""

    def on_signal(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        handle(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
