"""Binds the sizes in which rows differ, and lays such rows end to end where that saves work.

A tensor of shape [rows, time, ...] has a padded form, and may have a packed one: [tokens, ...],
with a lead of its own. Whatever treats each position alone, such as a dense layer, is computed on
the packed form, so it sees only real tokens. All else is computed on the padded form. Both forms
of each tensor are written down, and only those that a result needs are ever scheduled.
"""

from dataclasses import replace

from graphnet.ir import Kind, Size, Tensor, apply, attributed_to, constant, is_named
from graphnet.ir.primitives.attention import attend, operands_of
from graphnet.ir.ragged import POSITIONS, ROW_NUMBERS, STARTS
from graphnet.math import arange, minimum
from graphnet.transforms.binding import Binding
from graphnet.transforms.padding import Padder
from graphnet.transforms.program import Program


def with_capacities(program: Program, binding: Binding) -> Program:
    forms = _Forms(binding)
    for tensor in program.tensors:
        with attributed_to(tensor.origin):
            forms.add(tensor)
    named = {name: x.dims for name, x in program.results.items() if is_named(x.dims)}
    bound = program.mapped(forms.result, forms.padded.__getitem__)
    return replace(bound, counts=forms.padder.counts, named_results=named)


class _Forms:
    def __init__(self, binding: Binding):
        self.padder = Padder(dict(binding.capacities), binding.packs)
        self.padded: dict[Tensor, Tensor] = {}
        # Without the named axis. One that is the same for every token has no lead.
        self._packed: dict[Tensor, Tensor] = {}
        self._names = {Size.named(name): name for name, _ in binding.capacities if binding.packs}

    def add(self, y: Tensor) -> None:
        name = self._packed_axis(y)
        if y.kind is Kind.ATTENTION and not name:
            self.padded[y] = self._attention(y)
            return
        packed = self._computed_packed(y, name) if name else None
        if packed is not None and name and y.batched and y.kind is not Kind.VIEW:
            self.padded[y] = self._unpacked(packed, name)
        elif (total := self._summed_packed(y)) is not None:
            self.padded[y] = total
        else:
            self.padded[y] = self.padder.padded(y, [self.padded[x] for x in y.operands])
        if name:
            self._packed[y] = self._gathered(self.padded[y], name) if packed is None else packed

    def result(self, y: Tensor) -> Tensor:
        return self._tokens(y) if y.batched and y in self._packed else self.padded[y]

    def _packed_axis(self, y: Tensor) -> str | None:
        is_packable = y.dims and not y.loop and not is_named(y.dims[1:])
        return self._names.get(y.dims[0]) if is_packable else None  # type: ignore[call-overload]

    def _tokens(self, x: Tensor) -> Tensor:
        packed = self._packed[x]
        return packed if packed.batched else apply("repeat", packed, lead=self._packed_axis(x))

    def _computed_packed(self, y: Tensor, name: str) -> Tensor | None:
        """The packed form, if it follows from those of the operands."""
        dims, attrs = y.dims[1:], y.attrs
        match y.op:
            case "input":
                return apply("input", **{**attrs, "dims": dims, "lead": name})
            case "constant":
                return constant(attrs["value"], dims, y.dtype)
            case "uniform" if y.batched:
                count = constant(0, dims).row_size
                position = _index(POSITIONS, name) * count + apply("iota", dims=dims, dtype="int32")
                row = _index(ROW_NUMBERS, name).expanded(dims)
                return apply("uniform_at", row, position, stream=attrs["stream"])
            case "broadcast" if not is_named(y.operands[0].dims):
                source = self.padded[y.operands[0]]
                source = source.with_dims(source.dims[len(source.dims) == len(y.dims) :])
                if source.batched:
                    source = apply("take_rows", source, _index(ROW_NUMBERS, name), merged=0)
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
        sources = [x for x in y.operands if self._packed_axis(x) == name]
        if not sources or len(sources) < len(y.operands):
            return None
        return self._same_for_each_token(y, [self._packed[x] for x in sources])

    def _attention(self, y: Tensor) -> Tensor:
        """Its kernel reads either form, given the rows' lengths and where packed rows start."""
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
                operands[f"{side}_starts"] = _starts(name)
        capacities = tuple(map(self.padder.capacity, sides.values()))
        return attend(
            operands, **y.attrs, capacities=capacities, lead=self._packed_axis(y) or "rows"
        )

    def _same_for_each_token(self, y: Tensor, operands: list[Tensor]) -> Tensor | None:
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
                operands.append(self._tokens(x))
            elif x.batched or is_named(x.dims):
                return None
            else:
                operands.append(self.padded[x])
        axes = tuple(letters.replace(time, "") for letters in y.attrs["axes"])
        return apply("contract", *operands, axes=axes, over_rows=y.attrs["over_rows"])

    def _summed_packed(self, y: Tensor) -> Tensor | None:
        """What combines all positions of all rows, as a weight's gradient does, combines tokens."""
        attrs = y.attrs
        if not attrs.get("over_rows") or is_named(y.dims):
            return None
        if not all(x in self._packed for x in y.operands):
            return None
        if y.op == "contract":
            return self._packed_product(y, attrs["axes"][0][0])
        if y.op != "scatter_add":
            attrs = {**attrs, "axes": _less_one(attrs["axes"][1:])}
        return apply(y.op, *map(self._tokens, y.operands), **attrs)

    def _gathered(self, padded: Tensor, name: str) -> Tensor:
        positions = _index(POSITIONS, name)
        if not padded.batched:
            return apply("take", padded, positions)
        places = _index(ROW_NUMBERS, name) * padded.dims[0] + positions
        return apply("take_rows", padded, places, merged=1)

    def _unpacked(self, packed: Tensor, name: str) -> Tensor:
        """The padding repeats a row's last token."""
        capacity = self.padder.capacity(Size.named(name))
        if not packed.batched:
            return packed.expanded((capacity, *packed.dims)).with_rows()
        positions = minimum(arange(capacity, "int32"), self.padder.lengths[name] - 1)
        return apply("take_rows", packed, _starts(name) + positions, merged=0)


def _starts(name: str) -> Tensor:
    return apply("input", name=STARTS + name, dims=(), batched=True, dtype="int32")


def _index(kind: str, name: str) -> Tensor:
    return apply("input", name=kind + name, dims=(), lead=name, dtype="int32")


def _less_one(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis - 1 for axis in axes)
