"""Parsers for the commands, and the config keys as flags."""

import json
import re
import sys
import traceback
from argparse import SUPPRESS, Action, RawDescriptionHelpFormatter
from collections.abc import Mapping, Sequence
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, DefaultHelpFormatter, Namespace

from afed_lightning.cli import COMMANDS, plugins_in
from afed_lightning.config import MethodConfig
from afed_lightning.config.keys import Key, keys_of
from afed_lightning.config.layers import Layer
from afed_lightning.errors import InputError, nearest
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import all_keys


class Parser(ArgumentParser):
    """A command's parser, whose complaints are `InputError`s."""

    def __init__(self, command: str, examples: Sequence[str] = (), common: Sequence[str] = ()) -> None:
        """`--help` opens with the `examples`, and then with the config keys in `common`."""
        prog, about = f"afed {command}", COMMANDS[command]
        if examples:
            about += "\n\nexamples:" + "".join(f"\n  {prog} {example}" for example in examples)
        self._common = common
        super().__init__(prog=prog, description=about, allow_abbrev=False, formatter_class=_PlainHelp)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if match := re.match(r'Parser key "(.+)":\s+Expected a <class .(int|float).>\. Got value: (.*)', message):
            message = f"--{match[1]} must be a {'whole ' * (match[2] == 'int')}number, not {match[3]!r}"
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse(self, argv: list[str], keys: Mapping[str, Key]) -> tuple[Namespace, list[str], Layer]:
        """Add `--config` and a flag for each of these config keys, and parse.

        Returns the options, the config files in order, and the keys given as flags, still as text.
        """
        about = "A YAML file, or a shipped one such as `adult`. Flags win."
        self.add_argument("--config", action="append", metavar="FILE", help=about)
        groups: dict[str, Any] = {"": self}
        for name in dict.fromkeys([*self._common, *keys]):
            key, section = keys[name], name.rpartition(".")[0]
            if self._common:
                section = "" if name in self._common else section or "run"
            if section not in groups:
                groups[section] = self.add_argument_group(section)
            many = {"nargs": "+", "action": "extend"} if key.takes_list else {}
            groups[section].add_argument(f"--{name}", default=SUPPRESS, metavar="X", help=_help(key), **many)

        known = [flag for action in self._actions for flag in action.option_strings]
        for flag in _flags(argv):
            if flag not in known:
                in_a_section = [option for option in known if option.endswith(f".{flag[2:]}")]
                in_a_section += [option for option in known if option == f"{flag}.name"]
                raise InputError(f"There is no option {flag}.{nearest([*in_a_section, flag][0], known)}")

        options = self.parse_args(argv)
        return options, options.get("config") or [], {name: lone(options[name]) for name in keys if name in options}


class _PlainHelp(DefaultHelpFormatter, RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=32)

    def _get_help_string(self, action: Action) -> str:
        """jsonargparse would add `(default: null)` to most options."""
        return action.help or ""


def parse_with_config(parser: Parser, argv: list[str]) -> tuple[Namespace, list[str], Layer]:
    """`Parser.parse` with every key of a run."""
    parser.usage = f"{parser.prog} [--config FILE]... [--key value]..."
    import_plugins(parser, argv)
    return parser.parse(argv, all_keys(MethodConfig) | _method_keys(argv))


def import_plugins(parser: Parser, argv: list[str]) -> None:
    """Add `--plugin`, and import its files now, since their methods bring config keys of their own."""
    about = "A Python file to import first, which registers your own methods."
    parser.add_argument("--plugin", action="append", metavar="FILE.py", help=about)
    for name in plugins_in(argv):
        path = Path(name).expanduser().absolute()
        if path.suffix != ".py" or not path.is_file():
            raise InputError(f"--plugin takes a Python file, and there is none at {name}.")
        # By its name on the path, a spawned process can import it too.
        sys.path.append(str(path.parent))
        invalidate_caches()
        spec = None if "." in path.stem else find_spec(path.stem)
        if not (spec and spec.origin and Path(spec.origin).resolve() == path.resolve()):
            raise InputError(
                f"{name} cannot be imported as {path.stem!r}, which is taken or has a dot. Rename the file."
            )
        try:
            import_module(path.stem)
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
            place = f"{name}, line {frames[-1].lineno}" if frames else name
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error


def lone(words: Any) -> Any:
    """A flag's only word is given as it is, since it may itself be a list, such as `a,b`, or a comparison."""
    return words[0] if isinstance(words, list) and len(words) == 1 else words


def _flags(argv: list[str]) -> list[str]:
    return [word.partition("=")[0] for word in argv if word.startswith("--")]


def _method_keys(argv: list[str]) -> dict[str, Key]:
    """The settings of all methods, since the method may be named in a file that is read later."""
    methods = registry.loaded()
    keys = {name: key for settings in methods.values() for name, key in keys_of(settings).items()}
    for name, key in keys.items():
        owners = ", ".join(method for method, settings in methods.items() if name in keys_of(settings))
        if name != "method.fairness":
            keys[name] = Key(name, key.hint, key.default, f"{key.help} For: {owners}.")
    # A plug-in's settings are not known until it is imported; `resolve` checks them.
    others = [flag[2:] for flag in _flags(argv) if flag.startswith("--method.") and flag[2:] not in keys]
    return keys | {name: Key(name, str, None, "") for name in others}


def _help(key: Key) -> str:
    default = "" if key.default in (None, [], {}) else f"; default {json.dumps(key.default).strip(chr(34))}"
    return f"{key.help} ({key.wanted}{default})".replace("%", "%%")
