"""Removes work at positions that nothing reads, as in the last block of a text classifier.

A position is an index of a row's first axis. If a slice takes only one position, then the
position-wise ops before that slice need to be computed only at that position.
"""

from collections.abc import Collection

from graphnet.ir.primitive import Kind
from graphnet.ir.tensor import Tensor, ancestors, apply, attributed_to


def needed_positions(roots: Collection[Tensor]) -> dict[Tensor, int]:
    """Maps each tensor that is needed at only one position to that position."""
    wanted: dict[Tensor, set[int | None]] = {root: {None} for root in roots}  # None stands for all.
    found = {}
    for y in reversed(ancestors(roots)):
        position, *others = wanted.get(y, [None])
        aligned = None if position is None or others else _aligned_operands(y)
        if aligned is not None and position is not None:
            found[y] = position
        elif _takes_one_position(y):
            aligned, position = [True], y.attrs["starts"][0]
        for x, is_aligned in zip(y.operands, aligned or [False] * len(y.operands), strict=False):
            wanted.setdefault(x, set()).add(position if is_aligned else None)
    return found


def narrowed(roots: Collection[Tensor]) -> dict[Tensor, Tensor]:
    """Maps each root to an equal tensor that does no work at positions that nothing reads.

    The result has lost the rules of `with_derivative`, so differentiate before calling this.
    """
    positions = needed_positions(roots)
    # Unless a product shrinks, the rewrite would save too little to matter.
    if not any(x.kind is Kind.PRODUCT for x in positions):
        return {root: root for root in roots}
    new: dict[Tensor, Tensor] = {}

    def at(x: Tensor, position: int) -> Tensor:
        if x in positions:
            return new[x]
        rest = len(x.dims) - 1
        starts, steps = (position, *[0] * rest), (1,) * (rest + 1)
        return apply("slice", new[x], starts=starts, steps=steps, dims=(1, *x.dims[1:]))

    for y in ancestors(roots):
        operands, attrs = tuple(new[x] for x in y.operands), dict(y.attrs)
        with attributed_to(y.origin):
            if y.op == "with_derivative":
                new[y] = at(y.operands[0], positions[y]) if y in positions else new[y.operands[0]]
                continue
            if y in positions:
                pairs = zip(y.operands, _aligned_operands(y) or [], strict=True)
                operands = tuple(at(x, positions[y]) if along else new[x] for x, along in pairs)
                attrs |= {"dims": (1, *y.dims[1:])} if "dims" in attrs else {}
            elif y.op == "slice" and y.operands[0] in positions:
                attrs["starts"] = (0, *attrs["starts"][1:])
            is_same = y not in positions and operands == y.operands
            new[y] = y if is_same else apply(y.op, *operands, **attrs)
    return {root: new[root] for root in roots}


def _takes_one_position(y: Tensor) -> bool:
    return y.op == "slice" and not y.loop and y.dims[:1] == (1,) != y.operands[0].dims[:1]


def _aligned_operands(y: Tensor) -> list[bool] | None:
    """For each operand, whether its first axis is that of `y`. None if `y` mixes positions."""
    attrs = y.attrs
    if y.loop:
        return None
    match y.op:
        case "constant":
            return []
        case "broadcast":
            source = y.operands[0].dims
            return [len(source) == len(y.dims) and source[0] == y.dims[0]]
        case _ if not y.batched:
            return None
        case "reshape" if y.operands[0].dims[:1] == y.dims[:1]:
            return [True]
        case "repeat" | "with_derivative":  # Only the first operand gives the value.
            return [True]
        case "sum" | "max" if 0 not in attrs["axes"]:
            return [True]
        case "contract":
            *sides, result = attrs["axes"]
            is_first = all(result[0] not in letters[1:] for letters in sides)
            return [letters[:1] == result[0] for letters in sides] if is_first else None
        case "attention" if not attrs["causal"] and "capacities" not in attrs:
            given = dict(zip(attrs["roles"], y.operands, strict=True))
            is_alike = "noise" not in given and ("mask" not in given or given["mask"].dims[1] == 1)
            return [role == "query" for role in given] if is_alike else None
        case _ if y.kind is Kind.ELEMENTWISE:
            return [True] * len(y.operands)
    return None
