import numpy as np
import pytest

from tests.passes.nets import CONVOLUTIONAL, IMAGE, TWO_LAYERS, build, dense, rows


def changed(before, after):
    return {
        name for name, values in before.weights.items() if (values != after.weights[name]).any()
    }


def test_linear_layers_learn_the_principal_subspace():
    x = rows(256, 4) * [1, 0.01, 1, 0.01]
    x -= x.mean(0)
    model = build([dense("h1", units=2), dense("h2", units=2), dense("y")])
    result = model.apply("pretrain", x, x, epochs=30, lr=0.03)
    code = np.c_[result.activations(x, ["h2"])["h2"], np.ones(256)]
    errors = np.linalg.lstsq(code, x)[1] / 256
    assert errors[[0, 2]] == pytest.approx(0, abs=1e-3)
    assert [row["layer"] for row in result.report.rows] == ["h1", "h2"]
    assert all(row["last_epoch"] < row["first_epoch"] / 100 for row in result.report.rows)


def test_a_convolution_learns_to_reconstruct_its_windows():
    x = rows(64, 1, 1, 2) * np.ones(IMAGE)  # Two numbers describe a window.
    model = build(CONVOLUTIONAL, "batch_norm", shape=IMAGE, train={"batch_size": 16})
    result = model.apply("pretrain", x, rows(64, 4), epochs=25, lr=0.03)
    [row] = result.report.rows
    assert row["last_epoch"] < row["first_epoch"] / 10
    assert changed(model, result) == {name for name in model.weights if name[0] == "c"}


def test_masks_hold_and_frozen_and_borrowed_layers_are_left_alone():
    nodes = [
        dense("a", frozen=True),
        dense("b"),
        dense("c", share={"weight": "b.weight"}),
        dense("y"),
    ]
    model = build(nodes)
    model.set_masks({"b.weight": np.tri(4, dtype=bool)})
    result = model.apply("pretrain", rows(8, 4), rows(8, 4), epochs=1)
    assert changed(model, result) == {"b.weight", "b.bias"}
    assert not np.triu(result.weights["b.weight"], 1).any()


def test_in_a_spec_it_runs_once_before_the_first_step():
    data = rows(8, 4), rows(8, 4)
    model = build(TWO_LAYERS, {"pass": "pretrain", "epochs": 2})
    by_hand = build(TWO_LAYERS).apply("pretrain", *data, epochs=2)
    assert model.fit(*data, epochs=2).loss == by_hand.fit(*data, epochs=2).loss
    assert not model.spec.passes


def test_it_needs_no_targets():
    model, x = build(TWO_LAYERS), rows(40, 4)
    alone, labelled = (model.apply("pretrain", x, y, epochs=1) for y in (None, x))
    np.testing.assert_equal(dict(alone.weights), dict(labelled.weights))
