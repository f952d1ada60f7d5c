"""A step as a loop nest: the description that a code generator spells in its language.

A nest holds no name and no address. Steps that differ only in those share one kernel.
"""

from math import inf
from typing import Literal, NamedTuple

from graphnet.ir import Dims

IDENTITY = {"add": 0.0, "maximum": -inf}  # what an accumulator starts from


class Lookup(NamedTuple):
    """Moves an access by `stride` times an instruction's value, clamped to below `size`."""

    instruction: int
    stride: int
    size: int


class Access(NamedTuple):
    """Which element belongs to an index of the nest."""

    argument: int | None  # the kernel argument that points to the buffer; None for a counter
    strides: Dims  # one for each loop
    offset: int = 0
    lookup: Lookup | None = None


class Instruction(NamedTuple):
    """An elementwise primitive, or one of these:

    load, product     the element of `access`, or of the nest's product
    constant          `detail`
    runtime           the frame's field named `detail`
    position          the count that `access` has reached
    key               the random key of this step, for the stream in argument `detail`
    row_key, uniform  the operand's key, with the row or the position absorbed
    """

    op: str
    operands: tuple[int, ...] = ()  # earlier instructions
    access: Access | None = None
    detail: int | float | str | None = None


class Output(NamedTuple):
    combine: Literal["store", "add", "maximum"]
    value: int  # an instruction
    access: Access
    row_size: int
    batched: bool


class Depth(NamedTuple):
    """An axis that a product sums over."""

    extent: int
    left_stride: int
    right_stride: int


class Product(NamedTuple):
    """The right side runs along the nest's last loop, and the left does not."""

    left: Access
    right: Access
    depths: tuple[Depth, ...]
    over_rows: bool  # then the first depth's extent is to be multiplied by the rows


class Nest(NamedTuple):
    extents: Dims  # outermost first; 0 if given at run time
    batched: bool  # then the first extent is to be multiplied by the rows
    instructions: tuple[Instruction, ...]
    outputs: tuple[Output, ...]
    argument_count: int
    product: Product | None = None

    @property
    def sides(self) -> tuple[Access, ...]:
        return () if self.product is None else (self.product.left, self.product.right)

    @property
    def accesses(self) -> list[Access]:
        loads = [each.access for each in self.instructions if each.access is not None]
        return [*loads, *self.sides, *(output.access for output in self.outputs)]

    @property
    def accumulators(self) -> list[Output]:
        return [output for output in self.outputs if output.combine != "store"]

    def loading_product(self, access: Access) -> "Nest":
        """What is left to do once the product is in memory."""
        load = Instruction("load", access=access)
        rest = tuple(load if each.op == "product" else each for each in self.instructions)
        return self._replace(instructions=rest, product=None)
