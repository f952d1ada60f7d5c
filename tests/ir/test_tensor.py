"""Tensors behave as NumPy arrays do, except that nothing can move or mix rows."""

import numpy as np
import pytest

from graphnet import ShapeError, math
from graphnet.ir import ROWS, apply
from graphnet.transforms import Program
from tests.schedule.random_programs import Builder, evaluate
from tests.transforms.support import BACKENDS, run

X = apply("input", name="x", dims=(4, 6), batched=True)
MATRIX = np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: x[:, 1, ::-2],
        lambda x: x[..., -1, None],
        lambda x: x[:, None, 1:3],
        lambda x: x.reshape(-1, 2, 12),
        lambda x: x.transpose(0, 2, 1),
        lambda x: x.sum((1, -1)),
        lambda x: x.min(1, keepdims=True),
        lambda x: x @ MATRIX,
        lambda x: x @ x.transpose(0, 2, 1),
        lambda x: x[:, 0] @ MATRIX,
        lambda x: MATRIX.reshape(3, 4) @ x,
        lambda x: 7 // x + 7 % x + x // 0.3 + x % 0.3,
        lambda x: np.arange(6) * x - 2 / abs(x) ** 1.5,
        lambda x: (x >= 0.5) * 1.0 + (x < 0) * 2.0,
    ],
)
def test_operators_mean_what_they_do_in_numpy(expression):
    builder = Builder(0)
    builder.rows, builder.inputs = 3, {}
    x = builder.input((4, 6))
    found = evaluate({"y": expression(x)}, builder.case(Program({})))["y"]
    np.testing.assert_allclose(found, expression(*builder.inputs.values()), strict=True)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda: X[0], "rows cannot be indexed"),
        (lambda: X[:, 4], "selects nothing"),
        (lambda: X[:, -5], "selects nothing"),
        (lambda: X[:, 0, 0, 0], "too many indices"),
        (lambda: X.reshape(-1, 6), "would mix rows"),
        (lambda: X.reshape(ROWS, 5, -1), "cannot reshape"),
        (lambda: X.transpose(1, 0, 2), "rows must stay first"),
        (lambda: X.sum(3), "has no axis 3"),
        (lambda: X + np.ones(4), r"cannot add shapes \[rows, 4, 6\] and \[4\]"),
        (lambda: X @ MATRIX.T, r"cannot multiply \[4, 6\] by \[2, 6\]"),
        (lambda: math.concat([X, X], 0), "rows cannot be concatenated"),
        (lambda: math.concat([X, X[:, :2]]), "must agree on every other axis"),
        (lambda: math.windows(X, [5], [1]), "does not fit"),
        (lambda: math.contract("ij,ij->k", X, X), "each axis needs"),
    ],
)
def test_what_cannot_be_is_refused(expression, message):
    with pytest.raises(ShapeError, match=message):
        expression()


@pytest.mark.parametrize(
    "misuse", [lambda: bool(X > 0), lambda: X.sum(0) / X.shape[0], lambda: np.asarray(X)]
)
def test_run_time_values_cannot_be_read_early(misuse):
    with pytest.raises(TypeError):
        misuse()


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
def test_integers_are_exact_at_the_ends_of_their_range(backend):
    ids = apply("input", name="ids", dims=(2,), batched=True, dtype="int32")
    results = {
        "below": ids < 2**31,
        "scaled": ids * 2**31,
        "minimum": math.minimum(ids, 3),
        "min": ids.min(1),
    }
    found = run(Program(results), {"ids": np.array([[5, -(2**31)]], np.int32)}, {}, backend)
    assert {name: x[0].tolist() for name, x in found.items()} == {
        "below": [True, True],
        "scaled": [5 * 2**31, -(2**62)],
        "minimum": [3, -(2**31)],
        "min": -(2**31),
    }
