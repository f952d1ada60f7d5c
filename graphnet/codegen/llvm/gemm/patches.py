"""Winograd's F(m×m, 3×3): an m×m patch of a 3×3 convolution from (m + 2)² products, not 9m².

With d the inputs under a patch and g a kernel, the patch is Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A. The
matrices evaluate polynomials at a few points, and interpolate their product. Each of the (m + 2)²
places of that elementwise product is a *plane*, which is one matrix product over the channels.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from math import ceil, prod
from typing import NamedTuple

from graphnet.codegen.llvm.code import I32, Integer, Type, Value
from graphnet.codegen.llvm.gemm.arithmetic import Arithmetic, arithmetic_of
from graphnet.codegen.llvm.gemm.division import Range
from graphnet.codegen.llvm.gemm.words import in_bfloat16
from graphnet.codegen.llvm.kernel import KernelBuilder
from graphnet.codegen.llvm.vectors import for_vectors
from graphnet.schedule.nest import Depth

Matrix = Sequence[Sequence[float]]
Store = Callable[[Value, Integer, Value], None]  # puts a vector at an index of a run

# By m. The other points are their negatives, 0 and infinity. For m = 4 the usual 1 and 2 give two
# to five times the error of these, with which Aᵀ and Bᵀ are still exact in float32.
_POINTS = {2: [Fraction(1)], 4: [Fraction(5, 8), Fraction(3, 2)]}

MIN_CHANNELS = 16  # with fewer, the transforms cost more than they save
TRANSFORM_CYCLES = 7  # to make one vector of a plane, or to transform one back


class Transforms(NamedTuple):
    input: Matrix  # Bᵀ
    kernel: Matrix  # G
    output: Matrix  # Aᵀ


@cache
def transforms(m: int) -> Transforms:
    """The matrices for m×m patches, by the Toom-Cook construction."""
    points = [Fraction(0), *(sign * point for point in _POINTS[m] for sign in (1, -1))]
    others = [[other for other in points if other != point] for point in points]
    scales = [prod(p - other for other in rest) for p, rest in zip(points, others, strict=True)]

    def with_roots(roots: list[Fraction]) -> list[float]:
        terms = [Fraction(1), *[Fraction(0)] * (m + 1)]  # from the constant term up
        for root in roots:
            shifted = [Fraction(0), *terms[:-1]]
            terms = [low - root * term for low, term in zip(shifted, terms, strict=True)]
        return list(map(float, terms))

    kernel = [[float(p**n / s) for n in range(3)] for p, s in zip(points, scales, strict=True)]
    return Transforms(
        input=list(map(with_roots, [*others, points])),
        kernel=[*kernel, [0, 0, 1]],
        output=[[*(float(point**n) for point in points), n == m - 1] for n in range(m)],
    )


class Image(NamedTuple):
    """The left side of a 3×3 convolution with stride 1, cut into patches of m×m results."""

    height: int  # of the result
    width: int
    channels: int
    strides: tuple[int, int, int]  # between rows of the batch, down and across
    m: int
    terms: int = 1  # in a word of a plane: a float, or two bfloat16

    @property
    def patches(self) -> tuple[int, int]:
        return ceil(self.height / self.m), ceil(self.width / self.m)

    @property
    def planes(self) -> int:
        return (self.m + 2) ** 2

    def cells(
        self, code: KernelBuilder, start: Value, patch: Sequence[Integer], border: int
    ) -> list[Value]:
        """The addresses of a patch's pixels, and of a border below and to the right of them.

        A patch that overhangs the image repeats the last pixel there.
        """
        (row, *corner), m, (apart, down, across) = patch, self.m, self.strides

        def indices(at: Integer, size: int) -> list[Integer]:
            inside = (size - 1) % m + 1 + border  # even in the last patch
            wanted = (at * m + i for i in range(m + border))
            return [
                x if i < inside else code.least(x, size + border - 1) for i, x in enumerate(wanted)
            ]

        downs, acrosses = map(indices, corner, (self.height, self.width))
        if self.width % m == 0:  # Constant offsets need no register each.
            start, acrosses = start.at(code.real, acrosses[0] * across), list(range(m + border))
        lines = [start.at(code.real, row * apart + y * down) for y in downs]
        offsets = [x * across for x in acrosses]
        return [line.at(code.real, offset) for line in lines for offset in offsets]

    def transform_patch(
        self,
        code: KernelBuilder,
        start: Value,
        patch: Sequence[Integer],
        planes: Value,
        plane_size: int,
        store: Store,
    ) -> None:
        """Writes Bᵀ·d·B."""
        sources = self.cells(code, start, patch, border=2)
        destinations = spaced(code, planes, plane_size, self.planes)
        transform(code, transforms(self.m).input, sources, destinations, self.channels, store=store)

    def arithmetic(self, code: KernelBuilder) -> Arithmetic:
        precision = "bfloat16" if self.terms > 1 else "float"
        return arithmetic_of(precision, code.real, code.setting.target)

    def prefetch(
        self,
        code: KernelBuilder,
        start: Value,
        row_bytes: int,
        strip: tuple[Integer, int],
        plane: Integer,
    ) -> None:
        """Prefetches a part of what the next strip will touch in a batch of images at `start`.

        Each plane takes one part, so that the loads overlap the planes' products. `strip` is the
        current strip's first patch, and its length.
        """
        (first, length), (down, across) = strip, self.patches
        part = ceil(row_bytes * length / (down * across * self.planes))
        # A patch reaches down to the end of its band of patches, and into the next.
        ahead = (first + length + across * 3 // 2) * row_bytes // (down * across)
        code.prefetch(start.at(Type("i8"), ahead + plane * part), part)


def window_axes(axes: Sequence[Depth], down: int, across: int) -> list[Depth] | None:
    """`axes` as a window's 3 rows, 3 columns and channels, if the left strides make them that."""
    if len(axes) == 2 and axes[1][:2] == (3 * across, 1):  # A row of the window is one run.
        stride = axes[1].right_stride
        axes = [axes[0], Depth(3, across, across * stride), Depth(across, 1, stride)]
    is_window = len(axes) == 3 and [axis[:2] for axis in axes[:2]] == [(3, down), (3, across)]
    is_wide = axes[-1].left_stride == 1 and axes[-1].extent >= MIN_CHANNELS
    return list(axes) if is_window and is_wide else None


def spaced(code: KernelBuilder, start: Value, gap: int, count: int) -> list[Value]:
    return [start.at(code.real, n * gap) for n in range(count)]


def transposed(matrix: Matrix) -> Matrix:
    return list(zip(*matrix, strict=True))


def _store(start: Value, index: Integer, values: Value) -> None:
    start.at(values.type, index).store(values)


def storing(code: KernelBuilder, terms: int, term: Value | int | None = None) -> Store:
    """For words of so many `terms`. With two, the values are rounded to bfloat16.

    Neighbours in a run then share a word, unless the whole run is one `term` of a sum. An even term
    starts each word, and the next fills its other half.
    """
    if terms == 1:
        return _store
    if term is None:
        return lambda start, index, values: _store(start, index, in_bfloat16(code, values))
    half = (code.integer(term) & 1).convert(I32)
    kept, shift = half * 0xFFFF, half * 16

    def store_half(start: Value, index: Integer, values: Value) -> None:
        bits = in_bfloat16(code, values).cast("zext", I32)
        _store(start, index, start.at(I32, index).load(bits.type) & kept | bits << shift)

    return store_half


def transform(
    code: KernelBuilder,
    matrix: Matrix,
    sources: Sequence[Value],
    destinations: Sequence[Value],
    length: int,
    stride: int = 1,
    edit: Callable[[int, Value], Value] = lambda _, value: value,
    part: Range | None = None,
    store: Store = _store,
) -> None:
    """M·X·Mᵀ, where each cell of the square X is a run of `length` numbers, or a `part` of it."""
    real, side = code.real, len(matrix[0])

    def body(index: Integer, lanes: int) -> None:
        def cell(n: int) -> Value:
            return edit(n, sources[n].at(real, index * stride).load(real.wide(lanes), stride))

        columns = [_times(matrix, [cell(n) for n in range(x, side**2, side)]) for x in range(side)]
        places = iter(destinations)
        for row in zip(*columns, strict=True):
            for value in _times(matrix, row):
                store(next(places), index, value)

    for_vectors(code, *(part or (0, length)), length, body)


def _times(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """`matrix` times `values`. The points p and -p differ only in signs, so they share work."""
    rows, values = [list(row) for row in matrix], list(values)
    if len(values) > len(rows):
        for at in range(1, len(values) - 2, 2):
            a, b = values[at : at + 2]
            values[at : at + 2] = a + b, a - b
            for row in rows:
                row[at : at + 2] = (row[at] + row[at + 1]) / 2, (row[at] - row[at + 1]) / 2
        return [_combination(row, values) for row in rows]
    results = [_combination(rows[0], values)]
    for row in rows[1:-1:2]:
        scale = next(weight for weight in row[1::2][::-1] if weight)
        even = _combination(row[::2], values[::2])
        odd = _combination([weight / scale for weight in row[1::2]], values[1::2])
        results += (_combination([1, sign * scale], [even, odd]) for sign in (1, -1))
    return [*results, _combination(rows[-1], values)]


def _combination(weights: Sequence[float], values: Sequence[Value]) -> Value:
    """Σ weight · value, with no instruction spent on a weight of 0 or ±1."""
    terms = sorted(zip(weights, values, strict=True), key=lambda term: term[0] != 1)
    (scale, first), *rest = (term for term in terms if term[0])
    total = first if scale == 1 else first * scale
    for weight, value in rest:
        if abs(weight) == 1:
            total = total + value if weight == 1 else total - value
        else:
            total = value.intrinsic("fmuladd", weight, total)
    return total
