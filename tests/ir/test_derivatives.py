"""Every derivative rule against central differences, in float64."""

import numpy as np
import pytest

from graphnet import math
from graphnet.ir import PRIMITIVES, ROWS, Kind, ancestors, apply, constant
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from tests.schedule.random_programs import Builder, evaluate, training_case
from tests.schedule.seeds import for_seeds

WINDOW = {"size": (2,), "stride": (1,), "dilation": (2,)}
INDICES = math.tensor([2, 0, 2, 1], "int32")

# Each takes two positive arrays of shape [4, 3].
FUNCTIONS = {
    **{
        op: lambda a, b, op=op: apply(op, a - 0.4)
        for op in ["copy", "negate", "abs", "floor", "round", "exp", "expm1", "tanh", "erf"]
    },
    **{op: lambda a, b, op=op: apply(op, a) for op in ["sqrt", "log", "log1p", "sin", "cos"]},
    **{
        op: lambda a, b, op=op: apply(op, a, b)
        for op in ["add", "subtract", "multiply", "divide", "power", "maximum"]
    },
    **{op: lambda a, b, op=op: apply(op, a, b) * a for op in ["less", "less_equal", "equal"]},
    "logical_and": lambda a, b: ((a < b) & (a > 0.5)) * a,
    "logical_or": lambda a, b: ((a < b) | (a > 0.5)) * a,
    "floor_divide": lambda a, b: ((a * 9).astype("int32") // 2) * b,
    "cast": lambda a, b: a.astype("float64") * b,
    "where": lambda a, b: math.where(a < b, a, b * b),
    "sum": lambda a, b: a.sum(0) * b.sum(),
    "max": lambda a, b: a.max(0) * b.max(),
    "reshape": lambda a, b: a.reshape(2, 6),
    "broadcast": lambda a, b: a[:, :1] * b[0],
    "repeat": lambda a, b: math.broadcast_to(a, (ROWS, 4, 3)).sum(0),
    "transpose": lambda a, b: a.reshape(2, 2, 3).transpose(1, 2, 0),
    "slice": lambda a, b: a[::-2, 1:],
    "pad": lambda a, b: math.concat([math.pad(a, [(0, 0), (1, 2)], 3.0), b]),
    "windows": lambda a, b: apply("windows", a, **WINDOW),
    "col2im": lambda a, b: apply("col2im", a.reshape(2, 2, 3), dims=(4, 3), **WINDOW),
    "contract": lambda a, b: a.T @ b,
    "take": lambda a, b: math.take(a, INDICES),
    "scatter_add": lambda a, b: apply("scatter_add", a, INDICES, size=3, over_rows=False),
    "with_derivative": lambda a, b: math.norm([a, b]) * math.softmax(a) * math.softplus(b),
}


def assert_gradients_match_differences(loss, gradients, case):
    rng, nudge = np.random.default_rng(0), 1e-6
    found = evaluate(gradients, case)
    for name, gradient in found.items():
        direction = rng.normal(size=gradient.shape)
        ahead, behind = (
            evaluate({"loss": loss}, case, **{name: case.arrays[name] + side * nudge * direction})
            for side in (1, -1)
        )
        slope = (ahead["loss"] - behind["loss"]) / (2 * nudge)
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-8), name


def test_every_primitive_with_a_derivative_is_covered():
    """Attention has its own tests, against PyTorch."""
    assert FUNCTIONS.keys() | {"attention"} == {
        op for op, p in PRIMITIVES.items() if p.derivative and p.kind is not Kind.HOST
    }


@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_primitive(op):
    builder = Builder(0)
    builder.arrays = {name: builder.rng.uniform(0.1, 2, (4, 3)) for name in "ab"}
    arrays = {name: apply("array", name=name, dims=(4, 3)) for name in "ab"}
    value = FUNCTIONS[op](*arrays.values())
    assert op in {x.op for x in ancestors([value])}
    loss = (value * builder.rng.normal(size=value.dims)).sum()
    found = backpropagate({loss: constant(1)}, set(arrays.values()))
    gradients = {name: found.get(x, constant(0, x.dims)) for name, x in arrays.items()}
    assert_gradients_match_differences(loss, gradients, builder.case(Program({})))


@for_seeds(30)
def test_a_random_program(seed):
    case = training_case(seed, kinks=False)
    assert_gradients_match_differences(case.program.forward["loss"], case.program.reverse, case)


def test_the_first_of_equal_maxima_takes_the_gradient_and_equal_rows_share_it():
    builder = Builder(0)
    builder.rows = 2
    x = builder.input((3,), np.array([[1.0, 5, 5], [5, 5, 0]]))
    within, overall = (backpropagate({y: constant(1)}, [x])[x] for y in (x.max(1).sum(), x.max()))
    found = evaluate({"within": within, "overall": overall}, builder.case(Program({})))
    assert found["within"].tolist() == [[0, 1, 0], [1, 0, 0]]
    assert found["overall"].tolist() == [[0, 0.5, 0], [0.5, 0, 0]]
