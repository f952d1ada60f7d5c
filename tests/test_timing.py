import numpy as np
import pytest

import graphnet as gn
from graphnet.timing import latency_ms

N = np.arange(40)
TABLE = {
    "number": N * 1.5,
    "colour": ["red", "green", "", "blue"] * 10,
    "flag": ["yes", "no"] * 20,
    "day": [f"{13 + n % 9}/02/2024" for n in N],
    "clock": [f"{n % 24}:30:00" for n in N],
    "y": N**0.5,
}


@pytest.mark.filterwarnings("error")
def test_a_tables_model_is_timed_on_columns(monkeypatch):
    model = gn.compile(gn.template("linear"), data=TABLE, target="y", jit=False)
    given, predict = [], model.predict
    monkeypatch.setattr(model, "predict", lambda x: given.append(x) or predict(x))
    assert latency_ms(model, model.dataset(TABLE)) > 0
    assert {name: len(x) for name, x in given[0].items()} == dict.fromkeys(list(TABLE)[:-1], 40)


def test_a_model_that_takes_its_columns_as_they_are_is_timed_on_the_array(monkeypatch):
    net = gn.Builder()
    net.dense(net.input("x", [1], divide=60), units=1)
    table = {name: TABLE[name] for name in ("number", "y")}
    model = gn.compile(net.spec(loss="mse"), data=table, target="y", jit=False)
    rows, given = model.dataset(table), []
    monkeypatch.setattr(model, "predict", given.append)
    latency_ms(model, rows)
    assert given[0] is rows


def test_a_stall_does_not_count(monkeypatch):
    model = gn.compile(gn.template("linear"), data=TABLE, target="y", jit=False)
    first, second = [19, 13, 16, 30, 10, 10.1, 14, 10.2], [2] * 8
    times = iter(np.column_stack([first, second]).ravel())
    monkeypatch.setattr(gn.timing, "latency_ms", lambda model, rows: next(times))
    assert gn.timing.latencies_ms([(model, None)] * 2) == [10, 2]
    assert not list(times)
