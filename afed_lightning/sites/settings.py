"""Which config keys the coordinator sets, and which are a site's own. A site trusts no other part of a config."""

from collections.abc import Mapping
from typing import Any

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_dict, to_layer
from afed_lightning.errors import InputError
from afed_lightning.federation.wire import checked
from afed_lightning.runs.resolve import resolve
from afed_lightning.sites.job import Refusal

_DATA = (
    *("name", "label", "positive", "sensitive", "separate", "groups", "cuts", "site", "drop", "categorical"),
    *("continuous", "validation", "test", "unit", "time", "sensitive_as_feature", "numeric", "bins", "min_count"),
    *("imbalance", "size", "columns", "sheet", "decimal", "day_first", "image", "ordered", "weight", "control"),
    *("unit_split", "as_format", "fold"),
)
#: No path, no address, and nothing that names code to load.
_JOB_KEYS = {
    *(f"data.{key}" for key in _DATA),
    "seed",
    "fabric.precision",
}
#: `model.backbone` is the one exception: a site that agrees loads those weights, but never code, by name or path.
_JOB_SECTIONS = ("model.", "method.", "train.", "server.", "decision.", "privacy.")
_ALWAYS_SHOWN = ("data.min_count", "method.fairness", "method.budget", "method.ratio")
_HOW_IT_RUNS = ("train.threads", "train.stack", "train.checkpoint_seconds")

#: Where the job also has one of these, the site's value wins, except that `data.drop` adds to the job's.
SITE_KEYS = (
    *("data.path", "data.test_path", "data.drop", "data.columns", "data.sheet", "data.decimal", "data.day_first"),
    *("data.image", "data.cache", "fabric.accelerator", "train.threads", "model.backbone"),
)

_ROWS = "each site names its own rows, in `afed join`"
_ALONE = "the coordinator trains nothing, and is one process"
_NOT_WITH_REAL_SITES: dict[str, tuple[Any, str]] = {
    "data.path": (None, _ROWS),
    "data.test_path": (None, _ROWS),
    "data.quantiles": ("grid", "a sketch shows a site's own values"),
    "latents.plot": (None, "the plot shows single rows"),
    "fabric.devices": (1, _ALONE),
    "fabric.num_nodes": (1, _ALONE),
}


def is_job_key(key: str) -> bool:
    return key in _JOB_KEYS or (key.startswith(_JOB_SECTIONS) and key not in _HOW_IT_RUNS)


def job_settings(config: Config) -> dict[str, Any]:
    return {key: value for key, value in to_layer(to_dict(config)).items() if is_job_key(key)}


def shown_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a job's config keys that a consent shows: its limits, and all that are not at the method's defaults."""
    method = {key: value for key, value in settings.items() if key in ("method.name", "data.name")}
    defaults = job_settings(resolve(method))
    return {
        key: value
        for key, value in settings.items()
        if key in defaults and (value != defaults[key] or (key in _ALWAYS_SHOWN and value is not None))
    }


def check_coordinator(config: Config) -> None:
    """Refuse the keys that have no meaning when the rows are at real sites."""
    keys = to_layer(to_dict(config))
    for key, (allowed, reason) in _NOT_WITH_REAL_SITES.items():
        if keys[key] != allowed:
            raise InputError(f"{key} cannot be set with serve.keys: {reason}.")
    if config.data.unit and config.data.unit_split == "counts" and not config.resume:
        raise InputError(
            "data.unit_split counts would have the sites send hashes of their ids. Set it to hash for a new job."
        )


def site_config(settings: dict[str, Any], site_keys: Layer, extras: Mapping[str, Any]) -> Config:
    """The config of a job at this site. Raises `Refusal`.

    Args:
        settings: The job's.
        site_keys: The site's own keys, which are already checked.
        extras: The types of those settings that this kind of job has beside config keys.
    """
    checked(dict.fromkeys(extras) | settings, **extras)
    settings = {key: value for key, value in settings.items() if key not in extras}
    if foreign := sorted(key for key in settings if not is_job_key(key)):
        raise Refusal(f"The job sets {foreign[0][:80]}, which is not the coordinator's to set.")
    # A site says where its copy of the job's backbone is, and cannot give the job one.
    site_keys = site_keys if settings.get("model.backbone") else site_keys | {"model.backbone": None}
    dropped = checked({"data.drop": []} | settings, **{"data.drop": list[str]})["data.drop"]
    try:
        return resolve(settings, site_keys, {"data.drop": list(dict.fromkeys([*dropped, *site_keys["data.drop"]]))})
    except InputError:
        # What is wrong with the job alone quotes nothing of the site's, so the coordinator may be told.
        try:
            resolve(settings)
        except InputError as error:
            raise Refusal(f"The job cannot run at this site: {error}") from None
        raise
