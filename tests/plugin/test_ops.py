"""Users' ops of each sort, through a whole model."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.spec import json_schema
from tests.ops.nets import around, assert_close, in_training
from tests.passes.nets import build, dense, names, node, rows

both_ways = pytest.mark.parametrize("jit", [True, False])


def test_one_class_gives_shapes_gradient_curvature_schema_and_a_place_in_the_passes():
    @gn.register("swish")
    class Swish(gn.Op):
        beta: float = 1.0

        def forward(self, ctx, x):
            return x * gn.math.sigmoid(self.beta * x)

    gn.testing.check_op(Swish(beta=2), [7])
    model, x = around("swish", [[3]], {"beta": 2}), rows(5, 3)
    s = 1 / (1 + np.exp(-2 * x))
    assert_close(model.predict(x), x * s)
    slope = s + 2 * x * s * (1 - s)
    assert_close(model.curvature(x, x)["p0.value"], (2 / 3 * slope**2).mean(0))
    assert "swish" in str(json_schema())
    hidden = [dense("h"), node("a", "swish"), dense("y")]
    assert names(build(hidden, "dropout")) == ["h", "a", "a_dropout", "y"]
    with pytest.raises(gn.SpecError, match="Did you mean 'beta'"):
        around("swish", [[3]], {"betta": 2})


@both_ways
def test_parameters_state_and_randomness(jit, tmp_path):
    @gn.register("jitter")
    class Jitter(gn.Op):
        def forward(self, ctx, x):
            gain, peak = ctx.param("gain", x.shape[1:], 2.0), ctx.state("peak", x.shape[1:])
            if not ctx.training:
                return x * gain
            ctx.update(peak, gn.math.maximum(peak, x.max(0)))
            return x * gain + 0.1 * ctx.normal(x.shape)

    model, x = around("jitter", [[3]], jit=jit), rows(3000, 3)
    noise = in_training(model, x) - 2 * x
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.1), abs=0.004)
    assert_close(model.weights["y.peak"], 0)
    model.step(x, 3 * x)
    assert_close(model.weights["y.peak"], x.max(0))
    assert_close(model.weights["y.gain"], 2.001, 1e-9)
    model.save(tmp_path / "m.safetensors")
    assert_close(gn.load(tmp_path / "m.safetensors").step(x, x), model.step(x, x))


@both_ways
def test_a_stated_derivative_replaces_the_derived_one(jit):
    @gn.register("straight_through")
    class StraightThrough(gn.Op):
        def forward(self, ctx, x):
            return gn.math.with_derivative(gn.math.sign(x), [x], lambda g: [g * (abs(x) <= 1)])

    model = around("straight_through", [[2]], jit=jit)
    loss, gradients = model.gradients([[-0.5, 3]], [[0, 0]])
    assert (loss, gradients["p0.value"].tolist()) == (1, [-1, 0])
    with pytest.raises(AssertionError, match="finite differences give 0"):
        gn.testing.check_op(StraightThrough, [5])


@both_ways
def test_an_fft_as_array_functions(jit):
    @gn.register("power_spectrum")
    class PowerSpectrum(gn.ArrayOp):
        def compute(self, xp, x):
            return abs(xp.fft.fft(x)) ** 2

        def gradient(self, xp, g, x):
            return 2 * x.shape[-1] * xp.fft.ifft(g * xp.fft.fft(x)).real

    gn.testing.check_op(PowerSpectrum, [6])
    model, x = around("power_spectrum", [[6]], jit=jit), rows(40, 6)
    assert_close(model.predict(x), abs(np.fft.fft(x)) ** 2)
    losses = model.fit(x, abs(np.fft.fft(x + 0.1)) ** 2, epochs=100).loss
    assert losses[-1] < losses[0] / 100
