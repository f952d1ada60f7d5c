"""Recurrent layers, with PyTorch's formulas and its order of gates."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor, describe
from graphnet.ops.axes import channels, length
from graphnet.plugin import Context, Count, Init, Op, register

State = tuple[Tensor, ...]  # The hidden state comes first.
Cell = Callable[[State, Tensor], State]  # (the state, one position of x) -> the next state

_NARROW = 4  # An input with so many times fewer channels than units joins the state's product.


class Arrays(NamedTuple):
    """The arrays of one direction."""

    weight: Tensor
    recurrent: Tensor
    bias: Tensor

    def gates(self, x: Tensor, hidden: Tensor) -> Tensor:
        """The gates before their activations.

        A wide input has its own product, which the compiler moves out of the loop.
        """
        if channels(x) * _NARROW > channels(hidden):
            return x @ self.weight + self.bias + hidden @ self.recurrent
        return math.concat([x, hidden]) @ math.concat([self.weight, self.recurrent], 0) + self.bias


class Recurrent(Op):
    """The base of the recurrent layers. A subclass gives one step, as `cell`."""

    gates: ClassVar[int]
    follows_sizes = True

    units: Count = Field(description="The size of the state, in each direction.")
    bidirectional: bool = Field(
        False, description="Whether to run both ways, and join the results on the last axis."
    )
    reverse: bool = Field(False, description="Whether to run from the last position to the first.")
    output: Literal["last", "all"] = Field(
        "last", description="Each direction's final state, or the state at every position."
    )
    bias: bool = Field(True, description="Whether to add a learned number to each gate.")

    @model_validator(mode="after")
    def _has_one_direction_setting(self) -> Self:
        if self.reverse and self.bidirectional:
            raise ValueError("`bidirectional` runs both ways already, so leave out `reverse`")
        return self

    @abstractmethod
    def cell(self, ctx: Context, arrays: Arrays, suffix: str) -> Cell:
        """One direction's step. `suffix` ends the name of any array that it declares."""

    def forward(self, ctx: Context, x: Tensor, hidden: Tensor | None = None) -> Tensor:
        return self.run(ctx, x, hidden)

    def run(self, ctx: Context, x: Tensor, *initial: Tensor | None) -> Tensor:
        """Runs each direction from its part of the `initial` states, and joins the results."""
        length(x)
        suffixes = ["", "_reverse"] if self.bidirectional else [""]
        results = []
        for number, suffix in enumerate(suffixes):
            start = tuple(self._initial_state(given, number, len(suffixes)) for given in initial)
            results.append(self._direction(ctx, x, start, suffix))
        return math.concat(results)

    def initial_bias(self) -> Init:
        return 0.0

    def bias_array(self, ctx: Context, name: str, init: Init) -> Tensor:
        width = [self.gates * self.units]
        return (
            ctx.param(name, width, init, is_weight=False)
            if self.bias
            else math.broadcast_to(0, width)
        )

    def split(self, x: Tensor) -> list[Tensor]:
        """One part for each gate."""
        return [x[..., at : at + self.units] for at in range(0, channels(x), self.units)]

    def _direction(self, ctx: Context, x: Tensor, start: State, suffix: str) -> Tensor:
        width = self.gates * self.units
        weight = ctx.param(f"weight{suffix}", [channels(x), width], "glorot")
        recurrent = ctx.param(f"recurrent{suffix}", [self.units, width], "orthogonal")
        bias = self.bias_array(ctx, f"bias{suffix}", self.initial_bias())
        cell = self.cell(ctx, Arrays(weight, recurrent, bias), suffix)

        def body(state: State, entry: Tensor) -> tuple[State, Tensor | None]:
            state = cell(state, entry)
            return state, state[0] if self.output == "all" else None

        final, states = math.scan(body, start, x, reverse=self.reverse or bool(suffix))
        result: Tensor = states if self.output == "all" else final[self.output != "last"]
        return result

    def _initial_state(self, given: Tensor | None, direction: int, directions: int) -> Tensor:
        if given is None:
            return math.broadcast_to(0, [self.units])
        needed: Dims = (directions * self.units,)
        if given.dims != needed:
            raise ShapeError(
                f"an initial state needs the shape {describe(needed)}, not {describe(given.dims)}"
            )
        return self.split(given.astype(float))[direction]


@register("rnn")
class Rnn(Recurrent):
    """Elman's recurrence along [length, channels]. A second input is the initial state."""

    gates = 1

    nonlinearity: Literal["tanh", "relu"] = Field("tanh", description="What makes each state.")

    def cell(self, ctx: Context, arrays: Arrays, suffix: str) -> Cell:
        def step(state: State, x: Tensor) -> State:
            total = arrays.gates(x, state[0])
            return (math.tanh(total) if self.nonlinearity == "tanh" else math.maximum(total, 0),)

        return step


@register("gru")
class Gru(Recurrent):
    """Gated recurrent units along [length, channels]. A second input is the initial state."""

    gates = 3

    reset_after: bool = Field(
        True, description="Whether the reset gate acts after the recurrent product, or before it."
    )

    def cell(self, ctx: Context, arrays: Arrays, suffix: str) -> Cell:
        recurrent, bias = arrays.recurrent, self.bias_array(ctx, f"recurrent_bias{suffix}", 0.0)
        edge = 2 * self.units  # where the candidate's columns start

        def step(state: State, x: Tensor) -> State:
            [hidden] = state
            columns = slice(None if self.reset_after else edge)
            from_hidden = self.split(hidden @ recurrent[:, columns] + bias[columns])
            inputs = self.split(x @ arrays.weight + arrays.bias)
            reset, update = (math.sigmoid(inputs[gate] + from_hidden[gate]) for gate in range(2))
            if self.reset_after:
                memory = reset * from_hidden[2]
            else:
                memory = (reset * hidden) @ recurrent[:, edge:] + bias[edge:]
            candidate = math.tanh(inputs[2] + memory)
            return (candidate + update * (hidden - candidate),)

        return step


@register("lstm")
class Lstm(Recurrent):
    """Long short-term memory along [length, channels]. Further inputs are the initial h and c."""

    gates = 4

    output: Literal["last", "all", "cell"] = Field(  # type: ignore[assignment]
        "last", description="Each direction's final h, the h at every position, or the final c."
    )

    def forward(
        self, ctx: Context, x: Tensor, hidden: Tensor | None = None, cell: Tensor | None = None
    ) -> Tensor:
        return self.run(ctx, x, hidden, cell)

    def initial_bias(self) -> Init:
        """The forget gate starts open, so that gradients reach far back from the first step on."""
        return [float(gate == 1) for gate in range(self.gates) for _ in range(self.units)]

    def cell(self, ctx: Context, arrays: Arrays, suffix: str) -> Cell:
        def step(state: State, x: Tensor) -> State:
            hidden, memory = state
            input_, forget, candidate, output = self.split(arrays.gates(x, hidden))
            memory = math.sigmoid(forget) * memory + math.sigmoid(input_) * math.tanh(candidate)
            return math.sigmoid(output) * math.tanh(memory), memory

        return step
