import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from afed_callbacks import latents
from afed_lightning import InputError, fit
from afed_lightning.config import LatentsConfig
from afed_lightning.data.load import load_dataset
from afed_lightning.runs.resolve import resolve
from tests.sweeps.samples import AWKWARD, TINY, people

HIRING = {"data.name": "table", "data.label": "hired", "data.sensitive": "site", "data.site": "group"}


def test_nothing_is_plotted_unless_asked(tmp_path):
    result = fit(TINY, {"out": tmp_path, "method.name": "fedavg"}, progress=False)
    assert not list(result.folder.glob("*.png"))


@pytest.mark.parametrize("method", ["afed_gan", "fedavg"])
def test_the_plots_are_written_whatever_the_names(tmp_path, method):
    keys = {"out": tmp_path, "method.name": method, "latents.plot": "pca", "latents.rows": 100}
    fit(TINY, HIRING, keys, data=people(400), progress=False)
    assert [(tmp_path / name).read_bytes()[1:4] for name in latents.PLOTS] == [b"PNG", b"PNG"]


def test_the_axes_are_the_real_rows_principal_components():
    real = np.random.default_rng(0).normal(size=(50, 5)) * [5, 3, 1, 1, 1]
    both = np.concatenate([real, np.full((10, 5), 100.0)])
    expected = PCA(2).fit(real).transform(both)
    np.testing.assert_allclose(np.abs(latents.project(both, 50, "pca", 0)), np.abs(expected), atol=1e-8)
    assert latents.project(real[:, :1], 50, "pca", 0).shape == (50, 2)


def test_each_cell_of_group_and_label_is_drawn_apart():
    z = np.random.default_rng(0).normal(size=(16, 3))
    sample = {"real": z[:10], "real_group": np.array([0, 0, 0, 1, 1, 1, 1, 1, 1, 2])}
    sample |= {"real_label": np.array([0, 0, 1, 0, 1, 1, 1, 1, 1, 1]), "fake": z[10:]}
    sample |= {"fake_group": np.array([0, 0, 0, 1, 1, 1]), "fake_label": np.array([0, 0, 0, 1, 1, 1])}
    figure = latents.plot_latents(sample, ["_a", AWKWARD[0]], ["no", "yes"], "pca", 0)
    counts = [[len(dots.get_offsets()) for dots in axes.collections] for axes in figure.axes]
    assert counts == [[2, 1, 1, 5], [3, 0, 0, 3], [10, 6]]
    assert [text.get_text().strip() for text in figure.legends[0].texts][::3] == [
        "_a, no",
        f"{AWKWARD[0]}, yes",
    ]


@pytest.mark.parametrize("numeric", ["bins", "standard"])
def test_inputs_are_drawn_in_their_own_units(numeric):
    frame = people(400)
    dataset = load_dataset(resolve(HIRING, {"data.numeric": numeric}), frame)
    rows = np.concatenate([splits["train"] for splits in dataset.held.values()])
    sample = {"x": dataset.features[rows], "group": dataset.group[rows], "label": dataset.label[rows]}
    everyone = latents.plot_inputs([("All", sample)], dataset.schema, dataset.schema.groups, ["0", "1"]).axes[-1]
    drawn = pd.DataFrame(np.concatenate([dots.get_offsets() for dots in everyone.collections]))
    # The outermost bins clip the tails.
    middle = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(drawn.quantile(middle), frame.loc[rows, ["proxy", "skill"]].quantile(middle), atol=1e-4)


def test_umap_is_asked_for_before_training(monkeypatch):
    monkeypatch.setattr(latents, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install umap-learn"):
        latents.check_ready(LatentsConfig(plot="umap"))
