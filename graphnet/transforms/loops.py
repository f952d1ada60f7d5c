"""The gradient of a `scan`, and the rules that move work out of its body."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, reduce
from operator import add
from string import ascii_lowercase

from graphnet.ir import Kind, Loop, Tensor, ancestors, apply, attributed_to, constant
from graphnet.ir.dtypes import FLOATS
from graphnet.ir.primitives.products import term_count
from graphnet.ir.sizes import typical

# Differentiates one iteration. It takes some tensors of the body with their cotangents, and gives
# the contributions to the cotangents of the carries and of the tensors that the body reads.
BodyPullback = Callable[[list[tuple[Tensor, Tensor]]], Mapping[Tensor, list[Tensor]]]

_FEW_TERMS = 32  # A shorter sum is cheaper to compute in the loop than to store and load.

# The reverse loop recomputes these ops. It reads other values from the forward loop's stacks.
_RECOMPUTED = {"add", "subtract", "negate", "multiply", "maximum", "abs", "where", "cast", "copy"}
_RECOMPUTED |= {"less", "less_equal", "equal", "logical_and", "logical_or"}


def carries_and_nexts(node: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Splits the operands of a `loop` into its carries and their next values."""
    half = len(node.operands) // 2
    return node.operands[:half], node.operands[half:]


def reverse_scan(
    node: Tensor, cotangents: Mapping[Tensor, Tensor], pull_back: BodyPullback
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields each tensor that a loop reads, with a contribution to its cotangent for each row.

    `node` is the `loop`, and `cotangents` has those of its stacks and finals. The contributions
    come from a second loop in the other direction, which carries the cotangents of the carries.
    """
    loop = replace(node.attrs["of"], reverse=not node.attrs["of"].reverse)
    last = {x.operands[0]: g for x, g in cotangents.items() if x.op == "final"}
    seeds = [
        (x.operands[0], apply("element", g, loop=loop))
        for x, g in cotangents.items()
        if x.op == "stack"
    ]
    carried: dict[Tensor, Tensor] = {}
    for carry, following in zip(*carries_and_nexts(node), strict=True):
        if carry.dtype in FLOATS:
            start = last[carry] if carry in last else _zeros_like(carry)
            carried[carry] = apply("carry", start, loop=loop, index=len(carried))
            seeds.append((following, carried[carry]))

    contributions = pull_back(seeds)
    moved = _ReverseBody(node, loop)
    nexts = [
        moved(reduce(add, contributions.get(carry) or [_zeros_like(carry)])) for carry in carried
    ]
    reverse_node = apply("loop", *carried.values(), *nexts, of=loop)

    def stacked(value: Tensor) -> Tensor:
        restated = moved(value)
        if value.loop and not moved.needs_reverse(value):
            return apply("stack", value, node, of=value.loop)
        return apply("stack", restated, reverse_node, of=loop)

    for tensor, parts in contributions.items():
        if tensor.op == "carry":
            yield tensor.operands[0], apply("final", carried[tensor], reverse_node, of=loop)
        elif tensor.op == "element":
            yield tensor.operands[0], stacked(reduce(add, parts))
        else:
            yield from ((tensor, _summed_over_time(part, stacked)) for part in parts)


def _zeros_like(carry: Tensor) -> Tensor:
    return constant(0, carry.dims, carry.dtype).with_rows()


def _summed_over_time(contribution: Tensor, stacked: Callable[[Tensor], Tensor]) -> Tensor:
    """Sums over iterations. For a weight's gradient, that is one large product after the loop."""
    if contribution.kind is Kind.PRODUCT:
        left, right, result = contribution.attrs["axes"]
        time = _free_letter(contribution)
        axes = (time + left, time + right, result)
        return apply("contract", *map(stacked, contribution.operands), axes=axes, over_rows=False)
    if contribution.kind is Kind.SCATTER:
        return apply(contribution.op, *map(stacked, contribution.operands), **contribution.attrs)
    return stacked(contribution).sum(1)


class _ReverseBody:
    """Rewrites tensors that read the forward loop's body, so that the reverse loop can run them."""

    def __init__(self, node: Tensor, loop: Loop):
        self._node, self._loop = node, loop
        self._moved: dict[Tensor, Tensor] = {}
        self._in_reverse: set[Tensor] = set()

    def __call__(self, root: Tensor) -> Tensor:
        # This also rewrites tensors that turn out not to be needed. Those are never scheduled.
        for tensor in body_of(root, self._moved):
            with attributed_to(tensor.origin):
                self._moved[tensor] = self._move(tensor)
        return self._moved.get(root, root)

    def needs_reverse(self, tensor: Tensor) -> bool:
        """Whether a tensor that has been rewritten depends on a cotangent."""
        return tensor in self._in_reverse

    def _move(self, tensor: Tensor) -> Tensor:
        is_leaf = tensor.op in ("carry", "element")
        if tensor.loop is self._loop if is_leaf else self._in_reverse & set(tensor.operands):
            self._in_reverse.add(tensor)
            if is_leaf:
                return tensor
        elif tensor.op == "element":
            return apply("element", *tensor.operands, loop=self._loop)
        elif tensor.op == "with_derivative":
            return self._moved.get(tensor.operands[0], tensor.operands[0])
        elif not _is_recomputed(tensor):
            history = apply("stack", tensor, self._node, of=tensor.loop)
            return apply("element", history, loop=self._loop)
        return apply(tensor.op, *(self._moved.get(x, x) for x in tensor.operands), **tensor.attrs)


def _is_recomputed(tensor: Tensor) -> bool:
    """A slice is stacked, since recomputing it would need all that it was cut from."""
    if tensor.op == "slice":
        return tensor.operands[0].op == "element"
    return tensor.op in _RECOMPUTED or tensor.kind is Kind.VIEW


def body_of(root: Tensor, known: Mapping[Tensor, object]) -> list[Tensor]:
    """The ancestors of `root` within a loop's body that are not yet `known`, operands first."""
    return ancestors([root], lambda tensor: tensor.loop is not None and tensor not in known)


def hoist_product(tensor: Tensor) -> Tensor | None:
    """Moves a product that depends on no carry before the loop, for all iterations at once."""
    if not (tensor.loop and _is_worth_hoisting(tensor)):
        return None
    lifted: dict[Tensor, Tensor] = {}
    for part in body_of(tensor, {}):
        if (whole := _for_all_iterations(part, lifted)) is None:
            return None
        lifted[part] = whole
    return apply("element", lifted[tensor], loop=tensor.loop)


def _is_worth_hoisting(tensor: Tensor) -> bool:
    if tensor.op == "add":  # A bias costs nothing in the kernel of a hoisted product.
        inner = [x for x in tensor.operands if x.loop]
        return [(x.op, x.operands[0].op) for x in inner] == [("element", "contract")]
    if tensor.kind is Kind.PRODUCT:
        return typical(term_count(tensor)) >= _FEW_TERMS * typical(tensor.row_size)
    return tensor.kind is Kind.GATHER


def narrow_product(tensor: Tensor) -> Tensor | None:
    """In a loop, replaces a slice of a product by the product of sliced operands.

    That splits the gradient of `concat([x, h]) @ weight`, so that `sink_product` can move the part
    for `x` out of the loop.
    """
    if not (tensor.loop and tensor.op == "slice" and tensor.operands[0].op == "contract"):
        return None
    [product] = tensor.operands
    *sides, result = product.attrs["axes"]
    by_axis = zip(tensor.attrs["starts"], tensor.attrs["steps"], tensor.dims, strict=True)
    picks = dict(zip(result, by_axis, strict=True))

    def part(x: Tensor, letters: str) -> Tensor:
        each = [
            picks.get(letter, (0, 1, size)) for letter, size in zip(letters, x.dims, strict=True)
        ]
        starts, steps, dims = (tuple(pick[field] for pick in each) for field in range(3))
        return apply("slice", x, starts=starts, steps=steps, dims=dims)

    return apply("contract", *map(part, product.operands, sides), **product.attrs)


def sink_product(tensor: Tensor) -> Tensor | None:
    """Moves a stacked product on which no carry depends after the loop, as one large product."""
    if tensor.op != "stack":
        return None
    (value, node), loop = tensor.operands, tensor.attrs["of"]
    if value.op == "element":
        return value.operands[0]
    recurrence = _recurrence(node)
    rest = ancestors([value], lambda x: x.loop is not None and x not in recurrence)
    if all(part.kind is not Kind.PRODUCT for part in rest):
        return None
    lifted = {x: apply("stack", x, node, of=loop) for part in rest for x in part.operands if x.loop}
    for part in rest:
        if (whole := _for_all_iterations(part, lifted)) is None:
            return None
        lifted[part] = whole
    return lifted[value]


@lru_cache(maxsize=1)
def _recurrence(node: Tensor) -> frozenset[Tensor]:
    """The tensors of a loop's body on which a carry depends."""
    return frozenset(ancestors(node.operands, lambda tensor: tensor.loop is not None))


def _for_all_iterations(tensor: Tensor, lifted: Mapping[Tensor, Tensor]) -> Tensor | None:
    """Computes `tensor` for all iterations at once, along a new first axis.

    `lifted` has its operands in that form. Returns None if there is no rule for its primitive.
    """
    assert tensor.loop is not None
    operands = [lifted.get(x, x) for x in tensor.operands]
    first, attrs, dims = operands[0], tensor.attrs, (tensor.loop.length, *tensor.dims)
    moves = [x.loop is not None for x in tensor.operands]
    match tensor.op:
        case "element":
            return first
        case "reshape":
            return first.with_dims(dims)
        case "broadcast":
            ones = (1,) * (len(dims) - len(first.dims))
            return first.with_dims((dims[0], *ones, *first.dims[1:])).expanded(dims)
        case "transpose":
            return apply("transpose", first, axes=(0, *(axis + 1 for axis in attrs["axes"])))
        case "slice" | "pad":
            starts, steps = (0, *attrs["starts"]), (1, *attrs["steps"])
            return apply(tensor.op, first, starts=starts, steps=steps, dims=dims)
        case "sum" | "max":
            axes = tuple(axis + 1 for axis in attrs["axes"])
            return apply(tensor.op, first, **{**attrs, "axes": axes})
        case "contract":
            time = _free_letter(tensor)
            sides = zip(attrs["axes"], [*moves, True], strict=True)
            letters = tuple(time * has_time + side for side, has_time in sides)
            return apply("contract", *operands, **{**attrs, "axes": letters})
        case "take" if not moves[0]:
            return apply("take", *operands)
        case _ if tensor.kind is Kind.ELEMENTWISE:
            return apply(tensor.op, *(x.expanded(dims) for x in operands), **attrs)
    return None


def _free_letter(product: Tensor) -> str:
    return max(set(ascii_lowercase) - set("".join(product.attrs["axes"])))
