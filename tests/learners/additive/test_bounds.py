"""One row more changes no response by more than its declared bound, whatever the row and whatever the server asks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from afed_lightning.config import ModelConfig
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.encoding import Categorical, Encoded, Numeric, TableFeatures
from afed_lightning.data.dataset import SPLITS, LocalDataset
from afed_lightning.data.images.encoder import Encoder
from afed_lightning.fairness.decision import Decision
from afed_lightning.learners.additive import private_site as requests
from afed_lightning.learners.additive.basis import LABEL, STEPS, Basis
from afed_lightning.learners.additive.packing import as_network
from afed_lightning.learners.additive.private_site import PrivateSite
from afed_lightning.learners.neural.classifier import Classifier
from afed_lightning.learners.neural.extractors import build_extractor
from afed_lightning.learners.neural.networks import AttributeHead, LabelHead, Networks
from afed_lightning.metrics.confusion import confusion_counts
from afed_lightning.runs.resolve import resolve

INPUTS = [
    Numeric("age", Notation("number"), [18.0, 30.0, 45.0, 70.0], 40.0, True, counts=[0, 50, 50, 50, 9, 9]),
    Categorical("job", ["clerk", "nurse"], False, [80, 80, 8, 0]),
    Numeric("income", Notation("number"), [0.0, 1e5], 3e4, False, counts=[0, 90, 78, 0]),
]
BASIS, GROUPS = Basis.of(INPUTS), 3
BUDGET = resolve({"privacy.epsilon": 1})
RANDOM = np.random.default_rng(0)
#: Age, job, income, label, group and split.
ROWS = [
    (RANDOM.uniform(10, 90), RANDOM.integers(-1, 2), RANDOM.uniform(0, 2e5), *RANDOM.integers([2, GROUPS + 1, 3]))
    for _ in range(60)
]


def dataset(rows):
    age, job, income, label, group, split = map(np.array, zip(*rows, strict=True))
    encoded = [INPUTS[0].encode(age), Encoded(None, job.astype(np.int32), job % 3), INPUTS[2].encode(income)]
    return LocalDataset(
        schema=SimpleNamespace(inputs=INPUTS, backbone=None, base=None, noisy_rows=1000, groups=list("abc")),
        features=TableFeatures(INPUTS, encoded),
        label=label,
        group=group,
        held={"site": {name: np.flatnonzero(split == number) for number, name in enumerate(SPLITS)}},
    )


def anything(*shape):
    return arrays(np.float64, shape, elements=st.floats(-3, 3)) | arrays(np.float64, shape, elements=st.floats())


WEIGHTS = anything(len(BASIS), 1 + GROUPS)
ARGUMENTS = {
    requests.TERM_COUNTS: {"most": st.floats(0, 10)},
    requests.GRADIENT: {
        "weights": WEIGHTS | anything(len(BASIS), 1),
        "frequencies": anything(len(BASIS)),
        "attribute_weight": st.floats(0, 2) | st.floats(),
        "round": st.just(0),
    },
    requests.RULE_COUNTS: {"weights": WEIGHTS, "gains": anything(GROUPS, 2), "step": st.just(0)},
    requests.HELD_OUT_COUNTS: {"weights": WEIGHTS, "gains": anything(GROUPS, 2) | anything(1, 2)},
}
ROW = st.tuples(
    st.floats(),
    st.integers(-1, 1),
    st.floats(),
    st.integers(0, 1),
    st.integers(0, GROUPS),
    st.sampled_from([0, 0, 1, 2]),
)


@pytest.mark.parametrize("sent", requests.REQUESTS, ids=lambda sent: sent.name)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(row=ROW, place=st.integers(0, len(ROWS)), data=st.data())
def test_one_row_more_moves_a_response_by_at_most_its_bound(sent, row, place, data):
    arguments = data.draw(st.fixed_dictionaries(ARGUMENTS[sent]))
    without, with_row = (
        getattr(PrivateSite(BUDGET, lambda rows=rows: dataset(rows), "site"), sent.name)(**arguments)
        for rows in (ROWS, [*ROWS[:place], row, *ROWS[place:]])
    )
    for name, field in sent.fields.items():
        assert np.linalg.norm(with_row[name] - without[name]) * field.unit <= field.bound(arguments) * (1 + 1e-12)


@settings(max_examples=40)
@given(row=ROW, data=st.data())
def test_one_row_more_moves_a_scorecards_gradient_by_at_most_its_bound(row, data):
    config = resolve({"method.name": "scorecard", "privacy.epsilon": 1})
    sites = [PrivateSite(config, lambda rows=rows: dataset(rows), "site") for rows in (ROWS, [*ROWS, row])]
    terms = len(Basis.under(dataset(ROWS).schema, config))
    arguments = data.draw(anything(terms, 1 + GROUPS)), data.draw(anything(terms)), data.draw(st.floats(0, 2)), 0
    without, with_row = (site.gradient(*arguments)["sum"] for site in sites)
    assert np.linalg.norm(with_row - without) <= requests.GRADIENT_UNITS


@given(row=arrays(np.float32, 5), weights=anything(7, 1 + GROUPS), frequencies=anything(7))
def test_one_image_adds_at_most_the_gradients_bound_whatever_its_features(row, weights, frequencies):
    schema = SimpleNamespace(backbone=Encoder("tiny", "", [0.0] * 5), groups=list("abc"))
    held = {"site": {name: np.arange(int(name == "train")) for name in SPLITS}}
    rows = LocalDataset(schema=schema, features=row[None], label=np.ones(1, int), group=np.zeros(1, int), held=held)
    with np.errstate(all="ignore"):
        response = PrivateSite(BUDGET, lambda: rows, "site").gradient(weights, frequencies, 0.5, 0)
    assert np.linalg.norm(response["sum"]) <= requests.GRADIENT_UNITS


def test_a_wrongly_scored_row_uses_nearly_all_of_the_gradients_bound():
    site = PrivateSite(BUDGET, lambda: dataset([(50.0, 1, 2e4, 1, 0, 0)]), "site")
    response = site.gradient(np.zeros((len(BASIS), 1)), np.full(len(BASIS), 0.3), 0, 0)
    assert 0.99 < np.linalg.norm(response["sum"]) / requests.GRADIENT_UNITS <= 1


def test_the_saved_networks_decide_as_the_sites_counted():
    # Numbers on the basis's own grid, so that its rounding plays no part.
    rows = dataset([(18 + 12 * (number % STEPS) / STEPS, row[1], 5e4, *row[3:]) for number, row in enumerate(ROWS)])
    weights, gains = RANDOM.normal(size=(len(BASIS), 1 + GROUPS)), RANDOM.normal(size=(GROUPS, 2))
    weights[-1] -= np.median(BASIS.terms(rows.features, np.arange(60), 0 * rows.label) @ weights / STEPS, axis=0)
    gains -= gains.mean()
    extractor = build_extractor(ModelConfig(latent=8), (rows.features.width,))
    nets = Networks(extractor=extractor, label_head=LabelHead(8, 4), attribute_head=AttributeHead(8, 4, GROUPS, 2))
    saved = as_network(
        ModelConfig(latent=8, head=4), BASIS.matrix @ weights, BASIS.offset @ weights, weights[LABEL, 1:]
    )
    nets.load_state_dict({name: torch.tensor(array) for name, array in saved.items()})
    train = rows.held["site"]["train"]
    model = Classifier(nets, Decision(0.5, 0.1, "gap", [{"budget": 0.1, "gains": gains.tolist()}]))
    selected = (model(torch.from_numpy(rows.features[train])).margin > 0).numpy()
    assert 0 < selected.sum() < len(train)
    expected = confusion_counts(selected, rows.label[train], rows.group[train], GROUPS)
    assert (PrivateSite(BUDGET, lambda: rows, "site").counts("train", weights, gains) == expected).all()
