import gzip
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import graphnet as gn
from graphnet.data import npz, storage
from tests.data.helpers import auto_model, encoded, preprocessor_for

ROWS = 30
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.r_[np.nan, rng.normal(5, 2, ROWS - 1).round(2)],
        "town": rng.choice(["Oslo", "São Paulo"], ROWS),
        "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D"),
        "member": rng.random(ROWS) < 0.5,
        "y": rng.choice(["cat", "dog"], ROWS),
    }
)
pytestmark = pytest.mark.filterwarnings("ignore:.*1 missing")


def as_gzip(path):
    path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode()))


def as_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["y is the pet"]}).to_excel(book, sheet_name="notes")
        pd.concat([FRAME, FRAME]).to_excel(book, sheet_name="old", index=False)
        book.sheets["old"].sheet_state = "hidden"
        FRAME.to_excel(book, sheet_name="pets", index=False, startrow=2, startcol=1)


def as_polars():
    return pl.read_csv(FRAME.to_csv(index=False).encode(), try_parse_dates=True)


@pytest.mark.filterwarnings("ignore:.*Only 'pets' is read")
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv.gz", as_gzip),
        ("a.xlsx", as_workbook),
        (
            "a[1].parquet" if sys.platform == "win32" else "a[1]*.parquet",
            lambda path: as_polars().write_parquet(path),
        ),
        ("a.tsv", lambda path: FRAME.to_csv(path, sep="\t", decimal=",", index=False)),
        ("", lambda path: as_polars()),
    ],
)
def test_each_format_gives_the_same_encoding(tmp_path, name, write):
    frame = write(tmp_path / name)
    data = tmp_path / name if name else frame
    model, clean = auto_model(data), auto_model(FRAME)
    assert [rule.kind for rule in model.encoding.features] == [
        *("number", "category", "date", "boolean")
    ]
    for fitted, table in (model, data), (model, FRAME), (clean, data):
        np.testing.assert_array_equal(encoded(fitted, table), encoded(clean, FRAME))


def test_data_on_disk_gives_the_same_bits(monkeypatch):
    def trained():
        model = auto_model(FRAME, validation=0.2)
        model.fit(FRAME, validation=0.2, epochs=2)
        return model.predict(FRAME), model.split(model.dataset(FRAME))[0]

    in_memory, _ = trained()
    monkeypatch.setattr(storage, "LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(storage, "CHUNK_VALUES", 16)
    on_disk, rows = trained()
    assert isinstance(rows.inputs["x"].base, np.memmap)
    np.testing.assert_array_equal(on_disk, in_memory)


def test_npy_is_mapped_and_takes_its_targets_from_a_file_or_a_column(tmp_path):
    np.save(tmp_path / "x.npy", [[1.0, 2], [3, 0]])
    np.save(tmp_path / "y.npy", [1, 0])
    data = preprocessor_for().examples(tmp_path / "x.npy", str(tmp_path / "y.npy"))
    assert isinstance(data.inputs["x"].base, np.memmap)
    assert data.targets["out"].tolist() == [1, 0]
    data = preprocessor_for((1,), 1, "mse").examples(tmp_path / "x.npy", "c1")
    assert (data.inputs["x"].tolist(), data.targets["out"].tolist()) == ([[2], [0]], [[1], [3]])
    with pytest.raises(gn.DataError, match="holds no targets"):
        preprocessor_for().examples(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["a.npy", "a.xlsx", "a.parquet", "a.csv.gz", "a.png"])
def test_a_damaged_file_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x1f\x8b\x08" if name.endswith("gz") else b"PAR1 and no more")
    with pytest.raises(gn.DataError, match=r"cannot be read|damaged"):
        preprocessor_for().inputs(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_a_binary_file_gets_no_warning_about_its_text(tmp_path):
    (path := tmp_path / "a.bin").write_bytes("é,ü,ö\n".encode() * 99 + b"\0\1" * 99 + b"\xff\n")
    with pytest.raises(gn.DataError, match="is not UTF-8 text"):
        preprocessor_for().examples(path)


def test_lines_of_json_are_not_taken_for_csv(tmp_path):
    FRAME.to_json(path := tmp_path / "rows.JSONL", orient="records", lines=True, date_format="iso")
    with pytest.raises(gn.DataError, match="is JSON, which graphnet does not read"):
        preprocessor_for().examples(path)


def test_a_folder_of_images_has_a_subfolder_for_each_class(tmp_path):
    pixels = rng.integers(256, size=(3, 2, 4, 3), dtype=np.uint8)
    for name, image in zip(["cat/1.png", "dog/1.bmp", "dog/2.PNG"], pixels, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / name)
    (tmp_path / "cat/.DS_Store").touch()
    preprocessor = preprocessor_for((2, 4, 3))
    data = preprocessor.examples(tmp_path)
    np.testing.assert_array_equal(data.inputs["x"], pixels)
    assert (data.targets["out"].tolist(), preprocessor.encoding.classes["out"]) == (
        [0, 1, 1],
        ("cat", "dog"),
    )
    with pytest.warns(UserWarning, match="3 of 3 images were resized to 2×1"):
        assert preprocessor_for((1, 2, 1)).inputs(tmp_path).inputs["x"].shape == (3, 1, 2, 1)
    Image.fromarray(pixels[0]).save(tmp_path / "stray.png")
    with pytest.raises(gn.DataError, match=r"stray\.png has no class"):
        preprocessor.examples(tmp_path)


def test_the_wrong_template_names_the_right_one():
    table, images = {"a": ["x", "y"], "y": [0, 1]}, (np.zeros((2, 4, 4, 1)), np.arange(2))
    with pytest.raises(gn.DataError, match="graphnet new tabular"):
        gn.compile(gn.template("images"), data=table, target="y", jit=False)
    with pytest.raises(gn.DataError, match="graphnet new images"):
        gn.compile(gn.template("tabular"), data=images, jit=False).fit(*images)


@pytest.mark.filterwarnings("ignore:.*missing")
def test_a_frames_own_types_are_kept_for_one_row_and_for_many():
    n = np.arange(60)
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=60, freq="M"),
            "sparse": pd.arrays.SparseArray(n % 9),
            "shop": pd.array([None, *(2**62 + n[1:] % 3)], dtype="Int64"),
            "truth": pd.array([None, *(n[1:] % 2 == 0)], dtype="boolean"),
            "zoned": pd.date_range("2020", periods=60, freq="7h", tz="Asia/Tokyo"),
            "wait": pd.to_timedelta(n * 99, "min"),
            "branch": pd.Categorical(n % 7 * 10),
            "band": pd.cut(n, 4),
            "y": pd.Categorical(n % 5 * 10),
        }
    )
    model = auto_model(frame)
    assert [rule.kind for rule in model.encoding.features] == [
        *("date", "number", "category", "boolean", "date", "time", "category", "category")
    ]
    assert model.classes == [0, 10, 20, 30, 40]
    rows = [encoded(model, frame[at : at + 1]) for at in range(4)]
    np.testing.assert_allclose(np.concatenate(rows), encoded(model, frame)[:4], atol=1e-7)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_member_of_an_archive_is_mapped(order, tmp_path, monkeypatch):
    values = np.arange(6, dtype=np.float32).reshape(2, 3).copy(order)
    np.savez_compressed(tmp_path / "data.npz", x=values)
    monkeypatch.setattr(storage, "LARGEST_IN_MEMORY", 0)
    found = npz._read(tmp_path / "data.npz", "x")
    assert isinstance(found.base, np.memmap)
    np.testing.assert_array_equal(found, values)
