import numpy as np
import pytest

import graphnet as gn
from graphnet_passes import statistics
from tests.passes.nets import (
    CONVOLUTIONAL,
    IMAGE,
    TWO_LAYERS,
    assert_same,
    build,
    dense,
    node,
    rows,
    scrambled,
)


@pytest.mark.parametrize(
    ("nodes", "shape", "layers"), [(TWO_LAYERS, (4,), ["h1", "h2"]), (CONVOLUTIONAL, IMAGE, ["c"])]
)
def test_each_norm_gets_the_statistics_of_what_it_then_reads(nodes, shape, layers, monkeypatch):
    monkeypatch.setattr(statistics, "_VALUES_AT_ONCE", 30)  # many pieces, of unequal size
    x = np.sort(rows(53, *shape), axis=0)
    model = scrambled(build(nodes, "batch_norm", "dropout", shape=shape))
    result = model.apply("recalibrate_batch_norm", x)
    for layer, values in result.activations(x, layers).items():
        columns = values.reshape(-1, 4)
        assert_same(result.weights[f"{layer}_norm.running_mean"], columns.mean(0))
        assert_same(result.weights[f"{layer}_norm.running_var"], columns.var(0, ddof=1))
    assert_same(result.weights["y.weight"], model.weights["y.weight"])


def test_a_large_mean_costs_no_digits_and_a_frozen_norm_stays():
    nodes = [node("a", "batch_norm"), node("b", "batch_norm", frozen=True), dense("y", units=1)]
    model = build(nodes, shape=[1], dtype="float32")
    weights = model.apply("recalibrate_batch_norm", [[9999], [10001]], [0, 0]).weights
    assert [weights[f"{name}.running_var"].item() for name in "ab"] == [2, 1]


@pytest.mark.parametrize(
    ("data", "cause"), [((), "needs training data"), (([[1]], [1]), "two rows")]
)
def test_too_little_data_is_refused(data, cause):
    with pytest.raises(gn.DataError, match=cause):
        build([node("a", "batch_norm")], shape=[1]).apply("recalibrate_batch_norm", *data)
