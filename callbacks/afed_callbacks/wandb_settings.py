"""How W&B is set up: what it may send, where its files go, and whether it has a key. This import is light."""

import logging
import netrc
import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlparse

from afed_lightning.config import WandbConfig
from afed_lightning.errors import InputError
from afed_lightning.files import write_text

if TYPE_CHECKING:
    import wandb

logger = logging.getLogger(__name__)

_LONGEST_TAG = 64
_PUBLIC_HOSTS = {"api.wandb.ai", "api.forge.coreweave.com"}


def check_ready(config: WandbConfig) -> None:
    """Refuse, before any training, what W&B would refuse afterwards. It needs no network."""
    if config.mode == "disabled":
        return
    if not config.project or len(config.project) > 128 or set(config.project) & set("/\\#?%:"):
        raise InputError(f"wandb.project must be 1 to 128 characters and none of /\\#?%:, not {config.project!r}.")
    if config.mode == "online" and not has_key():
        raise InputError(
            "wandb.mode is online, but there is no W&B key. Run `wandb login` or set WANDB_API_KEY; "
            "or leave wandb.mode offline and upload later with `wandb sync`."
        )


def has_key() -> bool:
    """Whether W&B will find a key in the environment, or in the file that `wandb login` writes."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "")).netloc
    for path in [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]:
        try:
            hosts = netrc.netrc(str(Path(path).expanduser())).hosts
        except (OSError, netrc.NetrcParseError):
            continue
        # `wandb login --host` records a private server elsewhere, but always under the login `user`.
        logged_in = _PUBLIC_HOSTS & hosts.keys() or any(login == "user" for login, _, _ in hosts.values())
        return host in hosts if host and host not in _PUBLIC_HOSTS else bool(logged_in)
    return False


def silence_error_reporting() -> None:
    """Call before importing `wandb`, which otherwise sends its own errors and usage to its makers."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def start(config: WandbConfig, folder: Path, name: str, tags: list[str], keys: dict[str, Any]) -> "wandb.Run":
    """Start or resume the W&B run of a folder. If an online one cannot start, it is logged offline.

    Args:
        config: Where to log.
        folder: W&B's files go under `folder/wandb`, with the run's id, so that a folder has one run at the server.
        name: The run's name.
        tags: Its tags before the user's. The first is also its job type.
        keys: Its config.
    """
    try:
        return _init(config, folder, name, tags, keys)
    except Exception as error:
        if config.mode != "online":
            raise
        cause = str(error).partition("\n")[0].strip()
        logger.warning("W&B could not be reached (%s). This run is logged offline.", cause)
        return _init(replace(config, mode="offline"), folder, name, tags, keys)


def _init(config: WandbConfig, folder: Path, name: str, tags: list[str], keys: dict[str, Any]) -> "wandb.Run":
    silence_error_reporting()
    import wandb

    id_file = folder / "wandb" / "id.txt"
    if not id_file.exists():
        id_file.parent.mkdir(exist_ok=True)
        write_text(id_file, secrets.token_hex(8))
    # An offline run cannot be resumed. The new one holds all that the old did, so both would show twice.
    for earlier in id_file.parent.glob("offline-run-*"):
        shutil.rmtree(earlier)
    return wandb.init(
        id=id_file.read_text(encoding="utf-8").strip(),
        resume="allow" if config.mode == "online" else None,
        mode=config.mode,
        project=config.project,
        entity=config.entity,
        group=config.group,
        dir=folder,
        name=name,
        job_type=tags[0][:_LONGEST_TAG],
        tags=list(dict.fromkeys(tag[:_LONGEST_TAG] for tag in [*tags, *config.tags] if tag)),
        config=keys,
        # A run that the user's own code has open stays the current one.
        reinit="create_new",
        settings=wandb.Settings(
            init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", 30)),
            # Left alone, W&B waits for ever for a server that has gone.
            finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", 120)),
            # Left alone, it is this machine's name.
            host="",
            silent=True,
            console="off",
            symlink=False,
            save_code=False,
            disable_git=True,
            x_save_requirements=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
        ),
    )


def finish(log: "wandb.Run", succeeded: bool) -> None:
    """End a W&B run, and wait for its upload."""
    import wandb
    from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

    try:
        log.finish(exit_code=0 if succeeded else 1)
    except (ConnectionError, HandleAbandonedError, MailboxClosedError):
        # W&B's own process has died. Unless it is forgotten, every later run in this one fails too.
        with suppress(Exception):
            wandb.teardown()
        raise


def log_media(log: "wandb.Run", media: dict[str, Any]) -> None:
    """Log tables, charts or images.

    W&B stages a table as an artifact under an absolute path, which is gone once an offline run's folder has moved.
    One that is bound to the run beforehand is only a file of the run, like an image.
    """
    import wandb

    for key, item in media.items() if log.offline else []:
        if isinstance(item, wandb.Table):
            item.bind_to_run(log, key, log.step)
        elif isinstance(item, wandb.plot.CustomChart):
            item.table.bind_to_run(log, f"{key}_table", log.step)
    log.log(media)
