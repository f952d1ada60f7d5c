"""Threads cut the rows of a batch that has too few for them to share."""

import pytest

from graphnet import math
from graphnet.codegen.llvm.loops import Loops
from graphnet.transforms import Program
from tests.schedule.machines import HOST, NARROW, on
from tests.schedule.test_products import assert_runs_right, layer


@on(HOST.with_threads(3), NARROW.with_threads(4))
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(
    "function",
    [
        math.tanh,
        lambda x: math.pad(math.tanh(x), [(1, 2)]) + 1,
        lambda x: x.sum(2),
        lambda x: x.max(0),
    ],
)
def test_threads_cut_a_few_long_rows(function, rows, machine):
    builder, x, *_ = layer(rows, (11, 37), (37, 1))
    native = assert_runs_right(builder.case(Program({"y": function(x)})), machine, spare_rows=0)
    kernels = [call.recipe.description for [call] in native.plan.calls.values()]
    assert any(isinstance(x, Loops) and x.nest.batched and not x.by_rows for x in kernels)
