"""Which config keys the coordinator sets, and which are a site's own. A site trusts no other part of a config."""

from typing import Any

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_dict, to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.resolve import resolve
from afed_lightning.sites.job import Refusal

_DATA = (
    *("name", "label", "positive", "sensitive", "separate", "groups", "cuts", "site", "drop", "categorical"),
    *("continuous", "validation", "test", "unit", "time", "sensitive_as_feature", "numeric", "bins", "min_count"),
    *("imbalance", "size", "columns", "sheet", "decimal", "day_first", "image"),
)
#: No path, no address, and nothing that names code to load.
_JOB_KEYS = {
    *(f"data.{key}" for key in _DATA),
    *(
        "seed",
        "model.latent",
        "model.hidden",
        "model.head",
        "model.channels",
        "model.network",
        "model.projection",
        "fabric.precision",
    ),
    # The one exception: a site that agrees loads these weights, but never code, from the hub or from that folder.
    *("model.backbone", "model.freeze"),
}
_JOB_SECTIONS = ("method.", "train.", "server.", "decision.", "privacy.")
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


def changed_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a job's config keys that are not at their method's defaults."""
    method = {key: value for key, value in settings.items() if key in ("method.name", "data.name")}
    defaults = job_settings(resolve(method))
    return {key: value for key, value in settings.items() if key in defaults and value != defaults[key]}


def check_coordinator(config: Config) -> None:
    """Refuse the keys that have no meaning when the rows are at real sites."""
    keys = to_layer(to_dict(config))
    for key, (allowed, reason) in _NOT_WITH_REAL_SITES.items():
        if keys[key] != allowed:
            raise InputError(f"{key} cannot be set with serve.keys: {reason}.")


def site_config(settings: dict[str, Any], own: Layer) -> Config:
    """The config of a job at this site, whose `own` keys are already checked."""
    if foreign := sorted(key for key in settings if not is_job_key(key)):
        raise Refusal(f"The job sets {foreign[0][:80]}, which is not the coordinator's to set.")
    try:
        offered = resolve(settings)
    except InputError as error:
        raise Refusal(f"The job cannot run at this site: {error}") from None
    # A site says where its copy of the job's backbone is, and cannot give the job one.
    own = own if offered.model.backbone else own | {"model.backbone": None}
    return resolve(settings, own, {"data.drop": list(dict.fromkeys([*offered.data.drop, *own.get("data.drop", [])]))})
