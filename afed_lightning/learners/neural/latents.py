"""Single rows and their latents, for the one callback that plots them. Real sites never send these."""

import numpy as np
import torch

from afed_lightning.fairness.decision import Decision
from afed_lightning.learners.neural import requests
from afed_lightning.learners.neural.classifier import weights_of
from afed_lightning.learners.neural.server import NeuralServer

Sample = dict[str, np.ndarray]


def sample_rows(server: NeuralServer, rows: int) -> dict[str, Sample]:
    """About this many training rows in all. By site: their encoded inputs `x`, `group` and `label`."""
    samples = server.transport.request(requests.SAMPLE_ROWS, {"share": rows / server.method.sizes.sum().item()})["rows"]
    return {site: samples[site] for site in server.sites if site in samples}


def joined(samples: dict[str, Sample]) -> Sample:
    return {name: np.concatenate([rows[name] for rows in samples.values()]) for name in ("x", "group", "label")}


@torch.no_grad()
def latents_of(server: NeuralServer, rows: Sample) -> Sample:
    """Real latents with their group and label, and if the method has a generator, as many fakes with theirs."""
    nets, x = server.nets, torch.from_numpy(rows["x"])
    if server.personal:
        # The first site's personal parts stand for all.
        _, weights = server.saved(Decision())
        nets.load_state_dict(weights_of(0, weights, server.personal), strict=False)
    like = next(nets.parameters())
    real = nets.extractor(x.to(like.device, like.dtype if x.is_floating_point() else None)).cpu().numpy()
    fakes = server.method.sample_fakes(nets, server.rng("latents"), len(real))
    return {"real": real, "real_group": rows["group"], "real_label": rows["label"]} | fakes
