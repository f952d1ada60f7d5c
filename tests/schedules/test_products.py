"""Each product kernel, at sizes that reach it, against the interpreter."""

import pytest

from graphnet import math
from graphnet.compiler import Program, build_schedule
from graphnet.compiler.autodiff import backpropagate
from graphnet.ir import constant
from tests.schedules.agreement import assert_agree
from tests.schedules.machines import AVX512, HOST, NEON, build, outcome, shaped_like
from tests.schedules.random_programs import Builder, evaluate

MACHINES = [
    pytest.param(HOST, 1, id="host-1"),
    pytest.param(HOST, 2, id="host-2"),
    pytest.param(shaped_like(AVX512), 3, id="512-bit-3"),
    pytest.param(shaped_like(NEON), 4, id="128-bit-4"),
]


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


def assert_runs_right(case, target, threads, spare_rows=1):
    schedule = build_schedule(case.program, "float32")
    native = build(schedule, case.arrays, case.frame.rows + spare_rows, target, threads)
    expected = evaluate({f"result {k}": x for k, x in case.program.results.items()}, case)
    assert_agree(outcome(native, case), expected, 1e-5)
    return native


def kernels_of(native):
    return {type(call.recipe.description).__name__ for call in native._planner.calls.values()}


@pytest.mark.parametrize(("target", "threads"), MACHINES)
@pytest.mark.parametrize(
    ("rows", "inputs", "units"),
    [(1, 301, 131), (2300, 37, 29), (21, 2100, 45), (40, 530, 270), (300, 128, 700)],
)
def test_dense_products_in_blocks_and_slabs(eager_threads, rows, inputs, units, target, threads):
    assert_runs_right(in_all_directions(rows, (inputs,), (inputs, units)), target, threads)


@pytest.mark.parametrize(("target", "threads"), MACHINES)
@pytest.mark.parametrize(
    ("rows", "dims", "filters", "padding"),
    [(9, (8, 8, 16), 32, (1, 1)), (3, (17, 15, 19), 21, (0, 0))],
)
def test_winograd(eager_threads, rows, dims, filters, padding, target, threads):
    case = in_all_directions(rows, dims, (3, 3, dims[-1], filters), padding=padding)
    native = assert_runs_right(case, target, threads)
    assert kernels_of(native) - {"Loops"} == {"Winograd", "WinogradGradient"}


@pytest.mark.parametrize("window", [{"stride": 2, "padding": (1, 1)}, {"padding": (2, 1)}])
def test_other_convolutions(eager_threads, window):
    case = in_all_directions(30, (13, 11, 17), (4, 3, 17, 18), **window)
    assert kernels_of(assert_runs_right(case, HOST, 2)) - {"Loops"} == {"Dense"}


@pytest.mark.parametrize(("target", "threads"), MACHINES)
@pytest.mark.parametrize(
    "sizes", [(1, (203,), (203, 151)), (77, (203,), (203, 151)), (3, (7, 6, 21), (2, 5, 21, 50))]
)
def test_fixed_weights_are_followed_as_they_thin_out_and_fill_up(
    eager_threads, sizes, target, threads
):
    builder, _, _, y = layer(*sizes)
    case = builder.case(Program({"y": math.maximum(y, -0.1)}, fixes_arrays=True))
    native = assert_runs_right(case, target, threads, spare_rows=0)
    [(name, full)] = case.arrays.items()
    for share, kernel in [(0.01, "Sparse"), (0.005, "Sparse"), (0, "Sparse"), (0.9, "Dense")]:
        thinned = native.memory.arrays[name]
        thinned[...] = full * (builder.rng.random(full.shape) < share)
        native.refresh()
        expected = evaluate({"result y": case.program.forward["y"]}, case, **{name: thinned})
        assert_agree(outcome(native, case), expected, 1e-5)
        assert kernels_of(native) == {kernel}
