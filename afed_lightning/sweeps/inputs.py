"""What a sweep trains on, apart from its keys: the rows, and any extractor of the user's own."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.data.dataset import SPLITS
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError
from afed_lightning.runs.identity import rows_identity

if TYPE_CHECKING:
    from torch import nn


@dataclass
class Inputs:
    #: Stands in for `data.path`.
    frame: pd.DataFrame | None = None
    extractor: "nn.Module | None" = None
    _probed: dict[str, tuple[str, int, int]] = field(default_factory=dict)

    def probe(self, config: Config) -> tuple[str, int, int]:
        """A digest that changes when the inputs do, and how many groups and classes. Rows are read once."""
        exact = replace(config, seed=0, privacy=PrivacyConfig())
        if (rows := rows_identity(exact)) not in self._probed:
            dataset = load_dataset(exact, self.frame)
            if not dataset.totals[SPLITS.index("test")].any():
                raise InputError("A sweep reports on test rows, and there are none. Set data.test above 0.")
            self._probed[rows] = dataset.digest, len(dataset.schema.groups), len(dataset.schema.classes)
        digest, groups, classes = self._probed[rows]
        # The digest is stored, and would tell whether a row is there. So a private run knows its rows by name.
        known_by = digest if config.privacy.epsilon is None else Path(config.data.path or "").name
        return known_by + self._extractor_digest, groups, classes

    @cached_property
    def _extractor_digest(self) -> str:
        """Of its layers and its weights, since training starts from them."""
        if self.extractor is None:
            return ""
        from safetensors.torch import save
        from torch import nn

        if not isinstance(self.extractor, nn.Module):
            raise InputError(f"extractor must be a torch.nn.Module, not a {type(self.extractor).__name__}.")
        weights = {
            name: tensor.cpu().contiguous().clone()
            for name, tensor in self.extractor.state_dict().items()
            if not nn.parameter.is_lazy(tensor)
        }
        layers = [f"{type(layer).__name__}({layer.extra_repr()})" for layer in self.extractor.modules()]
        return "+" + hashlib.sha256(repr(layers).encode() + save(weights)).hexdigest()
