"""The dotted keys of a config, and turning what was typed for one into a value of its type."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from jsonargparse import ArgumentError, ArgumentParser

from afed_lightning.config.layers import parse_yaml
from afed_lightning.config.section import Section
from afed_lightning.errors import InputError

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


@dataclass(frozen=True)
class Key:
    name: str
    hint: Any
    default: Any
    help: str

    @property
    def takes_list(self) -> bool:
        options = _options(self.hint)
        return str not in options and any(get_origin(option) is list for option in options)

    @property
    def wanted(self) -> str:
        return _describe(self.hint)

    def convert(self, value: Any) -> Any:
        """The typed value for what a flag, a file or Python gave."""
        try:
            return self._parser.parse_object({"value": self._shape(value, self.hint)}, defaults=False)["value"]
        except (ArgumentError, TypeError):
            raise InputError(f"{self.name} must be {self.wanted}, not {value!r}.") from None

    @cached_property
    def _parser(self) -> ArgumentParser:
        parser = ArgumentParser(exit_on_error=False)
        parser.add_argument("--value", type=self.hint)
        return parser

    def _shape(self, value: Any, hint: Any) -> Any:
        """Unfold the ways in which people write lists and maps: `a,b`, `[a, b]`, a lone `a`, `{a: b}`."""
        options = _options(hint)
        containers = {get_origin(option): get_args(option) for option in options}
        if value is None or (value == "null" and NoneType in options):
            if NoneType not in options and list not in containers:
                raise TypeError
            return None if NoneType in options else []
        if str in options and not isinstance(value, list | tuple | Mapping):
            return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if isinstance(value, str) and containers.keys() & {list, dict} and value.lstrip().startswith(("[", "{")):
            value = parse_yaml(value, self.name)
        if isinstance(value, Mapping):
            if dict not in containers:
                raise TypeError
            return {str(name): self._shape(inner, containers[dict][1]) for name, inner in value.items()}
        if list in containers:
            if isinstance(value, str):
                value = [part.strip() for part in value.split(",")]
            items = value if isinstance(value, list | tuple) else [value]
            return [self._shape(item, containers[list][0]) for item in items]
        if isinstance(value, list | tuple):
            raise TypeError
        return value


def keys_of(section: type[Section]) -> dict[str, Key]:
    """A section's own keys by dotted name, without those of the sections inside it."""
    return _keys_of(section)  # type: ignore[arg-type]  # mypy takes a dataclass's class to be unhashable


@cache
def _keys_of(section: type[Section]) -> dict[str, Key]:
    hints = get_type_hints(section)
    keys = {}
    for declared in fields(section):
        default = declared.default_factory() if callable(declared.default_factory) else declared.default
        if not isinstance(default, Section):
            name = section.prefix + declared.name
            keys[name] = Key(name, hints[declared.name], default, declared.metadata.get("help", ""))
    return keys


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _describe(hint: Any) -> str:
    if len(_options(hint)) > 1:
        return " or ".join(_describe(option) for option in _options(hint))
    if get_origin(hint) is Literal:
        return " | ".join(get_args(hint))
    if get_origin(hint) in (list, dict):
        container = "a list" if get_origin(hint) is list else "a map"
        return f"{container}, each item {_describe(get_args(hint)[-1])}"
    return _WORDS.get(hint, str(hint))
