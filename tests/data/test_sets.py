"""The known tables, through their shipped configs."""

import hashlib
import lzma
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data.load import load_dataset
from afed_lightning.data.sets import tables
from afed_lightning.errors import InputError
from afed_lightning.runs.resolve import resolve
from tests.data import made_up
from tests.data.loading import column, dense, one_chunk, sites_of

BUNDLED = Path(tables.__file__).with_name("bundled")


def shipped(name, **data):
    return load_dataset(resolve(name, {"data": data}))


def test_the_bundled_files_are_the_originals():
    digests = [hashlib.sha256(lzma.decompress(path.read_bytes())).hexdigest() for path in sorted(BUNDLED.glob("*.xz"))]
    assert [digest[:16] for digest in digests] == ["5b00264637dbfec3", "a2a9044bc167a35b"]


def test_adult():
    dataset = shipped("adult", numeric="standard")
    assert (dataset.schema.shape, dataset.schema.classes) == ((104,), ["<=50K", ">50K"])
    assert dataset.counts[:, :2].sum(axis=(0, 1)).tolist() == [[9592, 1179], [15128, 6662], [0, 0]]
    assert dataset.counts[:, 2].sum() == 16_281
    assert not column(dataset, "fnlwgt")
    test = one_chunk(dataset.schema, BUNDLED / "adult.test.xz", labelled=True)
    np.testing.assert_array_equal(dense(test), dense(dataset)[sites_of(dataset).split == "test"])
    assert test.label.sum() == 3846


def test_adult_by_sex_and_race():
    dataset = shipped("adult", sensitive=["sex", "race"])
    assert dataset.schema.groups == [
        "Female & white",
        "Female & non-white",
        "Male & white",
        "Male & non-white",
    ]
    assert column(dataset, "capital_gain").edges[:2] == [0, 100]


def test_toy_clients_draw_85_percent_from_one_gaussian():
    counts = shipped("toy").counts.sum(axis=1)[:, :2].reshape(4, 4)
    np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), 0.05 + 0.8 * np.eye(4))


def test_acs(tmp_path):
    dataset = shipped("acs", path=made_up.acs(tmp_path))
    assert (dataset.sites, dataset.schema.groups) == (["AK", "DE", "VT"], ["1", "2"])
    assert column(dataset, "MAR").categories == ["1", "2", "3", "4", "5"]


def test_compas_takes_the_usual_rows_and_columns(tmp_path):
    dataset = shipped("compas", path=made_up.compas(tmp_path))
    usual = pd.read_csv(tmp_path / tables.COMPAS_FILE).query(
        "abs(days_b_screening_arrest) <= 30 and is_recid != -1 and c_charge_degree != 'O' and race != 'Hispanic'"
    )
    assert dataset.label.tolist() == usual.two_year_recid.tolist()
    assert dataset.schema.groups == ["African-American", "Caucasian"]
    assert len(dataset.schema.inputs) == 7
    assert not column(dataset, "is_recid")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A made-up COMPAS file on a loopback server, in the place of the published one."""
    path = made_up.compas(tmp_path / "site")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=path.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(tables, "COMPAS_URL", f"http://127.0.0.1:{server.server_port}/{path.name}")
    monkeypatch.setattr(tables, "COMPAS_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    yield path
    server.shutdown()
    server.server_close()


def test_compas_is_downloaded_once(served):
    expected = shipped("compas", path=served).digest
    assert shipped("compas").digest == expected
    served.unlink()
    assert shipped("compas").digest == expected


def test_a_bad_download_is_refused_and_not_kept(served, tmp_path):
    served.write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="SHA-256 differs"):
        shipped("compas")
    served.unlink()
    with pytest.raises(InputError, match=r"could not be downloaded.*404.*data\.path"):
        shipped("compas")
    assert not list((tmp_path / "cache").rglob("*.csv"))
