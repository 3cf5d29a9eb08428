"""A Hugging Face vision model as a module from images to one vector each. No code of the model's own is run."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoConfig, AutoModel
from transformers.utils import logging

from afed_lightning.errors import InputError

#: Images in one pass. A shorter batch is padded, so that an image's features do not depend on its company.
BATCH = 8
_NOT_PASSED_ON = ("num_classes", "pretrained", "checkpoint_path")
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def architecture(name: str, folder: Path) -> Any:
    """The model's config, if it is of a kind that takes images."""
    with _loading(name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        model = MODEL_MAPPING.get(type(config), None)
    if getattr(model, "main_input_name", "") != "pixel_values" and not hasattr(config, "vision_config"):
        raise InputError(
            f"The backbone {name} does not take images alone: it is a {config.model_type} model. "
            "Choose a vision model, such as facebook/dinov2-small."
        )
    return config


class Pretrained(nn.Module):
    """[rows, 3, size, size], from 0 to 1 → [rows, width].

    Of a transformer that is the first token beside the mean of the others, as DINOv2's own linear probe takes them.
    Of a convolutional network it is the mean of the last feature map. timm's channels-last models pool themselves.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, folder: Path, settings: Sequence[dict[str, Any]], format_2: bool = False) -> None:
        """`settings` are its JSON files, of which the first that states a normalisation is used."""
        super().__init__()
        self.name, config = name, architecture(name, folder)
        self._format_2 = format_2
        # A masked autoencoder would hide most of each image.
        config.mask_ratio = 0.0
        if getattr(config, "model_args", None):
            # timm's `save_for_hf` records the classifier's size, which the wrapper sets itself.
            config.model_args = {key: value for key, value in config.model_args.items() if key not in _NOT_PASSED_ON}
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
            *normalisation, self._flips = _normalisation(settings, format_2)
            for key, values in zip(("mean", "deviation"), normalisation, strict=True):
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
        """Fine-tuning leaves BatchNorm's statistics alone too: a site's few, skewed images would spoil them."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images - self.mean) / self.deviation
        outputs = self.model(pixel_values=pixels.flip(1) if self._flips else pixels, **self._options)
        hidden, timm = outputs.last_hidden_state, getattr(self.model, "timm_model", None)
        if hidden.dim() == 4 and timm and not self._format_2:
            channels_last = getattr(timm, "output_fmt", None) == "NHWC"
            if channels_last or hidden.shape[1] != timm.num_features:
                return outputs.pooler_output
        return hidden.mean((2, 3)) if hidden.dim() == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], dim=1)

    def width(self, size: int) -> int:
        try:
            with torch.no_grad():
                return int(self(self.mean.new_zeros(1, 3, size, size)).shape[1])
        # Each architecture has its own way of refusing.
        except Exception as error:
            raise InputError(
                f"The backbone {self.name} does not take images of {size}×{size}: {_cause(error)} "
                "Set data.size to the size that it was trained on, or choose another."
            ) from None

    @torch.no_grad()
    def features(self, images: np.ndarray, accelerator: str = "cpu") -> np.ndarray:
        """uint8 [rows, size, size, 3] → float32 [rows, width]."""
        self.to("cuda" if accelerator != "cpu" and _cuda_works() else "cpu")
        padded = np.concatenate(
            [images, np.zeros((-len(images) % BATCH if len(images) else 1, *images.shape[1:]), np.uint8)]
        )
        batches = torch.from_numpy(padded).to(self.mean.device).permute(0, 3, 1, 2).split(BATCH)
        return torch.cat([self(batch / 255) for batch in batches])[: len(images)].cpu().numpy()


@cache
def _cuda_works() -> bool:
    """A GPU may be visible, and yet too old for this torch, or out of memory."""
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add(1).item())
    except (RuntimeError, AssertionError):
        return False


def _normalisation(settings: Sequence[dict[str, Any]], format_2: bool) -> tuple[Any, Any, bool]:
    """For pixels from 0 to 1: mean, deviation, and whether blue comes first. With none stated, it is ImageNet's."""
    for file in settings:
        stated = file.get("image_processor") or file.get("pretrained_cfg") or file
        kind = "" if format_2 else str(stated.get("image_processor_type") or stated.get("feature_extractor_type"))
        mobile, efficient = kind.startswith("MobileViT"), kind.startswith("EfficientNet")
        mean, deviation = (stated.get(f"image_{key}", stated.get(key)) for key in ("mean", "std"))
        # EfficientNet's processor divides by the deviation a second time.
        again: Any = deviation if efficient and stated.get("include_top", True) else 1.0
        if mobile or stated.get("do_normalize") is False:
            mean, deviation = 0.0, 1.0
        if mean is not None and deviation is not None:
            rescales = stated.get("do_rescale", True)
            white = 255 * stated.get("rescale_factor", 1 / 255) if rescales else 255
            offset = bool(efficient and rescales and stated.get("rescale_offset"))
            flips = bool(mobile and stated.get("do_flip_channel_order", True))
            return np.add(mean, offset) / white, np.multiply(deviation, again) / white, flips
    return *_IMAGENET, False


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
