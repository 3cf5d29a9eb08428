import pytest

from tests.sweeps.samples import real_sweep


@pytest.fixture
def swept(tmp_path_factory):
    return real_sweep(tmp_path_factory.getbasetemp())
