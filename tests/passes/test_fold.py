import numpy as np
import pytest

from tests.passes.nets import (
    CONVOLUTIONAL,
    IMAGE,
    RESIDUAL,
    assert_same,
    build,
    dense,
    names,
    node,
    rows,
    scrambled,
)

NORM = node("norm", "batch_norm", eps=0.1)


def folded(model, shape=(4,)):
    result = scrambled(model).apply("fold_batch_norm")
    assert_same(result.predict(rows(7, *shape)), model.predict(rows(7, *shape)))
    return result


@pytest.mark.parametrize(("nodes", "shape"), [(RESIDUAL, (4,)), (CONVOLUTIONAL, IMAGE)])
def test_inserted_norms_fold_away(nodes, shape):
    result = folded(build(nodes, "batch_norm", shape=shape), shape)
    assert result.weights.keys() == build(nodes, shape=shape).weights.keys()


@pytest.mark.parametrize("tail", [[NORM], [NORM | {"activation": "prelu"}, dense("y")]])
def test_a_norm_that_is_an_output_or_has_an_activation_leaves_its_name(tail):
    assert folded(build([dense("h"), *tail])).layers["norm"].op == "identity"


def test_pruned_weights_stay_pruned():
    model = build([dense("h"), NORM, dense("y")])
    model.set_masks({"h.weight": np.eye(4, dtype=bool)})
    result = folded(model)
    assert names(result) == ["h", "y"]
    assert result.masks["h.weight"].sum() == np.count_nonzero(result.weights["h.weight"]) == 4


def test_of_two_norms_in_a_row_the_first_folds():
    model = build([dense("h"), NORM, node("second", "batch_norm"), dense("y")])
    assert names(folded(model)) == ["h", "second", "y"]


@pytest.mark.parametrize(
    ("nodes", "obstacle"),
    [
        ([NORM], "not directly behind a layer"),
        ([dense("h", activation="relu"), NORM], "not directly behind a layer"),
        ([dense("h"), NORM, node("y", "add", "h", "norm")], "uses the layer's value"),
        ([dense("h"), NORM, dense("y", share="h")], "shared"),
        ([dense("h"), NORM, node("y", "batch_norm", share="norm")], "shared"),
        ([dense("h", mask={"bias": [0, 1, 1, 1]}), NORM], "mask"),
    ],
)
def test_the_report_says_why_a_norm_stays(nodes, obstacle):
    result = folded(build(nodes))
    assert result.layers["norm"].op == "batch_norm"
    assert obstacle in result.report.rows[0]["obstacle"]


def test_in_a_spec_it_waits_for_the_end_of_training():
    model = build(RESIDUAL, "batch_norm", "fold_batch_norm", train={"epochs": 1})
    assert "stem_norm" in names(model)
    model.fit(rows(8, 4), rows(8, 4))
    assert "stem_norm" not in names(model)


@pytest.mark.parametrize("op", ["conv3d", "conv_transpose3d"])
def test_a_norm_folds_into_a_convolution_over_three_axes(op):
    shape = (3, 3, 3, 2)
    model = build([node("h", op, filters=3, kernel=2), NORM, dense("y")], shape=shape)
    assert "norm" not in folded(model, shape).layers
