"""x → z. Every extractor ends in a ReLU, which the generator copies."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from afed_lightning.config import ModelConfig
from afed_lightning.errors import InputError
from afed_lightning.learners.neural.matmuls import InputLayer
from afed_lightning.learners.neural.networks import Linear

#: Pixels in one pass through the convolutions: 1,024 images of 32 px, or 20 of 224 px.
PIXELS_AT_ONCE = 2**20


def build_extractor(model: ModelConfig, shape: tuple[int, ...], custom: nn.Module | None = None) -> nn.Module:
    """The extractor for rows of this shape: (width,) for a table, (size, size, 3) for images."""
    images = len(shape) == 3
    if custom is not None:
        body, width = _probed(custom, shape, "extractor")
        layers = nn.Sequential(body, nn.Flatten(), nn.Linear(width, model.latent), nn.ReLU())
    elif not images:
        layers = _perceptron(shape[0], *model.hidden, model.latent)
    else:
        layers = _moon_network(model, shape[0]) if model.network == "moon" else _convolutions(model)
    return ImageExtractor(layers) if images else layers


def whole_model(model: nn.Module, shape: tuple[int, ...], classes: int) -> nn.Module:
    """A copy of a user's model from rows to logits, to take the extractor's place."""
    body, width = _probed(model, shape, "model")
    if width != classes and (width, classes) != (1, 2):
        wanted = "one logit or two" if classes == 2 else f"{classes} logits"
        raise InputError(f"The label has {classes} classes, so the model must give {wanted} a row, not {width}.")
    if not any(weight.requires_grad for weight in body.parameters()):
        raise InputError("The model has no parameters to train.")
    return ImageExtractor(body) if len(shape) == 3 else body


def _perceptron(inputs: int, *widths: int) -> nn.Sequential:
    linears = [InputLayer(inputs, widths[0]), *(Linear(*pair) for pair in pairwise(widths))]
    return nn.Sequential(*(layer for linear in linears for layer in (linear, nn.ReLU(True))))


def _convolutions(model: ModelConfig) -> nn.Sequential:
    """The AFed paper's five 3×3 stride-2 convolutions. Above 32 px, what is left of the image is averaged."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, *(model.channels * times for times in (1, 2, 4, 4)), model.latent]):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        layers += [convolution, _BatchNorm(outputs), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _moon_network(model: ModelConfig, size: int) -> nn.Sequential:
    """MOON's CNN for CIFAR-10: two 5×5 convolutions of 6 and 16 channels, each pooled, then layers of 120 and z."""
    side = (size - 12) // 4
    if side < 1:
        raise InputError(f"model.network moon needs a data.size of at least 16, not {size}.")
    layers: list[nn.Module] = [_Standardise()]
    for inputs, outputs in pairwise([3, 6, 16]):
        # Pooling first gives the same values, and leaves the ReLU a quarter of the work.
        layers += [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.Flatten(), *_perceptron(16 * side**2, 120, model.latent))


class _Standardise(nn.Module):
    """By round numbers for photographs, so that no statistic of the sites' images is needed."""

    def forward(self, x: Tensor) -> Tensor:
        return (x - 0.5).mul_(4)


def _probed(custom: nn.Module, shape: tuple[int, ...], role: str) -> tuple[nn.Module, int]:
    """A copy of a user's module, and how many values it gives for a row."""
    shape = (3, *shape[:2]) if len(shape) == 3 else shape
    try:
        with torch.no_grad(), torch.device("cpu"):
            copy = deepcopy(custom).cpu().float().eval()
            return copy, copy(torch.zeros(2, *shape))[0].numel()
    except RuntimeError as error:
        raise InputError(
            f"The {role} must take a batch of rows of shape {list(shape)}: {error}. "
            "A lazy first layer, such as nn.LazyLinear, finds the width by itself."
        ) from error


class _BatchNorm(nn.BatchNorm2d):
    """A lone row has no batch statistics, so it is normalised by the running ones."""

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        return nn.functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class ImageExtractor(nn.Module):
    """uint8 [rows, size, size, 3] → z, in memory that does not grow with the batch.

    A large batch goes through in pieces, each normalised by its own statistics and recomputed for the backward pass.
    """

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, images: Tensor) -> Tensor:
        pieces = min(len(images), -(-images[..., 0].numel() // PIXELS_AT_ONCE))
        if pieces <= 1:
            return self._piece(images)
        return torch.cat([self._lean(piece) for piece in images.tensor_split(pieces)])

    def _piece(self, images: Tensor) -> Tensor:
        # The permuted view is already channels_last.
        return self.layers(images.permute(0, 3, 1, 2).to(next(self.parameters()).dtype) / 255)

    def _lean(self, images: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self._piece(images)
        return checkpoint(
            self._piece,
            images,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), self._counted_once()),
        )

    @contextmanager
    def _counted_once(self) -> Iterator[None]:
        """Keep a recomputed piece out of the running statistics."""
        norms = {norm: norm.momentum for norm in self.modules() if isinstance(norm, nn.modules.batchnorm._BatchNorm)}
        for norm in norms:
            norm.momentum = 0.0
        try:
            yield
        finally:
            for norm, momentum in norms.items():
                norm.momentum = momentum
