"""Turns a kernel into a loop nest with as few loops as its strides allow."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from graphnet.ir import Dims, Kind, Layout, Tensor
from graphnet.schedule import Kernel
from graphnet.schedule.kernel import ACCUMULATED
from graphnet.schedule.nest import Access, Depth, Instruction, Lookup, Nest, Output, Product
from graphnet.schedule.views import base_of, layout_of


class Pointer(NamedTuple):
    """A kernel argument: an element of a stored tensor, or of the array of that name."""

    buffer: Tensor | str
    offset: int = 0


Argument = Pointer | int
_Axis = tuple[int, Dims]  # an extent, and each access's stride along it


def nest_of(kernel: Kernel) -> tuple[Nest, list[Argument]]:
    builder = _Builder(kernel)
    return _merge_loops(builder.build()), list(builder.arguments)


class _Builder:
    """Describes a kernel with one loop for the rows, even if it has none, and one for each axis."""

    def __init__(self, kernel: Kernel):
        self.arguments: dict[Argument, int] = {}
        self._kernel = kernel
        self._dims = kernel.shape[kernel.batched :]
        self._instructions: dict[Instruction, int] = {}
        self._values: dict[Tensor, int] = {}
        self._product: Product | None = None

    def build(self) -> Nest:
        for tensor in self._kernel.tensors:
            if tensor.kind not in ACCUMULATED:
                self._values[tensor] = self._compute(tensor)
        targets: list[tuple[Tensor | str, Tensor]] = [(x, x) for x in self._kernel.stores]
        outputs = tuple(self._output(*pair) for pair in [*targets, *self._kernel.writes.items()])
        extents, instructions = (1, *self._dims), tuple(self._instructions)
        count = len(self.arguments)
        return Nest(extents, self._kernel.batched, instructions, outputs, count, self._product)

    def _compute(self, tensor: Tensor) -> int:
        if tensor.kind is Kind.PRODUCT:
            self._product = self._describe_product(tensor)
            return self._emit(Instruction("product"))
        if tensor.kind is Kind.GATHER:
            table, indices = tensor.operands
            access = self._indexed(self._access(table), table.dims[0], indices)
            return self._emit(Instruction("load", access=access))
        return self._emit(Instruction(tensor.op, tuple(map(self._value, tensor.operands))))

    def _value(self, tensor: Tensor) -> int:
        """The instruction that gives `tensor`, whose axes are the first of the nest's."""
        if tensor in self._values:
            return self._values[tensor]
        base, layout = base_of(tensor), _layout(tensor)
        unused = (0,) * (len(self._dims) - len(tensor.dims))
        if base.kind is not Kind.GENERATED:
            access = self._access(tensor)
            return self._emit(
                Instruction("load", (), access._replace(strides=access.strides + unused))
            )
        if base.op in ("constant", "runtime"):
            [detail] = (base.attrs[key] for key in ("value", "name") if key in base.attrs)
            return self._emit(Instruction(base.op, detail=detail))
        position = Access(None, (0, *layout.strides, *unused), offset=layout.offset)
        keys = () if base.op == "iota" else (self._row_key(base),)
        return self._emit(Instruction(base.op, keys, position))

    def _row_key(self, draw: Tensor) -> int:
        key = self._emit(Instruction("key", detail=self._argument(draw.attrs["stream"])))
        row = Access(None, (1, *(0 for _ in self._dims))) if draw.batched else None
        return self._emit(Instruction("row_key", (key,), row))

    def _output(self, buffer: Tensor | str, tensor: Tensor) -> Output:
        combine: Literal["store", "add", "maximum"] = "store"
        layout: Layout | None = Layout.dense(tensor.dims)
        if tensor.kind in ACCUMULATED and tensor.op != "pad":  # The plan keeps padding at zero.
            combine = "maximum" if tensor.op == "max" else "add"
        if tensor.primitive.layout is not None:
            layout = tensor.primitive.layout(tensor.operands[0].dims, **tensor.attrs)
        assert layout is not None
        # An accumulator is cleared whole, so its argument is its start and not its first element.
        strides = (tensor.row_size * tensor.batched, *layout.strides)
        access = Access(self._argument(Pointer(buffer)), strides, offset=layout.offset)
        if tensor.kind is Kind.SCATTER:
            access = self._indexed(access, tensor.dims[0], tensor.operands[1])
        value = self._value(tensor.operands[0] if tensor.kind in ACCUMULATED else tensor)
        return Output(combine, value, access, tensor.row_size, tensor.batched)

    def _describe_product(self, tensor: Tensor) -> Product:
        *sides, result = tensor.attrs["axes"]
        operands = list(zip(sides, tensor.operands, strict=True))
        last = next(c for c, size in zip(result[::-1], tensor.dims[::-1], strict=True) if size > 1)
        if last in sides[0]:
            operands.reverse()
        accesses = [self._access(operand) for _, operand in operands]
        left, right = (
            dict(zip(f"_{letters}", access.strides, strict=True))
            for (letters, _), access in zip(operands, accesses, strict=True)
        )
        over_rows = tensor.attrs["over_rows"]
        sizes = {"_": 1} if over_rows else {}
        sizes |= zip(operands[0][0], operands[0][1].dims, strict=True)
        summed = [c for c in sizes if c not in result]
        axes = [(sizes[c], (left[c], right[c])) for c in summed]
        depths = tuple(Depth(extent, *strides) for extent, strides in merged_axes(axes, over_rows))
        left_access, right_access = (
            access._replace(strides=tuple(strides.get(c, 0) for c in f"_{result}"))
            for access, strides in zip(accesses, (left, right), strict=True)
        )
        return Product(left_access, right_access, depths, over_rows)

    def _access(self, tensor: Tensor) -> Access:
        """Over the rows and the axes of `tensor` itself."""
        base, layout = base_of(tensor), _layout(tensor)
        argument = self._argument(Pointer(base, layout.offset))
        return Access(argument, (base.row_size * base.batched, *layout.strides))

    def _indexed(self, table: Access, size: int, indices: Tensor) -> Access:
        """Puts the axes of `indices` in place of the table's first."""
        row, first, *rest = table.strides
        lookup = Lookup(self._value(indices), first, size)
        return table._replace(strides=(row, *(0 for _ in indices.dims), *rest), lookup=lookup)

    def _argument(self, argument: Argument) -> int:
        return self.arguments.setdefault(argument, len(self.arguments))

    def _emit(self, instruction: Instruction) -> int:
        return self._instructions.setdefault(instruction, len(self._instructions))


def _layout(tensor: Tensor) -> Layout:
    layout = layout_of(tensor)
    assert layout is not None, "legalization copies what strides cannot express"
    return layout


@lru_cache(maxsize=256)  # Layer after layer gives the same nests.
def _merge_loops(nest: Nest) -> Nest:
    accesses = list(dict.fromkeys(nest.accesses))
    strides = zip(*(access.strides for access in accesses), strict=True)
    axes = merged_axes(list(zip(nest.extents, strides, strict=True)), nest.batched)
    if nest.product and nest.batched and len(axes) == 1:
        # A product's columns are fixed in number, so they cannot merge with the rows.
        [(extent, steps)] = axes
        axes.insert(0, (1, tuple(step * extent for step in steps)))
    new = {
        access: access._replace(strides=tuple(steps[number] for _, steps in axes))
        for number, access in enumerate(accesses)
    }
    product = nest.product
    return Nest(
        tuple(extent for extent, _ in axes),
        nest.batched,
        tuple(each._replace(access=each.access and new[each.access]) for each in nest.instructions),
        tuple(output._replace(access=new[output.access]) for output in nest.outputs),
        nest.argument_count,
        product and product._replace(left=new[product.left], right=new[product.right]),
    )


def merged_axes(axes: Sequence[_Axis], starts_with_rows: bool) -> list[_Axis]:
    """Drops axes of one element, and joins neighbours that every stride runs across evenly."""
    merged = [axes[0]] if starts_with_rows else []
    for extent, strides in axes[starts_with_rows:]:
        if extent == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * extent for stride in strides):
            extent *= merged.pop()[0]
        merged.append((extent, strides))
    return merged or [(1, tuple(0 for _ in axes[0][1]))]
