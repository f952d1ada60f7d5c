"""Expresses a nest's product as one call to cuBLAS.

Each loop belongs to one of four groups: the batch of matrices, M, N or K. If an operand's strides
make each group a single axis, it is read in place. Otherwise it is first copied into scratch
memory, which for the windows of a convolution is im2col.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from graphnet.codegen.cuda.task import Argument, Scratch, size_of
from graphnet.ir import Dims, Layout
from graphnet.schedule.nest import Access, Instruction, Nest, Output
from graphnet.schedule.nest_builder import Pointer, merged_axes

# Within both limits, a loop in the kernel that needs the product costs less than a launch.
SHALLOW_DEPTH = 64
_SMALL_WORK = 2**20  # multiplications

_Axes = list[int]


class Matrices(NamedTuple):
    """A batch of matrices in memory."""

    buffer: Argument
    transposed: bool  # whether each column is contiguous, and not each row
    leading: int  # the elements from one contiguous run to the next
    stride: int  # the elements from one matrix to the next


class Gemm(NamedTuple):
    """result = left · right"""

    left: Matrices
    right: Matrices
    result: Matrices
    sizes: Dims  # of the batch, M, N and K
    by_rows: int | None  # the index of the size that is multiplied by the number of rows
    precision: str = "float"  # or "bfloat16", to which cuBLAS may round the factors

    @property
    def reads(self) -> list[Argument]:
        return [self.left.buffer, self.right.buffer]

    @property
    def writes(self) -> list[Argument]:
        return [self.result.buffer]


class GemmWithCopies(NamedTuple):
    """What replaces a nest: copies of operands, the cuBLAS call, and the rest of the nest."""

    copies: list[Nest]
    gemm: Gemm
    rest: Nest
    arguments: list[Argument]


def suits_cublas(nest: Nest, capacity: int) -> bool:
    """Whether the nest has a product of floats that is large enough to be worth a launch."""
    if (product := nest.product) is None or product.precision == "int8":
        return False
    depth = prod(x.extent for x in product.depths) * (capacity if product.over_rows else 1)
    return depth > SHALLOW_DEPTH or depth * prod(nest.full_extents(capacity)) > _SMALL_WORK


def as_gemm(nest: Nest, arguments: Sequence[Argument], capacity: int) -> GemmWithCopies:
    return _GemmBuilder(nest, arguments, capacity).build()


class _GemmBuilder:
    """Numbers the nest's loops as axes, followed by the axes that the product sums over."""

    def __init__(self, nest: Nest, arguments: Sequence[Argument], capacity: int):
        assert nest.product is not None
        self._nest, self._product, self._arguments = nest, nest.product, list(arguments)
        self._extents = (*nest.extents, *(depth.extent for depth in nest.product.depths))
        self._rows = len(nest.extents) if nest.product.over_rows else 0 if nest.batched else None
        self._full = tuple(
            extent * capacity if axis == self._rows else extent
            for axis, extent in enumerate(self._extents)
        )
        self._copies: list[Nest] = []

    def build(self) -> GemmWithCopies:
        left, right, depths, *_ = self._product
        loops = range(len(self._nest.extents))
        batch = [axis for axis in loops if left.strides[axis] and right.strides[axis]]
        m = [axis for axis in loops if not right.strides[axis]]
        n = [axis for axis in loops if axis not in batch + m]
        k = list(range(len(loops), len(self._extents)))

        left = left._replace(strides=(*left.strides, *(x.left_stride for x in depths)))
        right = right._replace(strides=(*right.strides, *(x.right_stride for x in depths)))
        sides = (
            self._side("left", left, batch, m, k),
            self._side("right", right, batch, k, n),
        )
        result, rest = self._result(batch, m, n)
        groups = [batch, m, n, k]
        sizes = tuple(size_of(self._extents, group) for group in groups)
        by_rows = next((at for at, group in enumerate(groups) if self._rows in group), None)
        gemm = Gemm(*sides, result, sizes, by_rows, self._product.precision)
        return GemmWithCopies(self._copies, gemm, rest, self._arguments)

    def _side(self, name: str, side: Access, batch: _Axes, down: _Axes, across: _Axes) -> Matrices:
        """Describes one operand, after adding a copy if cuBLAS cannot read it in place."""
        if in_place := self._matrices(side, batch, down, across):
            return in_place

        def outermost_first(group: _Axes) -> tuple[bool, int]:
            finest = min((abs(side.strides[axis]) for axis in group), default=0)
            return self._rows not in group, -finest

        outer, inner = sorted([down, across], key=outermost_first)
        order = batch + outer + inner
        copy = self._scratch(name, order)
        self._copies.append(self._copying(side, copy, order))
        packed = self._matrices(copy, batch, down, across)
        assert packed is not None
        return packed

    def _result(self, batch: _Axes, m: _Axes, n: _Axes) -> tuple[Matrices, Nest]:
        """Where cuBLAS writes, and the rest of the nest. A plain store needs no scratch memory."""
        nest = self._nest
        for output in nest.outputs:
            is_product = (
                output.combine == "store" and nest.instructions[output.value].op == "product"
            )
            # With no rows, a sum over them clears its whole buffer, so it must fill that buffer.
            is_product &= not self._product.over_rows or output.row_size == prod(nest.extents)
            if is_product and (matrices := self._matrices(output.access, batch, m, n)):
                others = tuple(other for other in nest.outputs if other != output)
                return matrices, nest.loading_product(output.access)._replace(outputs=others)
        access = self._scratch("result", batch + m + n)
        access = access._replace(strides=access.strides[: len(nest.extents)])
        matrices = self._matrices(access, batch, m, n)
        assert matrices is not None
        return matrices, nest.loading_product(access)

    def _matrices(
        self, access: Access, batch: _Axes, down: _Axes, across: _Axes
    ) -> Matrices | None:
        """Describes an access as a batch of matrices. None if cuBLAS cannot follow its strides."""
        found = []
        for group in (batch, down, across):
            axes = [(self._full[axis], (access.strides[axis],)) for axis in group]
            (extent, (stride,)), *uneven = merged_axes([(1, (0,)), *axes], False)
            if uneven or stride < 0:
                return None
            found.append((extent, stride))
        (_, between), *plane = found
        assert access.argument is not None
        for transposed in (False, True):
            (runs, leading), (length, step) = plane[::-1] if transposed else plane
            if (step == 1 or length == 1) and (leading >= length or runs == 1):
                buffer = self._arguments[access.argument]
                if isinstance(buffer, Pointer):  # A padded result starts past its border.
                    buffer = buffer._replace(offset=buffer.offset + access.offset)
                return Matrices(buffer, transposed, max(leading, length), between)
        return None

    def _scratch(self, name: str, order: _Axes) -> Access:
        """Adds a scratch argument, which is dense over the axes in `order`."""
        layout = Layout.dense(tuple(self._full[axis] for axis in order))
        strides = dict(zip(order, layout.strides, strict=True))
        self._arguments.append(Scratch(name, prod(layout.dims)))
        every = tuple(strides.get(axis, 0) for axis in range(len(self._extents)))
        return Access(len(self._arguments) - 1, every)

    def _copying(self, source: Access, target: Access, order: _Axes) -> Nest:
        batched, lead = self._rows in order, self._nest.lead
        order = sorted(order, key=lambda axis: axis != self._rows)
        axes = [(self._extents[x], (source.strides[x], target.strides[x])) for x in order]
        extents, strides = zip(*merged_axes(axes, batched), strict=True)
        from_strides, to_strides = zip(*strides, strict=True)
        load = Instruction("load", access=source._replace(strides=from_strides))
        store = Output("store", 0, target._replace(strides=to_strides), prod(extents), batched)
        return Nest(extents, batched, (load,), (store,), len(self._arguments), lead=lead)
