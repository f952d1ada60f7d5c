import numpy as np
import pytest

import graphnet as gn
from graphnet.runtime.cpu import NativeExecutable
from graphnet.testing import check_op


class Scaled(gn.Op):
    """x² · w, with stated derivatives that are wrong by the given factors."""

    input_factor: float = 1
    array_factor: float = 1
    inference_factor: float = 1

    def forward(self, ctx, x):
        w = ctx.param("w", x.shape[1:], 1.0)
        factor = self.input_factor * (1 if ctx.training else self.inference_factor)
        return gn.math.with_derivative(
            x * x * w, [x, w], lambda g: [factor * g * 2 * x * w, self.array_factor * g * x * x]
        )


class Log(gn.Op):
    def forward(self, ctx, x):
        return gn.math.log(x)


def test_right_ops_pass():
    check_op(Scaled(), [3])
    check_op("batch_norm", [3], eps=1e-3)
    check_op("dropout", [3], rate=0.5)
    check_op("embedding", [2], vocabulary=4, units=3)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("input_factor", "'Scaled' in training mode: the gradient of input 0 at"),
        ("array_factor", "training mode: the gradient of array 'w' at"),
        ("inference_factor", "inference mode: the gradient of input 0 at"),
    ],
)
def test_a_wrong_stated_derivative_is_caught(option, message):
    with pytest.raises(AssertionError, match=f"{message}.*finite differences give"):
        check_op(Scaled, [3], **{option: 1.001})


def test_an_op_with_a_narrow_domain_takes_arrays():
    with pytest.raises(AssertionError, match=r"not finite.*pass arrays"):
        check_op(Log, [3])
    check_op(Log, np.linspace(0.5, 2, 6).reshape(2, 3))


def test_wrong_generated_code_is_caught(monkeypatch):
    result = NativeExecutable.result
    monkeypatch.setattr(NativeExecutable, "result", lambda *arguments: result(*arguments) * 1.001)
    with pytest.raises(AssertionError, match=r"float32, the result differs.*generated code"):
        check_op("tanh", [3])


def test_a_bare_size_is_no_shape():
    with pytest.raises(TypeError, match=r"such as \[4\]"):
        gn.testing.check_op("dense", 4, units=3)
