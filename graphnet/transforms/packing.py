"""Binds the sizes in which rows differ, and packs such rows end to end where that saves work.

A tensor of shape [rows, time, ...] has a padded form, and may have a packed form [tokens, ...],
whose lead is `time`. Position-wise ops, such as a dense layer, are computed on the packed form, so
they see only real tokens. So are pooling, slices and windows along time. Everything else is
computed on the padded form. Both forms of each tensor are built, but only those that a result needs
are ever scheduled.

A shorter axis, such as time - 2, uses the tokens of `time` and leaves each row's last ones unused.
"""

from dataclasses import replace
from math import inf

from graphnet.ir import Kind, Size, Tensor, apply, attributed_to, constant, is_named
from graphnet.ir.dtypes import FLOATS
from graphnet.ir.primitives.attention import attend, operands_of
from graphnet.math import arange, minimum
from graphnet.transforms.binding import Binding
from graphnet.transforms.padding import Padder
from graphnet.transforms.program import Program
from graphnet.transforms.tokens import (
    TokenReader,
    along_later_axes,
    reduced_by_row,
    row_starts,
    token_positions,
    token_rows,
)


def with_capacities(program: Program, binding: Binding) -> Program:
    """Replaces the sizes in which rows differ by the binding's capacities."""
    packer = _Packer(binding)
    for tensor in program.tensors:
        with attributed_to(tensor.origin):
            packer.add(tensor)
    named = {name: x.dims for name, x in program.results.items() if is_named(x.dims)}
    bound = program.mapped(packer.result, packer.padded.__getitem__)
    return replace(bound, counts=packer.padder.counts, named_results=named)


class _Packer:
    """Builds the padded and the packed form of each tensor, from those of its operands."""

    def __init__(self, binding: Binding):
        self.padder = Padder(dict(binding.capacities), binding.packs)
        self.padded: dict[Tensor, Tensor] = {}
        # A packed form lacks the named axis. If it is the same for every token, it has no lead.
        self._packed: dict[Tensor, Tensor] = {}
        self._copied_from_padded: set[Tensor] = set()
        self._names = [name for name, _ in binding.capacities if binding.packs]

    def add(self, y: Tensor) -> None:
        name = self._packed_axis(y)
        if y.kind is Kind.ATTENTION and not name:
            self.padded[y] = self._attention(y)
            return
        packed = self._computed_packed(y, name) if name else None
        if packed is not None and name and y.batched and y.kind is not Kind.VIEW:
            self.padded[y] = self._unpacked(packed, name, self.padder.capacity(y.dims[0]))
        elif (total := self._summed_packed(y)) is not None:
            self.padded[y] = total
        elif (part := self._without_time_axis(y)) is not None:
            self.padded[y] = part
        else:
            self.padded[y] = self.padder.padded(y, [self.padded[x] for x in y.operands])
        if name:
            self._packed[y] = self._gathered(self.padded[y], name) if packed is None else packed
            if packed is None or (
                y.kind is Kind.VIEW and y.operands[0] in self._copied_from_padded
            ):
                self._copied_from_padded.add(y)

    def result(self, y: Tensor) -> Tensor:
        """The form in which `y` is returned, which is packed unless that has unused tokens."""
        is_whole = y.batched and y in self._packed and not self._is_short(y)
        return self._tokens(y) if is_whole else self.padded[y]

    def _packed_axis(self, y: Tensor) -> str | None:
        """The name of the size whose tokens `y` can be packed along, if there is one."""
        if y.loop or not is_named(y.dims[:1]) or is_named(y.dims[1:]):
            return None
        unused = ((name, Size.named(name) - y.dims[0]) for name in self._names)
        return next((name for name, count in unused if not is_named([count]) and count >= 0), None)

    def _is_short(self, y: Tensor) -> bool:
        """Whether its first axis, such as time - 2, leaves some of a row's tokens unused."""
        return all(y.dims[0] != Size.named(name) for name in self._names)

    def _reader(self, name: str, per_token: bool) -> TokenReader:
        lengths = self.padder.lengths[name]
        return TokenReader(name, per_token, lengths, self._packed, self._tokens, self.padded)

    def _real_tokens(self, x: Tensor, fill: float = 0) -> Tensor:
        """The packed form of `x`, with `fill` in the tokens that a short axis leaves unused."""
        if not (self._is_short(x) and (name := self._packed_axis(x))):
            return self._tokens(x)
        reader = self._reader(name, per_token=True)
        return reader.masked(self._tokens(x), token_positions(name), x.dims[0], fill)

    def _tokens(self, x: Tensor) -> Tensor:
        """The packed form of `x`, with one entry for each token even if they are all the same."""
        packed = self._packed[x]
        return packed if packed.batched else apply("repeat", packed, lead=self._packed_axis(x))

    def _computed_packed(self, y: Tensor, name: str) -> Tensor | None:
        """Computes the packed form from the operands' forms. None if there is no rule for that."""
        dims, attrs = y.dims[1:], y.attrs
        match y.op:
            case "input" if not self._is_short(y):
                return apply("input", **{**attrs, "dims": dims, "lead": name})
            case "constant":
                return constant(attrs["value"], dims, y.dtype)
            case "uniform" if y.batched:
                count = constant(0, dims).row_size
                position = token_positions(name) * count + apply("iota", dims=dims, dtype="int32")
                row = token_rows(name).expanded(dims)
                return apply("uniform_at", row, position, stream=attrs["stream"])
            case "broadcast" if not is_named(y.operands[0].dims):
                source = self.padded[y.operands[0]]
                source = source.with_dims(source.dims[len(source.dims) == len(y.dims) :])
                if source.batched:
                    source = apply("take_rows", source, token_rows(name), merged=0)
                return source.expanded(dims)
            case "contract" if not attrs["over_rows"]:
                return self._packed_product(y, attrs["axes"][2][0])
            case "attention" | "attention_gradient":
                return self._attention(y)
            case "take":
                table, indices = y.operands
                is_shared = not table.batched and not is_named(table.dims)
                if is_shared and indices in self._packed:
                    return apply("take", self.padded[table], self._tokens(indices))
                return None
            case "slice" | "pad" | "windows" | "col2im" if y.batched and _moves_positions(y):
                return self._moved(y, self._reader(name, per_token=True), token_positions(name))
        sources = [x for x in y.operands if x in self._packed and x.dims[0] == y.dims[0]]
        if not sources or len(sources) < len(y.operands):
            return None
        return self._position_wise(y, [self._packed[x] for x in sources])

    def _moved(self, y: Tensor, reader: TokenReader, positions: Tensor) -> Tensor | None:
        """The entries of `y` at `positions`, for an op that moves values along the time axis."""
        [x], attrs = y.operands, y.attrs
        if y.op in ("pad", "col2im"):
            return reader.read(y, positions) if reader.can_read(y) else None
        if not reader.can_read(x):
            return None
        if y.op == "windows":
            if attrs["stride"] != (1,):
                return None
            taps = arange(attrs["size"][0], "int32") * attrs["dilation"][0]
            return reader.read(x, positions.with_dims((1,)) + taps)
        start, step = attrs["starts"][0], attrs["steps"][0]
        if not reader.knows(start):
            return None
        return along_later_axes(y, reader.read(x, reader.number(start) + step * positions))

    def _without_time_axis(self, y: Tensor) -> Tensor | None:
        """Computes a pooling, a slice or a loop's entry from packed rows. None for other ops."""
        x = y.operands[0] if len(y.operands) == 1 else None
        if x is None or not (x.batched and y.batched and (name := self._packed_axis(x))):
            return None
        reader = self._reader(name, per_token=False)
        match y.op:
            case "sum" | "max" if 0 in y.attrs["axes"] and y.dtype in FLOATS:
                tokens = self._real_tokens(x, 0 if y.op == "sum" else -inf)
                if others := tuple(axis - 1 for axis in y.attrs["axes"] if axis):
                    tokens = apply(y.op, tokens, axes=others, over_rows=False)
                return reduced_by_row(y.op, tokens, name)
            case "slice" if not is_named(y.dims):
                return self._moved(y, reader, arange(y.dims[0], "int32"))
            case "element" if x not in self._copied_from_padded:
                return reader.read(x, self.padder.position_in(y.attrs["loop"]))
        return None

    def _attention(self, y: Tensor) -> Tensor:
        """Attention's kernel reads either form, given the rows' lengths and their first tokens."""
        given = operands_of(y)
        operands = {
            role: self._tokens(x) if x in self._packed and role != "mask" else self.padded[x]
            for role, x in given.items()
        }
        sides = {side: given[side].dims[0] for side in ("query", "key")}
        for side, size in sides.items():
            if isinstance(size, Size):
                operands[f"{side}_lengths"] = size.evaluate(self.padder.lengths)
            if name := self._packed_axis(given[side]):
                operands[f"{side}_starts"] = row_starts(name)
        capacities = tuple(map(self.padder.capacity, sides.values()))
        return attend(
            operands, **y.attrs, capacities=capacities, lead=self._packed_axis(y) or "rows"
        )

    def _position_wise(self, y: Tensor, operands: list[Tensor]) -> Tensor | None:
        """Applies `y`'s op to packed operands. None unless it treats each position alone."""
        first, attrs, dims = operands[0], y.attrs, y.dims[1:]
        match y.op:
            case "repeat":
                return first
            case "reshape":
                return first.with_dims(dims)
            case "broadcast" if len(y.operands[0].dims) == len(y.dims):
                return first.expanded(dims)
            case "transpose" if attrs["axes"][0] == 0:
                return apply(y.op, first, axes=tuple(axis - 1 for axis in attrs["axes"][1:]))
            case "slice" | "pad" if (attrs["starts"][0], attrs["steps"][0]) == (0, 1):
                return apply(y.op, first, **{key: value[1:] for key, value in attrs.items()})
            case "sum" | "max" if 0 not in attrs["axes"] and not attrs["over_rows"]:
                return apply(y.op, first, axes=_less_one(attrs["axes"]), over_rows=False)
            case _ if y.kind is Kind.ELEMENTWISE:
                return apply(y.op, *operands, **attrs)
        return None

    def _packed_product(self, y: Tensor, time: str) -> Tensor | None:
        operands = []
        for x, letters in zip(y.operands, y.attrs["axes"], strict=False):
            if letters[:1] == time and x in self._packed:
                operands.append(self._real_tokens(x) if y.attrs["over_rows"] else self._tokens(x))
            elif x.batched or is_named(x.dims):
                return None
            else:
                operands.append(self.padded[x])
        axes = tuple(letters.replace(time, "") for letters in y.attrs["axes"])
        return apply("contract", *operands, axes=axes, over_rows=y.attrs["over_rows"])

    def _summed_packed(self, y: Tensor) -> Tensor | None:
        """Reduces tokens in place of rows and positions, as for a weight's gradient."""
        attrs = y.attrs
        if not (attrs.get("over_rows") and all(x in self._packed for x in y.operands)):
            return None
        if is_named(y.dims):
            return self._summed_by_position(y)
        if y.op == "contract":
            return self._packed_product(y, attrs["axes"][0][0])
        if y.op != "scatter_add":
            attrs = {**attrs, "axes": _less_one(attrs["axes"][1:])}
        if y.dtype not in FLOATS and y.op == "max" and self._is_short(y.operands[0]):
            return None
        first, *others = y.operands
        values = self._real_tokens(first, -inf if y.op == "max" else 0)
        return apply(y.op, values, *map(self._tokens, others), **attrs)

    def _summed_by_position(self, y: Tensor) -> Tensor | None:
        """Sums over the rows but not the positions, as a position embedding's gradient does."""
        if y.op != "sum" or y.attrs["axes"] or not (name := self._packed_axis(y)):
            return None
        tokens, size = self._real_tokens(y.operands[0]), self.padder.capacity(y.dims[0])
        return apply("scatter_add", tokens, token_positions(name), size=size, over_rows=True)

    def _gathered(self, padded: Tensor, name: str) -> Tensor:
        """The packed form, copied from the padded one."""
        positions = token_positions(name)
        if not padded.batched:
            return apply("take", padded, positions)
        places = token_rows(name) * padded.dims[0] + minimum(positions, padded.dims[0] - 1)
        return apply("take_rows", padded, places, merged=1)

    def _unpacked(self, packed: Tensor, name: str, capacity: int) -> Tensor:
        """The padded form, copied from the packed one. Its padding repeats a row's last token."""
        if not packed.batched:
            return packed.expanded((capacity, *packed.dims)).with_rows()
        positions = minimum(arange(capacity, "int32"), self.padder.lengths[name] - 1)
        return apply("take_rows", packed, row_starts(name) + positions, merged=0)


def _moves_positions(y: Tensor) -> bool:
    if y.op in ("windows", "col2im"):
        return True
    return (y.attrs["starts"][0], y.attrs["steps"][0], y.dims[0]) != (0, 1, y.operands[0].dims[0])


def _less_one(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis - 1 for axis in axes)
