"""A program: a pure function from inputs and arrays to results and new arrays."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from graphnet.ir import Dims, Size, Tensor, ancestors
from graphnet.plugin import Declaration

# Starts the name of a result that counts failed checks. The rest of the name is the error message.
FAULT = "fault/"


@dataclass(frozen=True)
class Program:
    """The tensors that a run must compute. Transforms take one program and return another."""

    forward: Mapping[str, Tensor]  # results by name
    reverse: Mapping[str, Tensor] = field(default_factory=dict)  # results that need gradients
    guard: Tensor | None = None  # 0 if the update may go ahead, and NaN if not
    updates: Mapping[str, Tensor] = field(default_factory=dict)  # each array's next value
    slots: Mapping[str, Declaration] = field(default_factory=dict)  # the optimizer's arrays
    # Each result is to be summed over this many runs, which the parameter `step` numbers.
    sweeps: int = 1
    # True in inference. The arrays then change so seldom that what depends on them alone is cached.
    fixes_arrays: bool = False
    # Binding to capacities sets these two. `counts` maps each loop's run-time count to the size
    # whose largest value it is. `named_results` has the dims of the results with a named axis.
    counts: Mapping[str, Size] = field(default_factory=dict)
    named_results: Mapping[str, Dims] = field(default_factory=dict)

    @property
    def results(self) -> dict[str, Tensor]:
        return {**self.forward, **self.reverse}

    @property
    def guards(self) -> list[Tensor]:
        """The guard as a list, which is empty if there is none."""
        return [] if self.guard is None else [self.guard]

    @property
    def roots(self) -> list[Tensor]:
        return [*self.results.values(), *self.guards, *self.updates.values()]

    @cached_property
    def tensors(self) -> list[Tensor]:
        """All the tensors that the program needs, operands first."""
        return ancestors(self.roots)

    @cached_property
    def uses(self) -> Counter[Tensor]:
        """How often each tensor is used, as an operand or as a root."""
        return Counter([*self.roots, *(x for tensor in self.tensors for x in tensor.operands)])

    @property
    def arrays(self) -> dict[str, Dims]:
        """The dims of every array that the program reads or writes, by name."""
        read = {tensor.attrs["name"]: tensor for tensor in self.tensors if tensor.op == "array"}
        return {name: tensor.dims for name, tensor in {**read, **self.updates}.items()}

    @cached_property
    def mean_sizes(self) -> dict[str, Size]:
        """Maps each input that must hold a named size's mean over the data set to that size."""
        return {x.attrs["name"]: x.attrs["mean_of"] for x in self.tensors if "mean_of" in x.attrs}

    @cached_property
    def fixed(self) -> set[Tensor]:
        """The tensors that depend only on fixed arrays, and so stay the same from run to run."""
        fixed: set[Tensor] = set()
        for tensor in self.tensors if self.fixes_arrays else ():
            varies = tensor.batched or tensor.op in ("input", "runtime", "uniform")
            varies |= tensor.op == "empty" and not tensor.attrs.get("fixed")
            if not varies and fixed.issuperset(tensor.operands):
                fixed.add(tensor)
        return fixed

    def substituted(self, new: Mapping[Tensor, Tensor]) -> Self:
        """Replaces each root by its entry in `new`."""
        return self.mapped(new.__getitem__, new.__getitem__)

    def mapped(
        self, result: Callable[[Tensor], Tensor], update: Callable[[Tensor], Tensor]
    ) -> Self:
        """Applies `result` to the results and the guard, and `update` to the updates."""
        return replace(
            self,
            forward={name: result(tensor) for name, tensor in self.forward.items()},
            reverse={name: result(tensor) for name, tensor in self.reverse.items()},
            guard=None if self.guard is None else result(self.guard),
            updates={name: update(tensor) for name, tensor in self.updates.items()},
        )
