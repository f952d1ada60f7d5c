"""Reads and reduces along the time axis of rows that are packed end to end.

Slices, pads, windows and a loop's entries all read each row at some positions. As gathers from the
packed tokens, their cost follows what they read, and not the padded capacity.
"""

from collections.abc import Callable, Container, Mapping

from graphnet.ir import Kind, Size, Tensor, apply, constant, is_named
from graphnet.ir.ragged import POSITIONS, ROW_NUMBERS, STARTS
from graphnet.math import arange, maximum, minimum
from graphnet.transforms.padding import selected

# A read can pass through this many elementwise ops, which `math.pad` needs for a nonzero fill.
_FILL_DEPTH = 2


def row_starts(name: str) -> Tensor:
    """For each row, the number of its first token."""
    return apply("input", name=STARTS + name, dims=(), batched=True, dtype="int32")


def token_rows(name: str) -> Tensor:
    """For each token, the number of its row."""
    return apply("input", name=ROW_NUMBERS + name, dims=(), lead=name, dtype="int32")


def token_positions(name: str) -> Tensor:
    """For each token, its position within its row."""
    return apply("input", name=POSITIONS + name, dims=(), lead=name, dtype="int32")


def reduced_by_row(op: str, tokens: Tensor, name: str) -> Tensor:
    """The sum or max of each row's tokens.

    Row r's total is accumulated at token r, which exists since no row is empty.
    """
    totals = apply("scatter_rows", tokens, token_rows(name), combine=op)
    rows = apply("take_rows", token_rows(name), row_starts(name), merged=0)
    return apply("take_rows", totals, rows, merged=0)


def along_later_axes(y: Tensor, entries: Tensor) -> Tensor:
    """Applies the slice or pad `y` to `entries` of its operand, along all axes but the first."""
    kept = entries.dims[: len(entries.dims) + 1 - len(y.dims)]
    starts = (0,) * len(kept) + y.attrs["starts"][1:]
    steps, dims = (1,) * len(kept) + y.attrs["steps"][1:], kept + y.dims[1:]
    if dims == entries.dims and set(steps) <= {1}:
        return entries
    return apply(y.op, entries, starts=starts, steps=steps, dims=dims)


class TokenReader:
    """Gathers from tensors whose first axis is the size `name`, plus or minus a number.

    It reads once for each token if `per_token` is set, and otherwise once for each row.
    """

    def __init__(
        self,
        name: str,
        per_token: bool,
        lengths: Tensor,
        packed: Container[Tensor],
        tokens: Callable[[Tensor], Tensor],
        padded: Mapping[Tensor, Tensor],
    ):
        self._name, self._packed, self._tokens, self._padded = name, packed, tokens, padded
        self._lengths, self._starts = lengths, row_starts(name)
        if per_token:
            self._lengths, self._starts = (
                apply("take_rows", x, token_rows(name), merged=0) for x in (lengths, self._starts)
            )

    def number(self, size: int) -> Tensor | int:
        """The value of `size` in the row that is being read."""
        return size.evaluate({self._name: self._lengths}) if isinstance(size, Size) else size

    def knows(self, *sizes: int) -> bool:
        """Whether these sizes depend on no other name, so that `number` can evaluate them."""
        return all(size.names == {self._name} for size in sizes if isinstance(size, Size))

    def can_read(self, x: Tensor, depth: int = _FILL_DEPTH) -> bool:
        """Whether `read` can gather from `x` without its padded form."""
        if x.loop or is_named(x.dims[1:]) or not self.knows(x.dims[0]):
            return False
        if x in self._packed or x.op == "constant":
            return True
        if x.op == "col2im":
            return x.attrs["stride"] == (1,) and x.operands[0] in self._packed
        if x.op == "pad":
            [source] = x.operands
            is_margin = abs(x.attrs["steps"][0]) == 1 and self.knows(x.attrs["starts"][0])
            is_fixed = source.batched and not is_named(source.dims)
            return is_margin and (is_fixed or self.can_read(source, 0))
        is_shallow = x.kind is Kind.ELEMENTWISE and depth > 0
        return is_shallow and all(self.can_read(each, depth - 1) for each in x.operands)

    def read(self, x: Tensor, positions: Tensor) -> Tensor:
        """Gathers `x` at `positions`, whose axes replace its first.

        A position out of range gives an arbitrary value.
        """
        dims = (*positions.dims, *x.dims[1:])
        if x.op == "constant":
            return constant(x.attrs["value"], dims, x.dtype)
        if x in self._packed:
            return apply("take_rows", self._tokens(x), self._token_at(positions), merged=0)
        if not is_named(x.dims):
            places = token_rows(self._name) * x.dims[0] + _clipped(positions, x.dims[0])
            return apply("take_rows", self._padded[x], places, merged=1)
        if x.op == "pad":
            [source], start, step = x.operands, x.attrs["starts"][0], x.attrs["steps"][0]
            positions = (positions - self.number(start)) * step
            entries = self.masked(self._from(source, positions), positions, source.dims[0])
            return along_later_axes(x, entries)
        if x.op == "col2im":
            return self._overlaps(x, positions)
        return apply(x.op, *(self.read(each, positions) for each in x.operands), **x.attrs)

    def masked(self, x: Tensor, positions: Tensor, size: int, fill: float = 0) -> Tensor:
        """Puts `fill` in `x` wherever a position lies outside an axis of `size`."""
        is_inside = (positions >= 0) & (positions < self.number(size))
        is_inside = is_inside.with_dims(
            (*positions.dims, *[1] * (len(x.dims) - len(positions.dims)))
        )
        return selected(is_inside, x, constant(fill, (), x.dtype))

    def _from(self, source: Tensor, positions: Tensor) -> Tensor:
        if is_named(source.dims) or self._starts.lead != "rows":
            return self.read(source, positions)
        return apply("take", self._padded[source], positions)

    def _token_at(self, positions: Tensor) -> Tensor:
        return self._starts + _clipped(positions, self._lengths)

    def _overlaps(self, image: Tensor, positions: Tensor) -> Tensor:
        """Computes a `col2im` at `positions`, by adding up the windows that cover each."""
        [windows], [size], [gap] = image.operands, image.attrs["size"], image.attrs["dilation"]
        taps = arange(size, "int32")
        covering = positions.with_dims((*positions.dims, 1)) - taps * gap
        places = self._token_at(covering) * size + taps
        terms = apply("take_rows", self._tokens(windows), places, merged=1)
        terms = self.masked(terms, covering, windows.dims[0])
        return apply("sum", terms, axes=(len(positions.dims),), over_rows=False)


def _clipped(positions: Tensor, size: Tensor | int) -> Tensor:
    return maximum(minimum(positions, size - 1), 0)
