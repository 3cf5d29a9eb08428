"""Joining the encoding to the traced classifier."""

import io
import json
import warnings
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from afed_lightning.data.columns.encoding import Numeric
from afed_lightning.data.images.encoder import Encoder
from afed_lightning.data.spelling import value_key
from afed_lightning.learners.neural.classifier import Classifier
from afed_lightning.learners.onnx import Graph, encode, lookup
from afed_lightning.metrics.scores import chosen

if TYPE_CHECKING:
    from afed_lightning.learners.neural.predictor import NeuralPredictor

#: The first to have RegexFullMatch, and the file format that goes with it.
_OPSET, _IR_VERSION = 20, 9
#: Inner values start with a control character, which no column's name does.
_INNER = "\x1f"


class _Frozen(nn.Module):
    """Pictures → a frozen backbone's features, as `Encoder.standardised` gives them."""

    def __init__(self, backbone: nn.Module, encoder: Encoder) -> None:
        super().__init__()
        self.backbone, self.mean, self.scale = backbone, torch.tensor(encoder.mean), encoder.scale

    def forward(self, pictures: Tensor) -> Tensor:
        features = self.backbone(pictures.permute(0, 3, 1, 2).float() / 255)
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
    outputs = _outputs(len(predictor.schema.classes))
    schema, graph = predictor.schema, Graph(f"{_INNER}encoding/")
    types = {c.name: TensorProto.DOUBLE if isinstance(c, Numeric) else TensorProto.STRING for c in schema.inputs}
    shapes = {}
    if schema.pictures:
        types[schema.pictures.column], shapes[schema.pictures.column] = TensorProto.UINT8, schema.pictures.shape
    site = schema.site or "site"
    if predictor.needs_sites:
        types[site] = TensorProto.STRING
    # ONNX has one set of names for inputs and outputs.
    names = {column: f"{column} (input)" if column in outputs else column for column in types}

    networks = onnx.compose.add_prefix(_traced(predictor, list(outputs)), _INNER)
    x = names[schema.pictures.column] if schema.pictures else encode(graph, schema.inputs, names)
    graph("Identity", x, name=f"{_INNER}x")
    if predictor.needs_sites:
        count = len(predictor.decision.sites)
        number = lookup(graph, names[site], {value_key(s): n for n, s in enumerate(predictor.decision.sites, start=1)})
        # A site with no rule gets an index that is out of bounds, which the runtime refuses.
        graph("Mod", graph("Sub", number, 1), count + 1, name=f"{_INNER}site")
    graph.nodes += networks.graph.node
    for output in outputs:
        graph("Identity", f"{_INNER}{output}", name=output)

    whole = helper.make_graph(
        graph.nodes,
        "afed",
        [helper.make_tensor_value_info(names[c], kind, ["rows", *shapes.get(c, ())]) for c, kind in types.items()],
        [helper.make_tensor_value_info(output, *described) for output, described in outputs.items()],
        networks.graph.initializer,
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="afed-lightning")
    helper.set_model_props(model, {"label": schema.label, "classes": json.dumps(schema.classes)})
    return model


def _outputs(classes: int) -> dict[str, tuple[Any, list[Any]]]:
    """Each one's type and shape."""
    each = {} if classes == 2 else {"scores": (TensorProto.DOUBLE, ["rows", classes])}
    return {"score": (TensorProto.DOUBLE, ["rows"]), "prediction": (TensorProto.INT64, ["rows"]), **each}


def _traced(predictor: "NeuralPredictor", outputs: list[str]) -> onnx.ModelProto:
    classifier, pictures = deepcopy(predictor.classifier), predictor.schema.pictures
    # onnxruntime has no convolution in float64.
    served = _Served(
        _Frozen(predictor.frozen.cpu(), predictor.schema.backbone)
        if predictor.frozen and predictor.schema.backbone
        else nn.Identity(),
        classifier.float() if pictures else classifier,
        predictor.position(predictor.site) if predictor.decision.sites and predictor.site is not None else None,
    )
    example = {
        "x": torch.zeros(2, *(pictures or predictor.schema).shape, dtype=torch.uint8 if pictures else torch.float64)
    }
    if predictor.needs_sites:
        example["site"] = torch.zeros(2, dtype=torch.int64)
    traced = io.BytesIO()
    # Tracing passes over the branches that the networks take by a batch's size, which `torch.export` refuses.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            served.eval(),
            tuple(example.values()),
            traced,  # type: ignore[arg-type]
            input_names=list(example),
            output_names=outputs,
            dynamic_axes={name: {0: "rows"} for name in example},
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(traced.getvalue())
