"""Validation by time and by group."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.data.splitting import Split, SplitKeys, held_out

RNG = np.random.default_rng(0)
DAYS = RNG.permutation(np.repeat(np.arange(50), 4))
TABLE = {
    "day": [f"{date:%d/%m/%Y}" for date in (np.datetime64("2023-12-01") + DAYS).tolist()],
    "shop": [f"shop {number}" for number in RNG.integers(20, size=200)],
    "x": DAYS + RNG.random(200) / 2,
    "y": RNG.normal(size=200),
}


def fitted(table=TABLE, validation=0.2, **keys):
    spec = {
        "inputs": {"x": {"shape": "auto"}},
        "nodes": [{"name": "out", "op": "dense", "units": 1}],
        "loss": {"op": "mse"},
        "data": {"target": "y", **keys},
    }
    model = gn.compile(spec, data=table, validation=validation, jit=False)
    return model, model.fit(table, validation=validation, epochs=1)


def rows_of(model, part):
    """Which rows of the table a part has, to judge by the target."""
    y = model.encoding.in_units("out", part.targets["out"]).ravel()
    return abs(TABLE["y"][:, None] - y).argmin(axis=0)


def test_the_latest_rows_are_held_out_and_teach_the_encoding_nothing():
    model, history = fitted(time="day")
    _, validation = model.split(model.dataset(TABLE))
    assert set(rows_of(model, validation)) == set(np.flatnonzero(DAYS >= 40))
    assert history.val_loss == pytest.approx([model.evaluate(validation)["loss"]])
    assert model.encoding.features[-1].mean == pytest.approx(TABLE["x"][DAYS < 40].mean())


def test_whole_groups_are_held_out_and_their_column_is_no_feature(tmp_path):
    fitted(group="shop")[0].save(tmp_path / "model")
    model = gn.load(tmp_path / "model", jit=False)
    parts = model.split(model.dataset(TABLE))
    trained, held = ({TABLE["shop"][row] for row in rows_of(model, part)} for part in parts)
    assert not trained & held and 30 <= parts[1].rows <= 50
    assert list(model.features) == ["day", "x"]
    assert model.predict({"day": "13/01/2024", "x": 1.0}).shape == (1, 1)


def test_rows_without_a_target_take_their_time_with_them():
    with pytest.warns(UserWarning):
        model, _ = fitted(
            table := TABLE | {"y": np.where(DAYS < 25, np.nan, TABLE["y"])}, time="day"
        )
    _, validation = model.split(model.dataset(table))
    assert set(rows_of(model, validation)) == set(np.flatnonzero(DAYS >= 45))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"time": "dya"}, "no column 'dya'. Did you mean 'day'"),
        ({"time": "shop"}, "neither dates nor numbers"),
        ({"group": "same"}, "at least two values"),
    ],
)
def test_a_column_that_cannot_part_the_rows_is_refused(keys, cause):
    with pytest.raises(gn.DataError, match=cause):
        fitted(TABLE | {"same": ["a"] * 200}, **keys)


def test_data_without_the_column_is_never_split_at_random():
    model, _ = fitted(group="shop")
    others = {name: TABLE[name] for name in ("day", "x", "y")}
    model.fit(TABLE, validation=(others,), epochs=1)
    with pytest.raises(gn.DataError, match="a table with 'shop'"):
        model.fit(others, validation=0.2)


def test_equal_times_stay_together_and_unknown_ones_are_trained_on():
    keys = SplitKeys(times=np.array([3, 1, np.nan, 3, 2, 3, 0, 0, 0, 0]))
    with pytest.warns(UserWarning, match="1 rows have no time"):
        assert np.flatnonzero(held_out(np.zeros(10), Split(0.2, 0), keys)).tolist() == [0, 3, 5]


def test_with_both_keys_the_groups_that_begin_last_are_held_out():
    keys = SplitKeys(np.array([0.0, 9, 1, 2, 5, 6]), np.array([0.0, 0, 1, 1, 2, 2]))
    assert np.flatnonzero(held_out(np.zeros(6), Split(0.3, 0), keys)).tolist() == [4, 5]


@pytest.mark.parametrize("seed", range(10))
def test_a_rare_class_is_on_both_sides_and_a_huge_group_is_trained_on(seed):
    groups = np.r_[np.zeros(300), np.repeat(np.arange(1, 101), 4)]
    is_rare = (groups % 20 == 1) & (np.arange(700) % 4 == 0)
    held = held_out(is_rare, Split(0.1, seed), SplitKeys(groups=groups))
    assert 0 < is_rare[held].sum() < 5 and abs(held.sum() - 70) <= 2
