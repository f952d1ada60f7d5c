"""Runs a program on a backend, in float64."""

import numpy as np

from graphnet.ir import apply
from graphnet.ir.ragged import LENGTHS, Ragged
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Backend, available_backends
from graphnet.schedule import build_schedule
from graphnet.transforms.binding import Binding

BACKENDS = [Backend(jit=False, dtype="float64"), *available_backends("float64")[1:]]
# Each backend, and whether it packs rows of different lengths. A GPU gets them padded.
LAYOUTS = [(BACKENDS[0], False), *((each, each.name == "numpy") for each in BACKENDS)]


def weight(name, *dims):
    return apply("array", name=name, dims=dims)


def random_arrays(program):
    rng = np.random.default_rng(1)
    return {name: rng.normal(size=dims) * 0.5 for name, dims in sorted(program.arrays.items())}


def run(program, inputs, arrays, backend, binding=None, row_offset=0):
    rows = len(next(iter(inputs.values())))
    schedule = build_schedule(program, backend.dtype, binding=binding, native=backend.is_native)
    executable = backend.build(schedule, {k: backend.allocate(x) for k, x in arrays.items()}, rows)
    assert executable.run(inputs, RuntimeParams(rows, rows, row_offset, seed=3))
    results = {name: executable.result(name) for name in schedule.results}
    return {
        name: list(x) if isinstance(x, Ragged | list) else backend.to_numpy(x)
        for name, x in results.items()
    }


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        pairs = (
            zip(actual[name], values, strict=True)
            if isinstance(values, list)
            else [(actual[name], values)]
        )
        for got, wanted in pairs:
            np.testing.assert_allclose(got, wanted, 1e-9, 1e-11, err_msg=name, strict=True)


def together(program, rows, arrays, backend, packs):
    """The results of running rows of different lengths as one batch, packed or padded."""
    batch, binding = Ragged.of(rows), Binding(capacities=(("time", 16),), packs=packs)
    return run(program, {"x": batch, LENGTHS + "time": batch.lengths}, arrays, backend, binding)


def each_alone(program, rows, arrays):
    """The results of running each row by itself on the interpreter, joined as in a batch."""
    alone = [
        run(program, {"x": x[None]}, arrays, BACKENDS[0], Binding((("time", len(x)),)), number)
        for number, x in enumerate(rows)
    ]
    return {
        name: [each[name][0] for each in alone] if x.batched else sum(each[name] for each in alone)
        for name, x in program.results.items()
    }
