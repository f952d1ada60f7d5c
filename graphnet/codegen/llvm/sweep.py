"""Generates a nest's loops. The last is vectorised, and each instruction is hoisted out of
those that it does not depend on.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from graphnet.codegen.llvm.code import I32, I64, POINTER, Integer, Type, Value
from graphnet.codegen.llvm.elementwise import POLYNOMIALS, as_number, spell
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import combined, for_vectors, horizontal
from graphnet.ir import Dims, random
from graphnet.schedule.nest import IDENTITY, Access, Instruction, Nest, Output


class Scope(NamedTuple):
    """What is known inside the first `depth` loops."""

    depth: int
    offsets: dict[Dims, Integer]  # how far those loops have moved an access, by its strides
    values: dict[int, Value]  # by instruction
    lanes: int = 1
    products: Value | None = None  # points to the product's present element


class Sweep:
    def __init__(self, code: KernelBuilder, nest: Nest):
        self._code, self._nest = code, nest
        self._last = len(nest.extents) - 1
        self._depths: list[int] = []  # how many loops each instruction must stand in
        for instruction in nest.instructions:
            self._depths.append(self._needed_depth(instruction))
        numbers = sorted(
            {access.argument for access in nest.accesses if access.argument is not None}
        )
        self._buffers = {number: code.argument(number).load(POINTER) for number in numbers}
        start = Scope(0, {access.strides: 0 for access in nest.accesses}, {})
        self.outermost = self._evaluated(start)
        self._vector = code.real.wide(_lanes(nest, code.setting))
        # By output and column. Memory would make each turn wait for the store of the one before.
        code.running = {
            (output, column): code.constant(self._vector, IDENTITY[output.combine])
            for output in nest.accumulators
            for column in self._running_columns(output)
        }

    def done(self) -> KernelBuilder:
        for output in self._nest.accumulators:
            for column in self._running_columns(output):
                total, scope = self._code.running[output, column], self.outermost
                if self._depth(output.access) == 0:
                    self._write(scope, output, horizontal(output.combine, total))
                    continue
                lanes = min(self._nest.extents[-1] - column, total.type.lanes)
                offsets: dict[Dims, Integer] = {output.access.strides: column}
                part = total.shuffle(total, range(lanes)) if lanes > 1 else total.scalars()[0]
                self._write(scope._replace(offsets=offsets, lanes=lanes), output, part)
        return self._code.done()

    def pointer(self, access: Access, offset: Integer = 0) -> Value:
        assert access.argument is not None
        return self._buffers[access.argument].at(self._code.real, offset + access.offset)

    def clear_accumulators(self, first_row: Integer, last_row: Integer) -> None:
        """A thread clears its own rows of a batch, and its own copy of anything else."""
        code = self._code

        def clear(output: Output, index: Integer, lanes: int) -> None:
            identity = code.constant(code.real.wide(lanes), IDENTITY[output.combine])
            self.pointer(output.access._replace(offset=0), index).store(identity)

        for output in {each.access.argument: each for each in self._nest.accumulators}.values():
            size = output.row_size
            if output.batched:
                for_vectors(code, first_row * size, last_row * size, None, partial(clear, output))
            else:
                for_vectors(code, 0, size, size, partial(clear, output))

    def inside(self, scope: Scope, index: Integer) -> Scope:
        """Enters the next loop at `index`."""
        offsets = {
            strides: offset + index * strides[scope.depth] if strides[scope.depth] else offset
            for strides, offset in scope.offsets.items()
        }
        return self._evaluated(scope._replace(depth=scope.depth + 1, offsets=offsets))

    def loops(self, scope: Scope, start: Integer, stop: Integer) -> None:
        """Runs the next loop over a range, and all further loops whole."""
        if scope.depth == self._last:
            self.innermost(scope, start, stop)
            return
        with self._code.loop(start, stop) as loop:
            self.loops(self.inside(scope, loop.index), 0, self._nest.extents[scope.depth + 1])

    def innermost(
        self, scope: Scope, start: Integer, stop: Integer, products: Value | None = None
    ) -> None:
        """`products` points to where this row's product would have its column 0."""
        code, nest = self._code, self._nest
        # What the last loop reduces stays in registers until the loop ends.
        reduced = [
            output for output in nest.accumulators if self._depth(output.access) <= self._last
        ]

        def body(index: Integer, lanes: int) -> list[Value]:
            product = products and products.at(code.real, index)
            inner = self.inside(scope._replace(lanes=lanes, products=product), index)
            for output in nest.outputs:
                if output in reduced:
                    continue
                value = self._number(inner, output.value)
                if is_whole and (output, index) in code.running:
                    self._add_to_running(output, index, value)
                else:
                    self._write(inner, output, value)
            return [self._number(inner, output.value) for output in reduced]

        extent = None if self._last == 0 and nest.batched else nest.extents[-1] or None
        combines = [output.combine for output in reduced]
        is_whole = extent is None or (isinstance(stop, int) and (start, stop) == (0, extent))
        lanes = self._vector.lanes if is_whole else None
        totals = for_vectors(code, start, stop, extent, body, combines, lanes)
        for output, total in zip(reduced, totals, strict=True):
            if (output, 0) in code.running:
                self._add_to_running(output, 0, total)
            else:
                self._write(scope, output, horizontal(output.combine, total))

    def _running_columns(self, output: Output) -> Sequence[int]:
        """Where the vectors start that stay in registers: of a total, or of one short row."""
        (*outer, last), lanes = output.access.strides, self._vector.lanes
        if not outer or any(outer) or output.access.lookup:
            return ()
        extent = self._nest.extents[-1] if last else 1
        return range(0, extent, lanes) if extent < 2 * lanes and last in (0, 1) else ()

    def _add_to_running(self, output: Output, column: Integer, value: Value) -> None:
        running = self._code.running
        running[output, column] = combined(output.combine, running[output, column], value)

    def _needed_depth(self, instruction: Instruction) -> int:
        if instruction.op == "product":
            return self._last + 1
        own = self._depth(instruction.access) if instruction.access else 0
        return max([own, *(self._depths[operand] for operand in instruction.operands)])

    def _depth(self, access: Access) -> int:
        moving = [axis + 1 for axis, stride in enumerate(access.strides) if stride]
        return max([*moving, self._depths[access.lookup.instruction] if access.lookup else 0])

    def _evaluated(self, scope: Scope) -> Scope:
        scope = scope._replace(values=dict(scope.values))
        for number, instruction in enumerate(self._nest.instructions):
            if self._depths[number] == scope.depth:
                scope.values[number] = self._evaluate(scope, instruction)
        return scope

    def _evaluate(self, scope: Scope, instruction: Instruction) -> Value:
        code, real = self._code, self._code.real
        operands = [scope.values[operand] for operand in instruction.operands]
        match instruction:
            case Instruction("constant", detail=float(value)):
                return code.constant(real, value)
            case Instruction("runtime", detail=str(name)):
                field = code.runtime(name)
                return field.cast("fptrunc" if field.type.is_float else "sitofp", real)
            case Instruction("load", access=Access() as access):
                places = self._places(scope, access)
                return code.vector([place.load(type, access.strides[-1]) for place, type in places])
            case Instruction("product") if scope.products:
                return scope.products.load(real.wide(scope.lanes))
            case Instruction("iota", access=Access() as access):
                return self._count(scope, access).cast("sitofp", real)
            case Instruction("key", detail=int(argument)):
                parts = [code.argument(argument).load(I64), *map(code.runtime, ("seed", "step"))]
                return random.step_key(*(part.cast("trunc", I32) for part in parts))
            case Instruction("row_key", access=access):
                row = code.constant(I32, 0)
                if access:
                    row = self._count(scope, access) + code.runtime("row_offset").cast("trunc", I32)
                return random.absorb(operands[0], row)
            case Instruction("uniform", access=Access() as access):
                bits = random.fraction(random.absorb(operands[0], self._count(scope, access)))
                return bits.cast("sitofp", real) * 2.0**-random.FRACTION_BITS
            case _:
                return spell(instruction.op, operands, real)

    def _count(self, scope: Scope, access: Access) -> Value:
        code = self._code
        first = code.integer(scope.offsets[access.strides] + access.offset).cast("trunc", I32)
        lanes = range(scope.lanes if access.strides[-1] else 1)
        return first + code.vector([code.constant(I32, i * access.strides[-1]) for i in lanes])

    def _places(self, scope: Scope, access: Access) -> list[tuple[Value, Type]]:
        """One address for the whole vector, or one for each lane if each has its own index."""
        real, start = self._code.real, self.pointer(access, scope.offsets[access.strides])
        if access.lookup is None:
            return [(start, real.wide(scope.lanes))]
        index, stride, size = access.lookup
        entry = as_number(scope.values[index], real)
        entry = (entry > 0).select(entry, 0)  # NaN becomes 0 too
        entries = (entry < size).select(entry, size).cast("fptosi", I64).intrinsic("smin", size - 1)
        return [
            (
                start.at(real, entry * stride + lane * access.strides[-1]),
                real.wide(scope.lanes // entries.type.lanes),
            )
            for lane, entry in enumerate(entries.scalars())
        ]

    def _write(self, scope: Scope, output: Output, value: Value) -> None:
        places, stride = self._places(scope, output.access), output.access.strides[-1]
        for (place, type), part in zip(
            places, value.scalars() if len(places) > 1 else [value], strict=True
        ):
            if output.combine != "store":
                part = spell(output.combine, [place.load(type, stride), part], self._code.real)
            place.store(part, stride)

    def _number(self, scope: Scope, instruction: int) -> Value:
        return as_number(scope.values[instruction], self._code.real).splat(scope.lanes)


def _lanes(nest: Nest, setting: Setting) -> int:
    """A polynomial is one long chain, so several are interleaved to keep the core busy.

    A short row of sums takes vectors twice as wide, so that it can stay in registers.
    """
    has_chain = any(each.op in POLYNOMIALS for each in nest.instructions)
    wide = min(4 * setting.lanes, 128 // setting.itemsize)
    if has_chain and nest.extents[-1] >= wide:
        return wide
    is_short = 2 * setting.lanes <= nest.extents[-1] < 4 * setting.lanes
    return setting.lanes * (2 if is_short and nest.accumulators else 1)
