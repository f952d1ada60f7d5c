"""The gradient of a 3×3 convolution's weights, by the transpose of Winograd's method.

for each strip of this thread's patches:
    transform their inputs, and their gradients, into planes
    add each plane's product over the patches to its sums
transform the sums back, into this thread's copy of the result
"""

from dataclasses import dataclass
from math import ceil, prod

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.gemm import patches
from graphnet.codegen.llvm.gemm.division import Division, m_axes, unflatten
from graphnet.codegen.llvm.gemm.microkernel import microkernel
from graphnet.codegen.llvm.gemm.patches import (
    TRANSFORM_CYCLES,
    Image,
    Store,
    spaced,
    storing,
    transform,
    transforms,
    transposed,
)
from graphnet.codegen.llvm.gemm.tile import (
    KRange,
    Tile,
    choose_tile,
    for_panels,
)
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.sweep import Sweep
from graphnet.ir import Dims
from graphnet.schedule.nest import Depth, Nest

_STRIP_BYTES = 192 * 1024  # of transformed patches, to stay in the second-level cache
_NARROW_STRIP = 8  # words. A longer one in bfloat16 leaves too little time to prefetch the next.


@dataclass(frozen=True)
class WinogradGradient:
    nest: Nest  # stores the product and does nothing else
    image: Image
    gradient_strides: tuple[int, int, int]  # between rows of the batch, down and across
    tile: Tile
    strip: int  # patches
    pitch: int  # the filters, rounded up to whole vectors
    sizes: Dims  # in scratch: the planes of inputs, gradients and sums
    division: Division = Division((), by_rows=True)  # noqa: RUF009

    def generate(self, setting: Setting) -> KernelBuilder:
        code, image = KernelBuilder(setting), self.image
        sweep, real = Sweep(code, self.nest), code.real
        left, right = map(sweep.pointer, self.nest.sides)
        inputs, gradients, sums = parts = code.scratch_parts(self.sizes)
        first, last = (row * prod(image.patches) for row in code.own_rows(self.nest.lead))
        # With no rows it still runs once, for the zeros.
        with code.loop(first, code.integer(last).intrinsic("smax", first + 1), self.strip) as strip:
            count = code.least(self.strip, last - strip.index)
            with code.loop(0, count) as each:
                patch = unflatten(strip.index + each.index, image.patches)
                word, store = each.index // image.terms, storing(code, image.terms, each.index)
                planes, gap = inputs.at(real, word * image.channels), self.sizes[0] // image.planes
                image.transform_patch(code, left, patch, planes, gap, store)
                planes = gradients.at(real, word * self.pitch)
                self._transform_gradient(code, right, patch, planes, store)
            with code.loop(0, image.planes) as plane:
                for batch, apart in (left, image.strides[0]), (right, self.gradient_strides[0]):
                    this_strip = strip.index, self.strip
                    image.prefetch(code, batch, apart * real.itemsize, this_strip, plane.index)
                starts = zip(parts, self.sizes, strict=True)
                planes_now = [
                    x.at(real, plane.index * (size // image.planes)) for x, size in starts
                ]
                self._multiply(code, count, code.integer(strip.index) > first, *planes_now)
        self._transform_back(code, sums, sweep.pointer(self.nest.outputs[0].access))
        return code.done()

    def _transform_gradient(
        self, code: KernelBuilder, start: Value, patch: list[Integer], planes: Value, store: Store
    ) -> None:
        """Where a patch overhangs the image, the gradient is 0."""
        image, filters = self.image, self.nest.extents[-1]
        gradient, m = image._replace(channels=filters, strides=self.gradient_strides), image.m
        sources = gradient.cells(code, start, patch, border=0)

        def masked(pixel: int, value: Value) -> Value:
            for at, i, size in zip(patch[1:], divmod(pixel, m), image[:2], strict=True):
                if i > (size - 1) % m:
                    value = (code.integer(at * m + i) < size).select(value, 0)
            return value

        destinations = spaced(code, planes, self.sizes[1] // image.planes, image.planes)
        matrix = transposed(transforms(m).output)
        transform(code, matrix, sources, destinations, filters, edit=masked, store=store)

    def _multiply(
        self,
        code: KernelBuilder,
        count: Integer,
        resumes: Value,
        inputs: Value,
        gradients: Value,
        sums: Value,
    ) -> None:
        real, channels, filters = code.real, self.image.channels, self.nest.extents[-1]
        words = (count + (self.image.terms - 1)) // self.image.terms
        depth = KRange((0, words), channels, self.pitch)

        def panel(column: Integer, columns: int) -> None:
            with code.loop(0, channels, self.tile.mr) as m:
                a_rows = spaced(code, inputs.at(real, m.index), 1, self.tile.mr)
                corner = sums.at(real, m.index * self.pitch + column)
                places = spaced(code, corner, self.pitch, self.tile.mr)
                b, dot = gradients.at(real, column), self.image.arithmetic(code)
                microkernel(code, a_rows, b, [depth], places, columns, resumes, arithmetic=dot)

        for_panels(code, (0, filters), filters, self.tile, panel)

    def _transform_back(self, code: KernelBuilder, sums: Value, result: Value) -> None:
        real, channels, filters = code.real, self.image.channels, self.nest.extents[-1]
        with code.loop(0, channels) as channel:
            first_plane, planes = sums.at(real, channel.index * self.pitch), self.image.planes
            sources = spaced(code, first_plane, self.sizes[2] // planes, planes)
            taps = spaced(code, result.at(real, channel.index * filters), channels * filters, 9)
            transform(code, transposed(transforms(self.image.m).kernel), sources, taps, filters)


def plan_gradient(nest: Nest, setting: Setting, capacity: int) -> WinogradGradient | None:
    assert nest.product is not None
    (left, right), depths, filters = nest.sides, nest.product.depths, nest.extents[-1]
    if (
        not nest.product.over_rows
        or len(depths) != 3
        or depths[0].extent > 1
        or len(m_axes(nest)) < len(nest.extents) - 1
    ):
        return None
    (_, apart, _), (height, down, _), (width, across, _) = depths
    window_loops = [Depth(nest.extents[axis], left.strides[axis], 0) for axis in m_axes(nest)]
    window = window_loops and patches.window_axes(window_loops, down, across)
    if not window or filters < patches.MIN_CHANNELS or right.strides[-1] != 1:
        return None
    channels, rows = window[-1].extent, ceil(capacity / setting.team)
    terms = 2 if nest.product.precision == "bfloat16" else 1

    def cycles(image: Image) -> float:
        transforming = (channels + filters) * TRANSFORM_CYCLES
        per_patch, once = (
            channels * filters / (2 * terms) + transforming,
            channels * filters * TRANSFORM_CYCLES,
        )
        return image.planes * (rows * prod(image.patches) * per_patch + once)

    image = min(
        (Image(height, width, channels, (apart, down, across), m, terms) for m in (2, 4)),
        key=cycles,
    )
    tile = choose_tile(image.channels, filters, setting)
    pitch = filters + -filters % setting.lanes
    word_bytes = image.planes * (image.channels + pitch) * setting.itemsize
    words = max(_STRIP_BYTES // word_bytes, 32) if terms == 1 else _NARROW_STRIP
    planes = words * image.channels, words * pitch, (image.channels + tile.mr) * pitch
    sizes = tuple(image.planes * setting.staggered(size) for size in planes)
    strides = depths[0].right_stride, depths[1].right_stride, depths[2].right_stride
    return WinogradGradient(nest, image, strides, tile, words * terms, pitch, sizes)
