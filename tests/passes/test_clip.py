import numpy as np
import pytest

import graphnet as gn
from tests.passes.nets import build, dense, node, rows

pytestmark = pytest.mark.parametrize("jit", [True, False])


def after_one_step(gradients, options, jit, start=0, dtype="float64", **optimizer):
    """Two weights, each an array of its own, after a step of SGD at rate 1."""
    spec = {
        "inputs": {"u": {"shape": [1]}, "v": {"shape": [1]}},
        "nodes": [
            dense("a", "u", units=1, bias=False, init=start),
            dense("b", "v", units=1, bias=False, init=start),
            node("y", "add", "a", "b"),
        ],
        "loss": {"op": "mae"},
        "passes": [{"pass": "clip", **options}],
        "train": {"optimizer": {"name": "sgd", "lr": 1, **optimizer}},
    }
    model = gn.compile(spec, jit=jit, dtype=dtype)
    model.step({"u": [[gradients[0]]], "v": [[gradients[1]]]}, [-1])
    return [model.weights[name].item() for name in ("a.weight", "b.weight")]


@pytest.mark.parametrize(
    ("gradients", "options", "expected"),
    [
        ([3, 4], {"max_norm": 1}, [-0.6, -0.8]),
        ([3, 4], {}, [-0.6, -0.8]),
        ([3, 4], {"max_norm": 6}, [-3, -4]),
        ([0, 0], {"max_norm": 1}, [0, 0]),
        ([3, 4], {"per_tensor_norm": 1}, [-1, -1]),
        ([3, -4], {"max_value": 3.5}, [-3, 3.5]),
        ([3, 4], {"max_norm": 1, "nodes": ["b"]}, [-3, -1]),
    ],
)
def test_modes(gradients, options, expected, jit):
    assert after_one_step(gradients, options, jit) == pytest.approx(expected, rel=1e-14)


def test_squares_that_overflow_do_not_spoil_the_norm(jit):
    assert after_one_step([3e30, 4e30], {}, jit, dtype="float32") == pytest.approx([-0.6, -0.8])


def test_weight_decay_is_not_clipped(jit):
    assert after_one_step([3, 0], {"max_norm": 1}, jit, start=10, weight_decay=0.1) == [8, 9]


@pytest.mark.parametrize("mode", ["max_norm", "max_value"])
def test_an_infinite_gradient_is_not_clipped_but_refused(mode, jit):
    nodes = [
        dense("h", "x", init=1e-30),
        node("aside", "batch_norm", "side"),
        node("y", "add", "h", "aside"),
    ]
    inputs = {"x": {"shape": [4]}, "side": {"shape": [4]}}
    spec = build(nodes, {"pass": "clip", mode: 1}, inputs=inputs).spec
    model, twin = gn.compile(spec, jit=jit), gn.compile(spec, jit=jit)
    good = {"x": rows(2, 4), "side": rows(2, 4)}, rows(2, 4)
    with pytest.raises(gn.DivergedError):
        model.step(good[0] | {"x": np.full((2, 4), 1e35)}, good[1])
    for each in model, twin:
        each.step(*good)
    np.testing.assert_equal(dict(model.weights), dict(twin.weights))


def test_two_modes_at_once_are_refused(jit):
    with pytest.raises(gn.SpecError, match="only one of"):
        after_one_step([3, 4], {"max_norm": 1, "max_value": 1}, jit)


def test_nodes_without_a_gradient_are_refused(jit):
    with pytest.raises(gn.SpecError, match="names nothing that is trained"):
        after_one_step([3, 4], {"nodes": ["y"]}, jit)
