"""What a sweep trains on apart from its keys, the rows and the user's code, and how it tells that either changed."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from afed_lightning.config import Config
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.data.dataset import SPLITS
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError
from afed_lightning.learners.base import UserCode
from afed_lightning.methods import registry
from afed_lightning.runs.identity import rows_identity

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@dataclass
class Inputs:
    """The objects that were passed to `sweep`."""

    #: Stands in for `data.path`.
    data: Any = None
    code: UserCode = field(default_factory=UserCode)
    callbacks: Sequence[Any] = ()
    #: Lightning's loggers, or a function that makes them for a run's folder.
    loggers: Any = ()
    _probed: dict[str, tuple[str, int, int]] = field(default_factory=dict)

    def probe(self, config: Config) -> tuple[str, int, int]:
        """A digest that changes when the inputs do, and how many groups and classes. Rows are read once."""
        exact = replace(config, seed=0, privacy=PrivacyConfig())
        if (rows := rows_identity(exact)) not in self._probed:
            dataset = load_dataset(exact, self.data)
            if not dataset.totals[SPLITS.index("test")].any():
                raise InputError("A sweep reports on test rows, and there are none. Set data.test above 0.")
            self._probed[rows] = dataset.digest, len(dataset.schema.groups), len(dataset.schema.classes)
        digest, groups, classes = self._probed[rows]
        # The digest is stored, and would tell whether a row is there. So a private run knows its rows by name.
        known_by = digest if config.privacy.epsilon is None else Path(config.data.path or "").name
        return known_by + self._objects_digest, groups, classes

    def code_digest(self, method: str) -> str:
        """Changes when the user edits their method, or the code of an object that they passed. Empty with neither."""
        code, modules = self.code, self._modules.values()
        layers = [type(layer) for module in modules for layer in module.modules()]
        roots = [*registry.registered({method}).values(), *layers, *filter(None, [code.client]), *code.metrics.values()]
        return _digest(repr(list(_Walk(roots).parts(roots))).encode()) if roots else ""

    @cached_property
    def _modules(self) -> dict[str, Any]:
        """The user's networks by what they are for."""
        extractor = self.code.extractor
        modules = dict(extractor) if isinstance(extractor, Mapping) else {"extractor": extractor}
        return {name: module for name, module in (modules | {"model": self.code.model}).items() if module is not None}

    @cached_property
    def _objects_digest(self) -> str:
        """Which objects there are, with each network's layers and weights, since training starts from them."""
        digest = "".join(f"+{name}" for name in self.code.given if name != "extractor")
        for name, module in self._modules.items():
            from safetensors.torch import save
            from torch import nn

            if not isinstance(module, nn.Module):
                raise InputError(f"{name} must be a torch.nn.Module, not a {type(module).__name__}.")
            weights = {
                key: tensor.cpu().contiguous().clone()
                for key, tensor in module.state_dict().items()
                if not nn.parameter.is_lazy(tensor)
            }
            layers = [f"{type(layer).__name__}({layer.extra_repr()})" for layer in module.modules()]
            # A lone extractor has no name here, as in the digests that format 2 stored.
            digest += ("+" if name == "extractor" else f"+{name}") + _digest(repr(layers).encode() + save(weights))
        return digest


class _Walk:
    """Describes the user's classes and functions by their bytecode, with the helpers and plain values that they use.

    Source text would miss an edited helper, would count an edited comment, and is not to be had in every shell.
    """

    def __init__(self, roots: list[Any]) -> None:
        self._seen: dict[int, Any] = {}
        #: A method may come from an installed package, whose code then counts as the user's.
        self._packages = {root.__module__.partition(".")[0] for root in roots}
        self._packages -= {"afed_lightning", "torch", "torchmetrics"}

    def parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, str | bytes | int | float | None):
            yield value
        elif isinstance(value, set | frozenset):
            yield sorted(repr(list(self.parts(item))) for item in value)
        # Whether two equal tuples are one object depends on how the module was compiled, so each is walked.
        elif isinstance(value, tuple) or id(value) not in self._seen:
            self._seen[id(value)] = value
            for inner in self._contents(value):
                yield from self.parts(inner)

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, tuple | list | dict):
            return [*value, *value.values()] if isinstance(value, dict) else list(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, staticmethod | classmethod | property | cached_property | partial):
            return [getattr(value, name, None) for name in ("__func__", "fget", "func", "args", "keywords")]
        if isinstance(value, FunctionType) and hasattr(value, "__wrapped__") and not self._is_users(value):
            return [value.__wrapped__]
        if isinstance(value, type | FunctionType) and not self._is_users(value):
            return [value.__qualname__]
        if isinstance(value, type):
            members = [(name, member) for name, member in vars(value).items() if _is_declared(name, member)]
            return [value.__bases__, *members]
        if isinstance(value, FunctionType):
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *self._used_by(value)]
        settings = getattr(value, "__dict__", {}) if not isinstance(value, ModuleType) else {}
        plain = [item for item in settings.items() if item[0][0] != "_" and isinstance(item[1], str | int | float)]
        return [type(value), *plain]

    def _used_by(self, function: FunctionType) -> Iterator[Any]:
        names = list(_names_in(function.__code__))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                used.append(cell.cell_contents)
        for value in used:
            yield value
            if isinstance(value, ModuleType) and self._in_users_module(value.__name__):
                yield from (vars(value)[name] for name in names if name in vars(value))

    def _is_users(self, value: type | FunctionType) -> bool:
        # A decorator's wrapper takes the `__module__` of what it wraps, but keeps the globals of its library.
        module = value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
        return self._in_users_module(module or "__main__")

    def _in_users_module(self, name: str) -> bool:
        package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
        shipped = package.startswith(("afed_lightning", "afed_callbacks")) or package in sys.stdlib_module_names
        return package in self._packages or not (shipped or file.startswith(_LIBRARIES))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_declared(name: str, member: Any) -> bool:
    """Of the attributes that Python adds to a class, such as `__module__`, none says what it does."""
    return not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
