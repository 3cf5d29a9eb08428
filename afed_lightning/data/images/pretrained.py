"""A Hugging Face vision model as a module from pictures to one vector each. No code of the model's own is run."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoConfig, AutoModel
from transformers.utils import logging

from afed_lightning.errors import InputError

#: Pictures in one pass. A shorter batch is padded, so that a picture's features do not depend on its company.
BATCH = 8
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def architecture(name: str, folder: Path) -> Any:
    """The model's config, if it is of a kind that takes pictures."""
    with _loading(name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        model = MODEL_MAPPING.get(type(config), None)
    if getattr(model, "main_input_name", "") != "pixel_values" and not hasattr(config, "vision_config"):
        raise InputError(
            f"The backbone {name} does not take pictures alone: it is a {config.model_type} model. "
            "Choose a vision model, such as facebook/dinov2-small."
        )
    return config


class Pretrained(nn.Module):
    """[rows, 3, size, size], from 0 to 1 → [rows, width].

    Of a transformer that is the first token beside the mean of the others, as DINOv2's own linear probe takes them.
    Of a convolutional network it is the mean of the last feature map.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, folder: Path, settings: Sequence[dict[str, Any]]) -> None:
        """`settings` are its JSON files, in which the first normalisation found is the one to use."""
        super().__init__()
        self.name, config = name, architecture(name, folder)
        # A masked autoencoder would hide most of each picture.
        config.mask_ratio = 0.0
        with _loading(name), torch.random.fork_rng(devices=[]):
            # Eager attention is the one kind that every model has, and a config cannot then name a kernel to fetch.
            model, report = AutoModel.from_pretrained(
                folder,
                config=config,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                attn_implementation="eager",
                dtype=torch.float32,
                output_loading_info=True,
            )
            for key, values in zip(("mean", "deviation"), _normalisation(settings), strict=True):
                self.register_buffer(key, torch.tensor(values, dtype=torch.float32).expand(3).reshape(3, 1, 1).clone())
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise InputError(f"The backbone {name} lacks {len(missing):,} of its weights, such as {missing[0]}.")
        self.model = getattr(model, "vision_model", model)
        if getattr(self.model, "pooler", None) is not None and report["missing_keys"]:
            self.model.pooler = None
        any_size = "interpolate_pos_encoding"
        self._options = {any_size: True} if any_size in inspect.signature(self.model.forward).parameters else {}
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Fine-tuning leaves BatchNorm's statistics alone too: a site's few, skewed pictures would spoil them."""
        return super().train(False)

    def forward(self, pictures: Tensor) -> Tensor:
        hidden = self.model(pixel_values=(pictures - self.mean) / self.deviation, **self._options).last_hidden_state
        return hidden.mean((2, 3)) if hidden.dim() == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], dim=1)

    def width(self, size: int) -> int:
        try:
            with torch.no_grad():
                return int(self(self.mean.new_zeros(1, 3, size, size)).shape[1])
        # Each architecture has its own way of refusing.
        except Exception as error:
            raise InputError(
                f"The backbone {self.name} does not take pictures of {size}×{size}: {_cause(error)} "
                "Set data.size to the size that it was trained on, or choose another."
            ) from None

    @torch.no_grad()
    def features(self, pictures: np.ndarray, accelerator: str = "cpu") -> np.ndarray:
        """uint8 [rows, size, size, 3] → float32 [rows, width]."""
        self.to("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")
        padded = np.concatenate(
            [pictures, np.zeros((-len(pictures) % BATCH if len(pictures) else 1, *pictures.shape[1:]), np.uint8)]
        )
        batches = torch.from_numpy(padded).to(self.mean.device).permute(0, 3, 1, 2).split(BATCH)
        return torch.cat([self(batch / 255) for batch in batches])[: len(pictures)].cpu().numpy()


def _normalisation(settings: Sequence[dict[str, Any]]) -> tuple[Any, Any]:
    """For pixels from 0 to 1. A model that states none is taken to use ImageNet's."""
    for file in settings:
        own = file.get("image_processor") or file.get("pretrained_cfg") or file
        mean, deviation = (own.get(f"image_{key}", own.get(key)) for key in ("mean", "std"))
        if own.get("do_normalize") is False:
            mean, deviation = 0.0, 1.0
        if mean is not None and deviation is not None:
            white = 255 * own.get("rescale_factor", 1 / 255) if own.get("do_rescale", True) else 255
            return np.divide(mean, white), np.divide(deviation, white)
    return _IMAGENET


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Without the library's progress bars and its report on the unused classifier, and with one line for a failure."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:
        own_code = "trust_remote_code" in str(error)
        cause = "it needs code of its own, which is never run." if own_code else _cause(error)
        raise InputError(f"The backbone {name} cannot be loaded: {cause}") from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _cause(error: Exception) -> str:
    return " ".join(str(error).split()).partition(". ")[0][:200].rstrip(".") + "."
