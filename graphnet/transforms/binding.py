"""Replaces a program's named sizes by numbers.

A size that is the same in every row becomes that number. For a size in which rows differ, `padding`
and `packing` plan for a capacity instead.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from graphnet.ir import Loop, Size, Tensor, apply, attributed_to, constant
from graphnet.transforms.program import Program

_LEAST_CAPACITY = 32


class Binding(NamedTuple):
    """The numbers that one compilation of a program uses for its named sizes."""

    exact: tuple[tuple[str, int], ...] = ()
    capacities: tuple[tuple[str, int], ...] = ()  # for the sizes in which rows may differ
    packs: bool = False  # whether such rows are packed end to end, wherever their ops allow it
    one_row: bool = False  # whether a batch has at most one row

    @classmethod
    def of(cls, longest: Mapping[str, int], ragged: Collection[str], packs: bool) -> "Binding":
        """Binds the sizes in `ragged` to capacities, and the others to their values in `longest`.

        A capacity is a power of 2, so that many lengths share a compilation.
        """
        sizes = sorted(longest.items())
        exact = tuple((name, size) for name, size in sizes if name not in ragged)
        capacities = tuple(
            (name, max(_LEAST_CAPACITY, 1 << (size - 1).bit_length()))
            for name, size in sizes
            if name in ragged
        )
        return cls(exact, capacities, packs and bool(capacities))


def with_exact_sizes(program: Program, binding: Binding) -> Program:
    """Puts numbers in place of the binding's exact sizes. Its other sizes stay named."""
    values = dict(binding.exact) | {name: Size.named(name) for name, _ in binding.capacities}
    bind = attribute_binder(lambda size: size.evaluate(values))
    new: dict[Tensor, Tensor] = {}
    for tensor in program.tensors:
        attrs = bind(tensor.attrs)
        with attributed_to(tensor.origin):
            if tensor.op == "size" and not isinstance(attrs["size"], Size):
                new[tensor] = constant(attrs["size"], (), tensor.dtype).with_rows()
            else:
                new[tensor] = apply(tensor.op, *(new[x] for x in tensor.operands), **attrs)
    return program.substituted(new)


def attribute_binder(
    number: Callable[[Size], int], count: Callable[[Size], str | None] = lambda size: None
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Returns a function that replaces each size in a tensor's attributes by `number(size)`.

    A loop whose length is named also gets `count(size)`, the name of its run-time count.
    """

    @cache
    def bound_loop(loop: Loop) -> Loop:
        if not isinstance(loop.length, Size):
            return loop
        return replace(loop, length=number(loop.length), count=count(loop.length))

    def bound(value: Any) -> Any:
        if isinstance(value, Loop):
            return bound_loop(value)
        if isinstance(value, Size):
            return number(value)
        return tuple(map(bound, value)) if isinstance(value, tuple) else value

    return lambda attrs: {key: bound(value) for key, value in attrs.items()}
