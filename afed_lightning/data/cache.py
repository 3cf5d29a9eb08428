"""The folder for decoded pictures and downloads. Deleting it loses nothing but time."""

import os
from pathlib import Path

import platformdirs

from afed_lightning.config import DataConfig
from afed_lightning.errors import InputError


def cache_folder(data: DataConfig) -> Path:
    folder = Path(data.cache or platformdirs.user_cache_dir("afed", appauthor=False)).expanduser().absolute()
    try:
        # Private, since it holds the user's pictures.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The cache folder {folder} cannot be made: {error.strerror}. Set data.cache.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"The cache folder {folder} is read-only. Set data.cache to another.")
    return folder
