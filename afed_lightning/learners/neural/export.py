"""A network as an ONNX model: the table's encoding or a frozen backbone, joined to the traced classifier."""

import io
import warnings
from copy import deepcopy
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import onnx
import torch
from torch import Tensor, nn

from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images.encoder import Encoder
from afed_lightning.data.spelling import value_key
from afed_lightning.errors import InputError
from afed_lightning.learners.neural.classifier import Classifier
from afed_lightning.learners.onnx import DOUBLE, INT64, OPSET, Graph, encode, lookup
from afed_lightning.metrics.scores import chosen

if TYPE_CHECKING:
    from afed_lightning.learners.neural.predictor import NeuralPredictor


class _Frozen(nn.Module):
    """Images → a frozen backbone's features, as `Encoder.standardised` gives them."""

    def __init__(self, backbone: nn.Module, encoder: Encoder) -> None:
        super().__init__()
        self.backbone, self.mean, self.scale = backbone.cpu(), torch.tensor(encoder.mean), encoder.scale

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images.permute(0, 3, 1, 2).float() / 255)
        return (nn.functional.normalize(features) - self.mean) / self.scale


class _Served(nn.Module):
    def __init__(self, first: nn.Module, classifier: Classifier, site: int | None) -> None:
        super().__init__()
        self.first, self.classifier, self.site = first, classifier, site

    def forward(self, x: Tensor, site: Tensor | None = None) -> tuple[Tensor, ...]:
        logit, margin = self.classifier(self.first(x), site if self.site is None else torch.tensor(self.site))
        if logit.dim() == 1:
            return logit.double().sigmoid(), chosen(margin).long()
        scores, prediction = logit.double().softmax(1), chosen(margin)
        return scores.gather(1, prediction.unsqueeze(1)).squeeze(1), prediction, scores


def to_onnx(predictor: "NeuralPredictor") -> onnx.ModelProto:
    """Inputs are the model's columns, by name; outputs are `score`, `prediction`, and for many classes `scores`."""
    schema, sites, images = predictor.schema, predictor.decision.sites, predictor.schema.pictures
    outputs: dict[str, tuple[int, list[int]]] = {"score": (DOUBLE, []), "prediction": (INT64, [])}
    outputs |= {"scores": (DOUBLE, [len(schema.classes)])} if len(schema.classes) > 2 else {}
    site = schema.site or "site" if predictor.needs_sites else None
    graph = Graph(schema, outputs, site)

    inputs = {"x": graph.inputs[images.column] if images else encode(graph, schema.inputs)}
    example = {"x": torch.zeros(2, *(images or schema).shape, dtype=torch.uint8 if images else torch.float64)}
    if site:
        number = lookup(graph, graph.inputs[site], {value_key(name): n for n, name in enumerate(sites, start=1)})
        # A site with no rule gets an index that is out of bounds, which the runtime refuses.
        inputs["site"] = graph("Mod", graph("Sub", number, 1), len(sites) + 1)
        example["site"] = torch.zeros(2, dtype=torch.int64)

    classifier = deepcopy(predictor.classifier)
    served = _Served(
        _Frozen(predictor.frozen, schema.backbone) if predictor.frozen and schema.backbone else nn.Identity(),
        # onnxruntime has no convolution in float64.
        classifier.float() if images else classifier,
        predictor.position(predictor.site) if sites and predictor.site is not None else None,
    )
    for output, value in graph.include(_traced(served, example, list(outputs)), **inputs).items():
        graph("Identity", value, name=output)
    return graph.model()


def frozen_features(graph: Graph, schema: Schema, backbone: Any) -> str:
    """Add a frozen backbone to the graph of a model that is no network. Returns its features, [rows, width]."""
    assert schema.pictures
    assert schema.backbone
    example = {"x": torch.zeros(2, *schema.pictures.shape, dtype=torch.uint8)}
    traced = _traced(_Frozen(backbone, schema.backbone), example, ["features"])
    return graph.include(traced, x=graph.inputs[schema.pictures.column])["features"]


def _traced(module: nn.Module, example: dict[str, Tensor], outputs: list[str]) -> onnx.ModelProto:
    traced = io.BytesIO()
    try:
        # Tracing passes over the branches that the networks take by a batch's size, which `torch.export` refuses.
        # On a failure torch prints the whole graph, and has no setting against that.
        with warnings.catch_warnings(action="ignore"), patch.object(torch._C, "_jit_onnx_log", create=True):
            torch.onnx.export(
                module.eval(),
                tuple(example.values()),
                traced,  # type: ignore[arg-type]
                input_names=list(example),
                output_names=outputs,
                dynamic_axes={name: {0: "rows"} for name in example},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"torch cannot write this network as ONNX ({cause}). Serve it with `afed predict` or `load(run).predict`."
        ) from None
    return onnx.load_from_string(traced.getvalue())
