"""For the authors of ops: the checks that the built-in ones pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.graph import initial_array
from graphnet.ir import Dims, Tensor, ancestors, apply, constant
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.math import broadcast_to
from graphnet.model.inspection.comparison import TOLERANCES
from graphnet.plugin import Context, Declaration, Op, lookup
from graphnet.runtime import Backend, assign, available_backends
from graphnet.schedule import build_schedule
from graphnet.state.parameters import Values
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate

__all__ = ["check_op"]

_NUDGE = 1e-6
_SLOPE_TOLERANCE = 1e-6  # of the steepest slope
_MOST_PROBES = 100  # entries of one array that are nudged


def check_op(
    op: Op | type[Op] | str,
    *inputs: Sequence[int] | NDArray[Any],
    rows: int = 5,
    seed: int = 0,
    **options: Any,
) -> None:
    """Raises AssertionError unless the op's gradients and generated code are right.

    `op` is an op, or its class or name with `options`. Each input is the shape of one row, to be
    filled with normal numbers; or a NumPy array, rows first, if the op needs other values.

    In training and in inference mode, the gradients of inputs and trainable arrays are compared
    with central differences in float64, and generated code with the interpreter in both types.
    """
    kind = lookup(Op, op) if isinstance(op, str) else op
    if isinstance(kind, Op) and options:
        raise TypeError(f"give {list(options)} to the op itself, or pass its class")
    configured = kind if isinstance(kind, Op) else kind(**options)
    for given in inputs:
        if not isinstance(given, Sequence | np.ndarray):
            raise TypeError(f"an input is a row's shape, such as [4], or an array, not {given!r}")
    rows = next((len(given) for given in inputs if isinstance(given, np.ndarray)), rows)
    for training in (True, False):
        case = _Case(configured, inputs, training, RuntimeParams(rows, rows, seed=seed))
        _check_gradients(case)
        for dtype in TOLERANCES:
            _check_backends(case, dtype)


class _Case:
    """An op in one mode, with values. Its objective is a random weighting of its result."""

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Sequence[int] | NDArray[Any]],
        training: bool,
        frame: RuntimeParams,
    ):
        mode = "training" if training else "inference"
        self.title = f"op {op.registered_as or type(op).__name__!r} in {mode} mode"
        self.frame = frame
        self.rng = np.random.default_rng(frame.seed)
        self.inputs: Values = {}
        self.arrays: Values = {}

        operands = {f"input {place}": given for place, given in enumerate(inputs)}
        # What the gradients are checked for.
        self.variables = {name: self._input(name, given) for name, given in operands.items()}
        ctx = Context("op", training, self._declare)
        value = op.forward(ctx, *self.variables.values())
        if not isinstance(value, Tensor):
            raise AssertionError(f"{self.title}: forward returned {value!r}, not a Tensor")
        for indices, size in ctx.index_limits:
            for name in (x.attrs["name"] for x in ancestors([indices]) if x.op == "input"):
                self.variables.pop(name, None)
                if not isinstance(operands[name], np.ndarray):
                    self.inputs[name] = self.rng.integers(size, size=self.inputs[name].shape)
        self.program = self._program(value.astype(float).with_rows(), ctx)

    def _input(self, name: str, given: Sequence[int] | NDArray[Any]) -> Tensor:
        if not isinstance(given, np.ndarray):
            given = self.rng.standard_normal((self.frame.rows, *given))
        self.inputs[name] = np.array(given, np.float64)
        dims: Dims = given.shape[1:]
        return apply("input", name=name, dims=dims, batched=True)

    def _declare(self, array: Declaration) -> Tensor:
        name = f"array {array.name!r}"
        tensor = apply("array", name=name, dims=array.dims)
        # Starting values such as 0 and 1 would hide mistakes.
        start = initial_array(array, self.frame.seed)
        self.arrays[name] = np.array(start + self.rng.uniform(0.05, 0.3, array.dims))
        if array.trainable:
            self.variables[name] = tensor
        return tensor

    def _program(self, value: Tensor, ctx: Context) -> Program:
        objective = (value * self._input("weighting", value.dims)).sum()
        found = backpropagate({objective: constant(1)}, set(self.variables.values()))
        states = {f"the next {state.attrs['name']}": new for state, new in ctx.updates}
        gradients = {
            f"the gradient of {name}": found[x] if x in found else broadcast_to(0, x.shape)
            for name, x in self.variables.items()
        }
        return Program({"the result": value, **states}, gradients)


class _Runner:
    def __init__(self, case: _Case, program: Program, backend: Backend):
        self._case, self._backend = case, backend
        self._arrays = {name: backend.allocate(values) for name, values in case.arrays.items()}
        schedule = build_schedule(program, backend.dtype)
        self._executable = backend.build(schedule, self._arrays, case.frame.rows)

    def results(self) -> Values:
        """For the values that the case has now."""
        for name, array in self._arrays.items():
            assign(array, self._case.arrays[name])
        executable = self._executable
        executable.run(self._case.inputs, self._case.frame)
        names = executable.schedule.results
        return {name: self._backend.to_numpy(executable.result(name)) for name in names}


def _check_gradients(case: _Case) -> None:
    interpreter = Backend(jit=False, dtype="float64")
    stated = _Runner(case, case.program, interpreter).results()
    for name, values in stated.items():
        if not np.isfinite(values).all():
            raise AssertionError(
                f"{case.title}: {name} is not finite. If the op needs inputs in some range, "
                "pass arrays in place of shapes."
            )
    forward = _Runner(case, Program(case.program.forward), interpreter)
    for name in case.variables:
        values, gradient = (case.inputs | case.arrays)[name], stated[f"the gradient of {name}"]
        allowed = _SLOPE_TOLERANCE * max(1.0, np.abs(gradient).max())
        for position in case.rng.permutation(values.size)[:_MOST_PROBES]:
            index = tuple(map(int, np.unravel_index(position, values.shape)))
            slope = _slope(case, forward, values, index)
            if not abs(slope - gradient[index]) <= allowed:
                raise AssertionError(
                    f"{case.title}: the gradient of {name} at {list(index)} is "
                    f"{gradient[index]:.8g}, but finite differences give {slope:.8g}. Check any "
                    "stated derivative, and that the op has no kink or jump at the value "
                    f"{values[index]:.8g}."
                )


def _slope(case: _Case, forward: _Runner, values: NDArray[Any], index: Dims) -> float:
    middle = values[index]
    values[index] = middle + _NUDGE
    above = forward.results()["the result"]
    values[index] = middle - _NUDGE
    below = forward.results()["the result"]
    values[index] = middle
    return float(((above - below) * case.inputs["weighting"]).sum() / (2 * _NUDGE))


def _check_backends(case: _Case, dtype: str) -> None:
    interpreter, *others = available_backends(dtype)
    expected = _Runner(case, case.program, interpreter).results()
    for backend in others:
        for name, actual in _Runner(case, case.program, backend).results().items():
            difference = np.abs(actual - expected[name]).max()
            if not difference <= TOLERANCES[dtype] * max(1.0, np.abs(expected[name]).max()):
                raise AssertionError(
                    f"{case.title}: in {dtype}, {name} differs by {difference:.3g} between "
                    f"{backend} and the interpreter."
                )
