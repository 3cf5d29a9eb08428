"""How settings and figures are put into words, the same in the terminal, the report and file names."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

GAPS = {"dp": "demographic parity gap", "eo": "equal opportunity gap", "eodds": "equalised odds gap"}
MISSING = "–"

_KEY_WORDS = {
    "data.name": "data set",
    "data.path": "file",
    "data.sensitive": "sensitive attribute",
    "data.imbalance": "share of rows removed",
    "partition.alpha": "Dirichlet concentration α",
    "partition.by": "sites split by",
    "partition.clients": "number of sites",
    "partition.units": "people at a site",
    "method.lam": "λ",
    "method.mu": "μ",
    "method.beta": "β",
    "model.latent": "latent width",
    "model.head": "head width",
    "model.hidden": "hidden widths",
    "train.lr": "learning rate",
    "train.participation": "share of sites in a round",
    "train.dropout": "chance that a site drops out",
    "server.lr": "server learning rate",
    "server.optimizer": "server optimizer",
    "privacy.epsilon": "privacy ε",
}


def plain(value: Any) -> str:
    """A setting's value as it would be typed. Of an absolute path only the name is kept."""
    if isinstance(value, list):
        return " + ".join(map(plain, value)) or "none"
    if isinstance(value, bool) or value is None:
        return "null" if value is None else str(value).lower()
    if isinstance(value, float):
        return f"{value:.10g}"
    return PurePath(value).name if isinstance(value, str) and PurePath(value).is_absolute() else str(value)


def describe(keys: Mapping[str, Any]) -> str:
    """`lam 0.5, partition.alpha 0.1`."""
    return ", ".join(f"{key.removeprefix('method.')} {plain(value)}" for key, value in keys.items())


def key_in_words(key: str) -> str:
    """For readers who have not seen the config."""
    return _KEY_WORDS.get(key) or key.rpartition(".")[2].replace("_", " ")


def in_words(keys: Mapping[str, Any]) -> str:
    """`λ 0.5, Dirichlet concentration α 0.1`."""
    return ", ".join(f"{key_in_words(key)} {plain(value)}" for key, value in keys.items())


def with_article(gap: str) -> str:
    return f"an {gap}" if gap.startswith("e") else f"a {gap}"


def percent(share: float | None) -> str:
    return f"{share:.1%}" if defined(share) else MISSING


def decimal(gap: float | None) -> str:
    return f"{gap:.3f}" if defined(gap) else MISSING


def accuracy_against(accuracy: float, other: float) -> str:
    """`1.5 points less accurate than`. From the figures as they are shown, so that a sentence adds up."""
    points = round(100 * other, 1) - round(100 * accuracy, 1)
    if abs(points) < 0.05:
        return "as accurate as"
    return f"{abs(points):.1f} points {'less' if points > 0 else 'more'} accurate than"


def whole(count: float | None) -> str:
    return f"{count:,.0f}" if defined(count) else MISSING


def counted(count: float | None, noun: str) -> str:
    return f"{whole(count)} {noun}{'' if count == 1 else 's'}"


def defined(number: float | None) -> bool:
    return number is not None and not math.isnan(number)


def slug(text: str) -> str:
    """Text made safe as one part of a file name on any system."""
    words = "".join(letter if letter.isalnum() or letter in "._" else " " for letter in text.lower()).split()
    return "-".join(filter(None, (word.strip(".") for word in words))).encode()[:120].decode(errors="ignore")
