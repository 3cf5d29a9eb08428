"""From a picture file's bytes to a small upright RGB square.

Pillow decodes, as in torchvision's own data sets: `torchvision.io` is deprecated since 0.29.
"""

import io

import numpy as np
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional

from afed_lightning.data import limits

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


def decode(content: bytes, size: int) -> np.ndarray | None:
    """The centre square as uint8 [size, size, 3]; None if this is no picture, or past the pixel limit."""
    try:
        picture = Image.open(io.BytesIO(content), formats=_FORMATS)
        if picture.width * picture.height > limits.PIXELS:
            return None
        upright = _rgb(ImageOps.exif_transpose(picture))
    # Decoders raise all kinds of errors on damaged files.
    except Exception:
        return None
    side = min(upright.size)
    square = functional.resize(functional.center_crop(upright, [side, side]), [size, size])
    return np.asarray(square)


def _rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        # Converting 16-bit grey would clip it, not scale it.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")
