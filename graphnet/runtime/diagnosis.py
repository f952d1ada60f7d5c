"""Replays a schedule kernel by kernel, to find where it overflows or where backends part."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.ir import Array, Kind, Tensor
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.backend import Backend
from graphnet.runtime.cuda import on_host
from graphnet.runtime.executable import Executable, Inputs, Interpreter
from graphnet.runtime.interpreter import interpret
from graphnet.runtime.memory import Memory, assign
from graphnet.schedule import Kernel, Phase, Schedule


class Fault(NamedTuple):
    node: str
    phase: Phase
    source: str | None  # the input or array that was not finite to begin with, if one was


class KernelDifference(NamedTuple):
    step: Kernel
    scale: float  # the largest finite magnitude that the interpreter read or made in the kernel
    differences: list[float]  # from the interpreter, for each backend


def first_non_finite(
    schedule: Schedule, arrays: Mapping[str, Array], inputs: Inputs, params: RuntimeParams
) -> Fault | None:
    """The earliest value that led to a failed guard. An overflow that did no harm is passed by."""
    arrays, inputs = _all_on_host(arrays), _all_on_host(inputs)
    replay = Interpreter(schedule, Memory(schedule, arrays, max(params.rows, 1)))
    replay.load(inputs, params.rows)
    bad: dict[Tensor, Kernel] = {}
    for kernel in schedule.forward + schedule.reverse:
        for tensor, value in interpret(kernel, replay.memory, params).items():
            if tensor.kind is not Kind.GENERATED and not np.isfinite(value).all():
                bad.setdefault(tensor, kernel)
    if schedule.guard not in bad:
        return None
    harmful = {schedule.guard}
    for tensor in sorted(bad, key=lambda tensor: -tensor.serial):
        if tensor in harmful:
            harmful.update(bad.keys() & tensor.operands)
    first = min(harmful, key=lambda tensor: (bad[tensor].phase, tensor.serial))
    source = first.attrs.get("name") if first.kind is Kind.BUFFER else None
    return Fault(first.origin or bad[first].nodes[0], bad[first].phase, source)


def compare_kernels(
    schedule: Schedule,
    backends: Sequence[Backend],
    arrays: Mapping[str, NDArray[Any]],
    inputs: Inputs,
    params: RuntimeParams,
) -> list[KernelDifference]:
    """Each kernel starts from the interpreter's values, so that a difference is its own."""
    inputs = _all_on_host(inputs)

    def prepared(backend: Backend) -> Executable:
        copies = {name: backend.allocate(values) for name, values in arrays.items()}
        executable = backend.build(schedule, copies, max(params.rows, 1))
        executable.load(inputs, params.rows)
        return executable

    def outputs(memory: Memory, kernel: Kernel) -> list[Array]:
        stored = [memory.value(tensor, params.rows) for tensor in kernel.stores]
        return stored + [memory.arrays[name] for name in kernel.writes]

    reference = prepared(Backend(jit=False, dtype=schedule.dtype)).memory
    others = [prepared(backend) for backend in backends]
    found = []
    for kernel in schedule.kernels:
        seen = interpret(kernel, reference, params)
        differences = []
        for other in others:
            other.run_kernel(kernel, params)
            pairs = list(
                zip(outputs(reference, kernel), outputs(other.memory, kernel), strict=True)
            )
            differences.append(max(_difference(x, on_host(actual)) for x, actual in pairs))
            for expected, actual in pairs:
                assign(actual, expected)
        sized = [*kernel.stores, *kernel.writes.values(), *kernel.reads]
        found.append(KernelDifference(kernel, max(_magnitude(seen[x]) for x in sized), differences))
    return found


def _all_on_host(arrays: Mapping[str, Array]) -> Inputs:
    return {name: on_host(array) for name, array in arrays.items()}


def _magnitude(values: NDArray[Any]) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _difference(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """Equal infinities and two NaNs agree; a NaN on one side alone is infinitely far off."""
    differs = (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
    gaps = np.abs(expected[differs] - actual[differs])
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
