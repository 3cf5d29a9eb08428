from copy import deepcopy

import pytest
import torch

from afed_lightning import InputError
from afed_lightning.config import ModelConfig
from afed_lightning.learners.neural import extractors
from afed_lightning.learners.neural.extractors import build_extractor
from afed_lightning.learners.neural.matmuls import with_nonzeros

MODEL = ModelConfig(latent=8, channels=4)


def pictures(rows, size=16):
    return torch.randint(256, (rows, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("size", [8, 32, 50])
@pytest.mark.parametrize("rows", [1, 3])
def test_the_cnn_trains_on_any_size_and_on_a_lone_row(rows, size):
    z = build_extractor(MODEL, (size, size, 3)).train()(pictures(rows, size))
    assert z.shape == (rows, 8)
    assert z.requires_grad
    assert (z >= 0).all()


def test_a_large_batch_keeps_no_activations_and_equals_its_pieces(monkeypatch):
    monkeypatch.setattr(extractors, "PIXELS_AT_ONCE", 16 * 16 * 10)
    whole, batch, kept = build_extractor(MODEL, (16, 16, 3)).double(), pictures(30), []
    pieces = deepcopy(whole)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        z = whole(batch)
    z.square().sum().backward()
    sum(pieces(piece).square().sum() for piece in batch.split(10)).backward()

    assert sum(tensor.nbytes for tensor in kept) <= batch.nbytes
    torch.testing.assert_close([p.grad for p in whole.parameters()], [p.grad for p in pieces.parameters()])
    torch.testing.assert_close(whole.layers[1].running_mean, pieces.layers[1].running_mean)


def test_skipping_the_zeros_changes_neither_the_output_nor_the_gradients():
    torch.manual_seed(0)
    x = torch.randn(2000, 40) * (torch.rand(2000, 40) < 0.1)
    x[:, 7], x[-1] = 0, 0
    listed, extractor = with_nonzeros(x.clone()), build_extractor(MODEL, (40,))
    assert listed.nonzeros
    outputs, weights = (extractor(listed), extractor(x)), list(extractor.parameters())
    found, expected = ((z, torch.autograd.grad(z.square().mean(), weights)) for z in outputs)
    torch.testing.assert_close(found, expected)


def test_an_extractor_for_other_rows_is_refused():
    with pytest.raises(InputError, match=r"shape \[5\]"):
        build_extractor(MODEL, (5,), torch.nn.Linear(7, 3))


def test_moons_network_has_the_layers_of_its_paper():
    extractor = build_extractor(ModelConfig(network="moon", latent=84), (32, 32, 3))
    shapes = [list(weight.shape) for name, weight in extractor.named_parameters() if name.endswith("weight")]
    assert shapes == [[6, 3, 5, 5], [16, 6, 5, 5], [120, 400], [84, 120]]
    for size in (16, 19, 33):
        extractor = build_extractor(ModelConfig(network="moon"), (size, size, 3))
        assert extractor(torch.zeros(2, size, size, 3, dtype=torch.uint8)).shape == (2, 64)
    with pytest.raises(InputError, match="at least 16"):
        build_extractor(ModelConfig(network="moon"), (15, 15, 3))
