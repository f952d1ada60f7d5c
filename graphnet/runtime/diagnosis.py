"""Replays a schedule one kernel at a time, to find where it overflows or where backends differ."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.ir import Array, Kind, Tensor
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.backend import Backend
from graphnet.runtime.executable import Executable, Inputs, Interpreter
from graphnet.runtime.gpu import is_on_gpu, on_host
from graphnet.runtime.interpreter import in_execution_order, interpret
from graphnet.runtime.memory import Memory, assign
from graphnet.schedule import Kernel, Phase, Schedule
from graphnet.schedule.kernel import read_operands
from graphnet.schedule.views import buffer_of


class NonFiniteValue(NamedTuple):
    """Where the value that made a step diverge came from."""

    node: str
    phase: Phase
    source: str | None  # the input or array that was not finite to begin with, if one was


class KernelDifference(NamedTuple):
    """How far each backend's results for one kernel are from the interpreter's."""

    kernel: Kernel
    scale: float  # the largest finite magnitude that the interpreter read or made in the kernel
    differences: list[float]  # from the interpreter, for each backend


class _FirstSeen(NamedTuple):
    """When a tensor was first seen not to be finite. The earliest sorts first."""

    phase: Phase
    time: int  # It grows whenever a loop moves to another iteration.
    serial: int
    kernel: Kernel


def first_non_finite(
    schedule: Schedule, arrays: Mapping[str, Array], inputs: Inputs, params: RuntimeParams
) -> NonFiniteValue | None:
    """Finds the earliest value that made the guard fail. None if the guard passes.

    An overflow that does not reach the guard is ignored.
    """
    arrays, inputs = _all_on_host(arrays), _all_on_host(inputs)
    replay = Interpreter(schedule, Memory(schedule, arrays, max(params.rows, 1)))
    replay.load(inputs, params.rows)
    non_finite: dict[Tensor, _FirstSeen] = {}
    last_iteration = time = 0
    for iteration, kernel in in_execution_order(schedule.forward + schedule.reverse, replay.memory):
        time, last_iteration = time + (iteration != last_iteration), iteration
        for tensor, value in interpret(kernel, replay.memory, params, iteration).items():
            if tensor.kind is not Kind.GENERATED and not np.isfinite(value).all():
                non_finite.setdefault(tensor, _FirstSeen(kernel.phase, time, tensor.serial, kernel))
    if schedule.guard is None or schedule.guard not in non_finite:
        return None
    first = min(_causes(schedule.guard, non_finite.keys()), key=non_finite.__getitem__)
    source = first.attrs.get("name") if first.kind is Kind.BUFFER else None
    return NonFiniteValue(
        first.origin or non_finite[first].kernel.nodes[0], non_finite[first].phase, source
    )


def _causes(guard: Tensor, non_finite: Set[Tensor]) -> list[Tensor]:
    """The non-finite tensors from which a path of such tensors leads to the guard."""
    parts = defaultdict(list)
    for tensor in non_finite:
        parts[buffer_of(tensor)].append(tensor)
    found, unvisited = {guard}, [guard]
    while unvisited:
        tensor = unvisited.pop()
        sources = {x for x in (*read_operands(tensor), *parts[tensor]) if x in non_finite} - found
        found |= sources
        unvisited += sources
    return [tensor for tensor in found if tensor.op not in ("empty", "after")]


def compare_kernels(
    schedule: Schedule,
    backends: Sequence[Backend],
    arrays: Mapping[str, NDArray[Any]],
    inputs: Inputs,
    params: RuntimeParams,
) -> list[KernelDifference]:
    """Runs each kernel on each backend, and measures its difference from the interpreter.

    Every kernel starts from the interpreter's values, so errors do not add up. A kernel in a loop
    is compared in the iteration whose index is 0.
    """
    inputs = _all_on_host(inputs)

    def loaded(backend: Backend) -> Executable:
        copies = {name: backend.allocate(values, values.dtype) for name, values in arrays.items()}
        executable = backend.build(schedule, copies, max(params.rows, 1))
        executable.load(inputs, params.rows)
        return executable

    def buffers(memory: Memory, tensors: list[Tensor], arrays: Iterable[str] = ()) -> list[Array]:
        return [memory.value(x, params.rows) for x in tensors] + [memory.arrays[k] for k in arrays]

    reference = loaded(Backend(jit=False, dtype=schedule.dtype)).memory
    others = [loaded(backend) for backend in backends]
    found = []
    for iteration, kernel in in_execution_order(schedule.kernels, reference):
        if iteration != 0:
            interpret(kernel, reference, params, iteration)
            continue
        used = kernel.reads + kernel.stores
        for other in others:
            for pair in zip(buffers(other.memory, used), buffers(reference, used), strict=True):
                assign(*pair)
            other.run_kernel(kernel, params)
        seen = interpret(kernel, reference, params)
        expected, *actuals = (
            list(map(on_host, buffers(memory, kernel.stores, kernel.writes)))
            for memory in (reference, *(other.memory for other in others))
        )
        differences = [max(map(_difference, expected, actual)) for actual in actuals]
        sized = [*kernel.outputs, *kernel.writes.values(), *kernel.reads]
        found.append(KernelDifference(kernel, max(_magnitude(seen[x]) for x in sized), differences))
    return found


def _all_on_host(arrays: Mapping[str, Array]) -> Inputs:
    return {name: on_host(x) if is_on_gpu(x) else x for name, x in arrays.items()}


def _magnitude(values: NDArray[Any]) -> float:
    return float(np.abs(values, dtype=float).max(initial=0, where=np.isfinite(values)))


def _difference(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """Equal infinities and two NaNs agree; a NaN on one side alone is infinitely far off."""
    differs = (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
    gaps = np.abs(expected[differs].astype(float) - actual[differs])
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
