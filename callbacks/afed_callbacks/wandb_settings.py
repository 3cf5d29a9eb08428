"""How W&B is set up: what it may send, where its files go, and whether it has a key. This import is light."""

import netrc
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlparse

from afed_lightning.config import WandbConfig
from afed_lightning.errors import InputError

if TYPE_CHECKING:
    import wandb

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


def start(
    config: WandbConfig, folder: Path, *, name: str, job: str, tags: list[str], keys: dict[str, Any]
) -> "wandb.Run":
    """Start a W&B run under `folder/wandb`, in place of any earlier offline run there."""
    silence_error_reporting()
    import wandb

    # An offline run cannot be resumed. The new one holds all that the old did, so both would show twice.
    for earlier in (folder / "wandb").glob("offline-run-*"):
        shutil.rmtree(earlier)
    return wandb.init(
        mode=config.mode,
        project=config.project,
        entity=config.entity,
        group=config.group,
        dir=folder,
        name=name,
        job_type=job[:_LONGEST_TAG],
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


def finish(log: "wandb.Run", whole: bool) -> None:
    import wandb

    try:
        log.finish(exit_code=0 if whole else 1)
    except ConnectionError:
        # W&B's own process has died. Unless it is forgotten, every later run in this one fails too.
        with suppress(ConnectionError):
            wandb.teardown()
        raise


def log_media(log: "wandb.Run", media: dict[str, Any]) -> None:
    """Log tables, charts or pictures.

    W&B stages a table as an artifact under an absolute path, which is gone once an offline run's folder has moved.
    One that is bound to the run beforehand is only a file of the run, like a picture.
    """
    import wandb

    for key, item in media.items() if log.offline else []:
        if isinstance(item, wandb.Table):
            item.bind_to_run(log, key, log.step)
        elif isinstance(item, wandb.plot.CustomChart):
            item.table.bind_to_run(log, f"{key}_table", log.step)
    log.log(media)
