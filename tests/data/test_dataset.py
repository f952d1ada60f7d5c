import numpy as np
import pytest

from graphnet.data import Dataset
from graphnet.errors import DataError

ROWS = np.arange(100)
SORTED_LABELS = np.repeat([0, 1], [80, 20])


@pytest.mark.parametrize(
    ("y", "labels"),
    [(SORTED_LABELS, {"y"}), (SORTED_LABELS[:, None], set()), (np.eye(2)[SORTED_LABELS], set())],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_stratified_and_loses_no_row(y, labels, seed):
    train, held = Dataset({"x": ROWS}, {"y": y}, frozenset(labels), ROWS / 2).split(0.1, seed)
    assert np.bincount(SORTED_LABELS[held.inputs["x"]]).tolist() == [8, 2]
    assert sorted([*train.inputs["x"], *held.inputs["x"]]) == ROWS.tolist()
    np.testing.assert_array_equal(held.targets["y"], y[held.inputs["x"]])
    np.testing.assert_array_equal(held.row_weights, held.inputs["x"] / 2)


def test_the_seed_fixes_the_split():
    first, again, other = (Dataset({"x": ROWS}).split(0.1, seed)[1] for seed in (1, 1, 2))
    assert first.inputs["x"].tolist() == again.inputs["x"].tolist() != other.inputs["x"].tolist()


@pytest.mark.parametrize(("share", "sizes"), [(0.01, [2, 1]), (0.99, [1, 2])])
def test_neither_part_is_empty(share, sizes):
    assert [part.rows for part in Dataset({"x": ROWS[:3]}).split(share, 0)] == sizes


@pytest.mark.parametrize(("rows", "share"), [(1, 0.5), (9, 0), (9, 1), (9, np.nan)])
def test_an_impossible_split_is_refused(rows, share):
    with pytest.raises(DataError, match="hold"):
        Dataset({"x": ROWS[:rows]}).split(share, 0)


def test_a_value_that_is_not_finite_is_placed():
    with pytest.raises(DataError, match="input 'x', row 1, column 2: nan is not a finite"):
        Dataset({"x": np.array([[0, 0, 0], [0, 0, np.nan]])}).check_finite()
