"""Turns a kernel into a loop nest with as few loops as its strides allow."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Literal, NamedTuple

from graphnet.ir import Dims, Kind, Layout, Tensor
from graphnet.ir.primitives.products import precision_of
from graphnet.schedule.kernel import ACCUMULATED, Kernel
from graphnet.schedule.nest import Access, Depth, Instruction, Lookup, Nest, Output, Product
from graphnet.schedule.views import base_of, buffer_of, layout_of, stride_per_iteration


class Pointer(NamedTuple):
    """A kernel argument that points to an element of a stored tensor, or of a named array."""

    buffer: Tensor | str
    offset: int = 0
    stride: int = 0  # In a scan, it moves this many elements for each iteration.
    across_rows: bool = False  # whether a row's work reads other rows of it


Argument = Pointer | int
_UNCHECKED = 2**31 - 1  # the size of a look-up whose indices are trusted
_OVERWRITING = ("pad", "place", "put")  # These store some elements, and leave the others alone.
_Axis = tuple[int, Dims]  # an extent, and each access's stride along it


def nest_of(kernel: Kernel) -> tuple[Nest, list[Argument]]:
    """Returns a kernel's loop nest, and the arguments to call its code with."""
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
        self._lead = kernel.lead or "rows"

    def build(self) -> Nest:
        for tensor in self._kernel.tensors:
            if tensor.kind not in ACCUMULATED:
                self._values[tensor] = self._compute(tensor)
        kernel = self._kernel
        targets: list[tuple[Tensor | str, Tensor]] = [(buffer_of(x), x) for x in kernel.outputs]
        outputs = tuple(self._output(*pair) for pair in [*targets, *kernel.writes.items()])
        extents, instructions = (1, *self._dims), tuple(self._instructions)
        count = len(self.arguments)
        return Nest(
            extents, kernel.batched, instructions, outputs, count, self._product, self._lead
        )

    def _compute(self, tensor: Tensor) -> int:
        if tensor.kind is Kind.PRODUCT:
            self._product = self._describe_product(tensor)
            return self._emit(Instruction("product", dtype=tensor.dtype))
        if tensor.kind is Kind.GATHER:
            return self._emit(
                Instruction("load", access=self._gathered(tensor), dtype=tensor.dtype)
            )
        operands = tuple(map(self._value, tensor.operands))
        if tensor.op == "uniform_at":
            operands = (self._key(tensor), *operands)
        zero = tensor.attrs["zero"] if tensor.op == "quantize" else None
        return self._emit(Instruction(tensor.op, operands, detail=zero, dtype=tensor.dtype))

    def _gathered(self, tensor: Tensor) -> Access:
        table, indices = tensor.operands
        if tensor.op == "take":
            return self._indexed(self._access(table), table.dims[0], indices)
        return self._across_rows(self._access(table, True), tensor.attrs["merged"], indices)

    def _across_rows(self, table: Access, merged: int, indices: Tensor) -> Access:
        """The indices count through the table's rows and its first `merged` axes."""
        entries = table._replace(strides=(0, *table.strides[merged:]))
        return self._indexed(entries, _UNCHECKED, indices)

    def _value(self, tensor: Tensor) -> int:
        """The instruction that gives `tensor`, whose axes are the first of the nest's."""
        if tensor in self._values:
            return self._values[tensor]
        base, layout = base_of(tensor), _layout(tensor)
        unused = (0,) * (len(self._dims) - len(tensor.dims))
        if base.kind is not Kind.GENERATED:
            access = self._access(tensor)
            access = access._replace(strides=access.strides + unused)
            return self._emit(Instruction("load", access=access, dtype=base.dtype))
        if base.op in ("constant", "runtime"):
            [detail] = (base.attrs[key] for key in ("value", "name") if key in base.attrs)
            return self._emit(Instruction(base.op, detail=detail, dtype=base.dtype))
        row = base.row_size if base.op == "numbering" else 0
        position = Access(None, (row, *layout.strides, *unused), offset=layout.offset)
        op, keys = ("uniform", (self._row_key(base),)) if base.op == "uniform" else ("iota", ())
        return self._emit(Instruction(op, keys, position, dtype=base.dtype))

    def _key(self, draw: Tensor) -> int:
        return self._emit(Instruction("key", detail=self._argument(draw.attrs["stream"])))

    def _row_key(self, draw: Tensor) -> int:
        key = self._key(draw)
        row = Access(None, (1, *(0 for _ in self._dims))) if draw.batched else None
        return self._emit(Instruction("row_key", (key,), row))

    def _output(self, buffer: Tensor | str, tensor: Tensor) -> Output:
        combine: Literal["store", "add", "maximum"] = "store"
        layout: Layout | None = Layout.dense(tensor.dims)
        if tensor.kind in ACCUMULATED and tensor.op not in _OVERWRITING:
            combine = "maximum" if tensor.attrs.get("combine", tensor.op) == "max" else "add"
        if tensor.primitive.layout is not None:
            layout = tensor.primitive.layout(tensor.operands[0].dims, **tensor.attrs)
        assert layout is not None
        # The argument points to the start of the buffer, since an accumulator is cleared whole.
        strides = (tensor.row_size * tensor.batched, *layout.strides)
        is_stacked = tensor.op == "place" and len(layout.dims) < len(tensor.dims)
        pointer = Pointer(buffer, stride=prod(tensor.dims[1:]) * is_stacked)
        access = self._through(pointer, strides, tensor)._replace(offset=layout.offset)
        if tensor.op == "scatter_rows":
            access = self._across_rows(access, len(tensor.operands[1].dims), tensor.operands[1])
        elif tensor.kind is Kind.SCATTER:
            access = self._indexed(access, tensor.dims[0], tensor.operands[1])
        value = self._value(tensor.operands[0] if tensor.kind in ACCUMULATED else tensor)
        return Output(combine, value, access, tensor.row_size, tensor.batched)

    def _describe_product(self, tensor: Tensor) -> Product:
        *sides, result = tensor.attrs["axes"]
        operands = list(zip(sides, tensor.operands, strict=True))
        last = next(c for c, size in zip(result[::-1], tensor.dims[::-1], strict=True) if size > 1)
        if last not in sides[1]:
            operands.reverse()
        accesses = [self._access(operand) for _, operand in operands]
        left, right = (
            dict(zip(f"_{letters}", access.strides, strict=True))
            for (letters, _), access in zip(operands, accesses, strict=True)
        )
        over_rows = tensor.attrs["over_rows"]
        self._lead = next((x.lead for x in tensor.operands if x.lead), self._lead)
        sizes = {"_": 1} if over_rows else {}
        sizes |= zip(operands[0][0], operands[0][1].dims, strict=True)
        summed = [c for c in sizes if c not in result]
        axes = [(sizes[c], (left[c], right[c])) for c in summed]
        depths = tuple(Depth(extent, *strides) for extent, strides in merged_axes(axes, over_rows))
        left_access, right_access = (
            access._replace(strides=tuple(strides.get(c, 0) for c in f"_{result}"))
            for access, strides in zip(accesses, (left, right), strict=True)
        )
        return Product(left_access, right_access, depths, over_rows, precision_of(tensor))

    def _access(self, tensor: Tensor, across_rows: bool = False) -> Access:
        """How to read `tensor` in loops over its rows and its own axes."""
        base, layout = base_of(tensor), _layout(tensor)
        pointer = Pointer(base, layout.offset, stride_per_iteration(tensor), across_rows)
        strides = (base.row_size * base.batched, *layout.strides)
        return self._through(pointer, strides, base)

    def _through(self, pointer: Pointer, strides: Dims, tensor: Tensor) -> Access:
        loop = self._kernel.loop
        ahead = -pointer.stride if loop and loop.reverse else pointer.stride
        return Access(self._argument(pointer), strides, dtype=tensor.dtype, ahead=ahead)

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


@lru_cache(maxsize=256)  # Repeated layers give the same nests.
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
    return nest._replace(
        extents=tuple(extent for extent, _ in axes),
        instructions=tuple(
            x._replace(access=x.access and new[x.access]) for x in nest.instructions
        ),
        outputs=tuple(output._replace(access=new[output.access]) for output in nest.outputs),
        product=product and product._replace(left=new[product.left], right=new[product.right]),
    )


def merged_axes(axes: Sequence[_Axis], starts_with_rows: bool) -> list[_Axis]:
    """Drops axes of size 1, and merges neighbours that every access steps through evenly."""
    merged = [axes[0]] if starts_with_rows else []
    for extent, strides in axes[starts_with_rows:]:
        if extent == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * extent for stride in strides):
            extent *= merged.pop()[0]
        merged.append((extent, strides))
    return merged or [(1, tuple(0 for _ in axes[0][1]))]
