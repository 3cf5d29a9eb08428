"""Writing files so that a crash or a full disk never leaves half of one."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from afed_lightning.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has written it whole.

    A symlink is followed, and a file keeps its mode and owner. A pipe or a device is written to directly.
    """
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".partial-{path.name}")
    try:
        if path.exists() and not path.is_file():
            yield path
        else:
            with _becoming(target, scratch):
                yield scratch
    except OSError as error:
        # An error that names another file came from something that the block was reading.
        if error.errno and str(error.filename) in ("None", str(scratch), str(path)):
            raise OSError(error.errno, f"Cannot write {path}: {os.strerror(error.errno)}.") from error
        raise


@contextmanager
def _becoming(target: Path, scratch: Path) -> Iterator[None]:
    old = target.stat() if target.exists() else None
    scratch.unlink(missing_ok=True)
    try:
        if old:
            # What replaces a private file is private from its first byte.
            scratch.touch(0o600)
        yield
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if old:
            with suppress(PermissionError, AttributeError):
                os.chown(scratch, old.st_uid, old.st_gid)
            scratch.chmod(stat.S_IMODE(old.st_mode))
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Numbers are left alone."""
    if not text.lstrip().startswith(("=", "+", "-", "@")) and not text.startswith(("\t", "\r")):
        return text
    try:
        float(text)
    except ValueError:
        return f"'{text}"
    return text


@contextmanager
def locked(folder: Path, busy: str) -> Iterator[None]:
    """Keep a second process out of a folder, telling it `busy`. The system frees the lock if this one is killed."""
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(busy) from None
    with held:
        yield
