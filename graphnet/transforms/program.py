"""A pure function from inputs and arrays to results and new arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from graphnet.ir import Dims, Size, Tensor, ancestors
from graphnet.plugin import Declaration

FAULT = "fault/"  # starts the name of a result that must be 0; the rest is the error message


@dataclass(frozen=True)
class Program:
    forward: Mapping[str, Tensor]  # results by name
    reverse: Mapping[str, Tensor] = field(default_factory=dict)  # results that need gradients
    guard: Tensor | None = None  # 0 if the update may go ahead, and NaN if not
    updates: Mapping[str, Tensor] = field(default_factory=dict)  # each array's next value
    slots: Mapping[str, Declaration] = field(default_factory=dict)  # the optimizer's arrays
    sweeps: int = 1  # a result is the sum of this many runs, which the parameter `step` numbers
    fixes_arrays: bool = False  # whether its arrays change so seldom that it is told when they do
    # Once it is bound to capacities: for each loop's count, the size whose largest value that is;
    # and the dims of the results that have a named axis.
    counts: Mapping[str, Size] = field(default_factory=dict)
    named_results: Mapping[str, Dims] = field(default_factory=dict)

    @property
    def results(self) -> dict[str, Tensor]:
        return {**self.forward, **self.reverse}

    @property
    def guards(self) -> list[Tensor]:
        return [] if self.guard is None else [self.guard]

    @property
    def roots(self) -> list[Tensor]:
        return [*self.results.values(), *self.guards, *self.updates.values()]

    @cached_property
    def tensors(self) -> list[Tensor]:
        """All that the program needs, operands first."""
        return ancestors(self.roots)

    @property
    def arrays(self) -> dict[str, Dims]:
        """Every array that the program reads or writes."""
        read = {tensor.attrs["name"]: tensor for tensor in self.tensors if tensor.op == "array"}
        return {name: tensor.dims for name, tensor in {**read, **self.updates}.items()}

    @cached_property
    def mean_sizes(self) -> dict[str, Size]:
        """By input that holds it in each row: a size whose mean over the data set is needed."""
        return {x.attrs["name"]: x.attrs["mean_of"] for x in self.tensors if "mean_of" in x.attrs}

    @cached_property
    def fixed(self) -> set[Tensor]:
        """The tensors that stay the same from run to run."""
        fixed: set[Tensor] = set()
        for tensor in self.tensors if self.fixes_arrays else ():
            varies = tensor.batched or tensor.op in ("input", "runtime", "uniform")
            varies |= tensor.op == "empty" and not tensor.attrs.get("fixed")
            if not varies and fixed.issuperset(tensor.operands):
                fixed.add(tensor)
        return fixed

    def mapped(
        self, result: Callable[[Tensor], Tensor], update: Callable[[Tensor], Tensor]
    ) -> Self:
        return replace(
            self,
            forward={name: result(tensor) for name, tensor in self.forward.items()},
            reverse={name: result(tensor) for name, tensor in self.reverse.items()},
            guard=None if self.guard is None else result(self.guard),
            updates={name: update(tensor) for name, tensor in self.updates.items()},
        )
