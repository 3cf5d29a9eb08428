"""Single rows and their latents, for the one callback that plots them. Real sites never send these."""

import numpy as np
import torch

from afed_lightning.learners.neural import requests
from afed_lightning.learners.neural.server import NeuralServer

Sample = dict[str, np.ndarray]


def sample_rows(server: NeuralServer, rows: int) -> dict[str, Sample]:
    """About this many training rows in all. By site: their encoded inputs `x`, `group` and `label`."""
    found = server.transport.request(requests.SAMPLE_ROWS, {"share": rows / server.method.sizes.sum().item()})["rows"]
    return {site: found[site] for site in server.sites if site in found}


def joined(samples: dict[str, Sample]) -> Sample:
    return {name: np.concatenate([own[name] for own in samples.values()]) for name in ("x", "group", "label")}


@torch.no_grad()
def latents_of(server: NeuralServer, rows: Sample) -> Sample:
    """Real latents with their group and label, and if the method has a generator, as many fakes with theirs."""
    nets, x = server.nets, torch.from_numpy(rows["x"])
    if server.method.personal:
        nets.load_state_dict({name: stack[0] for name, stack in server.weights.items()})
    like = next(nets.parameters())
    real = nets.extractor(x.to(like.device, like.dtype if x.is_floating_point() else None)).cpu().numpy()
    fakes = server.method.sample_fakes(nets, server.rng("latents"), len(real))
    return {"real": real, "real_group": rows["group"], "real_label": rows["label"]} | fakes
