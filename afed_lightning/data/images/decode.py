"""From an image file's bytes to a small upright RGB square.

Pillow decodes, as in torchvision's own data sets: `torchvision.io` is deprecated since 0.29.
"""

import io

import numpy as np
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional

from afed_lightning.data import limits
from afed_lightning.data.images import depth

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


def decode(content: bytes, size: int, *, own_range: bool = True) -> tuple[np.ndarray, depth.Range] | None:
    """The centre square as uint8 [size, size, 3], and the range of values that its 0 to 255 stand for.

    None if this is no image, or past the pixel limit. Without `own_range`, integers are taken to fill 16 bits and
    floats to run to 255, as format 1 did.
    """
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > limits.PIXELS:
            return None
        image, covered = ImageOps.exif_transpose(image), depth.EIGHT_BITS
        if own_range and image.mode.startswith(("I", "F")):
            grey, covered = depth.to_bytes(np.asarray(image))
            image = Image.fromarray(grey)
        elif image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        upright = image.convert("RGB")
    # Decoders raise all kinds of errors on damaged files.
    except Exception:
        return None
    side = min(upright.size)
    square = functional.resize(functional.center_crop(upright, [side, side]), [size, size])
    return np.asarray(square), covered
