"""A row's inputs depend on that row alone, whatever its neighbours and its source."""

import datetime as dt
from itertools import product

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from graphnet.data import row_encoder
from graphnet.data.tables import table
from tests.data.helpers import auto_model, encoded

pytestmark = pytest.mark.filterwarnings("ignore:in .* has ")
quick = settings(
    max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)

CODES = ["1.1", "1.10", "012", "12", "Oslo", "New  York", "Cafe\u0301"]
SHOPS = [2**60 + 1, 2**60 + 2, 2**60 + 3]
ROWS = st.fixed_dictionaries(
    {
        "size": st.none() | st.integers(-(10**7), 10**7).map(lambda n: n / 1000),
        "code": st.none() | st.sampled_from([*CODES, "OSLO", "new"]),
        "rank": st.none() | st.integers(1, 4),
        "wet": st.none() | st.booleans(),
        "seen": st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2100, 1, 1)).map(
            lambda time: time.replace(microsecond=0)
        ),
        "wait": st.integers(0, 10**5).map(lambda n: dt.timedelta(seconds=n)),
        "shop": st.sampled_from(SHOPS),
    }
)


@pytest.fixture(scope="module")
def model():
    rng, n = np.random.default_rng(0), 200
    columns = {
        "size": np.r_[np.nan, rng.normal(0, 900, n - 1)],
        "code": rng.choice(CODES, n),
        "rank": rng.integers(1, 4, n),
        "wet": rng.random(n) < 0.5,
        "seen": np.datetime64("2020-01-01") + rng.integers(10**8, size=n).astype("m8[s]"),
        "wait": rng.integers(80000, size=n).astype("m8[s]"),
        "shop": rng.choice(SHOPS, n),
        "y": rng.normal(size=n),
    }
    model = auto_model(columns)
    kinds = ["number", "category", "category", "boolean", "date", "time", "category"]
    assert [rule.kind for rule in model.encoding.features] == kinds
    return model


@quick
@given(st.lists(ROWS, min_size=1, max_size=5))
def test_any_row_alone_and_in_any_batch_from_any_source(model, tmp_path, monkeypatch, rows):
    alone = np.concatenate([encoded(model, row) for row in rows])
    frame = pd.DataFrame(rows)
    frame.to_csv(tmp_path / "a.csv", index=False)
    pl.DataFrame(rows).with_columns(wait=pl.Series(map(str, frame["wait"]))).write_parquet(
        tmp_path / "a.parquet"
    )
    frame.astype({"shop": str, "wait": str}).to_excel(tmp_path / "a.xlsx", index=False)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    sources = rows, columns, frame, frame.convert_dtypes(), pl.DataFrame(rows)
    for most_rows, source in product([1, 5], sources):  # by columns, and then cell by cell
        monkeypatch.setattr(row_encoder, "MOST_ROWS", most_rows)
        np.testing.assert_allclose(encoded(model, source), alone, atol=1e-7)
        if not isinstance(source, dict):
            np.testing.assert_allclose(encoded(model, source[:1]), alone[:1], atol=1e-7)
    for small_file in 0, 2**30:
        monkeypatch.setattr(table, "SMALL_FILE", small_file)
        for file in tmp_path.iterdir():
            np.testing.assert_allclose(encoded(model, file), alone, atol=1e-7, err_msg=file.name)


@pytest.fixture(scope="module")
def session(model, tmp_path_factory):
    model.to_onnx(path := tmp_path_factory.mktemp("onnx") / "model.onnx")
    return onnxruntime.InferenceSession(path)


@quick
@given(st.lists(ROWS, min_size=1, max_size=5))
def test_the_export_gives_the_same_answers(model, session, rows):
    frame = pd.DataFrame(rows)
    frame["seen"] = (frame["seen"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    frame["wait"] = frame["wait"].dt.total_seconds()
    feeds = {name: frame[name].to_numpy(float, na_value=np.nan) for name in frame if name != "code"}
    for name in "code", "rank", "shop":
        feeds[name] = np.array([str(row[name] or "") for row in rows], object)
    np.testing.assert_allclose(session.run(None, feeds)[0], model.predict(rows), atol=1e-5)


@pytest.fixture(scope="module")
def german():
    days = [f"{13 + n % 9}/0{1 + n % 7}/2024" for n in range(40)]
    return auto_model({"a": [f"1.{n}00,5" for n in range(10)] * 4, "b": days, "y": [*range(40)]})


@quick
@given(st.lists(st.tuples(st.integers(1000, 2000), st.integers(1, 28)), min_size=2, max_size=6))
def test_ambiguous_cells_are_read_as_in_training(german, pairs):
    written = [{"a": f"{a:,}".replace(",", "."), "b": f"{day}/03/24"} for a, day in pairs]
    typed = [{"a": a, "b": dt.date(2024, 3, day)} for a, day in pairs]
    np.testing.assert_array_equal(encoded(german, written), encoded(german, typed))
    np.testing.assert_allclose(encoded(german, written[0]), encoded(german, typed)[:1], atol=1e-7)
