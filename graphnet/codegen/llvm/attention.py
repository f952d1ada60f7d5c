"""Fused attention, after FlashAttention: blocks of scores that never leave the cache.

A block of queries lies across the lanes, so the softmax needs no reduction within a vector, and a
head may have any size. A panel is such a block of values for each key, or for each element of a
head. Both directions visit the same blocks, and the reverse one computes their scores again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import gcd, inf
from typing import NamedTuple

from graphnet.codegen.llvm.code import BOOL, I32, I64, POINTER, Integer, Type, Value
from graphnet.codegen.llvm.gemm.microkernel import microkernel
from graphnet.codegen.llvm.gemm.packing import pack_across
from graphnet.codegen.llvm.gemm.tile import KRange, Tile, for_panels
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.polynomials import exp_of_negative
from graphnet.codegen.llvm.vectors import for_vectors
from graphnet.ir import random
from graphnet.ir.primitives.attention import ALONG_KEYS
from graphnet.schedule.attention import AttentionNest, Strides

_QUERIES = 32  # in a block. More would compute more of what a causal mask hides.
_KEYS = 64  # in a block
_PITCH = 16  # Copies are padded to a multiple of this, which every vector and tile divides.
_WORD = Type("i32", unsigned=True)


@dataclass(frozen=True)
class Attention:
    nest: AttentionNest

    def scratch_size(self, keys: int) -> int:
        """In floats: the panels, and then one head's keys and values with their gradients."""
        pitches = _padded(self.nest.size) + _padded(self.nest.value_size)
        return _QUERIES * (3 * _KEYS + 3 * pitches + _PITCH) + 2 * _padded(keys) * pitches

    def generate(self, setting: Setting) -> KernelBuilder:
        is_reverse = "gradient" in dict(self.nest.tensors)
        return (_Reverse if is_reverse else _Forward)(self.nest, setting).generate()


class _Matrix(NamedTuple):
    """A part of the scratch. As a product's left side, it may be a transpose."""

    start: Value
    pitch: int
    step: int = 1

    @property
    def T(self) -> "_Matrix":
        return _Matrix(self.start, self.step, self.pitch)


class _Block(NamedTuple):
    """Some of a row's queries or keys."""

    first: Value
    count: Integer  # type: ignore[assignment]
    is_own: Value  # whether this task makes their results


class _Writer:
    """What both directions share. A task is one row, one key head, and one part of their blocks."""

    def __init__(self, nest: AttentionNest, setting: Setting):
        self.nest, self.code = nest, KernelBuilder(setting)
        self.real, self.vector = self.code.real, self.code.real.wide(_QUERIES)
        self.tile = Tile(8 if setting.target.registers >= 32 else 4, 2)
        self.strides: dict[str, Strides] = dict(nest.tensors)
        self.scores, self.added = self.panel(_KEYS), self.panel(_KEYS)
        self.queries, self.pair = self.panel(nest.size), self.panel(2)

    def generate(self) -> KernelBuilder:
        code, group = self.code, self.nest.heads // self.nest.key_heads
        with self._tasks() as key_head:
            self.start_task(key_head)
            with code.loop(0, group) as member:
                self.head = key_head * group + member.index
                with self.blocks(self.query_count, _QUERIES) as self.block:
                    self.attend()
            self.end_task(key_head)
        return code.done()

    def start_task(self, key_head: Value) -> None:
        """Copies the keys and values, whose strides would make them crowd a few cache sets."""
        nest, [start] = self.nest, self.code.scratch_parts([0])
        self.keys = _Matrix(start, _padded(nest.size))
        self.values = _Matrix(self.after_keys(self.keys), _padded(nest.value_size))
        keys, values = (self.given(role, key_head) for role in ("key", "value"))
        self.copy(keys, self.keys, self.key_count, nest.size, nest.scale)
        self.copy(values, self.values, self.key_count, nest.value_size)

    def attend(self) -> None:
        """Handles `self.block` of the queries of `self.head`."""
        raise NotImplementedError

    def end_task(self, key_head: Value) -> None:
        pass

    @contextmanager
    def _tasks(self) -> Iterator[Value]:
        """Each thread takes a run of the tasks, with an even share of their cost."""
        code, team, key_heads = self.code, self.code.setting.team, self.nest.key_heads
        rows = code.rows()
        # Parts repeat some work, so a head is divided only if threads would be idle otherwise.
        whole = (rows * key_heads).intrinsic("smax", 1)
        most = (code.argument(0).load(I64) + (_KEYS - 1)) // _KEYS
        self.parts = code.least((whole + (team - 1)) // whole, most) if team > 1 else 1
        tasks, zero = code.integer(self.parts * key_heads), code.integer(0)

        def cost_of_a_task(row: Integer) -> Value:
            self.row = row
            self.query_count, self.key_count = self._length("query", 0), self._length("key", 1)
            return (self.query_count + _QUERIES) * (self.key_count + _PITCH)

        with code.loop(0, rows, carried=[zero]) as total:
            total.carried = [total.carried[0] + cost_of_a_task(total.index) * tasks]
        share = code.share(total.carried[0], code.thread, team)
        with code.loop(0, rows, carried=[zero]) as row:
            cost, [before] = cost_of_a_task(row.index), row.carried
            edges = ((code.integer(edge) - before).intrinsic("smax", 0) for edge in share)
            first, stop = (code.least((edge + (cost >> 1)) // cost, tasks) for edge in edges)
            with code.loop(first, stop) as task:
                self.part = code.integer(task.index) % self.parts
                yield code.integer(task.index) // self.parts
            row.carried = [before + cost * tasks]

    def _length(self, side: str, argument: int) -> Value:
        if (role := f"{side}_lengths") in self.strides:
            return self._in_row(role, I32).load(I32).convert(I64)
        return self.code.argument(argument).load(I64)

    def _in_row(self, role: str, type: Type) -> Value:
        number = 2 + 2 * list(self.strides).index(role)
        start, pitch = (self.code.argument(number + n) for n in range(2))
        return start.load(POINTER).at(type, pitch.load(I64) * self.row)

    def given(self, role: str, head: Value, first: Integer = 0) -> _Matrix:
        """One head of an operand or a result, in the present row, from the position `first` on."""
        strides, starts = self.strides[role], f"{'key' if role in ALONG_KEYS else 'query'}_starts"
        if starts in self.strides and role != "mask":
            first = self._in_row(starts, I32).load(I32).convert(I64) + first
        offset = head * strides.head + first * strides.position
        start = self._in_row(role, self.real).at(self.real, offset)
        return _Matrix(start, strides.position, strides.element)

    def of_block(self, role: str) -> _Matrix:
        return self.given(role, self.head, self.block.first)

    @contextmanager
    def blocks(self, stop: Value, size: int) -> Iterator[_Block]:
        with self.code.loop(0, stop, size) as loop:
            first = self.code.integer(loop.index)
            is_own = (first // size % self.parts).equals(self.part)
            yield _Block(first, self.code.least(stop - first, size), is_own)

    @property
    def visible_keys(self) -> Value:
        """How many keys any query of the block may see."""
        if not self.nest.causal:
            return self.key_count
        return self.key_count.intrinsic("smin", self.block.first + _QUERIES)

    def panel(self, lines: int) -> _Matrix:
        [start] = self.code.scratch_parts([_padded(lines) * _QUERIES])
        return _Matrix(start, _QUERIES)

    def after_keys(self, matrix: _Matrix) -> Value:
        """The end of a matrix that has a line for each key."""
        lines = (self.key_count + (_PITCH - 1)) // _PITCH * _PITCH
        return self.line(matrix, lines)

    def line(self, matrix: _Matrix, number: Integer) -> Value:
        return matrix.start.at(self.real, number * matrix.pitch)

    def from_line(self, matrix: _Matrix, number: Integer) -> _Matrix:
        return matrix._replace(start=self.line(matrix, number))

    @contextmanager
    def lines(self, panel: _Matrix, stop: Integer, start: Integer = 0) -> Iterator[Value]:
        with self.code.loop(start, stop) as loop:
            self.number = self.code.integer(loop.index)
            yield self.line(panel, loop.index)

    def copy(self, source: _Matrix, to: _Matrix, count: Integer, size: int, by: float = 1) -> None:
        real = self.real

        def move(at: Integer, lanes: int) -> None:
            values = line.at(real, at * source.step).load(real.wide(lanes), source.step)
            self.line(to, self.number).at(real, at).store(values if by == 1 else values * by)

        with self.lines(source, count) as line:
            for_vectors(self.code, 0, size, size, move)

    def load_panel(self, source: _Matrix, panel: _Matrix, size: Integer) -> None:
        """Transposes the block's part of `source`. Spare lanes repeat the last query."""
        last = self.code.integer(self.block.count) - 1
        moves = [KRange((0, size), source.step, _QUERIES)]

        def query(number: Integer) -> Value:
            return self.line(source, self.code.least(number, last))

        pack_across(self.code, query, panel.start, moves, _QUERIES)

    def store_panel(self, panel: _Matrix, role: str, size: int) -> None:
        to, lanes = self.of_block(role), gcd(size, self.code.setting.lanes)
        moves = [KRange((0, self.block.count), 1, to.pitch)]
        pack_across(self.code, lambda at: self.line(panel, at), to.start, moves, size, lanes)

    def multiply(
        self, a: _Matrix, b: _Matrix, c: _Matrix, m: Integer, k: Integer, adds: Value | None = None
    ) -> None:
        """c = a · b. It fills whole tiles and all of c's pitch, so the padding holds anything."""
        code, depth = self.code, [KRange((0, k), a.step, b.pitch)]
        with code.loop(0, m, self.tile.mr) as strip:
            a, c = self.from_line(a, strip.index), self.from_line(c, strip.index)

            def tile(column: Integer, columns: int) -> None:
                a_rows = [self.line(a, n) for n in range(self.tile.mr)]
                c_rows = [self.line(c, n).at(self.real, column) for n in range(self.tile.mr)]
                microkernel(
                    code, a_rows, b.start.at(self.real, column), depth, c_rows, columns, adds
                )

            for_panels(code, (0, c.pitch), c.pitch, self.tile, tile)

    def start_block(self) -> None:
        code = self.code
        self.load_panel(self.of_block("query"), self.queries, self.nest.size)
        if "noise" in self.strides:
            self.load_panel(self.of_block("noise"), self.pair, 1)
            seeds = self.pair.start.load(self.vector) * 2.0**random.FRACTION_BITS
            seed, step = (code.runtime(name).convert(_WORD) for name in ("seed", "step"))
            key = random.step_key(code.constant(_WORD, 0), seed, step)
            self.random_keys = random.absorb(key, seeds.convert(I32).convert(_WORD))

    def score(self, keys: _Block) -> None:
        """Fills `self.scores`, with the masks applied."""
        code, vector = self.code, self.vector
        block_keys = self.from_line(self.keys, keys.first)
        self.multiply(block_keys, self.queries, self.scores, keys.count, self.nest.size)
        if "mask" in self.strides:
            mask = self.of_block("mask")
            mask = self.from_line(mask.T, keys.first).T
            if mask.pitch:
                self.load_panel(mask, self.added, keys.count)
            source, type = (self.added, vector) if mask.pitch else (mask.T, self.real)
            with self.lines(self.scores, keys.count) as line:
                line.store(line.load(vector) + self.line(source, self.number).load(type))
        if self.nest.causal:
            lanes = code.vector([code.constant(I32, lane) for lane in range(_QUERIES)])
            diagonal = self.block.first - keys.first
            with self.lines(self.scores, keys.count, diagonal.intrinsic("smax", 0)) as line:
                is_past = lanes >= (self.number - diagonal).convert(I32)
                line.store(is_past.select(line.load(vector), -inf))

    def thinned(self, key: Value, *values: Value) -> list[Value]:
        """The values of one key, after dropout."""
        if "noise" not in self.strides:
            return list(values)
        bits = random.fraction(random.absorb(self.random_keys, key.convert(_WORD)))
        draws = bits.convert(I32).convert(self.real) * 2.0**-random.FRACTION_BITS
        is_kept = draws >= self.nest.dropout
        return [is_kept.select(x * (1 / (1 - self.nest.dropout)), 0) for x in values]


class _Forward(_Writer):
    def __init__(self, nest: AttentionNest, setting: Setting):
        super().__init__(nest, setting)
        self.sums = self.panel(nest.value_size)

    def attend(self) -> None:
        code, vector, size = self.code, self.vector, self.nest.value_size
        with code.when(self.block.is_own):
            self.start_block()
            start = [code.constant(vector, -inf), code.constant(vector, 0)]
            with code.loop(0, stop := self.visible_keys, _KEYS, start) as loop:
                first = code.integer(loop.index)
                keys = _Block(first, code.least(stop - first, _KEYS), self.block.is_own)
                loop.carried = self._add_keys(keys, *loop.carried)
            peak, total = loop.carried
            inverse = code.constant(vector, 1) / total.equals(0).select(1, total)
            self._scale_sums(inverse)
            if "result" in self.strides:
                self.store_panel(self.sums, "result", size)
            if "statistics" in self.strides:
                self.line(self.pair, 0).store(_finite(peak))
                self.line(self.pair, 1).store(inverse)
                self.store_panel(self.pair, "statistics", 2)

    def _add_keys(self, keys: _Block, old_peak: Value, old_total: Value) -> list[Value]:
        """One step of the running softmax: a higher peak shrinks all that has been summed."""
        code, vector = self.code, self.vector
        self.score(keys)
        with code.loop(0, keys.count, carried=[old_peak]) as key:
            scores, [peak] = self.line(self.scores, key.index).load(vector), key.carried
            key.carried = [(scores > peak).select(scores, peak)]
        [peak] = key.carried
        shift = _finite(peak)
        with code.loop(0, keys.count, carried=[code.constant(vector, 0)]) as key:
            line = self.line(self.scores, key.index)
            powers = exp_of_negative(line.load(vector) - shift)
            line.store(*self.thinned(keys.first + key.index, powers))
            key.carried = [key.carried[0] + powers]
        shrink, resumes = exp_of_negative(old_peak - shift), keys.first > 0
        with code.when(resumes):
            self._scale_sums(shrink)
        values = self.from_line(self.values, keys.first)
        self.multiply(values.T, self.scores, self.sums, self.nest.value_size, keys.count, resumes)
        return [peak, old_total * shrink + key.carried[0]]

    def _scale_sums(self, factor: Value) -> None:
        with self.lines(self.sums, self.nest.value_size) as line:
            line.store(line.load(self.vector) * factor)


class _Reverse(_Writer):
    def __init__(self, nest: AttentionNest, setting: Setting):
        super().__init__(nest, setting)
        self.by_scores, self.by_queries = self.panel(_KEYS), self.panel(nest.size)
        self.gradients, self.results = self.panel(nest.value_size), self.panel(nest.value_size)
        # The block's queries and gradients again, not transposed.
        self.query_lines, self.gradient_lines = (
            self.panel(size)._replace(pitch=_padded(size)) for size in (nest.size, nest.value_size)
        )

    def start_task(self, key_head: Value) -> None:
        super().start_task(key_head)
        self.by_keys = self.keys._replace(start=self.after_keys(self.values))
        self.by_values = self.values._replace(start=self.after_keys(self.by_keys))
        for sums in (self.by_keys, self.by_values):
            with self.lines(sums, self.key_count) as line:
                self._clear(line, sums.pitch)

    def attend(self) -> None:
        code, nest, vector, block = self.code, self.nest, self.vector, self.block
        self.start_block()
        self.load_panel(self.of_block("gradient"), self.gradients, nest.value_size)
        self.load_panel(self.of_block("result"), self.results, nest.value_size)
        self.load_panel(self.of_block("statistics"), self.pair, 2)
        self.copy(self.of_block("query"), self.query_lines, block.count, nest.size)
        self.copy(self.of_block("gradient"), self.gradient_lines, block.count, nest.value_size)
        with code.loop(0, nest.value_size, carried=[code.constant(vector, 0)]) as element:
            a, b = (
                self.line(x, element.index).load(vector) for x in (self.gradients, self.results)
            )
            element.carried = [a.intrinsic("fmuladd", b, *element.carried)]
        with self.blocks(self.visible_keys, _KEYS) as keys, code.when(block.is_own | keys.is_own):
            self._add_keys(keys, mean=element.carried[0])
        if "query_gradient" in self.strides:
            with code.when(block.is_own):
                self.store_panel(self.by_queries, "query_gradient", nest.size)

    def _add_keys(self, keys: _Block, mean: Value) -> None:
        """`mean` is each query's gradient by its weights, averaged under those weights."""
        code, nest, vector, block = self.code, self.nest, self.vector, self.block
        self.score(keys)
        values = self.from_line(self.values, keys.first)
        self.multiply(values, self.gradients, self.by_scores, keys.count, nest.value_size)
        peak, inverse = (self.line(self.pair, n).load(vector) for n in range(2))
        with self.lines(self.scores, keys.count) as line:
            other = self.line(self.by_scores, self.number)
            weights = exp_of_negative(line.load(vector) - peak) * inverse
            kept, by_weights = self.thinned(keys.first + self.number, weights, other.load(vector))
            line.store(kept)
            other.store(weights * (by_weights - mean))
        with code.when(keys.is_own):
            for role, pairs, lines, sums in [
                ("value_gradient", self.scores, self.gradient_lines, self.by_values),
                ("key_gradient", self.by_scores, self.query_lines, self.by_keys),
            ]:
                if role in self.strides:
                    sums, adds = self.from_line(sums, keys.first), code.constant(BOOL, True)
                    self.multiply(pairs, lines, sums, keys.count, block.count, adds)
        if "query_gradient" in self.strides:
            with code.when(block.is_own):
                scaled, resumes = self.from_line(self.keys, keys.first).T, keys.first > 0
                self.multiply(
                    scaled, self.by_scores, self.by_queries, nest.size, keys.count, resumes
                )

    def end_task(self, key_head: Value) -> None:
        nest = self.nest
        with self.blocks(self.key_count, _KEYS) as keys, self.code.when(keys.is_own):
            for role, sums, size, factor in [
                ("key_gradient", self.by_keys, nest.size, nest.scale),
                ("value_gradient", self.by_values, nest.value_size, 1),
            ]:
                if role in self.strides:
                    to = self.given(role, key_head, keys.first)
                    self.copy(self.from_line(sums, keys.first), to, keys.count, size, factor)

    def _clear(self, start: Value, size: int) -> None:
        with self.code.loop(0, size, _PITCH) as part:
            start.at(self.real, part.index).store(self.code.constant(self.real.wide(_PITCH), 0))


def _padded(size: int) -> int:
    return size + -size % _PITCH


def _finite(peak: Value) -> Value:
    """A query that has seen no key yet takes 0 off its scores, so that its powers are 0."""
    return peak.equals(-inf).select(0, peak)
