"""Writes a nest's instructions as C statements, each hoisted out of as many loops as possible."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod

from graphnet.codegen.cuda.elementwise import THREADS, literal, operation, type_name
from graphnet.codegen.cuda.task import HALTED, Argument, Task, size_of
from graphnet.codegen.lowering import ancestors, lowered, varying_axes
from graphnet.schedule.nest import Access, Instruction, Nest, Product
from graphnet.schedule.nest_builder import Pointer

_MOST_INT = 2**30  # Larger indices take 64 bits. The margin is for a loop's last stride.


class Body:
    """Builds the code of one task, from the instructions that the nest's outputs depend on.

    Loop `n` has the index `i{n}`, instruction `n` the value `v{n}`, and argument `n` the name
    `a{n}`.
    """

    def __init__(self, nest: Nest, capacity: int):
        self.nest = lowered(nest)
        self.extents = nest.full_extents(capacity)
        self._capacity = capacity
        self._lines: list[str] = []
        self._depth = 1
        self._known: set[int] = set()  # the loops whose index is in scope
        self._written: set[int] = set()
        self._axes = varying_axes(self.nest)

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
        """A grid-stride loop over `k`, in which neighbouring threads take neighbouring values."""
        first, step = f"(index)block * {THREADS} + thread", blocks * THREADS
        return self.block(f"for (index k = {first}; k < {count}; k += {step})")

    def count(self, axes: Sequence[int]) -> str:
        """A C expression for the number of iterations of these loops together."""
        return self.times_rows(size_of(self.nest.extents, axes), self.nest.batched and 0 in axes)

    def times_rows(self, count: int, batched: bool) -> str:
        return f"rows * {count}".removesuffix(" * 1") if batched else str(count)

    def unravel(self, flat: str, axes: Sequence[int]) -> None:
        """Defines the indices of these loops from `flat`, one index that runs through them all."""
        for place, axis in enumerate(axes):
            inner = size_of(self.extents, axes[place + 1 :])
            wrapped = f" % {self.extents[axis]}" if place else ""
            self.enter(axis, (f"{flat} / {inner}" if inner > 1 else flat) + wrapped)

    def enter(self, axis: int, index: str) -> None:
        """Defines the index of one loop."""
        self.line(f"const index i{axis} = {index};")
        self._known.add(axis)

    def compute(self, only: int | None = None) -> None:
        """Writes the instructions whose indices are in scope, or of those the ones `only` needs."""
        for at in range(len(self._axes)) if only is None else ancestors(self.nest, [only]):
            if at not in self._written and self._axes[at] <= self._known:
                self._written.add(at)
                self._write(f"v{at}", self.nest.instructions[at])

    def compute_and_store(self) -> None:
        """Writes the innermost loop's body. Loads precede stores, since an update is in place."""
        self.compute()
        for output in self.nest.outputs:
            if output.combine == "store":
                self.line(f"{self.element(output.access)} = v{output.value};")

    def element(self, access: Access, *more: str) -> str:
        """A C expression for the element at `access`, with `more` terms added to its offset."""
        if lookup := access.lookup:
            more = (*more, f"{self.entry(access)} * {lookup.stride}")
        return f"a{access.argument}[{_offset(access, *more)}]"

    def entry(self, access: Access) -> str:
        """A C expression for the index of a look-up."""
        assert access.lookup is not None
        return f"(index)v{access.lookup.instruction}"

    def task(self, blocks: int, arguments: Sequence[Argument]) -> Task:
        """The finished task.

        One that writes to a model's array does nothing after a failed guard.
        """
        loads = [access for each in self.nest.instructions for access in self._accesses(each)]
        stores = [output.access for output in self.nest.outputs]
        read, written = _types_of(loads), _types_of(stores)
        reads, writes = [arguments[at] for at in read], [arguments[at] for at in written]
        is_large = max(prod(self.extents), self._reach(loads + stores)) > _MOST_INT
        head = [
            f"typedef {'long long' if is_large else 'int'} index;",
            f"const index rows = {_runtime(self.nest.lead)}, thread = threadIdx.x;",
            *(f"{c}* a{at} = at<{c}>(arguments[{at}]);" for at, c in (read | written).items()),
        ]
        if any(isinstance(x, Pointer) and isinstance(x.buffer, str) for x in writes):
            head.insert(0, "if (state->halted) return;")
            reads.append(HALTED)
        code = "".join(f"  {line}\n" for line in head) + "".join(self._lines)
        return Task(code, blocks, arguments, reads, writes)

    def _write(self, name: str, instruction: Instruction) -> None:
        match instruction:
            case Instruction("product") if self.nest.product:
                return self._write_product(name, self.nest.product)
            case Instruction("constant", detail=float(constant) | int(constant)):
                value = literal(constant, instruction.dtype)
            case Instruction("runtime", detail=str(field)):
                value = _runtime(field)
            case Instruction("argument", detail=number):
                value = f"arguments[{number}]"
            case Instruction("load", access=Access() as access):
                value = self.element(access)
            case Instruction("iota", access=Access() as access):
                value = _offset(access)
            case _:
                value = operation(instruction.op, *(f"v{n}" for n in instruction.operands))
        return self.line(f"const {type_name(instruction.dtype)} {name} = {value};")

    def _write_product(self, name: str, product: Product) -> None:
        """Each thread sums its own element. This is only for int8 products and small ones."""
        depths = list(enumerate(product.depths))
        self.line(f"{'int' if product.precision == 'int8' else 'real'} {name} = 0;")
        for at, depth in depths:
            extent = self.times_rows(depth.extent, product.over_rows and at == 0)
            self.line(f"for (index d{at} = 0; d{at} < {extent}; ++d{at})")
        left = self.element(product.left, *(f"d{at} * {x.left_stride}" for at, x in depths))
        right = self.element(product.right, *(f"d{at} * {x.right_stride}" for at, x in depths))
        if product.precision == "int8":
            self.line(f"  {name} += {left} * {right};")
        else:
            self.line(f"  {name} = fma({left}, {right}, {name});")

    def _accesses(self, instruction: Instruction) -> tuple[Access, ...]:
        if instruction.op == "product":
            return self.nest.sides
        return (instruction.access,) if instruction.access else ()

    def _reach(self, accesses: list[Access]) -> int:
        """An upper bound on the offsets that the task computes."""

        def reach(access: Access) -> int:
            steps = zip(access.strides, self.extents, strict=True)
            table = access.lookup.size * abs(access.lookup.stride) if access.lookup else 0
            return access.offset + table + sum(abs(stride) * extent for stride, extent in steps)

        depths = self.nest.product.depths if self.nest.product else ()
        deep = sum(x.extent * max(abs(x.left_stride), abs(x.right_stride)) for x in depths)
        whole = (x.row_size * (self._capacity if x.batched else 1) for x in self.nest.outputs)
        return max(*map(reach, accesses), *whole) + deep * self._capacity


def _runtime(name: str) -> str:
    return f"state->params.{name}"


def _offset(access: Access, *more: str) -> str:
    terms = [f"i{axis} * {access.strides[axis]}" for axis in access.axes]
    terms += [*more, str(access.offset)] if access.offset else more
    return " + ".join(term.removesuffix(" * 1") for term in terms) or "0"


def _types_of(accesses: Iterable[Access]) -> dict[int, str]:
    """The C type of each argument's elements."""
    types = {x.argument: type_name(x.dtype) for x in accesses if x.argument is not None}
    return dict(sorted(types.items()))
