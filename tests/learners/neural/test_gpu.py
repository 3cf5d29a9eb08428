import pytest
import torch
from safetensors.torch import load_file

from afed_lightning import Stopped, fit
from afed_lightning.methods import registry
from tests.training import StopAfter, applicants, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
METHODS = [name for name, settings in registry.loaded().items() if settings.learner == "neural"]
CUDA = {"fabric.accelerator": "cuda"}


def weights(result):
    return load_file(result.folder / "model.safetensors")


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_cuda_with_a_resume_agrees_with_the_cpu(tmp_path, method, stack):
    layer = {"method.name": method, "train.stack": stack, "fabric.precision": "64-true"}
    on_cpu = train(tmp_path / "cpu", layer, {"fabric.accelerator": "cpu"})
    with pytest.raises(Stopped):
        train(tmp_path / "cuda", layer, CUDA, callbacks=[StopAfter(2)])
    on_cuda = fit({"resume": tmp_path / "cuda"}, data=applicants(), progress=False)
    torch.testing.assert_close(weights(on_cuda), weights(on_cpu), atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", METHODS)
def test_bf16_on_cuda_drops_no_client(tmp_path, method):
    assert not train(tmp_path, CUDA, {"method.name": method, "fabric.precision": "bf16-mixed"}).summary["dropped"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_agree_with_one(tmp_path):
    layer = CUDA | {"train.stack": False, "fabric.precision": "64-true"}
    one, two = (train(tmp_path / str(devices), layer, {"fabric.devices": devices}) for devices in (1, 2))
    torch.testing.assert_close(weights(two), weights(one))
