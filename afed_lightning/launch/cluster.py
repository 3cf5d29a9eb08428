"""Where this process stands among those of a run, read from the environment before torch is imported."""

import os
from dataclasses import dataclass
from typing import Self

from afed_lightning.config import FabricConfig
from afed_lightning.errors import InputError


@dataclass(frozen=True)
class Cluster:
    devices: int
    nodes: int
    #: `auto` for a lone process, else `ddp` or `ddp_spawn`.
    strategy: str
    #: Whether this is rank 0, or the parent of a spawned rank 0: the one that owns the run folder.
    leads: bool

    @classmethod
    def of(cls, fabric: FabricConfig) -> Self:
        env = os.environ
        if "TORCHELASTIC_RUN_ID" in env:
            if fabric.strategy == "ddp_spawn":
                raise InputError("torchrun has started the processes already, so fabric.strategy cannot be ddp_spawn.")
            devices = int(env["LOCAL_WORLD_SIZE"])
            return cls(devices, int(env["WORLD_SIZE"]) // devices, "ddp", env["RANK"] == "0")
        if fabric.devices * fabric.num_nodes == 1:
            return cls(1, 1, "auto", True)
        if fabric.num_nodes == 1 and fabric.strategy != "ddp":
            return cls(fabric.devices, 1, "ddp_spawn", True)

        if fabric.num_nodes > 1 and "SLURM_PROCID" not in env:
            if fabric.strategy == "ddp_spawn":
                raise InputError("fabric.strategy ddp_spawn serves one host. Use ddp with fabric.num_nodes.")
            if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if name not in env]:
                raise InputError(f"fabric.num_nodes is {fabric.num_nodes}, so set {', '.join(missing)} on every host.")
        leads = all(env.get(name, "0") == "0" for name in ("SLURM_PROCID", "NODE_RANK", "LOCAL_RANK"))
        return cls(fabric.devices, fabric.num_nodes, "ddp", leads)
