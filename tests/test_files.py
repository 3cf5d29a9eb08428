import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from afed_lightning.cli.outputs import output_path
from afed_lightning.errors import InputError
from afed_lightning.files import replacing, write_text


def test_a_symlink_is_written_through(tmp_path):
    (tmp_path / "link.csv").symlink_to("real.csv")
    for text in ("first", "second"):
        write_text(tmp_path / "link.csv", text)
        assert (tmp_path / "link.csv").is_symlink()
        assert (tmp_path / "real.csv").read_text() == text


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(tmp_path / "pipe", "rows")
        assert reader.read() == "rows"
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, mode):
    (tmp_path / "out").touch()
    (tmp_path / "out").chmod(mode)
    with replacing(tmp_path / "out") as scratch:
        scratch.write_text("new")
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == mode


def test_a_failed_write_names_the_path_and_keeps_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError, match=r"Cannot write .*/out\.csv: No space"), replacing(tmp_path / "out.csv"):
        raise OSError(errno.ENOSPC, "full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(OSError, match=r"Cannot write .*/nowhere/out\.csv"):
        write_text(tmp_path / "nowhere/out.csv", "")


def test_a_failed_read_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"input\.csv"), replacing(tmp_path / "out.csv"):
        (tmp_path / "input.csv").read_text()


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A run trained on `training.csv`, and an input folder `sites` whose south.csv is a link."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).with_name("fixtures") / "format-1/run", "run")
    Path("run/config.yaml").write_text(f"data: {{path: {tmp_path / 'training.csv'}}}")
    Path("sites").mkdir()
    for name in ("training.csv", "sites/north.csv", "elsewhere.csv", "run/predictions.csv"):
        Path(name).write_text("a,b")
    Path("sites/south.csv").symlink_to("../elsewhere.csv")
    Path("link.csv").symlink_to("training.csv")
    Path("hard.csv").hardlink_to("training.csv")


@pytest.mark.parametrize(
    ("out", "said"),
    [
        ("sites", "a folder"),
        ("sites/north.csv", "inside the input"),
        ("sites/new.csv", "inside the input"),
        ("elsewhere.csv", "inside the input"),
        ("training.csv", "trained on"),
        ("link.csv", "trained on"),
        ("hard.csv", "trained on"),
        ("run/checkpoint.safetensors", "a file of the run"),
        ("sites/../run/model.json", "a file of the run"),
    ],
)
def test_an_output_that_would_destroy_data_or_a_run_is_refused(workplace, out, said):
    with pytest.raises(InputError, match=said):
        output_path(out, ["sites"], ["run"])


@pytest.mark.parametrize("out", ["run/predictions.csv", "sites/figures.json", "new/folder/out.csv"])
def test_an_output_that_harms_nothing_is_allowed(workplace, out):
    assert output_path(out, ["sites"], ["run"]).parent.is_dir()
