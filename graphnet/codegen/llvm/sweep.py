"""Generates a nest's loops. The last is vectorised, and each instruction is hoisted out of
those that it does not depend on.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from graphnet.codegen.llvm.code import BOOL, I64, POINTER, Integer, Type, Value
from graphnet.codegen.llvm.elementwise import OPERATIONS, POLYNOMIALS
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import combined, for_vectors, horizontal, starting
from graphnet.codegen.lowering import lowered, varying_axes
from graphnet.ir import Dims
from graphnet.schedule.nest import Access, Instruction, Nest, Output


class Scope(NamedTuple):
    """What is known inside the first `depth` loops."""

    depth: int
    offsets: dict[Dims, Integer]  # how far those loops have moved an access, by its strides
    values: dict[int, Value]  # by instruction
    lanes: int = 1
    products: Value | None = None  # points to the product's present element


class Sweep:
    def __init__(self, code: KernelBuilder, nest: Nest):
        nest = lowered(nest)
        self._code, self._nest = code, nest
        self._last = len(nest.extents) - 1
        # How many loops each instruction must stand in.
        self._depths = [max(axes, default=-1) + 1 for axes in varying_axes(nest)]
        numbers = sorted(
            {access.argument for access in nest.accesses if access.argument is not None}
        )
        self._buffers = {number: code.argument(number).load(POINTER) for number in numbers}
        start = Scope(0, {access.strides: 0 for access in nest.accesses}, {})
        self.outermost = self._evaluated(start)
        self._lanes = _lanes(nest, code.setting)
        # Sums by output and column. In memory, each addition would wait for the last one's store.
        code.running = {
            (output, column): starting(code, output, self._lanes)
            for output in nest.accumulators
            for column in self._running_columns(output)
        }

    def done(self) -> KernelBuilder:
        for output in self._nest.accumulators:
            for column in self._running_columns(output):
                total, scope = self._code.running[output, column], self.outermost
                if self._depth(output.access) == 0:
                    self._write(scope, output, horizontal(output, total))
                    continue
                lanes = min(self._nest.extents[-1] - column, total.type.lanes)
                offsets: dict[Dims, Integer] = {output.access.strides: column}
                part = total.shuffle(total, range(lanes)) if lanes > 1 else total.scalars()[0]
                self._write(scope._replace(offsets=offsets, lanes=lanes), output, part)
        return self._code.done()

    def pointer(self, access: Access, offset: Integer = 0) -> Value:
        assert access.argument is not None
        type = self._code.type_of(access.dtype)
        return self._buffers[access.argument].at(type, offset + access.offset)

    def clear_accumulators(self, first_row: Integer, last_row: Integer) -> None:
        """A thread clears its own rows of a batch, and its own copy of anything else."""
        code = self._code

        def clear(output: Output, index: Integer, lanes: int) -> None:
            self.pointer(output.access._replace(offset=0), index).store(
                starting(code, output, lanes)
            )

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
                value = inner.values[output.value].splat(lanes)
                if is_whole and (output, index) in code.running:
                    self._add_to_running(output, index, value)
                else:
                    self._write(inner, output, value)
            return [inner.values[output.value].splat(lanes) for output in reduced]

        extent = None if self._last == 0 and nest.batched else nest.extents[-1] or None
        is_whole = extent is None or (isinstance(stop, int) and (start, stop) == (0, extent))
        lanes = self._lanes if is_whole else None
        totals = for_vectors(code, start, stop, extent, body, reduced, lanes)
        for output, total in zip(reduced, totals, strict=True):
            if (output, 0) in code.running:
                self._add_to_running(output, 0, total)
            else:
                self._write(scope, output, horizontal(output, total))

    def _running_columns(self, output: Output) -> Sequence[int]:
        """Where the vectors start that stay in registers: of a total, or of one short row."""
        (*outer, last), lanes = output.access.strides, self._lanes
        if not outer or any(outer) or output.access.lookup:
            return ()
        extent = self._nest.extents[-1] if last else 1
        return range(0, extent, lanes) if extent < 2 * lanes and last in (0, 1) else ()

    def _add_to_running(self, output: Output, column: Integer, value: Value) -> None:
        running = self._code.running
        running[output, column] = combined(output, running[output, column], value)

    def _depth(self, access: Access) -> int:
        own = max(access.axes, default=-1) + 1
        return max(own, self._depths[access.lookup.instruction]) if access.lookup else own

    def _evaluated(self, scope: Scope) -> Scope:
        scope = scope._replace(values=dict(scope.values))
        for number, instruction in enumerate(self._nest.instructions):
            if self._depths[number] == scope.depth:
                scope.values[number] = self._evaluate(scope, instruction)
        return scope

    def _evaluate(self, scope: Scope, instruction: Instruction) -> Value:
        code, operands = self._code, [scope.values[each] for each in instruction.operands]
        type = BOOL if instruction.dtype == "bool" else code.type_of(instruction.dtype)
        match instruction:
            case Instruction("constant", detail=float(value) | int(value)):
                return code.constant(type, value)
            case Instruction("runtime", detail=str(name)):
                return code.runtime(name)
            case Instruction("argument", detail=int(number)):
                return code.argument(number).load(I64)
            case Instruction("load", access=Access() as access):
                places = self._places(scope, access)
                return code.vector([place.load(part, access.strides[-1]) for place, part in places])
            case Instruction("product") if scope.products:
                return scope.products.load(type.wide(scope.lanes))
            case Instruction("iota", access=Access(strides=strides, offset=offset)):
                first = code.integer(scope.offsets[strides] + offset).convert(type)
                lanes = range(scope.lanes if strides[-1] else 1)
                return first + code.vector([code.constant(type, i * strides[-1]) for i in lanes])
            case Instruction("convert"):
                return operands[0].convert(type)
            case Instruction("bitcast"):
                return operands[0].cast("bitcast", type)
            case _:
                return OPERATIONS[instruction.op](*operands)

    def _places(self, scope: Scope, access: Access) -> list[tuple[Value, Type]]:
        """One address for the whole vector, or one for each lane if each has its own index."""
        type = self._code.type_of(access.dtype)
        start = self.pointer(access, scope.offsets[access.strides])
        if access.lookup is None:
            return [(start, type.wide(scope.lanes))]
        entries = scope.values[access.lookup.instruction].scalars()
        return [
            (
                start.at(type, entry * access.lookup.stride + lane * access.strides[-1]),
                type.wide(scope.lanes // len(entries)),
            )
            for lane, entry in enumerate(entries)
        ]

    def _write(self, scope: Scope, output: Output, value: Value) -> None:
        places, stride = self._places(scope, output.access), output.access.strides[-1]
        for (place, type), part in zip(
            places, value.scalars() if len(places) > 1 else [value], strict=True
        ):
            if output.combine != "store":
                part = combined(output, place.load(type, stride), part)
            place.store(part, stride)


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
