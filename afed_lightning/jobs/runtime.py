"""The process that a job runs in: under Fabric or without it, and how it allocates memory."""

import ctypes
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from afed_lightning.jobs.cluster import Cluster
from afed_lightning.learners.base import Learner

T = TypeVar("T")

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_ALONE = Cluster(1, 1, "auto", leads=True)


@dataclass
class SingleProcess:
    """Stands in for Fabric where one process does all and needs no torch. Importing Lightning takes seconds."""

    callbacks: Sequence[Any] = ()
    world_size = 1
    global_rank = 0

    def call(self, hook_name: str, *args: Any, **kwargs: Any) -> None:
        for callback in self.callbacks:
            if hook := getattr(callback, hook_name, None):
                hook(*args, **kwargs)


def launch(work: Callable[[Any], T], learner: Learner, callbacks: Sequence[Any] = (), cluster: Cluster = _ALONE) -> T:
    """Call `work` with the runtime on every rank, and return rank 0's result."""
    if cluster.strategy == "auto" and not learner.needs_fabric:
        return work(SingleProcess(callbacks))
    from afed_lightning.jobs.processes import launch_fabric

    return launch_fabric(work, learner.config.fabric, cluster, list(callbacks))


def keep_freed_memory() -> None:
    """By default glibc hands each freed tensor back to the system, and the next step pays a fault for every page.

    This lasts for the life of the process, which then holds on to at most 256 MB of freed memory.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 256 << 20)
