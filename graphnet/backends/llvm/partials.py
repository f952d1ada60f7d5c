"""Nests that finish what threads have each summed in part."""

from math import prod

from graphnet.backends.nest import Access, Instruction, Nest, Output
from graphnet.ir import Layout


def merging_nest(output: Output, threads: int) -> Nest:
    """Combines the threads' copies of an accumulator, from argument 1 on, in argument 0."""
    instructions = [Instruction("load", access=Access(1, (1,)))]
    for thread in range(1, threads):
        load = Instruction("load", access=Access(1 + thread, (1,)))
        instructions += load, Instruction(output.combine, (2 * thread - 2, 2 * thread - 1))
    result = Output("store", len(instructions) - 1, Access(0, (1,)), output.row_size, False)
    return Nest((output.row_size,), False, tuple(instructions), (result,), 1 + threads)


def split_product(nest: Nest) -> tuple[Nest, Nest]:
    """A nest that only adds the product to one more argument, and one that does the rest."""
    sums = Access(nest.argument_count, Layout.dense(nest.extents).strides)
    nest = nest._replace(argument_count=nest.argument_count + 1)
    added = Output("add", 0, sums, prod(nest.extents), False)
    product = nest._replace(instructions=(Instruction("product"),), outputs=(added,))
    return product, nest.loading_product(sums)
