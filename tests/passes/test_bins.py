import numpy as np
import pytest

import graphnet as gn

ROWS = 2000


def embedder():
    net = gn.Builder()
    copies = net.ensemble(net.input("x", [3]), members=2)
    votes = net.ensemble_dense(net.piecewise_embedding(copies, bins=4, name="e"), units=1)
    net.ensemble_mean(votes)
    return gn.compile(net.spec(loss="mse", passes=[{"pass": "quantile_bins"}]), jit=False)


@pytest.fixture
def x():
    """Even numbers, a flag, and an amount that is 0 in 95% of the rows."""
    row = np.arange(ROWS)
    return np.column_stack([row / ROWS, row % 2, np.maximum(row - 1899, 0)])


def test_the_edges_follow_each_columns_values(x):
    model = embedder()
    model.fit(x, x[:, 0], epochs=1)
    even, flag, amount = model.weights["e.edges"].T
    np.testing.assert_allclose(even, [0, 0.25, 0.5, 0.75, 1], atol=0.001)
    assert flag.tolist() == [0, 1, 1, 1, 1]
    assert (np.diff(amount) > 5).all()
    assert (amount[0], amount[-1]) == (0, 100)


def test_a_trained_embedding_keeps_its_answers(x):
    model = embedder()
    model.fit(x, x[:, 0], epochs=1)
    np.testing.assert_equal(model.apply("quantile_bins", 3 * x).predict(x), model.predict(x))


def test_a_stream_keeps_the_equal_bins(x):
    model = embedder()
    model.fit(iter([(x, x[:, 0])]), epochs=1)
    assert model.weights["e.edges"][:, 0].tolist() == [-4, -2, 0, 2, 4]
