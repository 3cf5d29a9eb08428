"""Messages as bytes: JSON, with its arrays set aside in safetensors. Reading one runs no code."""

import json
from typing import Annotated, Any

import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from afed_lightning.errors import TrainingError
from afed_lightning.federation.arguments import Marker, Scope, strict_model

_ARRAY = "\0array"
_LENGTH_BYTES = 8
#: Parsed JSON takes many times its size in memory, so it has a limit of its own.
MAX_JSON_BYTES = 64 * 2**20


class BadMessage(TrainingError):
    """What arrived is not a message, or not the one expected. The error never quotes it."""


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
    length = int.from_bytes(content[:_LENGTH_BYTES])
    if length > MAX_JSON_BYTES:
        raise BadMessage(f"A message has more than {MAX_JSON_BYTES >> 20} MB of JSON.")
    end = _LENGTH_BYTES + length
    try:
        arrays = safetensors.load(content[end:])
        # Each array can be claimed once, so a message cannot stand for more than its size.
        return json.loads(
            content[_LENGTH_BYTES:end],
            object_hook=lambda entry: arrays.pop(entry[_ARRAY]) if _ARRAY in entry else entry,
        )
    except (SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadMessage("A message is not JSON with safetensors.") from error


def checked(message: Any, **types: Any) -> dict[str, Any]:
    """The message, if it has an entry of each of these types. Raises `BadMessage`."""
    for name, kind in types.items():
        try:
            strict_model(((name, kind, ...),)).model_validate({name: message[name]}, context=Scope(dict, bool))
        except (ValueError, KeyError, TypeError, IndexError):
            raise BadMessage(f"A message has no {name!r} of the right form.") from None
    return message


class _Vector(Marker):
    def __init__(self, dtype: type) -> None:
        self.dtype = dtype

    def validate(self, value: Any, scope: Scope) -> None:
        if not (isinstance(value, np.ndarray) and value.dtype == self.dtype and value.ndim == 1):
            raise ValueError(f"it must be a vector of {self.dtype.__name__}")


Bytes = Annotated[np.ndarray, _Vector(np.uint8)]
Masked = Annotated[np.ndarray, _Vector(np.uint64)]
