"""Kernels that pack a product's right side ahead, for as long as its values stay the same.

Each reads the weights in argument 0 and fills the arguments after it, which the product's kernel
then takes as its own last arguments.
"""

from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import ClassVar, NamedTuple

from graphnet.codegen.llvm.code import I32, I64, POINTER, Integer, Value
from graphnet.codegen.llvm.gemm.packing import for_moves, pack_panel
from graphnet.codegen.llvm.gemm.tile import KRange, Tile, for_panels
from graphnet.codegen.llvm.kernel import CACHE_LINE, KernelBuilder, Setting
from graphnet.ir import Dims
from graphnet.schedule.nest import Nest

SHARED_BYTES = 2**20  # A larger fixed B has one panel width, so all capacities share its copy.


class Matrix(NamedTuple):
    """The layout of B: the axes of K, and then N."""

    extents: Dims
    strides: Dims
    stack: tuple[tuple[int, int], ...] = ()  # the extent and the stride of each outer loop

    @classmethod
    def right_of(cls, nest: Nest) -> "Matrix":
        assert nest.product is not None
        depths = nest.product.depths
        extents = *(depth.extent for depth in depths), nest.extents[-1]
        *outer, (_, stride) = zip(nest.extents, nest.product.right.strides, strict=True)
        stack = tuple(loop for loop in outer if loop[1])
        return cls(extents, (*(x.right_stride for x in depths), stride), stack)

    @property
    def k(self) -> int:
        return prod(self.extents[:-1])

    @property
    def n(self) -> int:
        return self.extents[-1]

    @property
    def size(self) -> int:
        return prod(self.extents)

    def packed_size(self, lanes: int) -> int:
        """The elements of one matrix of the stack, with N rounded up to whole vectors."""
        return self.k * (self.n + -self.n % lanes)

    def moves(self, pitch: int) -> list[KRange]:
        """How K moves through this matrix, and through a copy whose rows lie `pitch` apart."""
        *extents, _ = self.extents
        return [
            KRange((0, extent), self.strides[axis], pitch * prod(extents[axis + 1 :]))
            for axis, extent in enumerate(extents)
        ]


class Survey(NamedTuple):
    """What the values of B allow."""

    nonzero: int  # an upper bound on its nonzero values
    small_pairs: bool = False  # as for `arithmetic_of`


class FixedSide(NamedTuple):
    """What is known of a right side that can be packed ahead."""

    matrix: Matrix
    survey: Survey
    shared_bytes: int = SHARED_BYTES


@dataclass(frozen=True)
class Panels:
    """For the dense kernel: all the panels, one after another."""

    matrix: Matrix
    vectors: int  # the width of a panel
    is_parallel: ClassVar[bool] = True

    def bounds(self, setting: Setting) -> list[int]:
        """Where each part starts, and where the last ends, in bytes."""
        count = prod(extent for extent, _ in self.matrix.stack)
        return [0, count * self.matrix.packed_size(setting.lanes) * setting.itemsize]

    def generate(self, setting: Setting) -> KernelBuilder:
        code, matrix = KernelBuilder(setting), self.matrix
        weights, panels = (code.argument(number).load(POINTER) for number in range(2))

        def pack(column: Integer, columns: int) -> None:
            source = weights.at(code.real, column * matrix.strides[-1])
            moves = matrix.moves(columns + -columns % setting.lanes)
            panel = panels.at(code.real, column * matrix.k)
            pack_panel(code, source, panel, moves, columns, matrix.strides[-1])

        own = code.share(matrix.n, code.thread, setting.team, self.vectors * setting.lanes)
        with code.when(code.integer(own[0]) < own[1]):
            for_panels(code, own, matrix.n, Tile(1, self.vectors), pack)
        return code.done()


@dataclass(frozen=True)
class CompressedColumns:
    """For the sparse kernel: where each column starts, and its weights' offsets and values.

    An offset is the weight's row times `pitch`. Zeros fill a column to a multiple of `ways`.
    """

    matrix: Matrix
    pitch: int
    ways: int
    room: int  # the most entries, counting the zeros that fill columns
    is_parallel: ClassVar[bool] = False

    @classmethod
    def of(cls, fixed: FixedSide, pitch: int, ways: int) -> "CompressedColumns":
        """Rounds the room up to a power of two, so that slight pruning needs no new kernel."""
        needed = fixed.survey.nonzero + fixed.matrix.n * ways
        return cls(fixed.matrix, pitch, ways, 1 << needed.bit_length())

    def bounds(self, setting: Setting) -> list[int]:
        sizes = (self.matrix.n + 1) * 8, self.room * 4, self.room * setting.itemsize
        return list(accumulate((size + -size % CACHE_LINE for size in sizes), initial=0))

    def generate(self, setting: Setting) -> KernelBuilder:
        code, matrix = KernelBuilder(setting), self.matrix
        real = code.real
        weights, starts, offsets, values = (code.argument(n).load(POINTER) for n in range(4))
        count = code.variable(code.integer(0))

        def append(offset: Integer, value: Value) -> None:
            at = count.load(I64)
            with code.when(at < self.room):  # Another thread may have changed the weights.
                offsets.at(I32, at).store(code.integer(offset).cast("trunc", I32))
                values.at(real, at).store(value)
                count.store(at + 1)

        def append_nonzero(at: Integer, offset: Integer) -> None:
            weight = weights.at(real, at).load(real)
            with code.when(weight.differs(0)):
                append(offset, weight)

        starts.store(code.integer(0))
        with code.loop(0, matrix.n) as column:
            for_moves(
                code, matrix.moves(self.pitch), append_nonzero, column.index * matrix.strides[-1]
            )
            with code.loop(0, (self.ways - count.load(I64) % self.ways) % self.ways):
                append(0, code.constant(real, 0))
            starts.at(I64, column.index + 1).store(count.load(I64))
        return code.done()
