"""Packs a factor into words: neighbours in K, as four int8 or as two bfloat16.

Zeros fill the last word of K's last axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import ClassVar, NamedTuple

from graphnet.codegen.llvm.code import F32, I32, POINTER, Integer, Type, Value
from graphnet.codegen.llvm.gemm.arithmetic import BF16, I8, I16, reinterpreted
from graphnet.codegen.llvm.gemm.fixed import Matrix, Panels
from graphnet.codegen.llvm.gemm.packing import for_moves, transposed
from graphnet.codegen.llvm.gemm.tile import KRange, Tile, for_panels
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.ir import Layout


class Words(NamedTuple):
    """How the terms of K's last axis make words."""

    dtype: str  # of the source's elements
    terms: int  # in a word. With 1, a byte has a word to itself.

    @property
    def element(self) -> Type:
        return I8 if self.dtype == "int8" else F32

    def count(self, terms: int) -> int:
        return ceil(terms / self.terms)


class WordPacker:
    """Packs one factor of a product.

    The last of the `moves` has its bounds in words, but its source's stride from term to term. That
    axis has `length` terms.
    """

    def __init__(self, code: KernelBuilder, words: Words, moves: Sequence[KRange], length: Integer):
        self._code, self._words, self._length = code, words, length
        *self._outer, ((self._start, self._stop), self._stride, self._pitch) = moves
        self._full = code.least(self._stop, length // words.terms)  # the words without zeros

    def panel(self, source: Value, target: Value, columns: int, stride: int) -> None:
        """Packs a row of `columns` words for each word of K. Lanes past those hold garbage."""
        code, element, lanes = self._code, self._words.element, self._code.setting.lanes
        if stride == 1:
            self._along_columns(source, target, columns)
            return
        with code.loop(0, columns, lanes) as group:
            picks = (code.least(group.index + lane, columns - 1) for lane in range(lanes))
            sources = [source.at(element, pick * stride) for pick in picks]
            self._across_columns(sources, target.at(I32, group.index))

    def rows(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        """Packs the words of each source side by side in its target."""
        code, element, whole = self._code, self._words.element, self._whole_vectors()

        def copy(at: Integer, to: Integer) -> None:
            pairs = [
                (x.at(element, at), y.at(I32, to)) for x, y in zip(sources, targets, strict=True)
            ]
            with code.loop(self._start, whole, code.setting.lanes) as k:
                for source, target in pairs:
                    target.at(I32, k.index).store(self._run(source, k.index))
            with code.loop(whole, self._stop) as k:
                for source, target in pairs:
                    target.at(I32, k.index).store(self._word([source], k.index, 1, may_end=True))

        for_moves(code, self._outer, copy)

    def _along_columns(self, source: Value, target: Value, columns: int) -> None:
        code, element, lanes = self._code, self._words.element, self._code.setting.lanes

        def copy(at: Integer, to: Integer) -> None:
            ranges = (self._start, self._full, False), (self._full, self._stop, True)
            for start, stop, may_end in ranges:
                with code.loop(start, stop) as k:
                    for first in range(0, columns, lanes):
                        words = self._word(
                            [source.at(element, at + first)], k.index, lanes, may_end
                        )
                        target.at(I32, to + k.index * self._pitch + first).store(words)

        for_moves(code, self._outer, copy)

    def _across_columns(self, sources: list[Value], target: Value) -> None:
        """Where the source runs along K, squares of words are transposed in registers."""
        code, element, whole = self._code, self._words.element, self._whole_vectors()

        def copy(at: Integer, to: Integer) -> None:
            starts = [source.at(element, at) for source in sources]
            with code.loop(self._start, whole, len(starts)) as k:
                for i, row in enumerate(transposed([self._run(x, k.index) for x in starts])):
                    target.at(I32, to + (k.index + i) * self._pitch).store(row)
            with code.loop(whole, self._stop) as k:
                words = self._word(starts, k.index, 1, may_end=True)
                target.at(I32, to + k.index * self._pitch).store(words)

        for_moves(code, self._outer, copy)

    def _whole_vectors(self) -> Integer:
        """Where the words end that can be read a vector at a time."""
        if self._stride != 1 or self._words.terms == 1:
            return self._start
        return self._full - (self._full - self._start) % self._code.setting.lanes

    def _run(self, source: Value, word: Integer) -> Value:
        element, terms = self._words.element, self._words.terms
        values = source.at(element, word * terms).load(
            element.wide(terms * self._code.setting.lanes)
        )
        return reinterpreted(self._narrowed(values), I32)

    def _word(self, sources: list[Value], word: Integer, lanes: int, may_end: bool) -> Value:
        """Loads word number `word` of `lanes` adjacent columns, or of one column per source."""
        code, element = self._code, self._words.element
        parts = []
        for j in range(self._words.terms):
            term = word * self._words.terms + j
            at = (code.least(term, self._length - 1) if may_end else term) * self._stride
            part = code.vector([x.at(element, at).load(element.wide(lanes)) for x in sources])
            if may_end and j:
                part = (code.integer(term) < self._length).select(part, 0)
            parts.append(part)
        if element == F32 and (width := parts[0].type.lanes) > 1:
            picks = [lane + width * j for lane in range(width) for j in (0, 1)]
            return reinterpreted(self._narrowed(parts[0].shuffle(parts[1], picks)), I32)
        first, *others = (self._narrowed(part).cast("zext", I32) for part in parts)
        for j, part in enumerate(others, 1):
            first |= part << j * 32 // self._words.terms
        return first

    def _narrowed(self, values: Value) -> Value:
        return in_bfloat16(self._code, values) if values.type.is_float else values


def in_bfloat16(code: KernelBuilder, values: Value) -> Value:
    """The bits of the nearest bfloat16 to each float."""
    if code.setting.target.has("avx512bf16"):
        return values.cast("fptrunc", BF16).cast("bitcast", I16)
    bits = values.cast("bitcast", I32)  # LLVM would call a library for each value.
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return values.equals(values).select(rounded, 0x7FC0).cast("trunc", I16)


@dataclass(frozen=True)
class WordPanels(Panels):
    """As `Panels`, in words. The matrices of a stack follow one another."""

    words: Words
    is_parallel: ClassVar[bool] = True

    @property
    def _in_words(self) -> Matrix:
        *outer, last, n = self.matrix.extents
        return self.matrix._replace(extents=(*outer, self.words.count(last), n))

    def bounds(self, setting: Setting) -> list[int]:
        return Panels(self._in_words, self.vectors).bounds(setting)

    def generate(self, setting: Setting) -> KernelBuilder:
        code, matrix = KernelBuilder(setting), self._in_words
        weights, panels = (code.argument(number).load(POINTER) for number in range(2))

        own = code.share(matrix.n, code.thread, setting.team, self.vectors * setting.lanes)

        def pack_matrix(at: Integer, number: Integer) -> None:
            def pack(column: Integer, columns: int) -> None:
                moves = matrix.moves(columns + -columns % setting.lanes)
                source = weights.at(self.words.element, at + column * matrix.strides[-1])
                offset = number * matrix.packed_size(setting.lanes) + column * matrix.k
                packer = WordPacker(code, self.words, moves, self.matrix.extents[-2])
                packer.panel(source, panels.at(I32, offset), columns, matrix.strides[-1])

            for_panels(code, own, matrix.n, Tile(1, self.vectors), pack)

        counts = Layout.dense(tuple(extent for extent, _ in matrix.stack)).strides
        stack = zip(matrix.stack, counts, strict=True)
        with code.when(code.integer(own[0]) < own[1]):
            for_moves(code, [KRange((0, n), step, by) for (n, step), by in stack], pack_matrix)
        return code.done()
