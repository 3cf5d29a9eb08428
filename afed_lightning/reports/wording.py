"""How settings and metrics are put into words, the same in the terminal, the report and file names."""

import math
import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

GAPS = {"dp": "demographic parity gap", "eo": "equal opportunity gap", "eodds": "equalized odds gap"}
MISSING = "–"

#: The metrics of an evaluation in the order in which pages list them, each with its heading and its meaning.
METRICS = {
    "accuracy": ("Accuracy", "The share of decisions that are right"),
    "balanced_accuracy": ("Balanced accuracy", "Its mean over the label's values"),
    "precision": ("Precision", "The share of selected rows that have the label"),
    "recall": ("Recall", "The share of rows with the label that are selected"),
    "auc": ("AUC", "The chance that a positive row outscores a negative one"),
    "selection_rate": ("Selected", "The share of rows that get the positive decision"),
    "base_rate": ("Have the label", "The share of rows that are positive"),
    "dp_gap": ("Demographic parity gap", "The highest group's selection rate less the lowest's"),
    "conditional_gap": ("Conditional gap", "The same gap among rows of the same stratum"),
    "dp_ratio": ("Ratio of selection rates", "The lowest over the highest; the four-fifths rule asks for 0.8"),
    "eo_gap": ("Equal opportunity gap", "The gap in recall, which is the true positive rate"),
    "eodds_gap": ("Equalized odds gap", "The larger of the gaps in recall and in false positive rate"),
    "worst_site_accuracy": ("Worst-site accuracy", "The accuracy at the site where it is lowest"),
    "site_accuracy_spread": ("Site accuracy spread", "The highest site's accuracy less the lowest's"),
}
_HEADINGS = {name: heading for name, (heading, _) in METRICS.items()} | {
    "true_positive_rate": "Recall",
    "false_positive_rate": "False positive rate",
    "mean_score": "Mean score",
    "calibration_error": "Calibration error",
}
#: The folders of an absolute path, in a sentence.
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?:/|[A-Za-z]:\\)(?:[^\s/\\]+(?: [^\s/\\]+)?[/\\])+""")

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


def heading(metric: str) -> str:
    """A user's metric keeps the name that they gave it."""
    return _HEADINGS.get(metric, metric)


def in_sentence(metric: str) -> str:
    """`worst-site accuracy`, `AUC`."""
    words = heading(metric)
    return words.lower() if metric in _HEADINGS and not words.isupper() else words


def is_share(metric: str) -> bool:
    """Whether it is shown as a percentage."""
    return metric in _HEADINGS and metric.endswith(("accuracy", "rate", "precision", "recall", "spread", "score"))


def number(value: float | None, metric: str) -> str:
    return percent(value) if is_share(metric) else decimal(value)


def difference(value: float | None, metric: str) -> str:
    """`+1.5` for a share, in percentage points, and otherwise `+0.015`."""
    if value is None:
        return MISSING
    return f"{100 * value:+z.1f}" if is_share(metric) else f"{value:+z.3f}"


def shared_path(path: str | Path) -> str:
    """A folder as a page names it, which is never by an absolute path: from here, or else by its name."""
    path = Path(path)
    if not path.is_absolute() or path.is_relative_to(Path.cwd()):
        return str(path.absolute().relative_to(Path.cwd()))
    in_sweep = (path.parent.parent / "sweep.json").exists()
    return str(Path(*path.parts[-3:])) if in_sweep else path.name


def without_folders(sentence: str) -> str:
    """The sentence with each absolute path cut down to its last part."""
    return _FOLDERS.sub("", sentence)


def with_article(gap: str) -> str:
    return f"an {gap}" if gap.startswith(("e", "A")) else f"a {gap}"


def percent(share: float | None) -> str:
    return f"{share:.1%}" if defined(share) else MISSING


def decimal(gap: float | None) -> str:
    return f"{gap:.3f}" if defined(gap) else MISSING


def points(value: float) -> str:
    """A scorecard's points."""
    return f"{value:+z.2f}"


def cost(metric: str, value: float, other: float) -> str:
    """`1.5 points less accurate than`, for `accuracy` or `precision`."""
    quality = {"accuracy": "accurate", "precision": "precise"}[metric]
    # From the numbers as they are shown, so that a sentence adds up.
    lost = round(100 * other, 1) - round(100 * value, 1)
    if abs(lost) < 0.05:
        return f"as {quality} as"
    return f"{abs(lost):.1f} points {'less' if lost > 0 else 'more'} {quality} than"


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
