import pytest
import transformers

from afed_lightning import InputError, fit
from tests.data import made_up


def test_a_backbone_that_onnx_cannot_hold_gets_a_message_whose_advice_works(tmp_path, capfd):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = transformers.Dinov2WithRegistersConfig(**sizes)
    transformers.Dinov2WithRegistersModel(config).save_pretrained(tmp_path / "registers")
    data = {"name": "utkface", "path": made_up.utkface(tmp_path, 40), "size": 16, "cache": tmp_path / "cache"}
    keys = {"model.backbone": tmp_path / "registers", "method.name": "fedavg", "train.rounds": 1}
    model = fit(keys, {"data": data, "wandb.mode": "disabled", "out": tmp_path / "run"}, progress=False).model
    with pytest.raises(InputError, match=r"cannot write this network as ONNX.*afed predict"):
        model.predictor.export(".onnx")
    assert "aten::" not in capfd.readouterr().out
    assert model.predict(tmp_path / "UTKFace").score.notna().sum() == 40
