"""A 3×3 convolution with stride 1, by Winograd's method.

transform the kernels, unless that was done ahead
for each strip of patches:
    transform their inputs into planes
    multiply each plane by its part of the kernels
    for each patch: transform its sums back, and run the epilogue on its pixels
"""

from dataclasses import dataclass
from math import ceil, prod
from typing import ClassVar

from graphnet.codegen.llvm.code import POINTER, Integer, Value
from graphnet.codegen.llvm.gemm import patches
from graphnet.codegen.llvm.gemm.division import (
    Division,
    Range,
    ThreadShare,
    divide,
    m_axes,
    m_size,
    unflatten,
)
from graphnet.codegen.llvm.gemm.fixed import FixedSide
from graphnet.codegen.llvm.gemm.microkernel import Prefetch, microkernel
from graphnet.codegen.llvm.gemm.patches import (
    TRANSFORM_CYCLES,
    Image,
    spaced,
    storing,
    transform,
    transforms,
)
from graphnet.codegen.llvm.gemm.tile import (
    KRange,
    Tile,
    choose_tile,
    for_panels,
)
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.lowering import ancestors
from graphnet.ir import Dims
from graphnet.schedule.nest import Nest

_FETCH_CYCLES = 9  # to bring a vector of weights from memory
_CACHED_BYTES = 256 * 1024  # Kernels of up to this size stay in the second-level cache.
_LONGEST_STRIP = 64  # patches
_KINKS = ("maximum", "abs", "less", "less_equal", "equal")


@dataclass(frozen=True)
class TransformedKernels:
    """G·g·Gᵀ for each channel and filter: a plane after another, each in panels.

    As a kernel of its own, it reads the weights in argument 0 and fills argument 1.
    """

    m: int
    channels: int
    filters: int
    strides: Dims  # of the weights: down, across, between channels and between filters
    vectors: int  # the width of a panel
    terms: int  # the channels in a word
    is_parallel: ClassVar[bool] = True

    def plane_size(self, setting: Setting) -> int:
        words = self.channels // self.terms
        return setting.staggered(words * (self.filters + -self.filters % setting.lanes))

    def bounds(self, setting: Setting) -> list[int]:
        return [0, (self.m + 2) ** 2 * self.plane_size(setting) * setting.itemsize]

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        weights, planes = (code.argument(number).load(POINTER) for number in range(2))
        own = code.share(self.filters, code.thread, setting.team, self.vectors * setting.lanes)
        with code.when(code.integer(own[0]) < own[1]):
            self.write(code, weights, planes, own)
        return code.done()

    def write(self, code: KernelBuilder, weights: Value, planes: Value, filters: Range) -> None:
        real, (down, across, deep, stride) = code.real, self.strides

        def panel(column: Integer, columns: int) -> None:
            with code.loop(0, self.channels) as channel:
                corner = weights.at(real, channel.index * deep + column * stride)
                taps = [corner.at(real, y * down + x * across) for y in range(3) for x in range(3)]
                nr, word = columns + -columns % code.setting.lanes, channel.index // self.terms
                start = planes.at(real, column * (self.channels // self.terms) + word * nr)
                places = spaced(code, start, self.plane_size(code.setting), (self.m + 2) ** 2)
                matrix, store = transforms(self.m).kernel, storing(code, self.terms, channel.index)
                transform(code, matrix, taps, places, columns, stride, store=store)

        for_panels(code, filters, self.filters, Tile(1, self.vectors), panel)


@dataclass(frozen=True)
class Winograd:
    nest: Nest
    division: Division
    image: Image
    kernels: TransformedKernels
    tile: Tile
    strip: int  # patches
    pitch: int  # the filters, rounded up to whole vectors
    sizes: Dims  # in scratch: the planes of kernels (0 if fixed), inputs and sums; a patch's pixels

    def packing(self, fixed: FixedSide, setting: Setting) -> TransformedKernels:
        """The kernel that fills this one's last argument."""
        return self.kernels

    def generate(self, setting: Setting) -> KernelBuilder:
        code, image = KernelBuilder(setting), self.image
        share, real = ThreadShare(code, self.nest, self.division), code.real
        kernels, inputs, sums, pixels = code.scratch_parts(self.sizes)
        gaps = self.kernels.plane_size(setting), *(n // image.planes for n in self.sizes[1:3])
        left, right = (share.start(side, {}) for side in self.nest.sides)
        batches = [
            (share.start(access, {}), access.strides[0] * code.type_of(access.dtype).itemsize)
            for access in dict.fromkeys(self.nest.accesses)
            if access.argument is not None and all(access.strides[:3])
        ]
        filters = share.n_range(self.tile.vectors * setting.lanes)
        first, last = share.m_range(1, image.patches)
        with code.when((code.integer(filters[0]) < filters[1]) & (code.integer(first) < last)):
            if self.sizes[0]:
                self.kernels.write(code, right, kernels, filters)
            else:
                kernels = code.argument(self.nest.argument_count).load(POINTER)
            with code.loop(first, last, self.strip) as strip:
                count = code.least(self.strip, last - strip.index)
                with code.loop(0, count) as each:
                    patch = unflatten(strip.index + each.index, image.patches)
                    planes = inputs.at(real, each.index * (image.channels // image.terms))
                    image.transform_patch(
                        code, left, patch, planes, gaps[1], storing(code, image.terms)
                    )
                with code.loop(0, image.planes) as plane:
                    starts = zip((kernels, inputs, sums), gaps, strict=True)
                    b, a, c = (start.at(real, plane.index * gap) for start, gap in starts)
                    for batch in batches:
                        image.prefetch(code, *batch, (strip.index, self.strip), plane.index)
                    self._multiply(code, count, filters, a, b, c)
                with code.loop(0, count) as each:
                    first_plane = sums.at(real, each.index * self.pitch)
                    sources = spaced(code, first_plane, gaps[2], image.planes)
                    places = spaced(code, pixels, self.pitch, image.m**2)
                    back = transforms(image.m).output
                    transform(code, back, sources, places, self.pitch, part=filters)
                    patch = unflatten(strip.index + each.index, image.patches)
                    self._epilogue(code, share, patch, filters, pixels)
        return share.sweep.done()

    def _multiply(
        self, code: KernelBuilder, count: Integer, filters: Range, a: Value, b: Value, c: Value
    ) -> None:
        real, words, mr = code.real, self.image.channels // self.image.terms, self.tile.mr

        def panel(column: Integer, columns: int) -> None:
            nr, b_panel = columns + -columns % code.setting.lanes, b.at(real, column * words)
            next_plane = b_panel.at(real, self.kernels.plane_size(code.setting))
            with code.loop(0, count, mr) as m:
                a_rows = spaced(code, a.at(real, m.index * words), words, mr)
                c_rows = spaced(code, c.at(real, m.index * self.pitch + column), self.pitch, mr)
                ahead = None
                if self.kernels.bounds(code.setting)[-1] > _CACHED_BYTES:
                    ahead = Prefetch.part(
                        code, next_plane, words, nr, m.index // mr, self.strip // mr
                    )
                k_ranges = [KRange((0, words), 1, nr)]
                microkernel(
                    code,
                    a_rows,
                    b_panel,
                    k_ranges,
                    c_rows,
                    columns,
                    prefetches=[ahead] if ahead else [],
                    arithmetic=self.image.arithmetic(code),
                )

        for_panels(code, filters, self.kernels.filters, self.tile, panel)

    def _epilogue(
        self,
        code: KernelBuilder,
        share: ThreadShare,
        patch: list[Integer],
        filters: Range,
        pixels: Value,
    ) -> None:
        height, width, m = self.image.height, self.image.width, self.image.m
        row, top, left = patch[0], patch[1] * m, patch[2] * m
        with (
            code.loop(0, code.least(m, height - top) if height % m else m) as y,
            code.loop(0, code.least(m, width - left) if width % m else m) as x,
        ):
            products = pixels.at(code.real, (y.index * m + x.index) * self.pitch)
            share.epilogue({0: row, 1: top + y.index, 2: left + x.index}, filters, products)


def plan_winograd(
    nest: Nest, setting: Setting, capacity: int, fixed: FixedSide | None
) -> Winograd | None:
    """The patch size and the division that take the fewest cycles, unless the direct sum does."""
    assert nest.product is not None
    is_image = nest.batched and m_axes(nest) == (0, 1, 2) and len(nest.extents) == 4
    if not is_image or nest.product.precision == "int8":
        return None
    (_, height, width, filters), (apart, down, across, _) = nest.extents, nest.sides[0].strides
    window = patches.window_axes(nest.product.depths, down, across)
    if not window or filters < patches.MIN_CHANNELS:
        return None
    channels, lanes, all_pixels = window[-1].extent, setting.lanes, m_size(nest, capacity)
    narrow = 2 if nest.product.precision == "bfloat16" else 1  # the terms that a dot then takes
    terms = 1 if channels % narrow else narrow
    words = channels // terms
    divisions = [divide(nest, setting, capacity, whole_n=True)]
    if not any(output.batched for output in nest.accumulators):
        divisions.append((Division((0, 1, 2), False, (1, setting.team)), all_pixels))
    # One panel width for all capacities, so that they share the transformed kernels.
    vectors = choose_tile(_LONGEST_STRIP, filters, setting).vectors
    strides = *(axis.right_stride for axis in window), nest.sides[1].strides[-1]

    def candidate(m: int, division: Division, pixels: int) -> tuple[float, Winograd]:
        image = Image(height, width, channels, (apart, down, across), m, terms)
        count = ceil(pixels / (height * width) * prod(image.patches))
        tile = choose_tile(min(count, _LONGEST_STRIP), filters, setting, vectors)
        # A strip is just long enough to repay fetching the kernels, so it stays in cache.
        strips = ceil(count / min(max(channels * filters // 256, 2 * tile.mr), _LONGEST_STRIP))
        strip, pitch = ceil(count / strips / tile.mr) * tile.mr, filters + -filters % lanes
        kernels = TransformedKernels(m, channels, filters, strides, vectors, terms)
        planes = 0 if fixed else kernels.plane_size(setting)
        planes_of = planes, setting.staggered(strip * words), setting.staggered(strip * pitch)
        sizes = *(image.planes * size for size in planes_of), m * m * pitch

        own = min(ceil(pitch / lanes / vectors / division.grid[1]) * vectors, pitch / lanes)
        per_weight = max(strips * strip / 2, _FETCH_CYCLES) / terms
        per_weight += 0 if fixed else TRANSFORM_CYCLES
        transforming = count * (channels / lanes + own) * TRANSFORM_CYCLES
        cycles = image.planes * (channels * own * per_weight + transforming)
        return cycles, Winograd(nest, division, image, kernels, tile, strip, pitch, sizes)

    sizes = (2,) if _needs_exact_zeros(nest) and not fixed else (2, 4)
    candidates = [candidate(m, *division) for m in sizes for division in divisions]
    cycles, best = min(candidates, key=lambda each: each[0])
    own_vectors = ceil(filters / lanes) / setting.team
    direct = (
        9 * channels * max(all_pixels / 2, _FETCH_CYCLES) / narrow + all_pixels * TRANSFORM_CYCLES
    )
    return best if cycles < own_vectors * direct else None


def _needs_exact_zeros(nest: Nest) -> bool:
    """Whether the epilogue takes the product through a kink, as ReLU has at 0.

    In a 4×4 patch, a pixel whose own window is all 0 gets rounding errors from its neighbours'.
    In training, those would choose the slope at the kink. A 2×2 patch gives exactly 0.
    """
    kinks = [number for number, each in enumerate(nest.instructions) if each.op in _KINKS]
    return any(nest.instructions[number].op == "product" for number in ancestors(nest, kinks))
