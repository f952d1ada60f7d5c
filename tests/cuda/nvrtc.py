"""Compiles CUDA C as CuPy would for an H100. It takes no GPU."""

import pytest

from graphnet.codegen.cuda.elementwise import COMPILER_OPTIONS

_CUPY_OPTIONS = ["-ftz=true", "--std=c++17", "--device-as-default-execution-space", "-arch=sm_90"]


def compiled(source, *more_options):
    """The PTX, and the compiler's log."""
    nvrtc = _library()

    def fetched(what):
        buffer = bytes(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.decode()

    options = [each.encode() for each in (*COMPILER_OPTIONS, *_CUPY_OPTIONS, *more_options)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"step.cu", 0, [], [])
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, fetched("ProgramLog")
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
    result = fetched("PTX"), fetched("ProgramLog")
    nvrtc.nvrtcDestroyProgram(program)
    return result


def _library():
    reason = "compiling CUDA needs NVRTC: install the nvrtc extra"
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason=reason)
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        pytest.skip(reason)
    return nvrtc
