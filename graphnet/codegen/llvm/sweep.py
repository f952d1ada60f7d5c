"""Generates a nest's loops.

The innermost loop is vectorised, and each instruction is hoisted out of the loops that it does not
depend on.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from graphnet.codegen.llvm.accumulators import BLOCK, Accumulators, combine_into
from graphnet.codegen.llvm.code import BOOL, I64, POINTER, Integer, Type, Value
from graphnet.codegen.llvm.elementwise import OPERATIONS, POLYNOMIALS
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import for_vectors, horizontal
from graphnet.codegen.lowering import lowered, varying_axes
from graphnet.ir import Dims
from graphnet.schedule.nest import Access, Instruction, Nest, Output

_STORES_AHEAD = 2048  # bytes
_FEW_INSTRUCTIONS = 10


class Scope(NamedTuple):
    """What is known inside the first `depth` loops."""

    depth: int
    offsets: dict[Dims, Integer]  # how far those loops have moved an access, by its strides
    values: dict[int, Value]  # by instruction
    lanes: int = 1
    products: Value | None = None  # points to the product's present element


class Sweep:
    """Writes a nest's loops and instructions into a kernel."""

    def __init__(self, code: KernelBuilder, nest: Nest, prefetches_stores: bool = False):
        numbers = sorted({x.argument for x in nest.accesses if x.argument is not None})
        self._buffers = {number: code.argument(number).load(POINTER) for number in numbers}
        nest = lowered(nest)
        self._code, self._nest, self._prefetches_stores = code, nest, prefetches_stores
        self._last = len(nest.extents) - 1
        # How many loops each instruction must stand in.
        self._depths = [max(axes, default=-1) + 1 for axes in varying_axes(nest)]
        self.outermost = Scope(0, {access.strides: 0 for access in nest.accesses}, {})
        self._evaluate_all([self.outermost])
        self._lanes = _lanes(nest, code.setting)
        self._accumulators = Accumulators(code, nest, self._lanes, self.pointer)

    def done(self) -> KernelBuilder:
        self._accumulators.finish()
        return self._code.done()

    def pointer(self, access: Access, offset: Integer = 0) -> Value:
        assert access.argument is not None
        type = self._code.type_of(access.dtype)
        return self._buffers[access.argument].at(type, offset + access.offset)

    def clear_accumulators(self, first_row: Integer, last_row: Integer) -> None:
        self._accumulators.clear(first_row, last_row)

    def inside(self, scope: Scope, index: Integer) -> Scope:
        """Enters the next loop at `index`."""
        self._evaluate_all([inner := self._moved(scope, index)])
        return inner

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
        """Runs the innermost loop. `products` points to column 0 of this row of the product."""
        code, nest, block = self._code, self._nest, BLOCK * self._lanes
        is_long = self._last == 0 or nest.extents[-1] > block
        if is_long and any(output.access.strides[-1] == 0 for output in nest.long_sums.values()):
            with code.loop(start, stop, block) as each:
                self._vector_loop(scope, each.index, code.least(each.index + block, stop), products)
        else:
            self._vector_loop(scope, start, stop, products)

    def side_by_side(self, rows: Sequence[Scope], start: Integer, stop: Integer) -> None:
        """Runs the innermost loop for several rows at once, whose `products` point to column 0.

        The rows' instructions are interleaved, so that none waits for the one before it. All loads
        come before the stores, so a row may be given twice. The nest must have no accumulators.
        """
        code, nest = self._code, self._nest

        def body(index: Integer, lanes: int) -> None:
            scopes = [
                self._moved(row, index)._replace(
                    lanes=lanes, products=row.products and row.products.at(code.real, index)
                )
                for row in rows
            ]
            self._evaluate_all(scopes)
            for scope, output in product(scopes, nest.outputs):
                self._write(scope, output, scope.values[output.value].splat(lanes))

        for_vectors(code, start, stop, nest.extents[-1], body)

    def _vector_loop(
        self, scope: Scope, start: Integer, stop: Integer, products: Value | None
    ) -> None:
        code, nest, sums = self._code, self._nest, self._accumulators
        # What the last loop reduces stays in registers until the loop ends.
        reduced = [
            output for output in nest.accumulators if self._depth(output.access) <= self._last
        ]

        def body(index: Integer, lanes: int) -> list[Value]:
            element = products and products.at(code.real, index)
            inner = self.inside(scope._replace(lanes=lanes, products=element), index)
            for output in nest.outputs:
                if output in reduced:
                    continue
                value = inner.values[output.value].splat(lanes)
                if is_whole and sums.is_in_register(output, index):
                    sums.add(output, index, value)
                else:
                    self._write(inner, output, value)
            return [inner.values[output.value].splat(lanes) for output in reduced]

        extent = None if self._last == 0 and nest.batched else nest.extents[-1] or None
        is_whole = extent is None or (isinstance(stop, int) and (start, stop) == (0, extent))
        lanes = self._lanes if is_whole else None
        totals = for_vectors(code, start, stop, extent, body, reduced, lanes)
        for output, total in zip(reduced, totals, strict=True):
            if sums.is_in_register(output, 0):
                sums.add(output, 0, total)
            else:
                self._write(scope, output, horizontal(output, total))
        sums.count_row()

    def _depth(self, access: Access) -> int:
        own = max(access.axes, default=-1) + 1
        return max(own, self._depths[access.lookup.instruction]) if access.lookup else own

    def _moved(self, scope: Scope, index: Integer) -> Scope:
        offsets = {
            strides: offset + index * strides[scope.depth] if strides[scope.depth] else offset
            for strides, offset in scope.offsets.items()
        }
        return scope._replace(depth=scope.depth + 1, offsets=offsets, values=dict(scope.values))

    def _evaluate_all(self, scopes: Sequence[Scope]) -> None:
        """Adds the values of the instructions that stand at the depth of these scopes."""
        for number, instruction in enumerate(self._nest.instructions):
            if self._depths[number] == scopes[0].depth:
                for scope in scopes:
                    scope.values[number] = self._evaluate(scope, instruction)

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
                places = self._places(scope, access, self._buffers[access.argument or 0], type)
                part = type.wide(scope.lanes // len(places))
                return code.vector([place.load(part, access.strides[-1]) for place in places])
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

    def _places(self, scope: Scope, access: Access, start: Value, type: Type) -> list[Value]:
        """One address for the whole vector, or one for each lane if each has its own index."""
        start = start.at(type, scope.offsets[access.strides] + access.offset)
        if access.ahead and access.strides[-1] == 1:
            # Each row's entry is too short for the hardware prefetcher to follow.
            self._code.prefetch(start.at(type, access.ahead), scope.lanes * type.itemsize)
        if access.lookup is None:
            return [start]
        entries = enumerate(scope.values[access.lookup.instruction].scalars())
        step, stride = access.strides[-1], access.lookup.stride
        return [start.at(type, entry * stride + lane * step) for lane, entry in entries]

    def _write(self, scope: Scope, output: Output, value: Value) -> None:
        start, type = self._accumulators.memory_of(output)
        places, value = self._places(scope, output.access, start, type), value.convert(type)
        if self._prefetches_stores and output.combine == "store" and value.type.lanes > 1:
            ahead = places[0].at(type, _STORES_AHEAD // type.itemsize)
            self._code.prefetch(ahead, value.type.lanes * type.itemsize, for_writing=True)
        for place, part in zip(places, value.scalars() if places[1:] else [value], strict=True):
            combine_into(place, output, part, output.access.strides[-1])


def _lanes(nest: Nest, setting: Setting) -> int:
    """The width of the nest's vectors, which may span several registers.

    A polynomial is one long chain of instructions, so several are interleaved to keep the core
    busy. A short row takes wider vectors, so that its sums stay in registers and it needs no loop.
    """
    ops, extent = [each.op for each in nest.instructions], nest.extents[-1]
    wide = min(4 * setting.lanes, 128 // setting.itemsize)
    if not POLYNOMIALS.keys().isdisjoint(ops) and extent >= wide:
        return wide
    widest, vectors = 4 * setting.lanes, extent // setting.lanes
    is_in_bytes = all(access.dtype in ("int8", "uint8") for access in nest.accesses)
    # With one register for a long row's total, each addition would wait for the one before.
    has_total = vectors >= 16 and any(x.access.strides[-1] == 0 for x in nest.accumulators)
    if has_total or (is_in_bytes and extent >= widest):
        return widest
    is_brief = len(nest.instructions) <= _FEW_INSTRUCTIONS and not nest.product
    if not (nest.accumulators or is_brief) or not 2 <= vectors < setting.target.registers // 4:
        return setting.lanes
    return setting.lanes * (2 if vectors < 4 else 4)
