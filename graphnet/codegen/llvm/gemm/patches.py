"""Winograd's F(2×2, 3×3): a 2×2 patch of a 3×3 convolution from 16 products, not 36.

With d the 4×4 inputs under a patch and g a kernel, the patch is Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A. The
matrices hold only 0, ±1 and ±½, so the result is as exact as the direct sum.
"""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.kernel import KernelBuilder
from graphnet.codegen.llvm.vectors import for_vectors
from graphnet.schedule.nest import Depth

Matrix = Sequence[Sequence[float]]

INPUT: Matrix = [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]  # Bᵀ
KERNEL: Matrix = [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]]  # G
OUTPUT: Matrix = [[1, 1, 1, 0], [0, 1, -1, -1]]  # Aᵀ
PLANES = 16

MIN_CHANNELS = 16  # with fewer, the transforms cost more than they save


class Image(NamedTuple):
    """The left side of a 3×3 convolution with stride 1."""

    height: int  # of the result
    width: int
    channels: int
    strides: tuple[int, int, int]  # between rows of the batch, down and across

    @property
    def patches(self) -> tuple[int, int]:
        return ceil(self.height / 2), ceil(self.width / 2)

    def transform_patch(
        self,
        code: KernelBuilder,
        start: Value,
        patch: Sequence[Integer],
        planes: Value,
        plane_size: int,
    ) -> None:
        """Writes Bᵀ·d·B. A patch that overhangs an odd side repeats the last input there."""
        row, *corner = patch
        downs, acrosses = (
            [code.least(2 * at + i, size + 1) if size % 2 else 2 * at + i for i in range(4)]
            for at, size in zip(corner, (self.height, self.width), strict=True)
        )
        apart, down, across = self.strides
        cells = [row * apart + y * down + x * across for y in downs for x in acrosses]
        sources = [start.at(code.real, cell) for cell in cells]
        prefetch_below(code, sources[8], down, self.channels)
        transform(code, INPUT, sources, spaced(code, planes, plane_size, PLANES), self.channels)


def window_axes(axes: Sequence[Depth], down: int, across: int) -> list[Depth] | None:
    """`axes` as a window's 3 rows, 3 columns and channels, if the left strides make them that."""
    if len(axes) == 2 and axes[1][:2] == (3 * across, 1):  # A row of the window is one run.
        stride = axes[1].right_stride
        axes = [axes[0], Depth(3, across, across * stride), Depth(across, 1, stride)]
    is_window = len(axes) == 3 and [axis[:2] for axis in axes[:2]] == [(3, down), (3, across)]
    is_wide = axes[-1].left_stride == 1 and axes[-1].extent >= MIN_CHANNELS
    return list(axes) if is_window and is_wide else None


def prefetch_below(code: KernelBuilder, corner: Value, down: int, channels: int) -> None:
    """Of the 2×2 pixels under those at `corner`. They arrive while the planes are multiplied."""
    for y in 2, 3:
        code.prefetch(corner.at(code.real, y * down), 2 * channels * code.setting.itemsize)


def spaced(code: KernelBuilder, start: Value, gap: int, count: int) -> list[Value]:
    return [start.at(code.real, n * gap) for n in range(count)]


def transposed(matrix: Matrix) -> Matrix:
    return list(zip(*matrix, strict=True))


def transform(
    code: KernelBuilder,
    matrix: Matrix,
    sources: Sequence[Value],
    destinations: Sequence[Value],
    length: int,
    stride: int = 1,
    edit: Callable[[int, Value], Value] = lambda _, value: value,
) -> None:
    """M·X·Mᵀ, where each cell of the square X is a run of `length` numbers at an address."""
    real, side = code.real, len(matrix[0])

    def body(index: Integer, lanes: int) -> None:
        loaded = (each.at(real, index * stride).load(real.wide(lanes), stride) for each in sources)
        cells = [edit(number, cell) for number, cell in enumerate(loaded)]
        places = iter(destinations)
        for weights in matrix:
            row = [_combination(weights, cells[column::side]) for column in range(side)]
            for across in matrix:
                next(places).at(real, index).store(_combination(across, row))

    for_vectors(code, 0, length, length, body)


def _combination(weights: Sequence[float], values: Sequence[Value]) -> Value:
    """Σ weight · value, with no instruction spent on a weight of 0 or ±1."""
    terms = sorted(zip(weights, values, strict=True), key=lambda term: -term[0])
    (scale, first), *rest = (term for term in terms if term[0])
    total = first if scale == 1 else first * scale
    for weight, value in rest:
        if abs(weight) == 1:
            total = total + value if weight == 1 else total - value
        else:
            total = value.intrinsic("fmuladd", weight, total)
    return total
