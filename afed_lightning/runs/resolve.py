"""From layers to one checked `Config`: general defaults, the method's defaults, then each source in turn."""

from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

from afed_lightning.config.data import DataConfig, Kind
from afed_lightning.config.keys import Key, keys_of
from afed_lightning.config.layers import SECTIONS, Layer, Source, to_layer
from afed_lightning.config.method import MethodConfig
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.config.run import Config, FabricConfig, ModelConfig
from afed_lightning.config.scorecard import check_keys
from afed_lightning.config.section import Section
from afed_lightning.errors import InputError, nearest
from afed_lightning.formats import upgraded_keys
from afed_lightning.methods import registry
from afed_lightning.privacy import coverage

_RIVALS = {"train.local_steps": "train.local_epochs", "train.local_epochs": "train.local_steps"}


def resolve(*sources: Source) -> Config:
    """Merge config files, shipped names, dicts and `Config`s, weakest first."""
    layers = [upgraded_keys(to_layer(source)) for source in sources]
    given = {key: value for layer in layers for key, value in layer.items()}
    name = _strongest(layers, MethodConfig, "method.name") if "method.name" in given else registry.implied(given)
    settings = registry.settings_of(name)
    kind, for_backbone = _kind(layers)
    keys = all_keys(settings)

    if given.get("fabric.devices") == "auto":
        layers = [{key: value for key, value in layer.items() if key != "fabric.devices"} for layer in layers]
        layers.append({"fabric.devices": _devices(_strongest(layers, FabricConfig, "fabric.accelerator"))})

    values: Layer = {}
    tuned, private = settings.tuned(kind, given), _strongest(layers, PrivacyConfig, "privacy.epsilon") is not None
    for layer in [coverage.defaults(name, tuned) if private else tuned, for_backbone, *layers]:
        values |= _typed(layer, keys, name)
    values["method.name"] = name
    for key in ("data.path", "data.test_path", "serve.keys"):
        if values.get(key):
            values[key] = str(Path(values[key]).expanduser().absolute())
    if values.get("model.backbone") and (folder := Path(values["model.backbone"]).expanduser()).is_dir():
        values["model.backbone"] = str(folder.absolute())

    def build(section: type[Section], **inner: Section) -> Any:
        fields = {key.removeprefix(section.prefix): values.get(key, keys[key].default) for key in keys_of(section)}
        return section(**deepcopy(fields), **inner)

    config: Config = build(Config, **{name: build(section) for name, section in _sections(settings).items()})
    if config.train.local_steps is None and config.train.local_epochs is None:
        raise InputError("Set one of train.local_steps and train.local_epochs.")
    check_keys(config)
    if private:
        coverage.check(config)
    registry.check_fairness(config.method)
    config.method.check(config)
    return config


def _devices(accelerator: str) -> int:
    """What Lightning means by `auto`: every GPU, or else one process."""
    return 1 if accelerator == "cpu" else max(import_module("torch").cuda.device_count(), 1)


def _kind(layers: list[Layer]) -> tuple[Kind, Layer]:
    """Which of a method's defaults apply, and those that a backbone puts over them."""
    data = DataConfig(name=_strongest(layers, DataConfig, "data.name"))
    model = ModelConfig(**{key: _strongest(layers, ModelConfig, f"model.{key}") for key in ("backbone", "freeze")})
    if model.backbone and data.kind == "table":
        raise InputError(f"model.backbone is for images, and data.name is {data.name}. For your own, set it to images.")
    return Config(data=data, model=model).trains_on, model.defaults()


def all_keys(settings: type[MethodConfig]) -> dict[str, Key]:
    """Every key of a run under the method that has these settings."""
    sections: list[type[Section]] = [Config, *_sections(settings).values()]
    return {name: key for section in sections for name, key in keys_of(section).items()}


def _sections(settings: type[MethodConfig]) -> dict[str, type[Section]]:
    declared = get_type_hints(Config)
    return {name: declared[name] for name in SECTIONS} | {"method": settings}


def _strongest(layers: list[Layer], section: type[Section], name: str) -> Any:
    key = keys_of(section)[name]
    return next((key.convert(layer[name]) for layer in reversed(layers) if name in layer), key.default)


def _typed(layer: Layer, keys: dict[str, Key], method: str) -> Layer:
    typed = {}
    for name, value in layer.items():
        if name in keys:
            typed[name] = keys[name].convert(value)
        # A file that was written for another method may hold settings that this one lacks.
        elif not (name.startswith("method.") and layer.get("method.name", method) != method):
            raise InputError(_unknown(name, keys, method))
    given = [name for name in _RIVALS if typed.get(name) is not None]
    if len(given) == 2:
        raise InputError("train.local_steps and train.local_epochs are both set. Keep one.")
    return typed | {_RIVALS[name]: None for name in given}


def _unknown(name: str, keys: dict[str, Key], method: str) -> str:
    owners = [other for other, settings in registry.loaded().items() if name in keys_of(settings)]
    if owners:
        return f"{method} has no setting {name}; it belongs to {', '.join(owners)}."
    in_a_section = [key for key in keys if key.endswith(f".{name}")]
    return f"There is no key {name!r}.{nearest(in_a_section[0] if in_a_section else name, keys)}"
