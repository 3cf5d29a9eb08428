"""safetensors files: they hold numbers only, so opening a stranger's runs no code."""

from collections import Counter
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from afed_lightning.errors import InputError
from afed_lightning.learners.neural.networks import Tensors


def write_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    # safetensors refuses tensors that share memory, such as tied weights.
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    own = {
        name: tensor.detach().to("cpu", copy=users[tensor.untyped_storage().data_ptr()] > 1).contiguous()
        for name, tensor in tensors.items()
    }
    # safetensors would leave a new file readable by its owner alone.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(own, path, metadata)
    except SafetensorError as error:
        raise OSError(f"Cannot write in {path.parent}: {error}") from error
    path.chmod(mode)


def read_tensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or cut off: {error}.") from None
