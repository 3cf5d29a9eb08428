"""A layer is one source of settings (a file, the flags, a dict), flattened to dotted keys."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import yaml

from afed_lightning.config.run import Config
from afed_lightning.config.section import Section
from afed_lightning.errors import InputError, nearest
from afed_lightning.formats import FORMAT

Layer = dict[str, Any]
Source = Config | Mapping[str, Any] | str | os.PathLike[str]

SECTIONS = tuple(key.name for key in fields(Config) if callable(key.default_factory))
_LARGEST_FILE = 2**20


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text until their key's type is known, so `no`, `007` and `1e-3` mean what they say."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        names = [key.value for key, _ in node.value]
        if len(mapping) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise yaml.MarkedYAMLError(problem=f"{twice!r} is given twice", problem_mark=node.start_mark)
        return mapping


for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def parse_yaml(text: str | bytes, where: str) -> Any:
    """Lists, dicts, None and text. No tag runs code."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{where} is not YAML text. Save it as UTF-8.") from None


def shipped_configs() -> Path:
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def find_config(name: str | os.PathLike[str]) -> Path:
    """The file at this path, or the shipped config of this name: `adult`, `paper/adult`, `configs/adult.yaml`."""
    if Path(name).is_file():
        return Path(name)
    root = shipped_configs()
    shipped = {path.relative_to(root).with_suffix("").as_posix(): path for path in root.rglob("*.yaml")}
    short = Path(name).as_posix()
    if short.startswith("configs/"):
        short = short.removeprefix("configs/").removesuffix(".yaml")
    if short not in shipped:
        raise InputError(f"There is no config file {os.fspath(name)!r}.{nearest(short, shipped)}")
    return shipped[short]


def read_yaml(name: str | os.PathLike[str]) -> dict[str, Any]:
    path = find_config(name)
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is larger than a config may be (1 MiB). Is it the data? That goes in --data.path.")
    content = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold lines of `key: value`.")
    return content or {}


def to_layer(source: Source) -> Layer:
    if isinstance(source, Config):
        return source.chosen()
    layer: Layer = {}
    for key, value in (source if isinstance(source, Mapping) else read_yaml(source)).items():
        if isinstance(value, Section):
            layer |= value.chosen()
        elif key not in SECTIONS:
            layer[str(key)] = value
        elif isinstance(value, Mapping | None):
            layer |= {f"{key}.{name}": inner for name, inner in (value or {}).items()}
        else:
            example = f", such as {key}.name" if key in ("data", "method") else ""
            raise InputError(f"{key} is a group of keys{example}, and cannot be {value!r}.")
    return layer


def to_dict(config: Config) -> dict[str, Any]:
    """What decides a run, nested as in a config file: everything but the folders `out` and `resume`."""
    return {key: value for key, value in asdict(config).items() if key not in ("out", "resume")}


def to_yaml(config: Config) -> str:
    return yaml.safe_dump({"format": FORMAT} | to_dict(config), sort_keys=False, allow_unicode=True)
