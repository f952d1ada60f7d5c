"""Describes an attention kernel by its strides and sizes, with no name or address in it."""

from typing import NamedTuple

from graphnet.ir import Tensor
from graphnet.ir.primitives.attention import operands_of
from graphnet.schedule.kernel import Kernel
from graphnet.schedule.nest_builder import Argument, Pointer
from graphnet.schedule.views import base_of, layout_of


class Strides(NamedTuple):
    """Strides in elements. For a mask, `position` steps through queries and `element` keys."""

    position: int = 0
    head: int = 0
    element: int = 0


class AttentionNest(NamedTuple):
    """What a generator needs to write an attention kernel.

    The kernel's arguments are the most queries and keys that a row can have, and then a pointer and
    a row stride for each of `tensors`. So one kernel serves all lengths.
    """

    heads: int
    key_heads: int
    size: int
    value_size: int
    causal: bool
    scale: float
    dropout: float
    tensors: tuple[tuple[str, Strides], ...]  # the operands by role, and then the results by part
    in_bfloat16: bool = False  # whether its products round their factors


def attention_nest_of(kernel: Kernel, may_round: bool) -> tuple[AttentionNest, list[Argument]]:
    """Returns the description of an attention kernel, and the arguments to call it with.

    With `may_round`, its products are in bfloat16 if the kernel's tensors allow that.
    """
    attrs, operands = kernel.tensors[0].attrs, operands_of(kernel.tensors[0])
    tensors = operands | {x.attrs["part"]: x for x in kernel.outputs}
    arguments: list[Argument] = list(lengths_of(kernel.tensors[0]))
    strides = {}
    for role, tensor in tensors.items():
        base, layout = base_of(tensor), layout_of(tensor)
        assert layout is not None
        steps = [step * (size > 1) for size, step in zip(layout.dims, layout.strides, strict=True)]
        if tensor.lead not in ("rows", None):  # Its rows are packed end to end.
            steps.insert(0, base.row_size * base.batched)
        elif role == "mask":
            steps[:2] = steps[1], steps[0]
        strides[role] = Strides(*steps)
        arguments += Pointer(base, layout.offset), base.row_size * (base.lead == "rows")
    (heads, size), (key_heads, value_size) = (operands[x].dims[-2:] for x in ("query", "value"))
    options = attrs["causal"], attrs["scale"], attrs["dropout"]
    sizes, rounds = (heads, key_heads, size, value_size), may_round and "precision" in attrs
    return AttentionNest(*sizes, *options, tuple(strides.items()), rounds), arguments


def lengths_of(tensor: Tensor) -> tuple[int, int]:
    """The most queries and keys that a row can have."""
    query, key, *_ = tensor.operands
    return tensor.attrs.get("capacities") or (query.dims[0], key.dims[0])


def term_count(tensor: Tensor) -> int:
    """Roughly the multiply-adds for a row of full length, over all the parts."""
    (queries, keys), (query, _, value, *_) = lengths_of(tensor), tensor.operands
    (heads, size), value_size = query.dims[-2:], value.dims[-1]
    for_a_pair = size + value_size if tensor.op == "attention" else 3 * size + 2 * value_size
    return queries * keys * heads * for_a_pair // (2 if tensor.attrs["causal"] else 1)
