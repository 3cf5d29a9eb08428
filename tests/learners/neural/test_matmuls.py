import pytest
import torch

from afed_lightning.learners.neural import matmuls


@pytest.fixture
def processor(monkeypatch):
    def named(name):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name})
        matmuls._onednn_suits.cache_clear()

    yield named
    matmuls._onednn_suits.cache_clear()


def test_intels_processors_keep_torchs_own_matmuls(processor):
    processor("Intel Xeon")
    before = torch.backends.mkldnn.matmul.fp32_precision
    with matmuls.fast_matmuls(10_000):
        assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_fast_matmuls_round_nothing_and_leave_torch_as_it_was(processor):
    processor("AMD EPYC 9R14")
    before, fine = torch.backends.mkldnn.matmul.fp32_precision, torch.full((1024, 64), 1 + 2**-16)
    with matmuls.fast_matmuls(len(fine)):
        assert torch.equal(fine @ torch.eye(64), fine)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
