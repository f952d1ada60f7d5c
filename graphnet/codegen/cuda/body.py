"""Writes a nest's instructions as C statements, each as far out of the loops as it can stand."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod

from graphnet.codegen.cuda.elementwise import THREADS, number, spell
from graphnet.codegen.cuda.task import HALTED, Argument, Task, full_extents, size_of
from graphnet.ir import random
from graphnet.schedule.nest import Access, Instruction, Nest, Product
from graphnet.schedule.nesting import Pointer

_MOST_INT = 2**30  # leaves room for a loop's last stride; past it, indices take 64 bits


class Body:
    """The code of one task, which needs only the instructions that lead to the nest's outputs.

    Loop `n` has the index `i{n}`, instruction `n` the value `v{n}`, argument `n` the name `a{n}`.
    """

    def __init__(self, nest: Nest, capacity: int):
        self.nest = nest
        self.extents = full_extents(nest, capacity)
        self._capacity = capacity
        self._lines: list[str] = []
        self._depth = 1
        self._known: set[int] = set()  # the loops whose index is in scope
        self._written: set[int] = set()
        self._axes: list[set[int]] = []  # the loops along which each instruction varies
        for instruction in nest.instructions:
            along = (moving_axes(access) for access in self._accesses(instruction))
            sources = (self._axes[source] for source in _sources(instruction))
            self._axes.append(set[int]().union(*along, *sources))
        lookups = (output.access.lookup for output in nest.outputs if output.access.lookup)
        roots = [*(output.value for output in nest.outputs), *(x.instruction for x in lookups)]
        self._needed = self._ancestors(roots)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text + "\n")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def for_each(self, count: str, blocks: int) -> AbstractContextManager[None]:
        """Deals each `k` below `count` to a thread, neighbours to neighbours."""
        first, step = f"(index)block * {THREADS} + thread", blocks * THREADS
        return self.block(f"for (index k = {first}; k < {count}; k += {step})")

    def count(self, axes: Sequence[int]) -> str:
        """How many indices these loops have together."""
        return self.times_rows(size_of(self.nest.extents, axes), self.nest.batched and 0 in axes)

    def times_rows(self, count: int, batched: bool) -> str:
        return f"rows * {count}".removesuffix(" * 1") if batched else str(count)

    def unravel(self, flat: str, axes: Sequence[int]) -> None:
        """Gives these loops their indices from one that runs through them all."""
        for place, axis in enumerate(axes):
            inner = size_of(self.extents, axes[place + 1 :])
            wrapped = f" % {self.extents[axis]}" if place else ""
            self.enter(axis, (f"{flat} / {inner}" if inner > 1 else flat) + wrapped)

    def enter(self, axis: int, index: str) -> None:
        self.line(f"const index i{axis} = {index};")
        self._known.add(axis)

    def compute(self, only: int | None = None) -> None:
        """Writes every instruction that can be computed by now, or those that lead to `only`."""
        for at in self._needed if only is None else self._ancestors([only]):
            if at not in self._written and self._axes[at] <= self._known:
                self._written.add(at)
                self._write(f"v{at}", self.nest.instructions[at])

    def compute_and_store(self) -> None:
        """For the innermost loop. All loads precede all stores, since an update is in place."""
        self.compute()
        for output in self.nest.outputs:
            if output.combine == "store":
                self.line(f"{self.element(output.access)} = v{output.value};")

    def element(self, access: Access, *more: str) -> str:
        if lookup := access.lookup:
            more = (*more, f"{self.entry(access)} * {lookup.stride}")
        return f"a{access.argument}[{_offset(access, *more)}]"

    def entry(self, access: Access) -> str:
        assert access.lookup is not None
        return f"(index)clamped(v{access.lookup.instruction}, {access.lookup.size})"

    def task(self, blocks: int, arguments: Sequence[Argument]) -> Task:
        instructions = [self.nest.instructions[at] for at in self._needed]
        loads = [access for each in instructions for access in self._accesses(each)]
        stores = [output.access for output in self.nest.outputs]
        read, written = _arguments_of(loads), _arguments_of(stores)
        reads, writes = [arguments[at] for at in read], [arguments[at] for at in written]
        is_large = max(prod(self.extents), self._reach(loads + stores)) > _MOST_INT
        head = [
            f"typedef {'long long' if is_large else 'int'} index;",
            "const index rows = state->frame.rows, thread = threadIdx.x;",
            *(f"real* a{at} = at<real>(arguments[{at}]);" for at in sorted({*read, *written})),
        ]
        if any(isinstance(x, Pointer) and isinstance(x.buffer, str) for x in writes):
            head.insert(0, "if (state->halted) return;")
            reads.append(HALTED)
        code = "".join(f"  {line}\n" for line in head) + "".join(self._lines)
        return Task(code, blocks, arguments, reads, writes)

    def _write(self, name: str, instruction: Instruction) -> None:
        operands = [f"v{operand}" for operand in instruction.operands]
        kind = "real"
        match instruction:
            case Instruction("product") if self.nest.product:
                return self._write_product(name, self.nest.product)
            case Instruction("constant", detail=float(constant)):
                value = number(constant)
            case Instruction("runtime", detail=field):
                value = f"state->frame.{field}"
            case Instruction("load", access=Access() as access):
                value = self.element(access)
            case Instruction("iota", access=Access() as access):
                value = _offset(access)
            case Instruction("key", detail=stream):
                kind = "unsigned"
                value = f"step_key(arguments[{stream}], state->frame.seed, state->frame.step)"
            case Instruction("row_key", access=access):
                row = _offset(access, "state->frame.row_offset") if access else "0"
                kind, value = "unsigned", f"absorb({operands[0]}, {row})"
            case Instruction("uniform", access=Access() as access):
                scale = number(2.0**-random.FRACTION_BITS)
                value = f"fraction(absorb({operands[0]}, {_offset(access)})) * {scale}"
            case _:
                value = spell(instruction.op, *operands)
        return self.line(f"const {kind} {name} = {value};")

    def _write_product(self, name: str, product: Product) -> None:
        """Each thread sums its own element. Only products too small for cuBLAS come here."""
        depths = list(enumerate(product.depths))
        self.line(f"real {name} = 0;")
        for at, depth in depths:
            extent = self.times_rows(depth.extent, product.over_rows and at == 0)
            self.line(f"for (index d{at} = 0; d{at} < {extent}; ++d{at})")
        left = self.element(product.left, *(f"d{at} * {x.left_stride}" for at, x in depths))
        right = self.element(product.right, *(f"d{at} * {x.right_stride}" for at, x in depths))
        self.line(f"  {name} = fma({left}, {right}, {name});")

    def _accesses(self, instruction: Instruction) -> tuple[Access, ...]:
        if instruction.op == "product":
            return self.nest.sides
        return (instruction.access,) if instruction.access else ()

    def _ancestors(self, roots: Iterable[int]) -> list[int]:
        found = set(roots)
        for at in reversed(range(len(self.nest.instructions))):
            if at in found:
                found.update(_sources(self.nest.instructions[at]))
        return sorted(found)

    def _reach(self, accesses: list[Access]) -> int:
        """A bound on every offset."""

        def reach(access: Access) -> int:
            steps = zip(access.strides, self.extents, strict=True)
            table = access.lookup.size * abs(access.lookup.stride) if access.lookup else 0
            return access.offset + table + sum(abs(stride) * extent for stride, extent in steps)

        depths = self.nest.product.depths if self.nest.product else ()
        deep = sum(x.extent * max(abs(x.left_stride), abs(x.right_stride)) for x in depths)
        whole = (x.row_size * (self._capacity if x.batched else 1) for x in self.nest.outputs)
        return max(*map(reach, accesses), *whole) + deep * self._capacity


def moving_axes(access: Access) -> list[int]:
    return [axis for axis, stride in enumerate(access.strides) if stride]


def _sources(instruction: Instruction) -> tuple[int, ...]:
    lookup = instruction.access.lookup if instruction.access else None
    return instruction.operands + ((lookup.instruction,) if lookup else ())


def _offset(access: Access, *more: str) -> str:
    terms = [f"i{axis} * {access.strides[axis]}" for axis in moving_axes(access)]
    terms += [*more, str(access.offset)] if access.offset else more
    return " + ".join(term.removesuffix(" * 1") for term in terms) or "0"


def _arguments_of(accesses: Iterable[Access]) -> list[int]:
    return sorted({access.argument for access in accesses if access.argument is not None})
