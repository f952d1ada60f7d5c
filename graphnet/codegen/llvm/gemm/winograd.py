"""A 3×3 convolution with stride 1, by Winograd's method.

transform the kernels
for each strip of patches:
    transform their inputs into 16 planes
    multiply each plane by its part of the kernels
    for each patch: transform its sums back, and run the epilogue on its pixels
"""

from dataclasses import dataclass
from math import prod

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.gemm import patches
from graphnet.codegen.llvm.gemm.division import Division, ThreadShare, divide, m_axes, unflatten
from graphnet.codegen.llvm.gemm.patches import PLANES, Image, spaced, transform
from graphnet.codegen.llvm.gemm.tile import (
    KRange,
    Tile,
    choose_tile,
    for_panels,
    microkernel,
)
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.ir import Dims
from graphnet.schedule.nest import Nest

_MIN_PATCHES = 24  # for a thread, to pay for transforming the kernels


@dataclass(frozen=True)
class Winograd:
    nest: Nest
    division: Division
    image: Image
    kernel_strides: Dims  # down, across and between channels
    tile: Tile
    strip: int  # patches
    pitch: int  # the filters, rounded up to whole vectors
    sizes: Dims  # in scratch: 16 planes each of kernels, inputs and sums; then four pixels

    def generate(self, setting: Setting) -> KernelBuilder:
        code, image = KernelBuilder(setting), self.image
        share, real = ThreadShare(code, self.nest, self.division), code.real
        kernels, inputs, sums, pixels = code.scratch_parts(self.sizes)
        _, input_plane, sum_plane, _ = (size // PLANES for size in self.sizes)
        self._transform_kernels(code, share.start(self.nest.sides[1], {}), kernels)
        first, last = share.m_range(self.tile.mr, image.patches)
        with code.loop(first, last, self.strip) as strip:
            count = code.least(self.strip, last - strip.index)
            with code.loop(0, count) as each:
                patch = unflatten(strip.index + each.index, image.patches)
                planes = inputs.at(real, each.index * image.channels)
                image.transform_patch(
                    code, share.start(self.nest.sides[0], {}), patch, planes, input_plane
                )
            with code.loop(0, PLANES) as plane:
                starts = zip((kernels, inputs, sums), self.sizes, strict=False)
                self._multiply(
                    code, count, *(x.at(real, plane.index * (n // PLANES)) for x, n in starts)
                )
            with code.loop(0, count) as each:
                sources = spaced(code, sums.at(real, each.index * self.pitch), sum_plane, PLANES)
                transform(
                    code, patches.OUTPUT, sources, spaced(code, pixels, self.pitch, 4), self.pitch
                )
                self._finish(
                    code, share, unflatten(strip.index + each.index, image.patches), pixels
                )
        return share.sweep.done()

    def _panel(self, code: KernelBuilder, plane: Value, column: Integer) -> Value:
        return plane.at(code.real, column * self.image.channels)

    def _transform_kernels(self, code: KernelBuilder, weights: Value, kernels: Value) -> None:
        real, lanes, filters = code.real, code.setting.lanes, self.nest.extents[-1]
        (down, across, deep), stride = self.kernel_strides, self.nest.sides[1].strides[-1]

        def panel(column: Integer, columns: int) -> None:
            with code.loop(0, self.image.channels) as channel:
                corner = weights.at(real, channel.index * deep + column * stride)
                taps = [corner.at(real, y * down + x * across) for y in range(3) for x in range(3)]
                width = columns + -columns % lanes
                start = self._panel(code, kernels, column).at(real, channel.index * width)
                planes = spaced(code, start, self.sizes[0] // PLANES, PLANES)
                transform(code, patches.KERNEL, taps, planes, columns, stride)

        for_panels(code, (0, filters), filters, self.tile, panel)

    def _multiply(
        self, code: KernelBuilder, count: Integer, kernels: Value, inputs: Value, sums: Value
    ) -> None:
        real, channels, filters = code.real, self.image.channels, self.nest.extents[-1]

        def panel(column: Integer, columns: int) -> None:
            depth = KRange((0, channels), 1, columns + -columns % code.setting.lanes)
            with code.loop(0, count, self.tile.mr) as m:
                a_rows = spaced(code, inputs.at(real, m.index * channels), channels, self.tile.mr)
                corner = sums.at(real, m.index * self.pitch + column)
                places = spaced(code, corner, self.pitch, self.tile.mr)
                microkernel(
                    code, a_rows, self._panel(code, kernels, column), [depth], places, columns
                )

        for_panels(code, (0, filters), filters, self.tile, panel)

    def _finish(
        self, code: KernelBuilder, share: ThreadShare, patch: list[Integer], pixels: Value
    ) -> None:
        row, top, left = patch[0], patch[1] * 2, patch[2] * 2
        with (
            code.loop(0, code.least(2, self.image.height - top)) as y,
            code.loop(0, code.least(2, self.image.width - left)) as x,
        ):
            products = pixels.at(code.real, (y.index * 2 + x.index) * self.pitch)
            indices = {0: row, 1: top + y.index, 2: left + x.index}
            share.epilogue(indices, (0, self.nest.extents[-1]), products)


def plan_winograd(nest: Nest, setting: Setting, capacity: int) -> Winograd | None:
    assert nest.product is not None
    if not nest.batched or m_axes(nest) != (0, 1, 2) or len(nest.extents) != 4:
        return None
    (_, height, width, filters), (apart, down, across, _) = nest.extents, nest.sides[0].strides
    window = patches.window_axes(nest.product.depths, down, across)
    division, pixels = divide(nest, setting, capacity, whole_n=True)
    if not window or filters < patches.MIN_CHANNELS or pixels < 4 * _MIN_PATCHES:
        return None
    image = Image(height, width, window[-1].extent, (apart, down, across))
    if 16 * prod(image.patches) > 7 * height * width:  # Too many patches overhang.
        return None
    tile = choose_tile(pixels // 4, filters, setting)
    pitch = filters + -filters % setting.lanes
    # A strip is long enough to make up for fetching the kernels, and short enough to stay in cache.
    strip = tile.mr * min(max(image.channels * filters // 2048, 2), 8)
    planes = image.channels * pitch, strip * image.channels, strip * pitch
    sizes = *(PLANES * setting.staggered(size) for size in planes), 4 * pitch
    strides = tuple(axis.right_stride for axis in window)
    return Winograd(nest, division, image, strides, tile, strip, pitch, sizes)
