"""Nests that combine the partial sums of several threads."""

from math import prod

from graphnet.ir import Dims, Layout
from graphnet.schedule.nest import Access, Instruction, Nest, Output


def merging_nest(output: Output, threads: int) -> Nest:
    """Combines the threads' copies of an accumulator (arguments 1 and up) into argument 0."""
    instructions = _combined_copies(output.combine, range(1, 1 + threads), (1,), output.dtype)
    access = Access(0, (1,), dtype=output.dtype)
    result = Output("store", len(instructions) - 1, access, output.row_size, False)
    return Nest((output.row_size,), False, instructions, (result,), 1 + threads)


def split_product(nest: Nest, threads: int) -> tuple[Nest, Nest]:
    """Splits a nest into one that only stores its product, and one that does the rest.

    The first stores a thread's partial product in one more argument. The second takes one more
    argument for each thread, and adds those up.
    """
    count, strides = nest.argument_count, Layout.dense(nest.extents).strides
    stored = Output("store", 0, Access(count, strides), prod(nest.extents), nest.batched)
    product = nest._replace(
        instructions=(Instruction("product"),), outputs=(stored,), argument_count=count + 1
    )

    total = _combined_copies("add", range(count, count + threads), strides, "float")
    rest = nest.renumbered({old: len(total) + old for old in range(len(nest.instructions))})
    summed = Instruction("copy", (len(total) - 1,))
    instructions = (*total, *(summed if x.op == "product" else x for x in rest.instructions))
    return product, rest._replace(
        instructions=instructions, argument_count=count + threads, product=None
    )


def _combined_copies(
    op: str, arguments: range, strides: Dims, dtype: str
) -> tuple[Instruction, ...]:
    accesses = (Access(number, strides, dtype=dtype) for number in arguments)
    first, *others = (Instruction("load", access=access, dtype=dtype) for access in accesses)
    instructions = [first]
    for load in others:
        operands = len(instructions) - 1, len(instructions)
        instructions += load, Instruction(op, operands, dtype=dtype)
    return tuple(instructions)
