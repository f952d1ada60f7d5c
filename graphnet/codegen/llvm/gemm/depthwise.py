"""A depthwise convolution: a product whose columns, the channels, run along both factors.

for each line of the result, and each strip of a few pixels in it:
    for each vector of channels: sum the strip's windows in registers, and put the sums in scratch
    run the epilogue on the strip

Neighbouring windows overlap, so each input is loaded once for the whole strip. In int8, up to four
bytes of a window's column are interleaved into one word, for the processor's dot instruction.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import ceil

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.gemm.arithmetic import I8, arithmetic_of, reinterpreted
from graphnet.codegen.llvm.gemm.division import Division, ThreadShare, divide
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import for_vectors
from graphnet.ir import Dims
from graphnet.schedule.nest import Depth, Nest

_LONGEST_STRIP = 8  # pixels, whose sums stay in registers

_Taps = tuple[Dims, Dims]  # where the terms of one word lie in the image, and in the weights


@dataclass(frozen=True)
class Depthwise:
    nest: Nest
    division: Division  # Its M counts lines.
    width: int  # the pixels of a line
    strip: int
    pitch: int  # the channels, rounded up to whole vectors

    @property
    def sizes(self) -> Dims:
        """In scratch: the sums of a strip."""
        return (self.strip * self.pitch,)

    def generate(self, setting: Setting) -> KernelBuilder:
        return _DepthwiseKernel(self, setting).generate()


def plan_depthwise(nest: Nest, setting: Setting, capacity: int) -> Depthwise | None:
    if nest.sides[0].strides[-1] == 0:
        return None
    *outer, channels = nest.extents
    # The first loop may count rows, so it never makes a line.
    width, axes = (outer[-1], len(outer) - 1) if len(outer) > 1 else (1, 1)
    division, _ = divide(nest, setting, capacity, whole_n=True)
    longest = min(_LONGEST_STRIP, setting.target.registers // 4)
    even = (n for n in range(longest, longest // 2, -1) if width % n == 0)
    strip = next(even, ceil(width / ceil(width / longest)))
    pitch = channels + -channels % setting.lanes
    return Depthwise(nest, division._replace(m_axes=tuple(range(axes))), width, strip, pitch)


class _DepthwiseKernel:
    def __init__(self, plan: Depthwise, setting: Setting):
        assert plan.nest.product is not None
        code = self._code = KernelBuilder(setting)
        self._plan, self._product = plan, plan.nest.product
        self._arithmetic = arithmetic_of(self._product.precision, code.real, setting.target)
        self._share = ThreadShare(code, plan.nest, plan.division)
        [self._sums] = code.scratch_parts(plan.sizes)

    def generate(self) -> KernelBuilder:
        code, share, (width, strip) = self._code, self._share, (self._plan.width, self._plan.strip)
        whole = width - width % strip
        with code.loop(*share.m_range(1)) as line:
            indices = share.indices(line.index)
            with code.loop(0, whole, strip) as x:
                self._strip(indices, x.index, strip)
            if whole < width:
                self._strip(indices, whole, width - whole)
        return share.sweep.done()

    def _strip(self, line: dict[int, Integer], x: Integer, pixels: int) -> None:
        code, plan, share = self._code, self._plan, self._share
        channels = plan.nest.extents[-1]

        def indices(pixel: Integer) -> dict[int, Integer]:
            return line | {len(line): x + pixel} if plan.width > 1 else line

        image = share.start(self._product.left, indices(0))
        weights = share.start(self._product.right, {})
        # A last vector is whole too. Its spare lanes read what follows, and are then ignored.
        for_vectors(code, 0, plan.pitch, plan.pitch, partial(self._sum, image, weights, pixels))
        share.strip_epilogue(indices, pixels, (0, channels), self._sums, plan.pitch)

    def _sum(self, image: Value, weights: Value, pixels: int, channel: Integer, lanes: int) -> None:
        code, (word, element, dot, _, shifts_a) = self._code, self._arithmetic
        image, weights = image.at(element, channel), weights.at(element, channel)
        zero, step = code.constant(word.wide(lanes), 0), self._product.left.strides[-2]
        totals, shift = [zero] * pixels, zero
        for row in _rows_of_taps(self._product.depths, word.itemsize // element.itemsize):
            readers: defaultdict[Dims, list[tuple[int, Value]]] = defaultdict(list)
            for in_image, in_weights in row:
                factor = self._words(weights, in_weights, is_padded=True)
                shift = dot(zero, factor, shift) if shifts_a else shift
                for pixel in range(pixels):
                    readers[tuple(at + pixel * step for at in in_image)].append((pixel, factor))
            for offsets in sorted(readers):
                inputs = self._words(image, offsets, is_padded=False)
                for pixel, factor in readers[offsets]:
                    totals[pixel] = dot(inputs, factor, totals[pixel])
        for pixel, total in enumerate(totals):
            place = self._sums.at(code.real, channel + pixel * self._plan.pitch)
            place.store(total - shift if shifts_a else total)

    def _words(self, start: Value, offsets: Dims, is_padded: bool) -> Value:
        """Loads a word for each channel. Its spare bytes are 0 if `is_padded`, and else garbage."""
        word, element, *_ = self._arithmetic
        lanes = self._code.setting.lanes
        parts = [start.at(element, at).load(element.wide(lanes)) for at in offsets]
        if element != I8:
            return parts[0]
        spare = self._code.constant(I8.wide(lanes), 0) if is_padded else parts[0]
        a, b, c, d = [*parts, spare, spare, spare][:4]
        low, high = a.shuffle(b, range(2 * lanes)), c.shuffle(d, range(2 * lanes))
        picks = [lane + lanes * part for lane in range(lanes) for part in range(4)]
        return reinterpreted(low.shuffle(high, picks), word)


def _rows_of_taps(depths: Sequence[Depth], terms: int) -> list[list[_Taps]]:
    """Groups the taps into words of `terms` down the window, and those into rows across it."""
    (extent, left, right), *others = depths
    places = [
        tuple(sum(i * depth[side] for i, depth in zip(tap, others, strict=True)) for side in (1, 2))
        for tap in product(*(range(depth.extent) for depth in others))
    ]
    runs = [range(first, min(first + terms, extent)) for first in range(0, extent, terms)]
    return [
        [(tuple(a + i * left for i in run), tuple(b + i * right for i in run)) for a, b in places]
        for run in runs
    ]
