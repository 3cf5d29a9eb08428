"""The heads, the generator and the discriminator, and the container that holds them with the extractor."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
Tensors = dict[str, Tensor]

_MANY_ROWS = 4096


class Linear(nn.Linear):
    """Under `vmap`, `nn.Linear` scales its bias and adds it into a second copy of the matmul."""

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.weight.T).add_(self.bias)


class _TwoLayers(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.hidden = Linear(inputs, width)
        self.output = Linear(width, outputs)

    def _run(self, inputs: Tensor) -> Tensor:
        # Autocast stops here: losses and sums are taken at the weights' precision.
        return self.output(self.hidden(inputs).relu_()).to(self.output.weight.dtype)

    def _along_output(self, hidden: Tensor) -> Tensor:
        """The product with the output layer, [rows] if one wide. On a stack of small batches, a matmul is slower."""
        if self.output.out_features > 1:
            return (hidden @ self.output.weight.T).to(self.output.weight.dtype)
        if len(hidden) > _MANY_ROWS and hidden.dtype == self.output.weight.dtype:
            return hidden @ self.output.weight[0]
        return (hidden * self.output.weight).sum(-1)

    def _logit(self, hidden: Tensor) -> Tensor:
        return self._along_output(hidden) + self.output.bias


class LabelHead(_TwoLayers):
    """z [rows, latent] → the logit of P(y = 1 | z), [rows]. With more than two classes, logits [rows, classes]."""

    def __init__(self, latent: int, width: int, classes: int = 2, projection: int | None = None) -> None:
        super().__init__(latent, projection or width, 1 if classes == 2 else classes)
        self.projection = None
        if projection:
            self.hidden, self.projection = Linear(latent, width), Linear(width, projection)

    def forward(self, z: Tensor) -> Tensor:
        return self.from_hidden(self.hidden(z))

    def from_hidden(self, hidden: Tensor) -> Tensor:
        """The logit, given the first layer's output."""
        return self.from_projection(self.project(hidden))

    def project(self, hidden: Tensor) -> Tensor:
        """The projection head's output, given the first layer's. Without one, the first layer serves."""
        return hidden if self.projection is None else self.projection(hidden.relu())

    def from_projection(self, projected: Tensor) -> Tensor:
        return self._logit(projected.relu() if self.projection is None else projected)

    def slope(
        self, hidden: Tensor, direction: Tensor, sharpness: Tensor | float = 1.0, centre: Tensor | float = 0.0
    ) -> Tensor:
        """⟨∇f, direction⟩ at the first layer's output, shaped as the logit: forward mode, so one backward trains it.

        f = sigmoid(sharpness·(logit − centre)), or its softmax, which by default is the probability.
        """
        tangent = direction * (hidden > 0)
        if self.projection is not None:
            tangent = nn.functional.linear(tangent, self.projection.weight)
        logit, tangent = sharpness * (self.from_hidden(hidden) - centre), self._along_output(tangent)
        if self.output.out_features == 1:
            f = logit.sigmoid()
            return sharpness * f * (1 - f) * tangent
        f = logit.softmax(-1)
        return sharpness * f * (tangent - (f * tangent).sum(-1, keepdim=True))


class Logits(nn.Module):
    """Stands in for the label head after a whole model, whose outputs are logits already."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, outputs: Tensor) -> Tensor:
        # Autocast stops here, as it does in the label head.
        logits = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        if self.classes > 2 or logits.dim() == 1:
            return logits
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]


class AttributeHead(_TwoLayers):
    """z → logits of the group, [rows, labels, groups]: P(a | z) with one label, P(a | z, y) with more.

    With `sites` it is told each row's site too, since what gives a group away at one site may not at another.
    """

    def __init__(self, latent: int, width: int, groups: int, labels: int = 1, sites: int = 0) -> None:
        super().__init__(latent, width, labels * groups)
        self.shape = (labels, groups)
        #: What each site adds to the output layer's weight and bias.
        self.by_site = nn.Parameter(torch.zeros(sites, labels * groups, width + 1)) if sites else None

    def forward(self, z: Tensor, site: Tensor | None = None) -> Tensor:
        """`site` is [rows], or a scalar if all rows are of one site."""
        if self.by_site is None:
            return self._run(z).unflatten(-1, self.shape)
        hidden, offset = self.hidden(z).relu(), self.by_site[site]
        logits = self.output(hidden) + (offset[..., :-1] * hidden.unsqueeze(-2)).sum(-1) + offset[..., -1]
        return logits.unflatten(-1, self.shape)


class _Conditional(_TwoLayers):
    """Two layers whose input is joined with a scaled one-hot of the row's cell (its group, and maybe label)."""

    codes: Tensor

    def __init__(self, inputs: int, width: int, outputs: int, cells: int, scale: float) -> None:
        super().__init__(inputs + cells, width, outputs)
        self.register_buffer("codes", scale * torch.eye(cells), persistent=False)

    def _join(self, inputs: Tensor, cell: Tensor) -> Tensor:
        return torch.cat([inputs, nn.functional.embedding(cell, self.codes)], dim=-1)


class Generator(_Conditional):
    """(ε [rows, noise], cell [rows]) → a fake z."""

    def __init__(self, noise: int, width: int, latent: int, cells: int, scale: float, relu: bool) -> None:
        super().__init__(noise, width, latent, cells, scale)
        self.relu = relu

    def forward(self, noise: Tensor, cell: Tensor) -> Tensor:
        z = self._run(self._join(noise, cell))
        if not self.relu:
            return z
        if not torch.is_grad_enabled():
            return z.relu()
        # The ReLU's value with softplus's gradient. An output that died would stay dead, and E would learn to use it.
        value = z.detach()
        return value.relu() + (z - value) * (2 * value).sigmoid_()


class Discriminator(_Conditional):
    """(z, cell) → the logit that z is real, [rows]."""

    def __init__(self, latent: int, width: int, cells: int, scale: float) -> None:
        super().__init__(latent, width, 1, cells, scale)

    def forward(self, z: Tensor, cell: Tensor) -> Tensor:
        return self._logit(self.hidden(self._join(z, cell)).relu_())


class Networks(nn.Module):
    """Every network of a run. A method has only those that it asks for, beside the first two."""

    extractor: nn.Module
    label_head: LabelHead
    attribute_head: AttributeHead
    generator: Generator
    discriminator: Discriminator

    def __init__(self, **networks: nn.Module) -> None:
        super().__init__()
        for name, network in networks.items():
            self.add_module(name, network)

    def forward(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(self, *args)`, which lets `torch.func.functional_call` run it on other weights."""
        return function(self, *args)


def part(weights: Mapping[str, Tensor], *networks: str) -> Tensors:
    """The entries of a state dict that belong to these networks."""
    return {name: value for name, value in weights.items() if name.partition(".")[0] in networks}


def site_prefix(position: int) -> str:
    """Marks a stored tensor that only one site has, because its extractor is its own. It is stored as [1, ...]."""
    return f"{position}:"
