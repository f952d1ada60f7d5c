"""Compiles CUDA source for the CPU with g++."""

import ctypes
import subprocess
import tempfile
from ctypes import c_bool, c_char_p, c_int, c_longlong, c_void_p
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
_COMMON = ["g++", "-shared", "-fPIC", "-pipe", "-x", "c++"]


def _load(source, options, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        # The loader knows a library by its path, so each needs a new one.
        library = Path(folder) / "library.so"
        command = [*_COMMON, *options, "-I", HERE, "-o", library, "-"]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:4000]
        return ctypes.PyDLL(library, mode)  # It keeps the GIL, as there is one set of fibers.


@cache
def runtime():
    # Fortified, `_longjmp` refuses to jump to another stack.
    options = ["-O1", "-U_FORTIFY_SOURCE"]
    library = _load((HERE / "threads.cpp").read_text(), options, ctypes.RTLD_GLOBAL)
    library.allocated.argtypes = library.holds.argtypes = [c_void_p, c_longlong]
    library.freed.argtypes = [c_void_p]
    library.holds.restype = c_bool
    library.launch.argtypes = [c_void_p, c_int, c_int, c_void_p, c_void_p, c_bool]
    library.launch.restype = c_char_p
    return library


@cache
def kernels(source):
    runtime()
    return _load(source, ["-O0", "-ffp-contract=off", "-nostdlib", "-include", "cuda.h"])
