"""Times each kernel of a schedule, in its place among the others."""

from math import prod
from time import perf_counter
from typing import Any

import numpy as np

from graphnet.codegen.llvm.attention import rounds_attention
from graphnet.codegen.llvm.target import host_target
from graphnet.errors import BackendError
from graphnet.ir import ROWS, Dims, Kind, Tensor, describe
from graphnet.ir.dtypes import numpy_dtype
from graphnet.ir.primitives.products import precision_of, term_count
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.model.inspection.preview import main_program
from graphnet.runtime import capacity_for
from graphnet.runtime.cpu.peak import peak_rate
from graphnet.schedule import Kernel, attention
from graphnet.schedule.kernel import index_space
from graphnet.state.dummy_batch import random_batch
from graphnet.state.report import Report
from graphnet.train.trainer import Trainer

_MIN_RUNS = 5


def profile_kernels(trainer: Trainer, rows: int, predicting: bool, seconds: float) -> Report:
    """Times each kernel on random data and copies of the arrays.

    Each time is a median, less the cost of taking a time.
    """
    model = trainer.model
    backend, batch = model.backend, random_batch(model, rows)
    if backend.name != "numpy":
        raise BackendError("only the numpy backend can be profiled; on a GPU, use Nsight Systems.")
    if backend.ranks.size > 1 and not predicting:
        raise BackendError("a step that ranks share cannot be profiled. Leave out comm.")
    compiled = (
        model.programs.prediction(model.outputs) if predicting else main_program(trainer, batch)
    )
    arrays = {name: backend.allocate(array, array.dtype) for name, array in compiled.arrays.items()}
    schedule = compiled.schedule(batch, fixed_sizes=True)
    executable = backend.build(schedule, arrays, capacity_for(rows, compiled.batch_size))
    kernels, params = schedule.each_run, RuntimeParams(rows, rows)
    runners = [executable.runner(kernel, params) for kernel in (None, *kernels)]

    samples: list[list[float]] = []
    end = perf_counter() + seconds
    while len(samples) < _MIN_RUNS or perf_counter() < end:
        executable.load(batch.feeds(), rows)
        samples.append([])
        for run in runners:
            start = perf_counter()
            run()
            samples[-1].append(perf_counter() - start)
    overhead, *medians = np.median(samples, axis=0).tolist()
    times = [max(median - overhead, 0) for median in medians]

    first = len(schedule.prepare)
    types = [_type_of(kernel, backend.dtype) for kernel in kernels]
    peaks = {name: 2 * peak_rate(name, backend.threads) for name in dict.fromkeys(types)}
    records = [
        {"step": number} | _record(kernel, rows, backend.dtype, time, sum(times), peaks)
        for number, (kernel, time) in enumerate(zip(kernels, times, strict=True), first)
    ]
    summary: dict[str, Any] = {
        "rows": rows,
        "threads": backend.threads,
        "µs": round(sum(times) * 1e6, 1),
    }
    summary["peak GFLOP/s"] = {name: round(peak / 1e9) for name, peak in peaks.items()}
    return Report(title="Time by step", summary=summary, rows=records)


def _type_of(kernel: Kernel, real: np.dtype[Any]) -> str:
    """The type of the factors of a kernel's product, or else the model's float type."""
    if kernel.attends and rounds_attention(host_target(), real):
        return str(kernel.tensors[0].attrs.get("precision", real.name))
    precisions = {precision_of(x) for x in kernel.tensors if x.kind is Kind.PRODUCT} - {"float"}
    return precisions.pop() if precisions else real.name


def _record(
    kernel: Kernel,
    rows: int,
    real: np.dtype[Any],
    time: float,
    total: float,
    peaks: dict[str, float],
) -> dict[str, Any]:
    moved = (*kernel.reads, *kernel.stores, *kernel.writes.values())
    iterations = kernel.loop.length if kernel.loop else 1
    operations = iterations * sum(_operations(tensor, rows) for tensor in kernel.tensors)
    return {
        "phase": str(kernel.phase),
        "shape": describe(kernel.shape),
        "type": (name := _type_of(kernel, real)),
        "µs": round(time * 1e6, 1),
        "%": round(100 * time / total, 1) if total else 0.0,
        "GFLOP/s": round(operations / time / 1e9, 1) if time > 1e-7 else None,
        "% of peak": round(100 * operations / time / peaks[name]) if time > 1e-7 else None,
        "bytes": sum(numpy_dtype(x.dtype, real).itemsize * _size(x.shape, rows) for x in moved),
        "nodes": kernel.nodes,  # last, so that long names do not push the figures out of sight
    }


def _operations(tensor: Tensor, rows: int) -> int:
    """Counts a product as the direct method would do it, and others as one for each element."""
    if tensor.kind is Kind.ATTENTION:
        is_main = tensor.attrs["part"] in ("result", "value_gradient")
        return 2 * attention.term_count(tensor) * rows * is_main
    if tensor.kind is not Kind.PRODUCT:
        return _size(index_space(tensor), rows)
    return 2 * term_count(tensor) * (rows if any(x.batched for x in tensor.operands) else 1)


def _size(shape: Dims, rows: int) -> int:
    return prod(rows if size is ROWS else size for size in shape)
