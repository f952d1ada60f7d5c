"""Each product kernel, at sizes that reach it, against the interpreter."""

import numpy as np
import pytest

from graphnet import math
from graphnet.ir import constant
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from tests.schedule.agreement import assert_agree
from tests.schedule.machines import EAGER_GPUS, GPUS, HOST, NARROW, WIDE, on, outcome
from tests.schedule.random_programs import Builder, evaluate

PROCESSORS = [HOST, HOST.with_threads(2), WIDE.with_threads(3), NARROW.with_threads(4)]


def layer(rows, dims, weight_dims, **window):
    builder = Builder(0)
    builder.rows, builder.inputs = rows, {}
    x, weight = builder.input(dims), builder.weight(weight_dims, 0.1)
    if len(weight_dims) == 2:
        return builder, x, weight, x @ weight
    padded = math.pad(x, [window.get("padding", (0, 0))] * 2)
    windows = math.windows(padded, weight_dims[:2], [window.get("stride", 1)] * 2)
    return builder, x, weight, math.contract("hwijc,ijcf->hwf", windows, weight)


def in_all_directions(*sizes, **window):
    builder, x, weight, y = layer(*sizes, **window)
    found = backpropagate({math.sin(y).sum(): constant(1)}, [x, weight])
    gradients = {"x": found[x], "weight": found[weight], "norm": math.norm(found[weight])}
    return builder.case(Program({"y": y}, gradients))


def assert_runs_right(case, machine, spare_rows=1):
    schedule = build_schedule(case.program, "float32")
    native = machine.build(schedule, case.arrays, case.params.rows + spare_rows)
    expected = evaluate({f"result {k}": x for k, x in case.program.results.items()}, case)
    assert_agree(outcome(native, case), expected, 1e-5)
    return native


def kernels_of(native):
    return {type(call.recipe.description).__name__ for [call] in native.plan.calls.values()}


@on(*PROCESSORS, *GPUS)
@pytest.mark.parametrize(
    ("rows", "inputs", "units"),
    [(1, 301, 131), (2300, 37, 29), (21, 2100, 45), (40, 530, 270), (300, 128, 700)],
)
def test_dense_products_in_blocks(rows, inputs, units, machine):
    assert_runs_right(in_all_directions(rows, (inputs,), (inputs, units)), machine)


@on(HOST, NARROW.with_threads(2))
@pytest.mark.parametrize("filters", [2, 7, 20, 50])
def test_filters_that_do_not_fill_a_vector(filters, machine):
    assert_runs_right(in_all_directions(9, (12, 11, 4), (2, 5, 4, filters)), machine)
    assert_runs_right(in_all_directions(5, (filters + 1,), (filters + 1, filters)), machine)


@on(*PROCESSORS)
@pytest.mark.parametrize(
    ("rows", "dims", "filters", "padding"),
    [(9, (8, 8, 32), 32, (1, 1)), (3, (17, 15, 39), 41, (0, 0)), (200, (2, 2, 48), 48, (1, 1))],
)
def test_winograd(rows, dims, filters, padding, machine):
    case = in_all_directions(rows, dims, (3, 3, dims[-1], filters), padding=padding)
    native = assert_runs_right(case, machine)
    assert kernels_of(native) - {"Loops"} == {"Winograd", "WinogradGradient"}


@on(HOST, HOST.with_threads(2), NARROW.with_threads(3))
@pytest.mark.parametrize(("rows", "dims"), [(1, (7, 7, 130)), (5, (14, 13, 33))])
def test_winograd_on_kernels_that_are_transformed_ahead(rows, dims, machine):
    builder, _, _, y = layer(rows, dims, (3, 3, dims[-1], 150), padding=(1, 1))
    case = builder.case(Program({"y": math.maximum(y, 0)}, fixes_arrays=True))
    assert "Winograd" in kernels_of(assert_runs_right(case, machine, spare_rows=0))


@on(HOST)
def test_winograd_gives_relu_an_exact_zero_from_a_window_of_zeros(machine):
    builder, _, _, y = layer(8, (16, 16, 32), (3, 3, 32, 32))
    case = builder.case(Program({"y": math.maximum(y, 0)}))
    [x] = case.inputs.values()
    x[:, 3:] = 0
    native = assert_runs_right(case, machine)
    assert kernels_of(native) == {"Winograd"}
    assert not native.result("y")[:, 3:].any()


@on(HOST.with_threads(2), *GPUS)
@pytest.mark.parametrize("window", [{"stride": 2, "padding": (1, 1)}, {"padding": (2, 1)}])
def test_other_convolutions(window, machine):
    case = in_all_directions(30, (13, 11, 17), (4, 3, 17, 18), **window)
    native = assert_runs_right(case, machine)
    assert machine.backend != "numpy" or kernels_of(native) - {"Loops"} == {"Dense"}


@on(*PROCESSORS)
@pytest.mark.parametrize(
    "sizes", [(1, (203,), (203, 151)), (77, (203,), (203, 151)), (3, (7, 6, 21), (2, 5, 21, 50))]
)
def test_fixed_weights_are_followed_as_they_thin_out_and_fill_up(sizes, machine):
    builder, _, _, y = layer(*sizes)
    case = builder.case(Program({"y": math.maximum(y, -0.1)}, fixes_arrays=True))
    native = assert_runs_right(case, machine, spare_rows=0)
    [(name, full)] = case.arrays.items()
    for share, kernel in [(0.01, "Sparse"), (0.005, "Sparse"), (0, "Sparse"), (0.9, "Dense")]:
        thinned = native.memory.arrays[name]
        thinned[...] = full * (builder.rng.random(full.shape) < share)
        native.memory.prepared.expire()
        expected = evaluate({"result y": case.program.forward["y"]}, case, **{name: thinned})
        assert_agree(outcome(native, case), expected, 1e-5)
        assert kernels_of(native) == {kernel}


@on(HOST, *EAGER_GPUS)
@pytest.mark.parametrize(
    "rule", ["gik,gkj->gij", "igk,jgk->igj", "ik,kj->ji", "kil,lkj->ij", "ki,jk->ij"]
)
def test_stacks_and_transposes_in_all_directions(rule, machine):
    """Each rule with rows on the left, on the right and on both sides."""
    builder, sizes = Builder(0), {"g": 2, "i": 3, "j": 5, "k": 7, "l": 4}
    left, right = (tuple(map(sizes.get, side)) for side in rule.split("->")[0].split(","))
    a, b = builder.input(left), builder.input(right)
    v, w = builder.weight(left), builder.weight(right)
    ys = [math.contract(rule, *pair) for pair in [(a, w), (v, b), (a, b)]]
    found = backpropagate({math.sin(y).sum(): constant(1) for y in ys}, [a, b, v, w])
    results = {str(number): x for number, x in enumerate([*ys, *found.values()])}
    assert_runs_right(builder.case(Program(results)), machine)


@on(HOST, *EAGER_GPUS)
def test_a_product_lands_inside_its_padding(machine):
    builder, _, _, y = layer(3, (7,), (7, 5))
    padded = math.pad(y, [(2, 1)])
    assert_runs_right(builder.case(Program({"y": padded + 1})), machine)


@on(HOST, NARROW.with_threads(2))
@pytest.mark.parametrize("rows", [1, 70])
def test_the_sparse_kernel_hides_no_nan_behind_a_zero(rows, machine):
    builder, _, _, y = layer(rows, (203,), (203, 151))
    case = builder.case(Program({"y": y}, fixes_arrays=True))
    [weight], [x] = case.arrays.values(), case.inputs.values()
    weight[builder.rng.random(weight.shape) > 0.01] = 0
    weight[0, :50], weight[5] = 1, 0
    x[0, 0], x[1:2, 5], x[66:, :2] = np.inf, np.nan, -np.inf
    native = machine.build(build_schedule(case.program, "float32"), case.arrays, rows)
    native.run(case.inputs, case.params)
    assert kernels_of(native) == {"Sparse"}
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(native.result("y"), (x[..., None] * weight).sum(1), atol=1e-5)
