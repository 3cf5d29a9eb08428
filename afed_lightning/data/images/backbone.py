"""A pretrained backbone's files: finding them by name or folder, knowing them again, and keeping them with a run."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from afed_lightning.config import Config
from afed_lightning.errors import InputError

if TYPE_CHECKING:
    from afed_lightning.data.images.pretrained import Pretrained

_CONFIG, _WEIGHTS, _SHARDS = "config.json", "model.safetensors", "model.safetensors.index.json"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
#: By digest, the last run's copy that this process made. A sweep's further runs link to it.
_copies: dict[str, Path] = {}


@dataclass(frozen=True)
class Backbone:
    """A Hugging Face model on this disk."""

    name: str
    folder: Path
    files: tuple[str, ...]
    #: Of its files.
    checksum: str
    #: Whether it runs as in format 2, which pooled channels-last maps wrongly and ignored some processors' steps.
    format_2: bool = False

    @property
    def digest(self) -> str:
        """It differs between two backbones that may give different features."""
        return self.checksum if self.format_2 else hashlib.sha256(f"{self.checksum} format 3".encode()).hexdigest()

    @classmethod
    def find(cls, name: str | Path | None, digest: str | None = None) -> "Backbone":
        """In a folder, or else in the hub's cache, or else on the hub. With a `digest`, it must be that very model."""
        if name is None:
            raise InputError("The model has a backbone, and none was named. Set model.backbone.")
        if not find_spec("transformers"):
            raise InputError("model.backbone needs an extra: pip install 'afed-lightning[backbone]'")
        from afed_lightning.data.images.pretrained import architecture

        name = str(name)
        if not (config := _fetch(name, _CONFIG)):
            raise InputError(f"The backbone {name} has no {_CONFIG}. Give a folder that `save_pretrained` wrote.")
        # Before its weights are fetched, which may take gigabytes.
        architecture(name, config.parent)
        # A timm model has its normalisation in its config.
        processors = () if "pretrained_cfg" in read_json(config) else _PROCESSORS
        processor = next(([file] for file in processors if _fetch(name, file)), [])
        files = (_CONFIG, *processor, *_weights(name))
        checksum = _digest(config.parent, files)
        backbone = cls(name, config.parent, files, checksum, digest == checksum)
        if digest is not None and digest != backbone.digest:
            raise InputError(f"The backbone {name} is not the one that this model uses: its files differ.")
        return backbone

    @classmethod
    def of(cls, config: Config) -> "Backbone":
        """The run's `model.backbone`."""
        return replace(cls.find(config.model.backbone), format_2=bool(config.data.as_format))

    @property
    def network(self) -> "Pretrained":
        """It is loaded once and shared, so copy it before training it."""
        return _loaded(self)

    def keep_in(self, folder: Path) -> None:
        """Give a run a copy of its own, so that it predicts without the hub or the user's folder."""
        if self._is_in(folder):
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        earlier = _copies.get(self.digest)
        for file in self.files:
            if earlier and self._is_in(earlier):
                with suppress(OSError):
                    (folder / file).hardlink_to(earlier / file)
            if not (folder / file).exists():
                shutil.copyfile(self.folder / file, folder / file)
        _copies[self.digest] = folder.absolute()

    def _is_in(self, folder: Path) -> bool:
        return all((folder / file).is_file() for file in self.files) and _digest(folder, self.files) == self.checksum


def _fetch(name: str, file: str) -> Path | None:
    """None if the model has no such file."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder / file if (folder / file).is_file() else None
    if folder.is_file() or folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise InputError(f"There is no folder {name} with a backbone. Give one, or a name like facebook/dinov2-small.")
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        if (cached := try_to_load_from_cache(name, file)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        # All files come from one revision, though the hub may have a newer one by now.
        config = try_to_load_from_cache(name, _CONFIG)
        return Path(hf_hub_download(name, file, revision=Path(config).parent.name if isinstance(config, str) else None))
    except errors.GatedRepoError:
        cause = "it is gated, so accept its terms there and set HF_TOKEN"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "it has no such model, or keeps it private"
    # The hub's client passes on the errors of whichever HTTP library it uses.
    except Exception as error:
        # A mirror's plain 404 arrives as the cause of another error.
        responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
        absent = any(getattr(response, "status_code", None) == 404 for response in responses)
        if absent and file != _CONFIG:
            return None
        cause = "it has no such model" if absent else "it cannot be reached, or does not serve this model"
    raise InputError(
        f"The backbone {name!r} is no folder, and cannot be fetched from the Hugging Face hub: {cause}. Check the "
        "name, or download the model elsewhere and give its folder as model.backbone."
    )


def _weights(name: str) -> list[str]:
    if _fetch(name, _WEIGHTS):
        return [_WEIGHTS]
    if index := _fetch(name, _SHARDS):
        shards = sorted({Path(str(shard)).name for shard in read_json(index).get("weight_map", {}).values()})
        if shards and all(shard.endswith(".safetensors") and _fetch(name, shard) for shard in shards):
            return [_SHARDS, *shards]
    raise InputError(
        f"The backbone {name} has no weights in {_WEIGHTS}. Other formats can run code, so they are not read. "
        "If you trust it, load it yourself and call `save_pretrained`, or "
        "timm's `save_for_hf` with safe_serialization."
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def _digest(folder: Path, files: tuple[str, ...]) -> str:
    state = tuple(
        (status.st_size, status.st_mtime_ns, status.st_ino) for status in ((folder / file).stat() for file in files)
    )
    return _digest_of(os.path.realpath(folder), files, state)


@lru_cache(16)
def _digest_of(folder: str, files: tuple[str, ...], state: object) -> str:
    """`state` changes when the files do, so that they are read again only then."""
    whole = hashlib.sha256()
    for name in files:
        with Path(folder, name).open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


@lru_cache(1)
def _loaded(backbone: Backbone) -> "Pretrained":
    from afed_lightning.data.images.pretrained import Pretrained

    settings = [read_json(backbone.folder / file) for file in (*_PROCESSORS, _CONFIG) if file in backbone.files]
    return Pretrained(backbone.name, backbone.folder, settings, backbone.format_2)
