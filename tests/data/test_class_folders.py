"""Pictures in folders by class, and CIFAR-10's own archives."""

import pickle
import shutil

import numpy as np
import pytest

from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError
from afed_lightning.runs.resolve import resolve
from tests.data import made_up
from tests.data.loading import dense, one_chunk, said


def read(path, name="images", **data):
    return load_dataset(resolve({"data": {"name": name, "path": path, "size": 8} | data, "method.name": "fedavg"}))


def assert_pictures_show_their_class(holder):
    np.testing.assert_array_equal(((dense(holder)[..., 0].mean((1, 2)) - 48) / 75).round(), holder.label)


def test_class_folders_read_the_same_in_an_archive_and_keep_their_splits(tmp_path):
    folder = made_up.class_folders(tmp_path / "pets" / "v1", train=20, Valid=3, test=5)
    made_up.picture(folder / "train" / ".ipynb_checkpoints" / "0.png")
    made_up.picture(folder.parent / "logo.png")
    for path in (folder.parent, shutil.make_archive(tmp_path / "pets", "gztar", folder.parent)):
        dataset = read(path)
        assert (dataset.schema.classes, dataset.schema.groups) == (["bird", "cat", "dog"], [])
        assert dataset.totals[:, 0].tolist() == [[20] * 3, [3] * 3, [5] * 3]
        assert said(dataset, "1 row")
        assert_pictures_show_their_class(dataset)
    applied = one_chunk(dataset.schema, folder / "test", labelled=True)
    assert len(applied.label) == 15
    assert_pictures_show_their_class(applied)


def test_numbered_folders_are_classes_and_pictures_with_no_class_are_no_test_set(tmp_path):
    made_up.class_folders(tmp_path / "set", [str(number) for number in range(25)], train=8)
    made_up.picture(tmp_path / "set" / "test" / "1.png")
    dataset = read(tmp_path / "set")
    assert [str(name) for name in dataset.schema.classes] == [str(number) for number in range(25)]
    assert dataset.totals.sum((1, 2)).tolist() == [140, 20, 40]


def test_class_folders_say_what_they_cannot_give(tmp_path):
    folder = made_up.class_folders(tmp_path / "set", train=2)
    with pytest.raises(InputError, match="give no groups"):
        read(folder, sensitive="sex")
    with pytest.raises(InputError, match="not in folders by class"):
        read(folder / "train" / "cat")
    with pytest.raises(InputError, match=r"Download cifar-10-python\.tar\.gz"):
        read(tmp_path / "nowhere", "cifar10")


@pytest.mark.parametrize("protocol", [2, 5, None], ids=["python 2", "python 3", "binary"])
def test_the_official_archives_of_cifar_give_each_picture_exactly(protocol, tmp_path):
    pixels, labels = np.random.default_rng(0).integers(256, size=(80, 3072), dtype=np.uint8), np.arange(80) % 10
    (batches := tmp_path / "source" / "cifar-10-batches").mkdir(parents=True)
    for name, rows in {"data_batch_1": slice(30), "data_batch_2": slice(30, 60), "test_batch": slice(60, 80)}.items():
        if protocol:
            batch = {b"batch_label": b"one", b"labels": labels[rows].tolist(), b"data": pixels[rows]}
            (batches / name).write_bytes(pickle.dumps(batch, protocol))
        else:
            np.column_stack([labels[rows].astype(np.uint8), pixels[rows]]).tofile(batches / f"{name}.bin")
    shutil.make_archive(tmp_path / "download" / "cifar-10", "gztar", batches.parent)

    dataset = read(tmp_path / "download", "cifar10", size=32)
    assert (dataset.schema.classes[3], dataset.totals[2].sum()) == ("cat", 20)
    found = zip(dataset.label, map(bytes, dense(dataset).transpose(0, 3, 1, 2).reshape(80, -1)), strict=True)
    assert set(found) == set(zip(labels, map(bytes, pixels), strict=True))


def test_a_batch_that_would_run_code_is_refused(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran"))
    with pytest.raises(InputError, match=r"not a batch of CIFAR-10 \(it asks for os\.mkdir"):
        read(tmp_path, "cifar10")
    assert not (tmp_path / "ran").exists()
