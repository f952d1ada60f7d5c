"""The emulated GPU catches the mistakes that would fail on a real one."""

import re

import numpy as np
import pytest

from tests.cuda.__main__ import ROOT, TESTS
from tests.cuda.emulation import cublas, cupy, emulated_gpu
from tests.cuda.emulation.machine import CUDARuntimeError

KERNELS = """
__shared__ float shared[64];
extern "C" __global__ void racing(float* out, float* unused) {
  shared[threadIdx.x] = out[threadIdx.x];
  out[threadIdx.x] = shared[threadIdx.x % 32];
}
extern "C" __global__ void barrier(float*, float*) { if (threadIdx.x < 40) __syncthreads(); }
extern "C" __global__ void shuffle(float*, float*) {
  if (threadIdx.x % 2) __shfl_xor_sync(0xffffffffu, 1.0f, 1);
}
extern "C" __global__ void overrun(float* out, float*) { out[threadIdx.x + 1] = 0; }
"""


@pytest.fixture(autouse=True)
def gpu():
    with emulated_gpu() as gpu:
        yield gpu


def launch(name, array):
    kernel = cupy.RawModule(code=KERNELS, options=("--fmad=false",)).get_function(name)
    kernel((1,), (64,), (array, array))


def multiply(handle, a, b, c, lda=2):
    one, zero = np.ones(1), np.zeros(1)
    a, b, c = (array.data.ptr for array in (a, b, c))
    cublas.dgemm(handle, 0, 1, 2, 4, 3, one.ctypes.data, a, lda, b, 4, zero.ctypes.data, c, 2)


@pytest.mark.parametrize(
    "mistake",
    [np.asarray, lambda x: x + np.ones(3), lambda x: x.set(np.ones(3, "f4")), np.percentile],
)
def test_device_arrays_do_not_mix_with_numpy(mistake):
    with pytest.raises(TypeError):
        mistake(cupy.ones(3))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.get(),
        lambda x: x.set(np.ones(1)),
        float,
        lambda x: x + 1,
        lambda x: cupy.empty(1),
    ],
)
def test_capture_refuses_copies_waits_and_allocations(mistake):
    array = cupy.ones(1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(CUDARuntimeError, match="Capture"):
            mistake(array)
        stream.end_capture()


def test_cublas_reads_by_columns_and_checks_leading_dimensions():
    a, b, c = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(4, 3), cupy.empty((4, 2))
    operands = cublas.create(), cupy.asarray(a.T), cupy.asarray(b.T), c
    multiply(*operands)
    assert c.get().T.tolist() == (a @ b.T).tolist()
    for lda, why in [(1, "leading dimension"), (3, "outside device memory")]:
        with pytest.raises(cublas.cuBLASError, match=why):
            multiply(*operands, lda)


def test_a_captured_product_needs_its_workspace_set_after_its_stream():
    operands = (handle := cublas.create()), cupy.ones(6), cupy.ones(12), cupy.ones(8)
    multiply(*operands)
    workspace = cupy.empty(256, "u1")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cublas.set_workspace(handle, workspace.data.ptr, 256)
        cublas.set_stream(handle, stream.ptr)
        stream.begin_capture()
        with pytest.raises(cublas.cuBLASError, match="allocate"):
            multiply(*operands)
        cublas.set_workspace(handle, workspace.data.ptr, 256)
        multiply(*operands)
        graph = stream.end_capture()
    del workspace
    with pytest.raises(cublas.cuBLASError, match="freed"):
        graph.launch()


def test_a_missing_barrier_shows_in_one_of_the_two_orders():
    runs = [cupy.arange(64, dtype="f4") + start for start in (0, 100)]
    for array in runs:
        launch("racing", array)
    assert (float(runs[0][40]), float(runs[1][40])) != (8, 108)


@pytest.mark.parametrize("name", ["barrier", "shuffle"])
def test_threads_may_not_part_at_a_barrier_or_shuffle(name):
    with pytest.raises(CUDARuntimeError, match=name):
        launch(name, cupy.ones(1))


def test_the_command_for_a_real_gpu_names_every_test_that_needs_one():
    named = [ROOT / line.split()[0] for line in TESTS]
    assert all(path.exists() for path in named)
    for path in ROOT.glob("tests/**/test_*.py"):
        if re.search(r"\bon\(.*GPUS", path.read_text(encoding="utf-8")):
            assert path in named or path.parent in named


def test_a_write_past_an_array_is_noticed(gpu):
    launch("overrun", cupy.zeros(64, "f4"))
    assert gpu.overruns.pop()
