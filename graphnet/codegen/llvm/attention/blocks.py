"""What both directions share: the division among threads, the panels, and the scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import NamedTuple

from graphnet.codegen.llvm.code import F32, I32, I64, POINTER, Integer, Type, Value
from graphnet.codegen.llvm.gemm.arithmetic import arithmetic_of
from graphnet.codegen.llvm.gemm.microkernel import microkernel
from graphnet.codegen.llvm.gemm.packing import pack_across
from graphnet.codegen.llvm.gemm.tile import KRange, Tile, for_panels
from graphnet.codegen.llvm.gemm.words import WordPacker, Words, in_bfloat16
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import for_vectors
from graphnet.ir import random
from graphnet.ir.primitives.attention import ALONG_KEYS
from graphnet.schedule.attention import AttentionNest, Strides

BLOCK = 32  # This many queries, or keys, make a block, whose panels fit in the first-level cache.
PITCH = 16  # Copies are padded to a multiple of this, which every vector and tile divides.
_WORD = Type("i32", unsigned=True)


class Matrix(NamedTuple):
    """Lines of floats, in the scratch or in an operand."""

    start: Value
    pitch: int  # from line to line
    step: int = 1  # from element to element

    @property
    def T(self) -> "Matrix":
        return Matrix(self.start, self.step, self.pitch)


class Block(NamedTuple):
    """Some of a row's queries or keys."""

    first: Value
    size: Integer
    is_own: Value  # whether this task computes their results


class BlockWriter(ABC):
    """Writes a kernel. A task is one row, one key head, and one part of their blocks."""

    def __init__(self, nest: AttentionNest, setting: Setting):
        self.nest, self.code = nest, KernelBuilder(setting)
        self.real, self.vector = self.code.real, self.code.real.wide(BLOCK)
        self.tile = Tile(8 if setting.target.registers >= 32 else 4, 2)
        self.strides: dict[str, Strides] = dict(nest.tensors)
        self.scores = self.panel(BLOCK)
        self.spare = self.panel(max(BLOCK, nest.size, nest.value_size))
        self.queries, self.pair = self.panel(nest.size), self.panel(2)
        self._words: list[Value] = []  # room for both factors of a product, in bfloat16
        if nest.in_bfloat16:
            longest = max(BLOCK, nest.size, nest.value_size)
            self._words = [self.panel(longest).start for _ in range(2)]

    def generate(self) -> KernelBuilder:
        code, group = self.code, self.nest.heads // self.nest.key_heads
        with self._tasks() as key_head:
            self.start_task(key_head)
            with code.loop(0, group) as member:
                self.head = key_head * group + member.index
                with self.blocks(self.query_count) as self.block:
                    self.attend()
            self.end_task(key_head)
        return code.done()

    def start_task(self, key_head: Value) -> None:
        """Copies the head's values and scaled keys, which would alias in cache if left in place."""
        nest, [start] = self.nest, self.code.scratch_parts([0])
        self.keys = Matrix(start, padded(nest.size))
        self.values = Matrix(self.after_keys(self.keys), padded(nest.value_size))
        keys, values = (self.given(role, key_head) for role in ("key", "value"))
        self.copy(keys, self.keys, self.key_count, nest.size, nest.scale)
        self.copy(values, self.values, self.key_count, nest.value_size)

    @abstractmethod
    def attend(self) -> None:
        """Handles `self.block` of the queries of `self.head`."""

    def end_task(self, key_head: Value) -> None:  # noqa: B027 (only one direction has work left)
        """Runs after the last block of a task."""

    @contextmanager
    def _tasks(self) -> Iterator[Value]:
        """Loops over this thread's tasks, which have an even share of the total cost."""
        code, team, key_heads = self.code, self.code.setting.team, self.nest.key_heads
        rows = code.rows()
        # Parts repeat some work, so a head is divided only if threads would be idle otherwise.
        whole = (rows * key_heads).intrinsic("smax", 1)
        most = (code.argument(0).load(I64) + (BLOCK - 1)) // BLOCK
        self.parts = code.least((whole + (team - 1)) // whole, most) if team > 1 else 1
        tasks, zero = code.integer(self.parts * key_heads), code.integer(0)

        def cost_of_a_task(row: Integer) -> Value:
            self.row = row
            self.query_count, self.key_count = self._length("query", 0), self._length("key", 1)
            return (self.query_count + BLOCK) * (self.key_count + PITCH)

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

    def given(self, role: str, head: Value, first: Integer = 0) -> Matrix:
        """One head of an operand or a result, in the present row, from the position `first` on."""
        strides, starts = self.strides[role], f"{'key' if role in ALONG_KEYS else 'query'}_starts"
        if starts in self.strides and role != "mask":
            first = self._in_row(starts, I32).load(I32).convert(I64) + first
        offset = head * strides.head + first * strides.position
        start = self._in_row(role, self.real).at(self.real, offset)
        return Matrix(start, strides.position, strides.element)

    def of_block(self, role: str) -> Matrix:
        return self.given(role, self.head, self.block.first)

    @contextmanager
    def blocks(self, stop: Value) -> Iterator[Block]:
        with self.code.loop(0, stop, BLOCK) as loop:
            yield self.block_at(loop.index, stop)

    def block_at(self, first: Integer, stop: Value) -> Block:
        """The block that starts at `first`. Parts own blocks in turn, to even out a causal mask."""
        first = self.code.integer(first)
        is_own = (first // BLOCK % self.parts).equals(self.part)
        return Block(first, self.code.least(stop - first, BLOCK), is_own)

    @property
    def visible_keys(self) -> Value:
        """How many keys any query of the block may see."""
        if not self.nest.causal:
            return self.key_count
        return self.key_count.intrinsic("smin", self.block.first + BLOCK)

    def panel(self, lines: int) -> Matrix:
        [start] = self.code.scratch_parts([padded(lines) * BLOCK])
        return Matrix(start, BLOCK)

    def after_keys(self, matrix: Matrix) -> Value:
        """The end of a matrix that has a line for each key."""
        lines = (self.key_count + (PITCH - 1)) // PITCH * PITCH
        return self.line(matrix, lines)

    def line(self, matrix: Matrix, number: Integer) -> Value:
        return matrix.start.at(self.real, number * matrix.pitch)

    def from_line(self, matrix: Matrix, number: Integer) -> Matrix:
        return matrix._replace(start=self.line(matrix, number))

    @contextmanager
    def lines(
        self, matrix: Matrix, stop: Integer, start: Integer = 0
    ) -> Iterator[tuple[Value, Value]]:
        """Loops over lines, and gives the number and the address of each."""
        with self.code.loop(start, stop) as loop:
            yield self.code.integer(loop.index), self.line(matrix, loop.index)

    def copy(self, source: Matrix, to: Matrix, count: Integer, size: int, by: float = 1) -> None:
        real = self.real

        def move(at: Integer, lanes: int) -> None:
            values = line.at(real, at * source.step).load(real.wide(lanes), source.step)
            self.line(to, number).at(real, at).store(values if by == 1 else values * by)

        with self.lines(source, count) as (number, line):
            for_vectors(self.code, 0, size, size, move)

    def load_panel(self, source: Matrix, panel: Matrix, size: Integer) -> None:
        """Transposes the block's part of `source`. Spare lanes repeat the last query."""
        last = self.code.integer(self.block.size) - 1
        if isinstance(size, int) and source.step == 1:  # Whole vectors may read past the end.
            size += -size % self.code.setting.lanes

        def query(number: Integer) -> Value:
            return self.line(source, self.code.least(number, last))

        pack_across(self.code, query, panel.start, [KRange((0, size), source.step, BLOCK)], BLOCK)

    def store_panel(self, panel: Matrix, role: str, size: int) -> None:
        """Transposes a panel into a result, via scratch, where it may write whole vectors."""
        lines = self.spare._replace(pitch=padded(size))
        moves = [KRange((0, BLOCK), 1, lines.pitch)]
        pack_across(self.code, partial(self.line, panel), lines.start, moves, size)
        self.copy(lines, self.of_block(role), self.block.size, size)

    def multiply(
        self, a: Matrix, b: Matrix, c: Matrix, m: Integer, k: Integer, adds: Value | None = None
    ) -> None:
        """c = a · b. It writes whole tiles and all of c's pitch, so the padding is garbage."""
        code, arithmetic = self.code, None
        if self._words:
            arithmetic = arithmetic_of("bfloat16", F32, code.setting.target)
            a, b = self._rounded_left(a, m, k), self._line_pairs(b, self._words[1], c.pitch, k)
            k = (k + 1) // 2
        depth = [KRange((0, k), a.step, b.pitch)]
        with code.loop(0, m, self.tile.mr) as strip:
            a, c = self.from_line(a, strip.index), self.from_line(c, strip.index)

            def tile(column: Integer, columns: int) -> None:
                a_rows = [self.line(a, n) for n in range(self.tile.mr)]
                c_rows = [self.line(c, n).at(self.real, column) for n in range(self.tile.mr)]
                b_panel = b.start.at(self.real, column)
                microkernel(code, a_rows, b_panel, depth, c_rows, columns, adds, (), 1, arithmetic)

            for_panels(code, (0, c.pitch), c.pitch, self.tile, tile)

    def _rounded_left(self, a: Matrix, m: Integer, k: Integer) -> Matrix:
        """Copies `a` as pairs of bfloat16. A size that is not yet known is at most a block."""
        code = self.code
        if a.step != 1:
            columns = padded(m) if isinstance(m, int) else BLOCK
            return self._line_pairs(a.T, self._words[0], columns, k).T
        terms = padded(k) if isinstance(k, int) else BLOCK
        words = Matrix(self._words[0], terms // 2)
        numbers = code.vector([code.constant(I32, term) for term in range(terms)])
        is_term = numbers < code.integer(k).convert(I32)
        with self.lines(a, m) as (number, line):
            values = line.load(F32.wide(terms))
            values = values if k == terms else is_term.select(values, 0)
            self.line(words, number).store(in_bfloat16(code, values))
        return words

    def _line_pairs(self, source: Matrix, start: Value, columns: int, k: Integer) -> Matrix:
        """Copies the first `k` lines as pairs of bfloat16, so that two lines become one."""
        moves = [KRange((0, (k + 1) // 2), source.pitch, columns)]
        WordPacker(self.code, Words("float", 2), moves, k).panel(source.start, start, columns, 1)
        return Matrix(start, columns)

    def start_block(self) -> None:
        """Loads the block's queries, and the random keys from which their dropout is drawn."""
        code = self.code
        self.load_panel(self.of_block("query"), self.queries, self.nest.size)
        if "noise" in self.strides:
            self.load_panel(self.of_block("noise"), self.pair, 1)
            seeds = self.pair.start.load(self.vector) * 2.0**random.FRACTION_BITS
            seed, step = (code.runtime(name).convert(_WORD) for name in ("seed", "step"))
            key = random.step_key(code.constant(_WORD, 0), seed, step)
            self.random_keys = random.absorb(key, seeds.convert(I32).convert(_WORD))

    def score(self, keys: Block) -> None:
        """Fills `self.scores`, with the masks applied."""
        code, vector = self.code, self.vector
        block_keys = self.from_line(self.keys, keys.first)
        self.multiply(block_keys, self.queries, self.scores, keys.size, self.nest.size)
        if "mask" in self.strides:
            mask = self.of_block("mask")
            mask = self.from_line(mask.T, keys.first).T
            if mask.pitch:
                self.load_panel(mask, self.spare, keys.size)
            source, type = (self.spare, vector) if mask.pitch else (mask.T, self.real)
            with self.lines(self.scores, keys.size) as (number, line):
                line.store(line.load(vector) + self.line(source, number).load(type))
        if self.nest.causal:
            lanes = code.vector([code.constant(I32, lane) for lane in range(BLOCK)])
            diagonal = self.block.first - keys.first
            first = diagonal.intrinsic("smax", 0)  # Every query sees the keys before this one.
            with self.lines(self.scores, keys.size, first) as (number, line):
                is_past = lanes >= (number - diagonal).convert(I32)
                line.store(is_past.select(line.load(vector), -inf))

    def with_dropout(self, key: Value, *values: Value) -> list[Value]:
        """Applies the dropout of one key to each of `values`."""
        if "noise" not in self.strides:
            return list(values)
        bits = random.fraction(random.absorb(self.random_keys, key.convert(_WORD)))
        draws = bits.convert(I32).convert(self.real) * 2.0**-random.FRACTION_BITS
        is_kept = draws >= self.nest.dropout
        return [is_kept.select(x * (1 / (1 - self.nest.dropout)), 0) for x in values]


def padded(size: int) -> int:
    return size + -size % PITCH
