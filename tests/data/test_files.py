import numpy as np
import pytest

from graphnet.errors import DataError
from tests.data.helpers import preprocessor_for, write_idx

PIXELS = np.arange(232, 256).reshape(4, 2, 3)


def write_set(folder, name="{part}-{role}-idx{rank}-ubyte", test="t10k"):
    for part, rows in (("train", slice(3)), (test, slice(3, 4))):
        write_idx(folder / name.format(part=part, role="images", rank=3), PIXELS[rows])
        write_idx(folder / name.format(part=part, role="labels", rank=1), [0, 1, 0, 1][rows])


@pytest.mark.parametrize(
    ("name", "test"),
    [
        ("{part}-{role}-idx{rank}-ubyte", "t10k"),
        ("{part}-{role}-idx{rank}-ubyte.gz", "t10k"),
        ("{part}-{role}.idx{rank}-ubyte", "t10k"),
        ("emnist-digits-{part}-{role}-idx{rank}-ubyte.gz", "test"),
        ("{part}-{role}-idx{rank}-ubyte/{part}-{role}-idx{rank}-ubyte", "t10k"),
    ],
)
def test_idx_pixels_arrive_as_stored(tmp_path, name, test):
    write_set(tmp_path, name, test)
    train = preprocessor_for((6,)).examples(tmp_path)
    assert train.inputs["x"].tolist() == PIXELS[:3].reshape(3, 6).tolist()
    assert train.targets["out"].tolist() == [0, 1, 0]
    assert preprocessor_for((6,)).examples(tmp_path, part="test").targets["out"].tolist() == [1]
    assert preprocessor_for((2, 3, 1)).inputs(tmp_path).inputs["x"].tolist() == [
        PIXELS[3, ..., None].tolist()
    ]


def test_an_archive_may_lie_beside_its_file_but_not_a_second_set(tmp_path):
    write_set(tmp_path)
    write_set(tmp_path, "{part}-{role}-idx{rank}-ubyte.gz")
    assert preprocessor_for((6,)).examples(tmp_path).rows == 3
    write_set(tmp_path, "other-{part}-{role}-idx{rank}-ubyte")
    with pytest.raises(DataError, match="several data sets"):
        preprocessor_for((6,)).examples(tmp_path)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_an_idx_file_cut_anywhere_is_refused(tmp_path, suffix):
    write_set(tmp_path, "{part}-{role}-idx{rank}-ubyte" + suffix)
    path = tmp_path / f"train-images-idx3-ubyte{suffix}"
    content = path.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(DataError, match=r"damaged|not an IDX file"):
            preprocessor_for((6,)).examples(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "no images, and no IDX file of train images"),
        ("train-images-idx3-ubyte", "Give its folder"),
        ("absent.csv", "No such file|not found|cannot find"),
        ("absent.npz", "No such file"),
    ],
)
def test_a_wrong_path_is_explained(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        preprocessor_for().examples(tmp_path / name)


@pytest.mark.parametrize("keys", [("x", "out"), ("X", "y"), ("x_train", "y_train")])
def test_npz_arrays_are_found_by_name(tmp_path, keys):
    np.savez(tmp_path / "a.npz", **dict(zip(keys, ([[1, 2]], [1]), strict=True)))
    data = preprocessor_for().examples(tmp_path / "a.npz")
    assert (data.inputs["x"].tolist(), data.targets["out"].tolist()) == ([[1, 2]], [1])


def test_npz_parts_and_a_named_target(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=[[1, 2]], x_test=[[3, 4]], kind=[1])
    assert preprocessor_for().inputs(tmp_path / "a.npz").inputs["x"].tolist() == [[3, 4]]
    assert preprocessor_for().examples(tmp_path / "a.npz", "kind").targets["out"].tolist() == [1]
    with pytest.raises(DataError, match=r"no array 'out' or 'y'\. It holds .*'kind'"):
        preprocessor_for().examples(tmp_path / "a.npz")


def test_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([[1, 2]], object))
    with pytest.raises(DataError, match="rather than Python objects"):
        preprocessor_for().inputs(tmp_path / "a.npz")


def test_a_damaged_npz_is_refused(tmp_path):
    (tmp_path / "a.npz").write_text("1,2")
    with pytest.raises(DataError, match="damaged"):
        preprocessor_for().inputs(tmp_path / "a.npz")
