"""A trained model as one module: its networks and its decision rule."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from afed_lightning.config import ModelConfig
from afed_lightning.data.columns.schema import Schema
from afed_lightning.errors import InputError, nearest
from afed_lightning.fairness.decision import Decision
from afed_lightning.formats import upgraded_decision
from afed_lightning.learners.neural.extractors import build_extractor, whole_model
from afed_lightning.learners.neural.folds import ensemble
from afed_lightning.learners.neural.margins import margin_of
from afed_lightning.learners.neural.networks import AttributeHead, LabelHead, Logits, Networks, Tensors, site_prefix


class Output(NamedTuple):
    """Both are [rows], or with more than two classes [rows, classes]."""

    #: The logit of the label's probability.
    logit: Tensor
    #: Positive exactly for the rows that are selected, or largest for the class that is predicted.
    margin: Tensor


class Classifier(nn.Module):
    """Encoded rows → `Output`, in plain differentiable operations."""

    def __init__(self, nets: Networks, decision: Decision) -> None:
        super().__init__()
        self.nets, self.decision = nets, decision
        self.eval()

    def forward(self, x: Tensor, site: Tensor | None = None) -> Output:
        """`site` is each row's index into `sites`, and is needed only if there are any."""
        z = self.nets.extractor(x)
        logit = self.nets.label_head(z)
        return Output(logit, margin_of(self.decision, self.nets, z, logit, site))

    @classmethod
    def from_record(
        cls,
        record: Mapping[str, Any],
        weights: Tensors,
        schema: Schema,
        *,
        extractor: nn.Module | Mapping[str, nn.Module] | None = None,
        site: str | None = None,
        fairness: str = "dp",
    ) -> Self:
        """From `model.json` and `model.safetensors`, at the weights' precision.

        `site` chooses among the models of a run that has one for each site. `fairness` is the run's, which format 1
        did not store with the model.
        """
        try:
            decision = Decision(**upgraded_decision({**record["decision"]}, fairness))
            if record["sites"]:
                position = _position(site, record["sites"])
                weights = weights_of(position, weights, record.get("personal", weights))
                decision = decision.at_site(record["sites"][position])
            if not record["sites"] and not weights.keys() >= set(record.get("personal", ())):
                raise InputError(
                    "The parts in model.personal never left their sites, so this folder has no whole model. "
                    "Use the run folder that `afed join` wrote at a site."
                )
            if isinstance(extractor, Mapping):
                extractor = list(extractor.values())[_position(site, [*map(str, extractor)])]
            sizes, whole = ModelConfig(**record["model"]), bool(record.get("whole_model"))
            hidden = sizes.hidden if len(schema.shape) == 1 and extractor is None else []
            if decision.folds * (1 + len(hidden)) > len(weights):
                raise ValueError("it lists more layers than there are weights")
            # The meta device allocates nothing, so sizes that the weights do not bear out cost no memory.
            with torch.device("meta"):
                nets = ensemble([_networks(sizes, schema, decision, extractor, whole) for _ in range(decision.folds)])
            nets.load_state_dict(weights, assign=True)
            check_rule(decision, len(schema.groups), len(schema.classes))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"model.json and model.safetensors do not describe one model: {cause}") from error
        if damaged := [name for name, weight in weights.items() if not weight.isfinite().all()]:
            raise InputError(f"model.safetensors is damaged: {damaged[0]} holds values that are not finite numbers.")
        return cls(nets, decision)


def weights_to_save(weights: Tensors, decision: Decision) -> Tensors:
    """Those of a run's weights that prediction needs."""
    needed = ("extractor", "label_head", *(["attribute_head"] if decision.budget is not None else []))
    return {name: value for name, value in weights.items() if name.partition(".")[0].rpartition(":")[2] in needed}


def weights_of(position: int, weights: Tensors, personal: Collection[str]) -> Tensors:
    """One site's weights, from those of a run in which sites have personal parts."""
    prefix, chosen = site_prefix(position), {}
    for name, value in weights.items():
        if name.startswith(prefix):
            chosen[name.removeprefix(prefix)] = value[0]
        elif not name[0].isdigit():
            chosen[name] = value[position] if name in personal else value
    return chosen


def _networks(
    sizes: ModelConfig, schema: Schema, decision: Decision, extractor: nn.Module | None, whole: bool
) -> Networks:
    classes = len(schema.classes)
    if whole and extractor is not None:
        return Networks(extractor=whole_model(extractor, schema.shape, classes), label_head=Logits(classes))
    nets = Networks(
        extractor=build_extractor(sizes, schema.shape, extractor),
        label_head=LabelHead(sizes.latent, sizes.head, classes, sizes.projection),
    )
    if decision.budget is not None:
        nets.attribute_head = AttributeHead(sizes.latent, sizes.head, len(schema.groups), classes, len(decision.sites))
    return nets


def check_rule(decision: Decision, groups: int, classes: int) -> None:
    """Raise `ValueError` unless the rule fits a model with so many groups and classes."""
    if not 0 < decision.threshold < 1:
        raise ValueError("the threshold is not between 0 and 1")
    if decision.budget is not None or decision.front:
        gains = torch.tensor([point["gains"] for point in decision.front], dtype=torch.float64)
        shape: tuple[int, ...] = (groups, 2) if classes == 2 else (groups, classes, classes)
        shape = (len(decision.sites), *shape) if decision.sites else shape
        if gains.shape[1:] != shape or not gains.isfinite().all():
            raise ValueError("the front does not hold a finite gain for each group and label")


def _position(site: str | None, sites: list[str]) -> int:
    if site not in sites:
        some = ", ".join(sites[:10])
        raise InputError(
            f"This run has a model for each site. Choose one with --site: {some}.{nearest(site or '', sites)}"
        )
    return sites.index(site)
