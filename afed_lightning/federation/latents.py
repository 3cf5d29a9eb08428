"""Single rows' latents, for the one callback that plots them. Nothing here crosses between processes."""

import numpy as np
import torch

from afed_lightning.data.dataset import Dataset
from afed_lightning.federation.server import Server
from afed_lightning.methods.afed import AFed


@torch.no_grad()
def sample_latents(server: Server, dataset: Dataset, rows: int) -> dict[str, np.ndarray]:
    """Real latents with their group and label, and if the method has a generator, fakes with theirs."""
    nets, method, rng = server.nets, server.method, server.rng("latents")
    if method.personal:
        nets.load_state_dict({name: stack[0] for name, stack in server.weights.items()})
    held = np.concatenate([splits["train"] for splits in dataset.held.values()])
    chosen = np.sort(rng.choice(held, min(rows, len(held)), replace=False))
    x = server.exchange.training.client.as_tensor(dataset.features[chosen])
    real = nets.extractor(x).cpu().numpy()
    sample = {"real": real, "real_group": dataset.group[chosen], "real_label": dataset.label[chosen]}
    if not isinstance(method, AFed):
        return sample

    each = max(len(chosen) // len(method.cells), 1)
    fakes = method.fakes(nets, rng, each).flatten(0, 1)
    score = nets.label_head(fakes).sigmoid().cpu().numpy()
    asked, group = np.divmod(np.arange(len(method.cells)).repeat(each), method.groups)
    label = asked if method.cells.conditions == 2 else (score > 0.5).astype(int)
    return sample | {
        "fake": fakes.cpu().numpy(),
        "fake_group": group,
        "fake_score": score,
        "fake_label": label,
    }
