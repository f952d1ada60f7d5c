"""Stands in for `cupy.RawModule`, and runs the very source that it is given."""

import ctypes

from tests.cuda.emulation import compiler
from tests.cuda.emulation.arrays import ndarray
from tests.cuda.emulation.machine import (
    CUDARuntimeError,
    get_current_stream,
    machine,
    refuse_in_capture,
)


class RawModule:
    def __init__(self, code=None, *, options=()):
        if not isinstance(options, tuple):
            raise TypeError("Argument 'options' has incorrect type (expected tuple)")
        assert options == ("--fmad=false",), "the emulation never fuses a multiplication"
        self._code = code

    def get_function(self, name):
        refuse_in_capture("loading a module")
        return RawKernel(getattr(compiler.kernels(self._code), name))


class RawKernel:
    def __init__(self, function):
        self._function = ctypes.cast(function, ctypes.c_void_p)

    def __call__(self, grid, block, args):
        if not all(isinstance(each, tuple) for each in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        [blocks], [threads], function = grid, block, self._function
        if not (0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0):
            raise CUDARuntimeError("CUDA_ERROR_INVALID_VALUE")
        # CuPy would pass anything else by value, for the kernel to take as an address.
        assert all(isinstance(each, ndarray) and each.flags.c_contiguous for each in args)
        table, state = (each.data.ptr for each in args)
        machine.counts["kernel launches"] += 1

        def run():
            runtime = compiler.runtime()
            if not (runtime.holds(table, 0) and runtime.holds(state, 0)):
                raise CUDARuntimeError("cudaErrorIllegalAddress: an argument has been freed")
            machine.backward = not machine.backward
            if failure := runtime.launch(function, blocks, threads, table, state, machine.backward):
                raise CUDARuntimeError(f"cudaErrorLaunchFailure: {failure.decode()}")

        get_current_stream().queue(run)
