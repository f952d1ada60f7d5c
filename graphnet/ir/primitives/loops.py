"""The primitives of `scan`. A loop's body is made of ordinary tensors, in the same graph.

A tensor belongs to the body if it depends on the loop's `carry` or `element`. It stands for one
value in each iteration, and leaves the loop only through `stack` or `final`. The edge from a next
value back to its carry is implied by `loop`, so the graph has no cycle.
"""

from graphnet.ir.layout import Layout
from graphnet.ir.primitive import Kind, define

# The current iteration's entry of its operand, along the first axis of each row.
define(
    "element",
    Kind.VIEW,
    shape=lambda dims, loop: dims[1:],
    layout=lambda source, loop: Layout(source.dims[1:], source.strides[1:], source.offset),
)
# A carried value. It is its operand in the first iteration, and after that the next value that the
# iteration before has computed.
define("carry", Kind.LOOP, shape=lambda dims, loop, index: dims)
# The loop itself. Its operands are the carries, and then the next value of each.
define("loop", Kind.LOOP, shape=lambda *_, of: (), dtype=lambda *_: "float")
# The values of its first operand in all iterations, along a new first axis of each row. The second
# operand is the loop.
define("stack", Kind.LOOP, shape=lambda dims, _, of: (of.length, *dims))
# The value of a carry after the last iteration. The second operand is the loop.
define("final", Kind.LOOP, shape=lambda dims, _, of: dims)
