"""Equal terms are the worst case for a float32 sum: one running total of these is off by 1%."""

import numpy as np
import pytest

import graphnet as gn
from graphnet import math
from graphnet.codegen.cuda import sweep
from graphnet.ir import apply, constant
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import on_host
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from tests.schedule.machines import EMULATED, HOST, INTERPRETER, NARROW, on

TERMS = 2**20
PROCESSORS = INTERPRETER, HOST, NARROW.with_threads(3)


def assert_exact(machine, function, shape, weight_shape=(1,), terms=TERMS):
    """`function` sums so many of an input that is all 0.7, times a weight that is all 1."""
    rows, *dims = shape
    x = apply("input", name="x", dims=tuple(dims), batched=True)
    weight = apply("array", name="weight", dims=weight_shape)
    schedule = build_schedule(Program({"y": function(x, weight)}), "float32")
    executable = machine.build(schedule, {"weight": np.ones(weight_shape, "f4")}, rows)
    assert executable.run({"x": np.full(shape, 0.7, "f4")}, RuntimeParams(rows, rows))
    np.testing.assert_allclose(on_host(executable.result("y")), 0.7 * terms, rtol=1e-4)


def weight_gradient(y, weight):
    return backpropagate({y.sum(): constant(1)}, [weight])[weight]


@on(*PROCESSORS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((TERMS, 3), 0),
        ((TERMS, 1), 0),
        ((2, TERMS, 3), 1),
        ((2, TERMS), 1),
        ((2, 1024, 2, 1024, 2), (1, 3)),
        ((TERMS // 4, 2, 4), (0, 2)),
    ],
)
def test_a_sum(shape, axes, machine):
    assert_exact(machine, lambda x, _: x.sum(axes), shape)


@on(*PROCESSORS)
def test_a_sum_in_the_epilogue_of_a_product(machine):
    assert_exact(machine, lambda x, w: abs(x @ w).sum(0), (TERMS // 2, 2), (2, 3))


@on(*PROCESSORS)
@pytest.mark.parametrize(("rows", "units"), [(1, 1), (1, 2), (9, 2)])
def test_a_product_over_many_inputs(rows, units, machine):
    assert_exact(machine, lambda x, w: x @ w, (rows, TERMS), (TERMS, units))


@on(*PROCESSORS)
def test_a_product_over_many_rows(machine):
    assert_exact(machine, lambda x, w: weight_gradient(x @ w, w), (TERMS, 2), (2, 3))


@on(*PROCESSORS)
def test_a_product_over_a_large_image(machine):
    def gradient(x, w):
        return weight_gradient(
            math.contract("hwijc,ijcf->hwf", math.windows(x, (2, 2), (1, 1)), w), w
        )

    assert_exact(machine, gradient, (1, 1025, 1025, 1), (2, 2, 1, 2))


@on(*PROCESSORS, EMULATED)
def test_a_scatter_to_one_entry(machine):
    def scattered(x, _):
        indices = (x.sum(2) > 5).astype("int32")
        return apply("scatter_add", x, indices, size=1, over_rows=True)

    assert_exact(machine, scattered, (512, 512, 2), terms=512**2)


@on(EMULATED)
def test_a_sum_on_a_gpu_too_busy_to_split_it(machine, monkeypatch):
    monkeypatch.setattr(sweep, "_BUSY_BLOCKS", 1)
    assert_exact(machine, lambda x, _: x.sum(0), (2**17, 32), terms=2**17)


@pytest.mark.parametrize("rows", [1, 32])
def test_a_large_first_term_does_not_round_all_the_terms_of_a_logit(rows):
    """Each small term is lost if it is added to the large one, so only the first block's may be."""
    node = {"name": "logits", "op": "dense", "units": 9000, "bias": False}
    model = gn.compile({"inputs": {"x": {"shape": [1024]}}, "nodes": [node]})
    model.set_weights({"logits.weight": np.ones((1024, 9000), "f4")})
    x = np.full((rows, 1024), 3e-6, "f4")
    x[:, 0] = 100
    np.testing.assert_allclose(model.predict(x), 100 + 1023 * 3e-6, rtol=0, atol=300 * 3e-6)
