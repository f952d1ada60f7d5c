"""A kernel as a loop nest: the description that a code generator turns into its language.

A nest holds no name and no address, so kernels that differ only in those share their code.

A `dtype` is "float", which is the model's float type, or one of "float32", "float64", "bfloat16",
"int8", "uint8", "int32", "int64" and "bool". A bool takes one byte in memory, which is 0 or 1.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from graphnet.ir import Dims


class Lookup(NamedTuple):
    """An indirect index: it moves an access by `stride` times an instruction's integer value.

    The value is clamped to [0, `size`).
    """

    instruction: int
    stride: int
    size: int


class Access(NamedTuple):
    """Maps each index of the nest to an element. Strides and the offset count elements."""

    argument: int | None  # the kernel argument that points to the buffer; None for a counter
    strides: Dims  # one for each loop
    offset: int = 0
    lookup: Lookup | None = None
    dtype: str = "float"  # of the buffer's elements
    ahead: int = 0  # in a scan, the distance to the next iteration's element, for prefetching

    @property
    def axes(self) -> list[int]:
        """The loops along which it moves."""
        return [axis for axis, stride in enumerate(self.strides) if stride]


class Instruction(NamedTuple):
    """An elementwise primitive, or one of these:

    load, product  the element of `access`, or of the nest's product
    constant       `detail`
    quantize       with the level `detail` for 0
    runtime        the run-time parameter named `detail`
    iota           the count that `access` has reached
    key            the random key of this step, for the stream in argument `detail`
    row_key        the operand's key with the row absorbed, which `access` counts; row 0 without it
    uniform        a number in [0, 1), from a row's key and the position that `access` counts
    uniform_at     the same number, from a `key`, an int32 row and an int32 position
    """

    op: str
    operands: tuple[int, ...] = ()  # earlier instructions
    access: Access | None = None
    detail: int | float | str | None = None
    dtype: str = "float"  # of the result

    @property
    def sources(self) -> tuple[int, ...]:
        """Its operands, and the index of its look-up."""
        lookup = self.access and self.access.lookup
        return (*self.operands, lookup.instruction) if lookup else self.operands


class Output(NamedTuple):
    """A value that the nest stores, or accumulates, at `access`."""

    combine: Literal["store", "add", "maximum"]
    value: int  # an instruction
    access: Access
    row_size: int
    batched: bool
    float64_size: int = 0  # the float64 totals that a CPU kernel keeps for a long sum

    @property
    def dtype(self) -> str:
        return self.access.dtype


class Depth(NamedTuple):
    """An axis that a product sums over. All of them together are a matrix product's K."""

    extent: int
    left_stride: int
    right_stride: int


class Product(NamedTuple):
    """The right side moves along the nest's last loop, and the left only if it is depthwise."""

    left: Access
    right: Access
    depths: tuple[Depth, ...]
    over_rows: bool  # If so, the first depth's extent is multiplied by the count of `lead`.
    precision: str = "float"  # or "bfloat16"; or "int8", of a uint8 left side and an int8 right


class Nest(NamedTuple):
    """Nested loops, the instructions that run at each index, and the outputs that they give."""

    extents: Dims  # outermost first; 0 if given at run time
    batched: bool  # If so, the first extent is multiplied by the count of `lead`.
    instructions: tuple[Instruction, ...]
    outputs: tuple[Output, ...]
    argument_count: int
    product: Product | None = None
    lead: str = "rows"  # the name of the run-time count of the nest's rows

    @property
    def sides(self) -> tuple[Access, ...]:
        """The accesses of the product's two operands, if there is a product."""
        return () if self.product is None else (self.product.left, self.product.right)

    @property
    def accesses(self) -> list[Access]:
        loads = [each.access for each in self.instructions if each.access is not None]
        return [*loads, *self.sides, *(output.access for output in self.outputs)]

    @property
    def accumulators(self) -> list[Output]:
        """The outputs that are sums or maxima."""
        return [output for output in self.outputs if output.combine != "store"]

    @property
    def long_sums(self) -> dict[int | None, Output]:
        """The outputs that are summed in float64, by their argument."""
        return {x.access.argument: x for x in self.accumulators if x.float64_size}

    def full_extents(self, capacity: int) -> Dims:
        """The extents when there are `capacity` rows."""
        first, *rest = self.extents
        return (first * capacity if self.batched else first, *rest)

    def loading_product(self, access: Access) -> "Nest":
        """The nest that remains if the product is computed elsewhere, and read from `access`."""
        load = Instruction("load", access=access, dtype=access.dtype)
        rest = tuple(load if each.op == "product" else each for each in self.instructions)
        return self._replace(instructions=rest, product=None)

    def renumbered(self, numbers: Mapping[int, int]) -> "Nest":
        """Keeps the instructions that `numbers` names, and refers to each by its new number."""

        def moved(access: Access) -> Access:
            if (lookup := access.lookup) is None:
                return access
            return access._replace(lookup=lookup._replace(instruction=numbers[lookup.instruction]))

        def instruction(old: Instruction) -> Instruction:
            operands = tuple(numbers[operand] for operand in old.operands)
            return old._replace(operands=operands, access=old.access and moved(old.access))

        return self._replace(
            instructions=tuple(instruction(self.instructions[old]) for old in numbers),
            outputs=tuple(
                x._replace(value=numbers[x.value], access=moved(x.access)) for x in self.outputs
            ),
        )
