"""Starting Fabric and its processes."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from multiprocessing.queues import SimpleQueue
from typing import Any, TypeVar

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.fabric.strategies import DDPStrategy
from torch import nn

from afed_lightning.config import FabricConfig
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.jobs.cluster import Cluster, catching

logger = logging.getLogger(__name__)

T = TypeVar("T")
_ENVIRONMENTS = {"torchrun": TorchElasticEnvironment, "slurm": SLURMEnvironment, None: LightningEnvironment}
_EXPECTED = (InputError, Stopped, TrainingError, OSError)


class WholeClients(DDPStrategy):
    """DDP's launchers and process group, without its wrapper, which would average gradients between clients."""

    def setup_module(self, module: nn.Module) -> Any:
        return module


def accelerator(settings: FabricConfig, cluster: Cluster) -> str:
    """`cpu` or `cuda`. Apple's MPS is never chosen, since it has no float64 for the exact sums."""
    gpus = torch.cuda.device_count() if settings.accelerator != "cpu" else 0
    fault = _cuda_fault() if gpus >= cluster.devices else f"torch finds {gpus}"
    if fault is None:
        return "cuda"
    if settings.accelerator in ("cuda", "gpu"):
        raise InputError(f"fabric.accelerator is cuda with {cluster.devices} device(s), but {fault}.")
    if gpus >= cluster.devices:
        logger.warning("Note: training on the CPU, because %s.", fault)
    return "cpu"


def _cuda_fault() -> str | None:
    """A GPU is counted even if its driver is too old for this torch, or torch has no kernels for it."""
    index = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0))) % torch.cuda.device_count()
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"torch cannot use the GPU ({str(error).strip().splitlines()[0]})"
    return None


def launch_fabric(work: Callable[[Fabric], T], settings: FabricConfig, cluster: Cluster, callbacks: list[Any]) -> T:
    """Run `work` on every rank, and return rank 0's result."""
    _quieten()
    start = "spawn" if cluster.strategy == "ddp_spawn" else "popen"
    # Messages are pickles in main memory, so Gloo serves hosts with GPUs and hosts without alike.
    timeout = timedelta(seconds=settings.timeout)
    strategy = WholeClients(start_method=start, process_group_backend="gloo", timeout=timeout)  # type: ignore[arg-type]
    fabric = Fabric(
        accelerator=accelerator(settings, cluster),
        strategy="auto" if cluster.strategy == "auto" else strategy,
        devices=cluster.devices,
        num_nodes=cluster.nodes,
        precision=settings.precision,  # type: ignore[arg-type]
        plugins=_ENVIRONMENTS[cluster.launcher](),
        callbacks=callbacks,
    )
    errors = multiprocessing.get_context("spawn").SimpleQueue() if cluster.strategy == "ddp_spawn" else None
    try:
        with _children_of(fabric, cluster):
            return fabric.launch(partial(_on_rank, work, errors))
    except torch.multiprocessing.ProcessExitedException as error:
        if errors and not errors.empty():
            raise errors.get() from None
        raise TrainingError(f"A process of the run ended: {error}.") from error
    except torch.distributed.DistError as error:
        raise TrainingError(f"The processes could not reach each other: {error}") from error


def _on_rank(work: Callable[[Fabric], T], errors: SimpleQueue | None, fabric: Fabric) -> T:
    """A spawned rank puts an expected error in `errors`, or its parent would get only the text of a traceback."""
    _quieten()
    if fabric.device.type != "cuda":
        # Lightning sets this, and every optimizer step then looks for NVIDIA's library again.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    try:
        with _reproducible(fabric.device):
            return work(fabric)
    except _EXPECTED as error:
        if errors is None:
            raise
        errors.put(error)
        sys.exit(1)


@contextmanager
def _children_of(fabric: Fabric, cluster: Cluster) -> Iterator[None]:
    """Pass signals on to spawned ranks, and leave no process behind after a failure."""
    if cluster.strategy == "ddp_spawn":
        others = multiprocessing.active_children()

        def forward(number: int) -> None:
            # On Windows, Ctrl-C reaches the children by itself, and SIGTERM would kill them with no checkpoint.
            for child in multiprocessing.active_children() if sys.platform != "win32" else []:
                if child not in others and child.pid:
                    os.kill(child.pid, signal.SIGTERM)

        with catching(forward):
            yield
        return
    try:
        yield
    except Stopped:
        raise
    except BaseException:
        for child in getattr(fabric.strategy.launcher, "procs", []):
            child.kill()
        raise


@contextmanager
def _reproducible(device: torch.device) -> Iterator[None]:
    """Give the caller's thread count and random state back afterwards."""
    threads, deterministic = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.backends.cudnn.deterministic = True
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.deterministic = deterministic


def _quieten() -> None:
    for name in ("lightning.fabric", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
