"""Updates only the entries of a table that the batch has looked up.

The gradient of a look-up is zero in all the other entries. This follows that zero through the
optimizer's primitives. If it proves that those entries stay as they are, the work on the whole
table is replaced by work on one entry for each index of the batch. Repeated indices compute and
write the same values.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from graphnet.ir import Kind, Tensor, apply, attributed_to, constant
from graphnet.math import equal, where
from graphnet.transforms.program import Program

_SMALL_TABLE = 2**16  # For a table with fewer elements, a dense update is no slower.

# What a tensor holds in the entries that are not looked up: a number, the unchanged values of an
# array, or None for anything else.
_Elsewhere = float | Tensor | None


def with_sparse_updates(program: Program) -> Program:
    """`program` must have been simplified, so that a table's gradient is one scatter over rows."""
    done = 0
    while program.updates and done < len(groups := _scatters_by_indices(program)):
        if (sparse := _SparseRewriter(groups[done]).rewritten(program)) is None:
            done += 1
        else:
            program = sparse
    return program


def _scatters_by_indices(program: Program) -> list[list[Tensor]]:
    groups = defaultdict(list)
    for tensor in program.tensors:
        if tensor.op == "scatter_add" and tensor.attrs["over_rows"]:
            groups[tensor.operands[1], tensor.dims[0]].append(tensor)
    return [group for group in groups.values() if max(x.row_size for x in group) >= _SMALL_TABLE]


class _SparseRewriter:
    """Rewrites all that depends on some scatters, which have the same indices and size."""

    def __init__(self, scatters: list[Tensor]):
        self._indices, self._size = scatters[0].operands[1], scatters[0].dims[0]
        self._scatters = set(scatters)
        self._new: dict[Tensor, Tensor] = {}
        self._by_index: dict[Tensor, Tensor] = {}  # the entry of a tensor for each index
        self._elsewhere: dict[Tensor, _Elsewhere] = dict.fromkeys(scatters, 0.0)
        with attributed_to(scatters[0].origin):
            # Each index writes its own number into a table. Among equal indices, the one whose
            # number remains is their leader, and stands for them all.
            numbers = apply("numbering", dims=self._indices.dims, lead=self._indices.lead)
            table = apply("put", numbers, self._indices, size=self._size, over_rows=True)
            self._leaders = apply("take", table, self._indices)
            self._is_leader = equal(self._leaders, numbers)

    def rewritten(self, program: Program) -> Program | None:
        """The program with sparse updates, or None if something needs the other entries."""
        sparse = set(self._scatters)
        for tensor in program.tensors:
            with attributed_to(tensor.origin):
                if tensor in sparse or sparse.isdisjoint(tensor.operands):
                    operands = tuple(self._new.get(x, x) for x in tensor.operands)
                    if operands != tensor.operands:
                        self._new[tensor] = apply(tensor.op, *operands, **tensor.attrs)
                elif self._keeps_entries(tensor):
                    sparse.add(tensor)
                elif self._sums_all(tensor):
                    self._new[tensor] = self._sum(tensor.operands[0])
                else:
                    return None
        if not sparse.isdisjoint([*program.results.values(), *program.guards]):
            return None
        updates = {name: self._new.get(x, x) for name, x in program.updates.items()}
        for name, value in program.updates.items():
            if value in sparse:
                kept = self._value_elsewhere(value)
                if not (isinstance(kept, Tensor) and kept.attrs["name"] == name):
                    return None
                with attributed_to(value.origin):
                    entries = self._entries(value).with_rows()
                    updates[name] = apply(
                        "put", entries, self._indices, size=self._size, over_rows=True
                    )
        mapped = program.mapped(lambda x: self._new.get(x, x), lambda x: x)
        return replace(mapped, updates=updates)

    def _keeps_entries(self, tensor: Tensor) -> bool:
        """Whether each entry of the tensor follows from the same entry of its operands."""
        if tensor.batched or tensor.dims[:1] != (self._size,):
            return False
        if tensor.op in ("reshape", "broadcast"):
            source = tensor.operands[0].dims
            return source[:1] == (self._size,) and (
                tensor.op == "reshape" or len(source) == len(tensor.dims)
            )
        return tensor.kind is Kind.ELEMENTWISE

    def _sums_all(self, tensor: Tensor) -> bool:
        """Whether it sums a whole table whose other entries are 0, as the guard and clipping do."""
        is_total = tensor.op == "sum" and not tensor.dims
        return is_total and self._value_elsewhere(tensor.operands[0]) == 0

    def _sum(self, terms: Tensor) -> Tensor:
        is_leader = self._is_leader.with_dims(self._indices.dims + (1,) * len(terms.dims[1:]))
        return where(is_leader, self._entries(terms), 0).sum()

    def _entries(self, tensor: Tensor) -> Tensor:
        """The entries of `tensor` that the batch looks up, one for each index."""
        if tensor not in self._by_index:
            with attributed_to(tensor.origin):
                self._by_index[tensor] = self._computed_entries(tensor)
        return self._by_index[tensor]

    def _computed_entries(self, tensor: Tensor) -> Tensor:
        dims, merged = self._indices.dims + tensor.dims[1:], len(self._indices.dims)
        if tensor in self._scatters:
            values = self._new.get(tensor.operands[0], tensor.operands[0])
            totals = apply("scatter_rows", values, self._leaders)
            return apply("take_rows", totals, self._leaders, merged=merged)
        if tensor.op == "constant":
            return constant(tensor.attrs["value"], dims, tensor.dtype)
        if tensor.op == "broadcast" and tensor.operands[0].row_size == 1:
            scalar = self._new.get(tensor.operands[0], tensor.operands[0])
            return scalar.with_dims(()).expanded(dims)
        if not self._keeps_entries(tensor):
            return apply("take", self._new.get(tensor, tensor), self._indices)
        attrs = {**tensor.attrs, "dims": dims} if "dims" in tensor.attrs else tensor.attrs
        return apply(tensor.op, *map(self._entries, tensor.operands), **attrs)

    def _value_elsewhere(self, tensor: Tensor) -> _Elsewhere:
        if tensor not in self._elsewhere:
            self._elsewhere[tensor] = self._derived_elsewhere(tensor)
        return self._elsewhere[tensor]

    def _derived_elsewhere(self, tensor: Tensor) -> _Elsewhere:
        if tensor.op in ("array", "constant"):
            return tensor if tensor.op == "array" else float(tensor.attrs["value"])
        if not self._keeps_entries(tensor):
            return None
        values = list(map(self._value_elsewhere, tensor.operands))
        if all(isinstance(value, float) for value in values):
            compute = tensor.primitive.compute
            assert compute is not None
            is_view = tensor.kind is Kind.VIEW
            return values[0] if is_view else float(compute(np, *np.c_[values], **tensor.attrs)[0])
        match tensor.op, values:
            case ("multiply", [0, _] | [_, 0]) | ("divide", [0, _]):
                return 0.0
            case ("add" | "subtract", [value, 0]) | ("add", [0, value]):
                return value
            case "where", [condition, yes, no] if isinstance(condition, float) or yes == no:
                return yes if not isinstance(condition, float) or condition else no
        return None
