"""Finds the sums that are too long for one running float32 total."""

from math import prod

from graphnet.ir.primitives.reductions import LONGEST_CHAIN
from graphnet.schedule.nest import Nest, Output


def may_drift(output: Output, chain: int) -> bool:
    """Whether `chain` additions in a row are too many for this output, if it is in float32."""
    return (
        output.combine == "add" and output.dtype in ("float", "float32") and chain > LONGEST_CHAIN
    )


def with_long_sums_marked(nest: Nest, capacity: int, lanes: int) -> Nest:
    """Gives a `float64_size` to each output whose sum would drift on a CPU.

    Such a sum has two chains: one in each lane of the last loop, and one over the other loops.
    """
    extents = nest.full_extents(capacity)

    def marked(output: Output) -> Output:
        access = output.access
        *outer, last = (
            1 if stride else n for n, stride in zip(extents, access.strides, strict=True)
        )
        chain = prod(outer) * last if access.lookup else max(prod(outer), last // lanes)
        size = output.row_size * (capacity if output.batched else 1)
        return output._replace(float64_size=size if may_drift(output, chain) else 0)

    return nest._replace(outputs=tuple(map(marked, nest.outputs)))
