"""The version of stored files, and all that turns an older format into today's as it is read.

Read docs/formats.md before raising the version. A new setting whose default changes a result needs an entry here, so
that a stored run still repeats and resumes as it ran.
"""

from pathlib import Path
from typing import Any

from afed_lightning.errors import InputError

FORMAT = 3

#: A format 1 `config.yaml` has no version, and is known by listing every key. Nobody else writes all of these.
_ONLY_IN_FULL_LISTS = {
    "data.day_first",
    "partition.units",
    "train.checkpoint_seconds",
    "fabric.timeout",
    "latents.rows",
}


def check_format(content: Any, path: Path) -> dict[str, Any]:
    """The content of a stored JSON file, unless it has no version or a later one."""
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by AFed: it has no format version.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this AFed reads up to {FORMAT}. Upgrade AFed.")
    return content


def upgraded_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored config's dotted keys as today's, so that it repeats its run. Any other keys come back as they are."""
    unversioned = 1 if stored.keys() >= _ONLY_IN_FULL_LISTS and "data.quantiles" not in stored else FORMAT
    version = str(stored.get("format", unversioned))
    if version not in map(str, range(1, FORMAT + 1)):
        raise InputError(f"The config has format {version}, and this AFed reads up to {FORMAT}. Upgrade AFed.")
    keys = {key: value for key, value in stored.items() if key != "format"}
    for upgrade in (_keys_of_format_1, _keys_of_format_2)[int(version) - 1 :]:
        keys = upgrade(keys)
    return keys


def _keys_of_format_1(keys: dict[str, Any]) -> dict[str, Any]:
    """Bins came from a sketch. `budget` had one model, held every group to the limit, and gave way to a ratio."""
    if keys.get("method.name") == "budget":
        ratio_alone = {} if keys.get("method.ratio") is None else {"method.budget": None}
        # Its earliest runs had no lasso, and do not list the key.
        keys = (
            {"method.folds": 1, "method.min_rows": 1, "method.slack": 0.0, "train.sparsity": 0.0} | keys | ratio_alone
        )
    return {"data.quantiles": "sketch"} | keys


def _keys_of_format_2(keys: dict[str, Any]) -> dict[str, Any]:
    """Units were split by their counts over all sites, and the search for multipliers tried one step at a time.

    AFed steered toward its budget from the first round, and at the plain threshold even under a share.
    """
    released: dict[str, Any] = {"data.as_format": 2} | ({"data.unit_split": "counts"} if keys.get("data.unit") else {})
    if keys.get("method.name") in ("budget", "local"):
        released["method.candidates"] = 1
    if keys.get("method.name") in ("afed_gan", "afed_g"):
        released |= {"method.ramp": 0.0, "method.steer_at_share": False}
    return released | keys


def upgraded_decision(stored: dict[str, Any], fairness: str) -> dict[str, Any]:
    """Format 1 stored a budget with no list of limits, and the gap that it was about only in the summary."""
    if stored.get("budget") is None or stored.get("limits"):
        return stored
    kind = stored.get("kind", "gap")
    figure = "dp_ratio" if kind == "ratio" else f"{fairness}_gap"
    limit = {"kind": kind, "figure": figure, "limit": stored["budget"], "attribute": None, "exempt": []}
    return stored | {"limits": [limit]}
