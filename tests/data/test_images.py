import numpy as np
import pytest
from PIL import Image

import graphnet as gn
from graphnet.data import migrate_encoding
from graphnet.data.images import find_images, labels_of, read_images

RAMP = np.arange(64).reshape(8, 8)
EVEN_GREYS = (RAMP * 255 / 63).round()


def shown(path, channels=1):
    return read_images([path], (8, 8, channels))[0].squeeze()


def lay_out(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        Image.new("L", (2, 2)).save(root / folder / "1.png")


def classes_in(root, part="train"):
    folder, images = find_images(root, part)
    return folder.name, labels_of(folder, images).tolist()


@pytest.mark.parametrize(
    ("name", "levels", "expected"),
    [
        ("16.png", np.uint16(RAMP * 257), RAMP),
        ("16.pgm", np.uint16(RAMP * 257), RAMP),
        ("dark.pgm", np.uint16(RAMP), 0 * RAMP),
        ("16.tif", (RAMP * 257).astype(">u2"), RAMP),
        ("32.tif", np.int32(RAMP * 257), RAMP),
        ("bytes.tif", np.int32(RAMP), RAMP),
        ("float.tif", np.float32(RAMP / 255), RAMP),
        ("whole.tif", np.float32(RAMP), RAMP),
        ("gaps.tif", np.float32(np.where(RAMP % 2, np.nan, RAMP / 255)), RAMP * (1 - RAMP % 2)),
    ],
)
def test_deep_pixels_keep_their_shades(tmp_path, name, levels, expected):
    Image.fromarray(levels).save(tmp_path / name)
    assert read_images([tmp_path / name], None).shape == (1, 8, 8, 1)
    np.testing.assert_array_equal(shown(tmp_path / name), expected)


@pytest.mark.parametrize("levels", [np.int32(RAMP * 50 - 1000), np.float32(RAMP * 0.3 + 1)])
def test_pixels_of_no_usual_range_are_stretched(tmp_path, levels):
    Image.fromarray(levels).save(tmp_path / "scan.tif")
    with pytest.warns(UserWarning, match="scan.tif, have no usual range"):
        np.testing.assert_array_equal(shown(tmp_path / "scan.tif"), EVEN_GREYS)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_clear_ground_stays_visible(tmp_path, mode, ink):
    stroke = np.eye(8, dtype=bool)
    drawing = np.full((8, 8, 4), ink, np.uint8)
    drawing[..., 3] = 255 * stroke
    Image.fromarray(drawing).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(shown(tmp_path / "a.png"), np.where(stroke, ink, 255 - ink))
    np.testing.assert_array_equal(shown(tmp_path / "a.png", 4)[..., 3], 255 * stroke)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_auto_takes_the_upright_size(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.uint8(RAMP[:4] * 4)).save(tmp_path / name, exif=exif, quality=100)
    [image] = read_images([tmp_path / name], None)
    np.testing.assert_allclose(image[..., 0], np.rot90(RAMP[:4] * 4, -1), atol=name == "a.jpg")


@pytest.mark.parametrize(
    "splits",
    [
        ["train", "val"],
        ["Training", "Testing"],
        ["TRAIN", "valid", "TEST"],
        ["seg_train", "seg_pred", "seg_test"],
        ["training_set", "test_set"],
        ["train"],
    ],
)
def test_splits_are_not_classes(tmp_path, splits):
    lay_out(tmp_path, *(f"{split}/{pet}" for split in splits for pet in ("cat", "dog")))
    assert classes_in(tmp_path) == (splits[0], ["cat", "dog"])
    assert classes_in(tmp_path, "test") == (splits[-1], ["cat", "dog"])


def test_a_train_among_vehicles_is_a_class(tmp_path):
    lay_out(tmp_path, "bus", "train")
    assert classes_in(tmp_path)[1] == ["bus", "train"]


def test_two_folders_for_one_split_are_refused(tmp_path):
    lay_out(tmp_path, "train/cat", "training/cat", "val/cat")
    with pytest.raises(gn.DataError, match="could be the train data"):
        find_images(tmp_path, "train")


@pytest.mark.posix
def test_links_are_followed_but_not_in_circles(tmp_path):
    lay_out(tmp_path, "pets/cat", "elsewhere")
    (tmp_path / "pets/owl").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "pets/cat/back").symlink_to(tmp_path / "pets")
    (tmp_path / "pets/cat/up").symlink_to(tmp_path)
    assert classes_in(tmp_path / "pets")[1] == ["cat", "owl"]
    (tmp_path / "pets/fox").symlink_to(tmp_path / "unmounted")
    with pytest.raises(gn.DataError, match="fox is a link to"):
        find_images(tmp_path / "pets", "train")


def test_a_model_of_format_1_sees_the_pixels_that_it_was_trained_on(tmp_path):
    Image.new("LA", (8, 8), (7, 0)).save(tmp_path / "clear.png")
    spec = {"inputs": {"x": {"shape": [8, 8, 1]}}, "nodes": [{"name": "y", "op": "identity"}]}
    old = {"features": [], "scales": {}, "target": None, "classes": {}}
    model = gn.compile(spec, jit=False)
    migrated = model.rebuild(spec, encoding=gn.Encoding(**migrate_encoding(old, {})))
    assert [each.predict(tmp_path / "clear.png").max() for each in (migrated, model)] == [7, 255]
