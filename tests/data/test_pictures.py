"""Picture sets: their layouts, decoding, the cache, and prediction."""

import io
import json
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from afed_lightning.data import apply, limits
from afed_lightning.data.apply import read_inputs
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images import store
from afed_lightning.data.images.containers import Folder
from afed_lightning.data.images.decode import decode
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError
from afed_lightning.runs.resolve import resolve
from tests.data import made_up
from tests.data.loading import dense, load, one_chunk, said, sites_of


def shipped(name, path, progress=None, partition=None, **data):
    keys = {"data": {"path": path, "imbalance": 0, "size": 8} | data, "partition": partition}
    return load_dataset(resolve(name, keys), progress=progress)


def assert_pictures_match_rows(holder):
    red, _, blue = dense(holder).mean(axis=(1, 2)).T > 120
    np.testing.assert_array_equal([red, blue], [holder.label, holder.group])


@pytest.mark.parametrize(
    ("name", "groups", "archive"),
    [
        ("utkface", ["white", "non-white"], "gztar"),
        ("fairface", ["white", "non-white"], "zip"),
        ("celeba", ["Female", "Male"], "zip"),
    ],
)
def test_a_set_reads_the_same_unpacked_or_not(name, groups, archive, tmp_path):
    folder = made_up.WRITERS[name](tmp_path / "unpacked")
    dataset = shipped(name, folder)
    assert (dataset.schema.kind, dataset.schema.shape, dataset.schema.groups) == ("images", (8, 8, 3), groups)
    assert dense(dataset).dtype == np.uint8
    assert_pictures_match_rows(dataset)

    # As downloaded: the pictures in an archive, and the label files beside it.
    (tmp_path / "download").mkdir()
    for labels in folder.glob("*.*"):
        shutil.move(labels, tmp_path / "download")
    packed = shutil.make_archive(tmp_path / "download" / "pictures", archive, folder)
    for path in (packed, tmp_path / "download"):
        other = shipped(name, path)
        assert other.digest == dataset.digest
        np.testing.assert_array_equal(dense(other), dense(dataset))
    applied = one_chunk(dataset.schema, tmp_path / "download", labelled=True)
    np.testing.assert_array_equal(dense(applied), dense(dataset))
    assert_pictures_match_rows(applied)


@pytest.mark.parametrize("name", ["utkface", "fairface", "celeba"])
def test_a_missing_set_says_where_to_get_it(name, tmp_path):
    with pytest.raises(InputError, match=r"Found no pictures.*Download.*Put that in .*nowhere"):
        shipped(name, tmp_path / "nowhere")


def test_a_cut_off_archive(tmp_path):
    packed = shutil.make_archive(tmp_path / "UTKFace", "gztar", made_up.utkface(tmp_path / "set"))
    os.truncate(packed, 5000)
    with pytest.raises(InputError, match="cut short"):
        shipped("utkface", packed)


def test_utkface_odd_names_copies_and_broken_files(tmp_path):
    folder = made_up.utkface(tmp_path, 60) / "UTKFace"
    for original in sorted(folder.iterdir()):
        shutil.copy(original, folder / original.name.replace("2017", "2018"))
    made_up.picture(folder / "39_1_20170116174525125.jpg.chip.jpg", seed=900)
    made_up.picture(folder / "24_0_1_20170116220224657 .jpg.chip.jpg", seed=901)
    (folder / "30_0_0_broken.jpg").write_bytes(original.read_bytes()[:-150])
    dataset = shipped("utkface", folder)
    assert dataset.counts.sum() == 122
    assert dataset.counts[:, :, -1].sum() == 1
    assert said(dataset, "1 row with an image that cannot be read: '30_0_0_broken.jpg'")
    copies = np.unique(dense(dataset), axis=0, return_inverse=True)[1].ravel()
    assert sites_of(dataset).groupby(copies).split.nunique().max() == 1


def test_any_grouping_of_races(tmp_path):
    made_up.utkface(tmp_path)
    assert shipped("utkface", tmp_path, groups={"race": {}}).schema.groups == [
        "Asian",
        "Black",
        "Indian",
        "White",
    ]
    merged = shipped("utkface", tmp_path, groups={"race": {"Asia": ["Asian", "Indian"]}})
    assert merged.schema.groups == ["Asia", "Black", "White"]


def test_official_splits(tmp_path):
    assert shipped("fairface", made_up.fairface(tmp_path / "f")).counts[:, 2].sum() == 40
    counts = shipped("celeba", made_up.celeba(tmp_path / "c")).counts.sum(axis=(2, 3))
    assert counts[:, 0].tolist() == [40, 40, 10]
    assert counts.sum(axis=0).tolist() == [90, 12, 18]


def test_kaggles_celeba(tmp_path):
    made_up.celeba(tmp_path, kaggle=True)
    assert_pictures_match_rows(shipped("celeba", tmp_path, partition={"by": "iid"}))
    with pytest.raises(InputError, match=r"identity_CelebA\.txt"):
        shipped("celeba", tmp_path)


def test_the_cache_is_reused_until_a_file_changes(tmp_path):
    folder, calls = made_up.utkface(tmp_path / "set"), []
    first = shipped("utkface", folder, lambda *call: calls.append(call))
    assert calls[-1] == ("Decoding images", 120, 120)
    pixels, stored = dense(first), pickle.dumps(first)
    assert len(stored) < pixels.nbytes
    np.testing.assert_array_equal(dense(pickle.loads(stored)), pixels)

    calls.clear()
    assert shipped("utkface", folder, lambda *call: calls.append(call)).digest == first.digest
    assert not calls
    made_up.picture(next(folder.rglob("*.jpg")), seed=999)
    changed = shipped("utkface", folder)
    assert np.any(dense(changed) != pixels, axis=(1, 2, 3)).sum() == 1
    assert changed.digest != first.digest
    assert len(list((tmp_path / "cache").rglob("*.pixels"))) == 1


def encoded(picture, kind="PNG", **options):
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("L", 70, "JPEG", [70, 70, 70]),
        ("I;16", 128 * 256, "PNG", [128, 128, 128]),
        ("RGBA", (200, 0, 0, 255), "PNG", [200, 0, 0]),
        ("RGBA", (200, 0, 0, 0), "PNG", [255, 255, 255]),
        ("CMYK", (0, 255, 255, 0), "JPEG", [255, 0, 0]),
        ("RGB", (0, 0, 255), "GIF", [0, 0, 255]),
    ],
)
def test_colour_modes(mode, colour, kind, expected):
    pixels, _ = decode(encoded(Image.new(mode, (30, 20), colour), kind), 8, own_range=False)
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, (8, 8, 3)), atol=2)


def greys(folder, values, dtype):
    """Flat TIFFs of these values."""
    names = [f"{np.dtype(dtype)} {value}.tif" for value in values]
    for name, value in zip(names, values, strict=True):
        Image.fromarray(np.full((4, 4), value, dtype)).save(folder / name)
    return names


def predicted_greys(folder, names, levels):
    return [pixels[0, 0, 0] for _, _, pixels in store.decoded(Folder(folder), names, 2, levels)]


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (np.uint16, [0, 200, 1600, 4095], [0, 12, 100, 255]),
        (np.uint16, [200, 25_600, 65_535], [0, 100, 255]),
        (np.int32, [-1024, 0, 1023], [0, 128, 255]),
        (np.float32, [np.nan, 0.125, 0.5, 1.002], [0, 32, 128, 255]),
        (np.float32, [3, 100, 255], [3, 100, 255]),
    ],
)
def test_deep_pictures_share_one_range_in_training_and_prediction(dtype, values, expected, tmp_path):
    names = greys(tmp_path, values, dtype) + greys(tmp_path, [77], np.uint8)
    path, digests = store.cached(Folder(tmp_path), names, 2, tmp_path, None)
    places = np.arange(len(names))
    levels = store.levels(store.range_counts(path, places[:2]) + store.range_counts(path, places[2:]))
    trained = store.ImageFeatures(path, 2, places, digests, levels)[places][:, 0, 0, 0]
    np.testing.assert_allclose(trained, [*expected, 77], atol=1)
    assert [predicted_greys(tmp_path, [name], levels)[0] for name in names] == trained.tolist()


def test_a_deep_picture_outside_the_trained_range_is_clipped_and_a_new_kind_keeps_its_own(tmp_path):
    names = greys(tmp_path, [9000], np.uint16) + greys(tmp_path, [0.75], np.float32)
    assert predicted_greys(tmp_path, names, {"integer": [0, 4096]}) == [255, 192]


def test_a_format_1_model_gets_deep_pictures_as_it_was_trained_on_them(tmp_path):
    names = greys(tmp_path, [4095], np.uint16) + greys(tmp_path, [0.75, 90], np.float32)
    assert predicted_greys(tmp_path, names, None) == [15, 0, 90]


def test_exif_rotation():
    upright = Image.linear_gradient("L").resize((32, 48))
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encoded(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)
    np.testing.assert_allclose(decode(turned, 8)[0], decode(encoded(upright), 8)[0], atol=3)


def test_a_picture_past_the_pixel_limit_is_not_decoded(monkeypatch):
    monkeypatch.setattr(limits, "PIXELS", 99)
    assert decode(encoded(Image.new("L", (10, 10))), 8) is None


@pytest.fixture
def listed(tmp_path):
    """A table that lists its pictures, and a model's view of it."""
    frame = made_up.loans(40).assign(photo=[f"photos\\{i}.png" for i in range(40)])
    for i, row in frame.iterrows():
        made_up.picture(tmp_path / "photos" / f"{i}.png", row.approved, row.sex == "Male", seed=i)
    frame.to_csv(tmp_path / "list.csv", index=False)
    return load(tmp_path / "list.csv", name="images", size=8)


def test_a_table_of_paths(listed, tmp_path, monkeypatch):
    assert_pictures_match_rows(listed)
    assert listed.sites == ["East", "North", "South"]
    assert str(tmp_path) not in str(listed.schema.to_json())
    frame = pd.read_csv(tmp_path / "list.csv")
    with pytest.raises(InputError, match="None of the images can be read"):
        load(frame, name="images", size=8)
    monkeypatch.chdir(tmp_path)
    assert load(frame, name="images", size=8).digest == listed.digest


def test_a_model_remembers_the_range_of_its_12_bit_pictures(tmp_path):
    values = np.arange(40) * 100
    made_up.loans(40).assign(photo=greys(tmp_path, values, np.uint16)).to_csv(tmp_path / "list.csv", index=False)
    dataset = load(tmp_path / "list.csv", name="images", size=8)
    np.testing.assert_allclose(dense(dataset)[:, 0, 0, 0], values / 16, atol=1)
    stored = Schema.from_json(json.loads(json.dumps(dataset.schema.to_json())))
    np.testing.assert_array_equal(dense(one_chunk(stored, tmp_path / "uint16 300.tif")), dense(dataset)[3:4])


def test_predicting_on_a_table_a_folder_or_one_picture(listed, tmp_path, monkeypatch):
    schema, pixels = listed.schema, dense(listed)
    np.testing.assert_array_equal(dense(one_chunk(schema, tmp_path / "list.csv")), pixels)
    np.testing.assert_array_equal(dense(one_chunk(schema, tmp_path / "photos" / "7.png")), pixels[7:8])
    with pytest.raises(InputError, match="no labels"):
        one_chunk(schema, tmp_path / "photos", labelled=True)

    (tmp_path / "photos" / "3.png").write_text("gone")
    monkeypatch.setattr(apply, "_CHUNK_PIXELS", 30 * 64)
    first, second = read_inputs(schema, tmp_path / "photos")
    assert [*first.carried.file, *second.carried.file] == [f"{i}.png" for i in range(40)]
    assert np.flatnonzero(~first.usable).tolist() == [3]
    assert first.notes == ["1 image cannot be read: '3.png'."]
    np.testing.assert_array_equal(dense(second), pixels[30:])
