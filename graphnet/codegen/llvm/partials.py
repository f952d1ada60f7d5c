"""Nests that finish what threads have each summed in part."""

from math import prod

from graphnet.ir import Dims, Layout
from graphnet.schedule.nest import Access, Instruction, Nest, Output


def merging_nest(output: Output, threads: int) -> Nest:
    """Combines the threads' copies of an accumulator, from argument 1 on, in argument 0."""
    instructions = _combined_copies(output.combine, range(1, 1 + threads), (1,))
    result = Output("store", len(instructions) - 1, Access(0, (1,)), output.row_size, False)
    return Nest((output.row_size,), False, instructions, (result,), 1 + threads)


def split_product(nest: Nest, threads: int) -> tuple[Nest, Nest]:
    """A nest that only stores the product in one more argument, and one that does the rest.

    The second takes one more argument for each thread, and adds those up.
    """
    count, strides = nest.argument_count, Layout.dense(nest.extents).strides
    stored = Output("store", 0, Access(count, strides), prod(nest.extents), nest.batched)
    product = Nest(*nest[:2], (Instruction("product"),), (stored,), count + 1, nest.product)

    total = _combined_copies("add", range(count, count + threads), strides)
    shift = len(total)

    def moved(access: Access) -> Access:
        lookup = access.lookup
        return access._replace(lookup=lookup and lookup._replace(instruction=lookup[0] + shift))

    instructions = (
        Instruction("copy", (shift - 1,))
        if op == "product"
        else Instruction(op, tuple(n + shift for n in operands), access and moved(access), detail)
        for op, operands, access, detail in nest.instructions
    )
    outputs = (x._replace(value=x.value + shift, access=moved(x.access)) for x in nest.outputs)
    return product, Nest(*nest[:2], (*total, *instructions), tuple(outputs), count + threads)


def _combined_copies(op: str, arguments: range, strides: Dims) -> tuple[Instruction, ...]:
    first, *others = (Instruction("load", access=Access(number, strides)) for number in arguments)
    instructions = [first]
    for load in others:
        instructions += load, Instruction(op, (len(instructions) - 1, len(instructions)))
    return tuple(instructions)
