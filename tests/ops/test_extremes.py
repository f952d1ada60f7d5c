"""Values at which a careless formula overflows or loses its digits."""

import numpy as np
import pytest

import graphnet as gn
from tests.ops.nets import around, assert_close, in_training

pytestmark = pytest.mark.parametrize("jit", [True, False])

HUGE = np.float32([[-3e38, -1e20, -100, 100, 1e20, 3e38]])
RECTIFIED = np.maximum(HUGE, 0)
STEP = [[0, 0, 0, 1, 1, 1]]


@pytest.mark.parametrize(
    ("op", "value", "slope"),
    [
        ("relu", RECTIFIED, STEP),
        ("softplus", RECTIFIED, STEP),
        ("gelu", RECTIFIED, STEP),
        ("silu", RECTIFIED, STEP),
        ("elu", np.maximum(HUGE, -1), STEP),
        ("sigmoid", STEP, 0),
        ("tanh", np.sign(HUGE), 0),
        ("softmax", [[0, 0, 0, 0, 0, 1]], 0),
    ],
)
def test_activations_of_huge_inputs(op, value, slope, jit):
    # Each output's distance from −2 grows as it does, so the gradient is a sixth of the slope.
    model = around(op, [[6]], dtype="float32", jit=jit, loss={"op": "mae"})
    trace = model.trace(HUGE, np.full((1, 6), -2))
    np.testing.assert_allclose(trace["y"].value, value, rtol=1e-6, atol=1e-30)
    np.testing.assert_allclose(trace["in0"].gradient * 6, slope, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize(
    ("op", "loss", "logits", "label"),
    [
        ("identity", "cross_entropy", [10, -10], 0),
        ("softmax", "cross_entropy", [10, -10], 0),
        ("log_softmax", "cross_entropy", [10, -10], 0),
        ("sigmoid", "binary_cross_entropy", [20], 1),
        ("sigmoid", "logistic", [-20], -1),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-5)])
def test_a_tiny_loss_keeps_its_digits(op, loss, logits, label, dtype, tolerance, jit):
    model = around(op, [[len(logits)]], loss={"op": loss}, dtype=dtype, jit=jit)
    found = model.evaluate([logits], [label])["loss"]
    assert found == pytest.approx(2.0611536203143807e-09, rel=tolerance, abs=0)


def test_cross_entropy_with_ties_and_a_hopeless_class(jit):
    model = around("identity", [[3]], loss={"op": "cross_entropy"}, dtype="float32", jit=jit)
    loss, gradients = model.gradients([[3e38, 3e38, -3e38]], [0])
    assert loss == pytest.approx(np.log(2))
    assert_close(gradients["p0.value"], [-0.5, 0.5, 0])
    assert_close(model.curvature([[3e38, 3e38, -3e38]], [0])["p0.value"], [0.25, 0.25, 0], 1e-6)


def test_batch_norm_step_on_two_values(jit):
    model = around("batch_norm", [[1]], jit=jit)
    x = np.array([[1.0], [3.0]])
    assert_close(in_training(model, x), [[-0.999995], [0.999995]], 1e-9)
    model.step(x, x)
    assert_close(model.weights["y.running_mean"], [0.2])
    assert_close(model.weights["y.running_var"], [1.1])


def test_batch_norm_with_a_large_mean(jit):
    model = around("batch_norm", [[1]], dtype="float32", jit=jit)
    x = np.array([[9999.0], [10001.0]])
    assert_close(in_training(model, x), [[-0.999995], [0.999995]], 3e-7)
    model.set_weights({"y.running_mean": [10000]})
    assert_close(model.predict(x), [[-0.999995], [0.999995]], 3e-7)


def test_batch_norm_overflows_only_if_the_variance_does(jit):
    model = around("batch_norm", [[1]], dtype="float32", jit=jit)
    signs = np.tile([[-1.0], [1.0]], (32, 1))
    assert_close(in_training(model, signs * 1e19), signs, 1e-6)
    with pytest.raises(gn.DivergedError, match="'y'"):
        model.step(signs * 1e20, signs)


def test_layer_norm_at_every_size(jit):
    model = around("layer_norm", [[3]], dtype="float32", jit=jit)
    x = np.float32([[3e38, 3e38, -3e38], [1e25, 0, 2e25], [9999, 10000, 10001], [7, 7, 7]])
    exact = x - x.mean(1, np.float64, keepdims=True)
    exact /= np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(model.predict(x), exact, atol=1e-6)
    assert np.isfinite(model.gradients(x, np.eye(4, 3))[1]["p0.value"]).all()
