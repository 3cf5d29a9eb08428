"""What every group of settings shares: declared help, declared bounds, and a memory of what was given."""

import math
import operator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self, TypeVar

from afed_lightning.errors import InputError

T = TypeVar("T")

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}


def setting(default: T, help: str, **bounds: float) -> T:
    """Declare a config key. Bounds are named `at_least`, `above`, `at_most` and `below`."""
    metadata = {"help": help, "bounds": bounds}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return field(default=default, metadata=metadata)


@dataclass(kw_only=True)
class Section:
    """A group of keys under one prefix, such as `train`."""

    prefix: ClassVar[str] = ""

    def __new__(cls, **given: Any) -> Self:
        # A method's defaults apply to what was left out, so "left out" must differ from "equal to the default".
        section = super().__new__(cls)
        section.__dict__["_given"] = frozenset(given)
        return section

    def __post_init__(self) -> None:
        for key in fields(self):
            value = getattr(self, key.name)
            for number in value if isinstance(value, list) else [value]:
                if isinstance(number, int | float):
                    self._check(key.name, number, key.metadata.get("bounds", {}))

    def _check(self, name: str, number: float, bounds: dict[str, float]) -> None:
        finite = isinstance(number, int) or math.isfinite(number)
        if finite and all(_BOUNDS[word](number, limit) for word, limit in bounds.items()):
            return
        wanted = " and ".join(f"{word.replace('_', ' ')} {limit:,}" for word, limit in bounds.items())
        raise InputError(f"{self.prefix}{name} must be {wanted or 'finite'}, not {number}.")

    def chosen(self) -> dict[str, Any]:
        """The values that were passed in or have been changed since, by dotted key."""
        values: dict[str, Any] = {}
        for key in fields(self):
            value = getattr(self, key.name)
            default = key.default_factory() if callable(key.default_factory) else key.default
            if isinstance(value, Section):
                values |= value.chosen()
            elif key.name in self.__dict__["_given"] or value != default:
                values[self.prefix + key.name] = value
        return values
