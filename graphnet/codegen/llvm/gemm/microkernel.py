"""The microkernel: a tile of C, mr rows by a few vectors, summed in registers over K.

Where the last vector has so few columns that several copies of them fit, each multiply-add takes
several numbers of A that lie side by side: terms of K in a layer, or rows of M in a weight's
gradient. Lane `column * fold + j` then belongs to the j-th of those numbers.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import chain
from math import ceil, prod
from operator import add
from typing import NamedTuple

from graphnet.codegen.llvm.code import BOOL, Integer, Value
from graphnet.codegen.llvm.gemm.arithmetic import Arithmetic, in_floats
from graphnet.codegen.llvm.gemm.tile import FMA_LATENCY, KRange, fold_of
from graphnet.codegen.llvm.kernel import KernelBuilder
from graphnet.ir.primitives.reductions import LONGEST_CHAIN


class Prefetch(NamedTuple):
    """Memory that is needed next. The microkernel prefetches a part of it with each term."""

    start: Value
    step: int  # the elements from one term's part to the next one's
    size: int  # of each part

    @classmethod
    def part(
        cls, code: KernelBuilder, panel: Value, terms: int, nr: int, strip: Integer, strips: int
    ) -> "Prefetch":
        """One strip's share of the next panel, so that the loads are spread over all strips."""
        step = ceil(nr / strips)
        return cls(panel.at(code.real, strip * (terms * step)), step, step)


def microkernel(
    code: KernelBuilder,
    a_rows: Sequence[Value],
    b_panel: Value,
    k_ranges: Sequence[KRange],
    c_rows: Sequence[Value],
    columns: int,
    resumes: Value | None = None,
    prefetches: Sequence[Prefetch] = (),
    adjacent: int = 1,
    arithmetic: Arithmetic | None = None,
) -> None:
    """Sums a tile of C, and adds it to what C holds if `resumes` is true.

    Each row has a pointer in `a_rows` and in `c_rows`. The rows of A come in runs of `adjacent`,
    within which each starts one element after the one before.
    """
    arithmetic = arithmetic or in_floats(code.real)
    if prod(_length(each) for each in k_ranges[1:]) > LONGEST_CHAIN:
        _in_blocks(code, a_rows, b_panel, k_ranges, c_rows, columns, resumes, arithmetic)
        return
    sums = _Microkernel(
        code, a_rows, b_panel, k_ranges, columns, prefetches, adjacent, arithmetic
    ).sums()
    for c_row, vectors in zip(c_rows, sums, strict=True):
        for number, total in enumerate(vectors):
            # Each block of K starts from zero, so that its terms are not lost in a large total.
            place = c_row.at(code.real, number * code.setting.lanes)
            place.store(total + resumes.select(place.load(total.type), 0) if resumes else total)


class _Offsets(NamedTuple):
    """How far the loops over K have come."""

    a: Integer = 0
    b: Integer = 0
    terms: Integer = 0


class _Microkernel:
    """Writes the loops over K. The totals are the whole vectors by row, then the folded ones."""

    def __init__(
        self,
        code: KernelBuilder,
        a_rows: Sequence[Value],
        b_panel: Value,
        k_ranges: Sequence[KRange],
        columns: int,
        prefetches: Sequence[Prefetch],
        adjacent: int,
        arithmetic: Arithmetic,
    ):
        self._code, self._a_rows, self._b, self._k_ranges = code, a_rows, b_panel, k_ranges
        self._prefetches, self._lanes = prefetches, code.setting.lanes
        self._arithmetic, self._dot = arithmetic, arithmetic.dot
        (start, stop), a_stride, _ = k_ranges[-1]
        is_short = isinstance(start, int) and isinstance(stop, int) and stop - start < 3
        folds_k = a_stride == 1 and not is_short and arithmetic.element == arithmetic.word
        self._k_fold = fold_of(columns, self._lanes) if folds_k else 1
        self._m_fold = fold_of(columns, self._lanes, adjacent) if self._k_fold == 1 else 1
        self._fold = self._k_fold * self._m_fold
        self._whole = ceil(columns / self._lanes) - (self._fold > 1)  # vectors in a row
        self._folded_rows = a_rows[:: self._m_fold] if self._fold > 1 else []
        # NEON multiplies by one lane of a register, so one load of A serves a vector of terms.
        target, mr = code.setting.target, len(a_rows)
        has_room = (mr + 1) * self._whole + mr <= target.registers
        self._by_lane = target.is_arm and folds_k and self._fold == 1 and has_room

    def sums(self) -> list[list[Value]]:
        """The vectors of each row of C."""
        mr, whole, lanes = len(self._a_rows), self._whole, range(self._lanes)
        mr += self._arithmetic.shifts_a
        zero = self._code.constant(self._arithmetic.word.wide(self._lanes), 0)
        totals = self._summed(0, _Offsets(), [zero] * (mr * whole + len(self._folded_rows)))
        rows = [totals[row * whole :][:whole] for row in range(mr)]
        if self._arithmetic.shifts_a:
            *rows, shift = rows
            return [[x - y for x, y in zip(row, shift, strict=True)] for row in rows]
        for number, total in enumerate(totals[mr * whole :]):
            for gap in 1, 2:
                if gap < self._k_fold:
                    total += total.shuffle(total, [lane ^ gap for lane in lanes])
            for j in range(self._m_fold):
                picks = [(lane * self._fold + j) % len(lanes) for lane in lanes]
                rows[number * self._m_fold + j].append(total.shuffle(total, picks))
        return rows

    def _summed(self, level: int, at: _Offsets, totals: list[Value]) -> list[Value]:
        code, ((start, stop), *_) = self._code, self._k_ranges[level]
        if level < len(self._k_ranges) - 1:
            with code.loop(start, stop, carried=totals) as k:
                k.carried = self._summed(level + 1, self._moved(at, level, k.index), k.carried)
            return k.carried

        # A tile of few sums would wait for each multiply-add, so it keeps several sets of them.
        fold, count = self._k_fold, len(totals)
        sets = FMA_LATENCY // ceil(count / 2)
        terms = partial(self._terms, at)
        if (
            sets > 1
            and isinstance(start, int)
            and isinstance(stop, int)
            and stop - start > 4 * sets * fold
        ):
            end = stop - (stop - start) % (sets * fold)
            zeros = [code.constant(totals[0].type, 0)] * count * (sets - 1)
            with code.loop(start, end, sets * fold, totals + zeros) as k:
                each = (
                    terms(k.index + n * fold, fold, k.carried[n * count :][:count])
                    for n in range(sets)
                )
                k.carried = [total for one_set in each for total in one_set]
            start, totals = end, [reduce(add, k.carried[i::count]) for i in range(count)]
        group = self._lanes if self._by_lane else fold
        whole = stop - (stop - start) % group if group > 1 else stop
        for first, last, step in [(start, whole, group), (whole, stop, 1)][: 1 + (group > 1)]:
            with code.loop(first, last, step, totals) as k:
                k.carried = terms(k.index, step, k.carried)
            totals = k.carried
        return totals

    def _moved(self, at: _Offsets, level: int, k: Integer) -> _Offsets:
        k_range = self._k_ranges[level]
        before = at.terms * _length(k_range) if level else 0
        return _Offsets(at.a + k * k_range.a_stride, at.b + k * k_range.b_stride, before + k)

    def _terms(self, outer: _Offsets, k: Integer, count: int, totals: list[Value]) -> list[Value]:
        """Adds `count` terms, from index `k` of K's last axis on."""
        lanes, (_, a_stride, b_stride) = self._lanes, self._k_ranges[-1]
        real, element, *_, shifts_a = self._arithmetic
        at = self._moved(outer, len(self._k_ranges) - 1, k)
        for start, step, size in self._prefetches:
            for j in range(count):
                self._code.prefetch(start.at(real, (at.terms + j) * step), size * real.itemsize)
        a_rows = [row.at(element, at.a) for row in self._a_rows]
        b_rows = [self._b.at(real, at.b + j * b_stride) for j in range(count)]
        wholes = (len(a_rows) + shifts_a) * self._whole
        totals, folded = totals[:wholes], totals[wholes:]
        runs = [x.load(real.wide(lanes)) for x in a_rows] if self._by_lane and count > 1 else []
        for j, b_row in enumerate(b_rows if wholes else ()):
            row = [b_row.at(real, n * lanes).load(real.wide(lanes)) for n in range(self._whole)]
            # Each is loaded only when it is used, or a full tile would run out of registers.
            loads = (self._word(each.at(element, j * a_stride)).splat(lanes) for each in a_rows)
            factors = chain(
                [run.shuffle(run, [j] * lanes) for run in runs] or loads,
                [self._code.constant(real.wide(lanes), 0)] * shifts_a,
            )
            pairs = zip(((a, b) for a in factors for b in row), totals, strict=True)
            totals = [self._dot(a, b, total) for (a, b), total in pairs]
        return totals + (self._folded_terms(a_rows, b_rows, folded) if folded else [])

    def _word(self, place: Value) -> Value:
        word, element, *_ = self._arithmetic
        return self._code.emit(word, f"load {word}, {place}, align {element.itemsize}")

    def _folded_terms(
        self, a_rows: list[Value], b_rows: list[Value], totals: list[Value]
    ) -> list[Value]:
        code, real, lanes, fold = self._code, self._code.real, range(self._lanes), self._fold
        width, count = self._lanes // fold, len(b_rows)
        b = _joined([x.at(real, self._whole * self._lanes).load(real.wide(width)) for x in b_rows])
        b = b.shuffle(b, [lane % count * width + lane // fold for lane in lanes])
        taken = count * self._m_fold  # numbers of A; fewer than the fold for the last terms of K
        runs = (row.load(real.wide(taken)) for row in a_rows[:: self._m_fold])
        factors = (
            run.splat(len(lanes)) if taken == 1 else run.shuffle(run, [n % fold for n in lanes])
            for run in runs
        )
        sums = [self._dot(a, b, total) for a, total in zip(factors, totals, strict=True)]
        if taken == fold:
            return sums
        is_first = code.vector([code.constant(BOOL, lane % fold == 0) for lane in lanes])
        return [is_first.select(new, old) for new, old in zip(sums, totals, strict=True)]


def _joined(vectors: list[Value]) -> Value:
    while len(vectors) > 1:
        picks = range(2 * vectors[0].type.lanes)
        vectors = [a.shuffle(b, picks) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def _in_blocks(
    code: KernelBuilder,
    a_rows: Sequence[Value],
    b_panel: Value,
    k_ranges: Sequence[KRange],
    c_rows: Sequence[Value],
    columns: int,
    resumes: Value | None,
    arithmetic: Arithmetic,
) -> None:
    """Limits rounding error by summing K's first axis index by index, and its second in blocks."""
    ((start, stop), a_stride, b_stride), second, *rest = k_ranges
    real, step = code.real, max(LONGEST_CHAIN // prod(map(_length, rest)), 1)
    is_empty = code.integer(stop) <= start  # It must still run once, for the zeros.
    extent = is_empty.select(0, _length(second))
    with (
        code.loop(start, is_empty.select(start + 1, stop)) as k,
        code.loop(0, extent.intrinsic("smax", 1), step) as j,
    ):
        rows = [row.at(arithmetic.element, k.index * a_stride) for row in a_rows]
        block = second._replace(bounds=(j.index, code.least(j.index + step, extent)))
        goes_on = (code.integer(k.index) > start) | (code.integer(j.index) > 0)
        adds = goes_on | resumes if resumes else goes_on
        panel = b_panel.at(real, k.index * b_stride)
        microkernel(code, rows, panel, [block, *rest], c_rows, columns, adds, arithmetic=arithmetic)


def _length(k_range: KRange) -> int:
    """The length of an axis of K other than the first. Those are always swept whole."""
    start, stop = k_range.bounds
    assert start == 0 and isinstance(stop, int)
    return stop
