"""A real site's own checkpoints: its optimizer moments, which never leave it."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save

from afed_lightning.files import replacing
from afed_lightning.learners.neural.networks import Tensors

#: As many as the server keeps of its own.
_KEPT = 2


def save_state(folder: Path, round: int, state: Tensors) -> None:
    with replacing(folder / f"state-{round}.safetensors") as scratch:
        scratch.write_bytes(save({name: value.cpu().contiguous() for name, value in state.items()}))
    for earlier in _files(folder)[_KEPT:]:
        earlier.unlink()


def load_state(folder: Path, round: int | None = None) -> Tensors:
    """The state after this round, or else the latest. With none, the site goes on from fresh moments."""
    for path in [*folder.glob(f"state-{round}.safetensors"), *_files(folder)]:
        try:
            return load(path.read_bytes())
        except SafetensorError:
            continue
    return {}


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("state-*.safetensors"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
