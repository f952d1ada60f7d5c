"""For the authors of ops: the checks that the built-in ones pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.graph import initial_array
from graphnet.ir import Dims, Size, Tensor, ancestors, apply, constant
from graphnet.ir.ragged import LENGTHS, Ragged
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.ir.sizes import size_names, value_of
from graphnet.math import broadcast_to
from graphnet.model.inspection.comparison import TOLERANCES
from graphnet.plugin import Context, Declaration, Op, lookup
from graphnet.runtime import Backend, assign, available_backends, on_host
from graphnet.schedule import build_schedule
from graphnet.state.parameters import Values
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from graphnet.transforms.binding import Binding

__all__ = ["check_op"]

_Given = Sequence[int | str] | NDArray[Any]

_LENGTH = 8  # of a named size; the shorter rows have half of it
_STEP = 1e-6
_SLOPE_TOLERANCE = 1e-6  # of the steepest slope
_MOST_PROBES = 100  # entries of one array whose gradient is checked


def check_op(
    op: Op | type[Op] | str,
    *inputs: _Given,
    rows: int = 5,
    seed: int = 0,
    **options: Any,
) -> None:
    """Raises AssertionError unless the op's gradients and generated code are right.

    `op` is an op, or its class or name with `options`. Each input is the shape of one row, to be
    filled with normal numbers; or a NumPy array, rows first, if the op needs other values.

    In training and in inference mode, the gradients of inputs and trainable arrays are compared
    with central differences in float64, and generated code with the interpreter in both types.
    A shape may name a size, as in ["time", 4]. Rows of different lengths must then get the answers
    that they get alone.
    """
    kind = lookup(Op, op) if isinstance(op, str) else op
    if isinstance(kind, Op) and options:
        raise TypeError(f"give {list(options)} to the op itself, or pass its class")
    configured = kind if isinstance(kind, Op) else kind(**options)
    for given in inputs:
        if not isinstance(given, Sequence | np.ndarray):
            raise TypeError(f"an input is a row's shape, such as [4], or an array, not {given!r}")
    rows = next((len(given) for given in inputs if isinstance(given, np.ndarray)), rows)
    params = RuntimeParams(rows, rows, seed=seed)
    training, inference = (_Case(configured, inputs, mode, params) for mode in (True, False))
    for case in (training, inference) if training.depends_on_mode else (training,):
        _check_gradients(case)
        for dtype in TOLERANCES:
            _check_backends(case, dtype)
    _check_lengths(inference)


class _WatchedContext(Context):
    """Notes whether `training` is read. If not, the op is the same in both modes."""

    was_asked = False

    def __getattribute__(self, name: str) -> Any:
        if name == "training":
            self.was_asked = True
        return super().__getattribute__(name)


class _Case:
    """An op in one mode, with values to run it on. Its objective is a random sum of its results."""

    def __init__(
        self,
        op: Op,
        inputs: Sequence[_Given],
        training: bool,
        params: RuntimeParams,
    ):
        mode = "training" if training else "inference"
        self.title = f"op {op.registered_as or type(op).__name__!r} in {mode} mode"
        self.params = params
        self.rng = np.random.default_rng(params.seed)
        self.inputs: Values = {}
        self.arrays: Values = {}
        self.dims: dict[str, Dims] = {}  # of each input

        operands = {f"input {place}": given for place, given in enumerate(inputs)}
        # What the gradients are checked for.
        self.variables = {name: self._input(name, given) for name, given in operands.items()}
        ctx = _WatchedContext("op", training, self._declare)
        value = op.forward(ctx, *self.variables.values())
        self.depends_on_mode = ctx.was_asked
        if not isinstance(value, Tensor):
            raise AssertionError(f"{self.title}: forward returned {value!r}, not a Tensor")
        for indices, size in ctx.index_limits:
            for name in (x.attrs["name"] for x in ancestors([indices]) if x.op == "input"):
                self.variables.pop(name, None)
                if not isinstance(operands[name], np.ndarray):
                    self.inputs[name] = self.rng.integers(size, size=self.inputs[name].shape)
        self.program = self._program(value.astype(float).with_rows(), ctx)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: _LENGTH for dims in self.dims.values() for name in size_names(dims)}

    def _input(self, name: str, given: _Given) -> Tensor:
        if isinstance(given, np.ndarray):
            dims: Dims = given.shape[1:]
        else:
            dims = tuple(Size.named(size) if isinstance(size, str) else size for size in given)
            lengths = dict.fromkeys(size_names(dims), _LENGTH)
            given = self.rng.standard_normal(
                (self.params.rows, *(value_of(n, lengths) for n in dims))
            )
        self.inputs[name], self.dims[name] = np.array(given, np.float64), dims
        return apply("input", name=name, dims=dims, batched=True)

    def _declare(self, array: Declaration) -> Tensor:
        name = f"array {array.name!r}"
        tensor = apply("array", name=name, dims=array.dims)
        # Starting values such as 0 and 1 would hide mistakes.
        start = initial_array(array, self.params.seed)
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
    """Runs a case's program on one backend."""

    def __init__(
        self, case: _Case, program: Program, backend: Backend, binding: Binding | None = None
    ):
        self._case, self._backend = case, backend
        self._arrays = {name: backend.allocate(values) for name, values in case.arrays.items()}
        binding = binding or Binding(tuple(case.sizes.items()))
        schedule = build_schedule(program, backend.dtype, binding=binding, native=backend.is_native)
        self._executable = backend.build(schedule, self._arrays, case.params.rows)

    def results(self) -> Values:
        """The program's results, for the values that the case has now."""
        for name, array in self._arrays.items():
            assign(array, self._case.arrays[name])
        executable = self._executable
        executable.run(self._case.inputs, self._case.params)
        names = executable.schedule.results
        return {name: self._backend.to_numpy(executable.result(name)) for name in names}

    def rows(self, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
        """The result for other inputs, row by row."""
        self._executable.run(inputs, self._case.params)
        return [on_host(row).copy() for row in self._executable.result("the result")]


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
            slope = _central_difference(case, forward, values, index)
            if not abs(slope - gradient[index]) <= allowed:
                raise AssertionError(
                    f"{case.title}: the gradient of {name} at {list(index)} is "
                    f"{gradient[index]:.8g}, but finite differences give {slope:.8g}. Check any "
                    "stated derivative, and that the op has no kink or jump at the value "
                    f"{values[index]:.8g}."
                )


def _central_difference(case: _Case, forward: _Runner, values: NDArray[Any], index: Dims) -> float:
    middle = values[index]
    values[index] = middle + _STEP
    above = forward.results()["the result"]
    values[index] = middle - _STEP
    below = forward.results()["the result"]
    values[index] = middle
    return float(((above - below) * case.inputs["weighting"]).sum() / (2 * _STEP))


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


def _check_lengths(case: _Case) -> None:
    """Checks that a row's answer does not depend on the lengths of the other rows.

    Every second row is cut to half its length, in each named size that is a row's first axis.
    """
    later = size_names(size for dims in case.dims.values() for size in dims[1:])
    ragged = sorted(case.sizes.keys() - later)
    if not ragged:
        return
    program = Program({"the result": case.program.forward["the result"]})
    is_cut = {name: bool(size_names(dims[:1]) & set(ragged)) for name, dims in case.dims.items()}
    lengths = np.where(np.arange(case.params.rows) % 2, _LENGTH // 2, _LENGTH)
    interpreter, alone = Backend(jit=False, dtype="float64"), {}
    for length in set(lengths):
        binding = Binding(tuple((case.sizes | dict.fromkeys(ragged, int(length))).items()))
        inputs = {name: x[:, :length] if is_cut[name] else x for name, x in case.inputs.items()}
        alone[length] = _Runner(case, program, interpreter, binding).rows(inputs)

    given = {
        name: Ragged.cut_from(x, lengths) if is_cut[name] else x
        for name, x in case.inputs.items()
        if name != "weighting"
    }
    given |= {LENGTHS + name: lengths for name in ragged}
    for backend in available_backends("float64"):
        binding = Binding.of(case.sizes, ragged, packs=backend.name == "numpy")
        for row, found in enumerate(_Runner(case, program, backend, binding).rows(given)):
            expected = alone[lengths[row]][row]
            if found.shape != expected.shape or not np.allclose(found, expected, 1e-9, 1e-9):
                raise AssertionError(
                    f"{case.title}: on {backend}, a row of length {lengths[row]} gets another "
                    "answer beside rows of other lengths than it gets alone."
                )
