"""Messages as bytes: JSON, with its arrays set aside in safetensors. Reading one runs no code."""

import json
from typing import Any

import numpy as np
from safetensors import numpy as safetensors

_ARRAY = "\0array"
_LENGTH_BYTES = 8


def to_bytes(message: Any) -> bytes:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if hasattr(value, "detach"):
            value = value.detach().cpu().numpy()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A {type(value).__name__} cannot be sent to or from a site: only JSON and arrays can.")
        name = str(len(arrays))
        arrays[name] = np.array(value, order="C", copy=None)
        return {_ARRAY: name}

    text = json.dumps(message, default=set_aside).encode()
    return len(text).to_bytes(_LENGTH_BYTES) + text + safetensors.save(arrays)


def from_bytes(content: bytes) -> Any:
    end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES])
    arrays = safetensors.load(content[end:])
    return json.loads(
        content[_LENGTH_BYTES:end], object_hook=lambda entry: arrays[entry[_ARRAY]] if _ARRAY in entry else entry
    )
