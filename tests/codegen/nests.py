"""Builds small nests by hand and runs them on a generator, with no schedule around them."""

import ctypes

import numpy as np

from graphnet.codegen.cuda.outputs import nest_tasks
from graphnet.codegen.cuda.records import STATE
from graphnet.codegen.cuda.source import Source
from graphnet.codegen.cuda.task import Scratch
from graphnet.codegen.llvm.kernel import Setting
from graphnet.codegen.llvm.library import Recipe, compiled
from graphnet.codegen.llvm.loops import Loops
from graphnet.codegen.llvm.target import host_target
from graphnet.schedule.nest import Access, Instruction, Nest, Output
from graphnet.schedule.plan import STEP_RECORD
from tests.cuda.emulation import compiler, emulated_gpu


def load(argument, dtype, strides=(1,), lookup=None):
    return Instruction("load", access=Access(argument, strides, 0, lookup, dtype), dtype=dtype)


def elementwise(run, op, dtype, *arrays, detail=None):
    """`op` on vectors, of which those in uint16 hold bfloat16."""
    count, length = len(arrays), len(arrays[0])
    loads = [load(n, x.dtype.name.replace("uint16", "bfloat16")) for n, x in enumerate(arrays)]
    instructions = (*loads, Instruction(op, tuple(range(count)), detail=detail, dtype=dtype))
    output = Output("store", count, Access(count, (1,), dtype=dtype), length, False)
    result = np.empty(length, dtype.replace("bfloat16", "uint16"))
    run(Nest((length,), False, instructions, (output,), count + 1), [*arrays, result])
    return result


def on_llvm(nest, arguments, **parameters):
    """Arguments are arrays or integers, and `parameters` the run-time parameters."""
    setting = Setting(host_target(), 4, 1)
    [code] = compiled([Recipe(Loops.of(nest), setting)]).values()
    table, record = _table([*arguments, nest.extents[0]]), np.zeros(1, STEP_RECORD)
    for name, value in parameters.items():
        record[name] = value
    kernel = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_int64] * 4)(code.address)
    kernel(table.ctypes.data, record.ctypes.data, 0, 0)


def on_cuda(nest, arguments, **parameters):
    with emulated_gpu():
        runtime, source, state = compiler.runtime(), Source(np.dtype("f4")), np.zeros(1, STATE)
        for name, value in parameters.items():
            state["params"][name] = value
        buffers = list(arguments)

        def scratch(size):
            buffers.append(np.empty(size, "f4"))
            return Scratch(len(buffers) - 1, size)

        named = [Scratch(number, 0) for number in range(len(arguments))]
        tasks = nest_tasks(nest, named, parameters.get("rows", 1), scratch)
        launches = [source.add([[task]]) for task in tasks]
        arrays = [x for x in buffers if isinstance(x, np.ndarray)]
        for array in arrays:
            runtime.allocated(array.ctypes.data, array.nbytes)
        try:
            for name, blocks, used in launches:
                kernel = ctypes.cast(
                    getattr(compiler.kernels(source.text()), name), ctypes.c_void_p
                )
                table = _table([buffers[each.name] for each in used])
                addresses = table.ctypes.data, state.ctypes.data
                assert runtime.launch(kernel, blocks, 256, *addresses, False) is None
        finally:
            for array in arrays:
                runtime.freed(array.ctypes.data)


def _table(arguments):
    return np.array([x if isinstance(x, int) else x.ctypes.data for x in arguments], np.int64)
