"""Finds the products that multiply a model's activations by one of its arrays, in any op."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import add

from graphnet.ir import Dims, Layout, Tensor, apply, is_named
from graphnet.transforms.program import Program
from graphnet.transforms.rewrite import rewrite

_WEIGHT_VIEWS = ("reshape", "transpose", "slice")


@dataclass(frozen=True)
class WeightProduct:
    """A product `x · weight`, in which `views` lead from the array `leaf` to `weight`.

    As in `einsum`, each axis has a letter.
    """

    x: Tensor
    weight: Tensor
    leaf: Tensor
    views: tuple[Tensor, ...]
    x_letters: str
    weight_letters: str
    result_letters: str

    @classmethod
    def of(cls, product: Tensor, leaf_op: str) -> "WeightProduct | None":
        """None unless one factor is a view of a `leaf_op` tensor, and the other has rows."""
        if product.op != "contract":
            return None
        *letters, result = product.attrs["axes"]
        for side in 0, 1:
            x, weight = product.operands[side], product.operands[1 - side]
            leaf, views = behind_views(weight)
            if x.batched and leaf.op == leaf_op and not is_named(weight.dims):
                found = cls(x, weight, leaf, views, letters[side], letters[1 - side], result)
                return found if found.strides_of(leaf.dims) is not None else None
        return None

    @property
    def groups(self) -> str:
        """The letters that both factors and the result have."""
        return "".join(
            c for c in self.x_letters if c in self.weight_letters and c not in self.terms
        )

    @property
    def terms(self) -> str:
        """The letters that are summed."""
        return "".join(c for c in self.x_letters if c not in self.result_letters)

    @property
    def outputs(self) -> str:
        """The letters that the weight has and `x` lacks."""
        return "".join(c for c in self.weight_letters if c not in self.x_letters)

    @property
    def positions(self) -> str:
        """The letters that `x` has and the weight lacks."""
        return "".join(c for c in self.x_letters if c not in self.weight_letters)

    def sizes(self, letters: str) -> Dims:
        known = self.x_letters + self.weight_letters, self.x.dims + self.weight.dims
        return tuple(map(dict(zip(*known, strict=True)).__getitem__, letters))

    @property
    def term_count(self) -> int:
        return prod(self.sizes(self.terms))

    @property
    def source(self) -> tuple[Tensor, tuple[Tensor, ...]]:
        """For a convolution, the image and the ops that lead from it to `x`.

        Else `x` and no ops.
        """
        windows, steps = behind_views(self.x, ["reshape"])
        if windows.op != "windows":
            return self.x, ()
        image, pads = behind_views(windows.operands[0], ["pad"])
        return image, (*pads, windows, *steps)

    @property
    def channel(self) -> str | None:
        """The weight's letter that runs along the last axis of the source, if there is one."""
        (source, steps), sizes = self.source, zip(self.x_letters, self.x.dims, strict=True)
        long = [(c, size) for c, size in sizes if size != 1]
        if not (long and source.dims) or is_named(source.dims[-1:]):
            return None
        (letter, size), channels = long[-1], source.dims[-1]
        is_kept = all(step.dims[-1] == channels for step in steps if step.op != "reshape")
        return letter if letter in self.weight_letters and is_kept and size == channels else None

    def without_lone_outputs(self) -> "WeightProduct":
        """Drops output axes of length 1, whose reshape would split a depthwise layer's kernel."""
        letters = "".join(
            c for c in self.weight_letters if c not in self.outputs or self.sizes(c) != (1,)
        )
        if letters == self.weight_letters:
            return self
        weight = self.weight.with_dims(self.sizes(letters))
        result = "".join(c for c in self.result_letters if c in self.x_letters + letters)
        views = (*self.views, weight)
        return replace(
            self, weight=weight, views=views, weight_letters=letters, result_letters=result
        )

    def layout_of(self, dims: Dims) -> Layout | None:
        """Where the weight's elements lie in an array of `dims` that is broadcast to the leaf."""
        strides = (s * (n > 1) for s, n in zip(Layout.dense(dims).strides, dims, strict=True))
        layout: Layout | None = Layout(self.leaf.dims, tuple(strides))
        for view in self.views:
            assert view.primitive.layout is not None
            layout = layout and view.primitive.layout(layout, **view.attrs)
        return layout

    def strides_of(self, dims: Dims) -> dict[str, int] | None:
        """The strides of `layout_of`, by letter.

        It leaves out axes that do not move in the array.
        """
        if (layout := self.layout_of(dims)) is None:
            return None
        axes = zip(self.weight_letters, layout.dims, layout.strides, strict=True)
        return {letter: stride for letter, size, stride in axes if size > 1 and stride}


def with_weights_apart(program: Program) -> Program:
    """Rewrites `concat(a, b) @ concat(v, w)` as `a @ v + b @ w`, so that each weight is found."""
    if all(_split_product(tensor) is None for tensor in program.tensors):
        return program
    return rewrite(program, [_split_product])


def _split_product(tensor: Tensor) -> Tensor | None:
    if tensor.op != "contract" or tensor.operands[1].batched:
        return None
    (x, weight), (left, right, result) = tensor.operands, tensor.attrs["axes"]
    parts = [_concatenated(x, len(left) - 1), _concatenated(weight, 0)]
    if left[-1:] != right[:1] or right[:1] in result or not parts[0] or not parts[1]:
        return None
    if [each.dims[-1] for each in parts[0]] != [each.dims[0] for each in parts[1]]:
        return None
    return reduce(
        add, (apply("contract", *pair, **tensor.attrs) for pair in zip(*parts, strict=True))
    )


def _concatenated(x: Tensor, axis: int) -> list[Tensor]:
    """The parts, if `x` is several that lie end to end along that axis. Otherwise none."""
    pads: list[Tensor] = []
    while x.op == "add":
        x, last = x.operands
        pads.insert(0, last)
    end, pads = 0, [x, *pads]
    for pad in pads:
        if pad.op != "pad" or is_named(pad.dims[axis : axis + 1]) or set(pad.attrs["steps"]) != {1}:
            return []
        size = pad.operands[0].dims[axis]
        is_whole_across = pad.operands[0].dims == (*pad.dims[:axis], size, *pad.dims[axis + 1 :])
        if not is_whole_across or pad.attrs["starts"][axis] != end:
            return []
        end += size
    return [pad.operands[0] for pad in pads] if pads[1:] else []


def behind_views(
    x: Tensor, ops: Sequence[str] = _WEIGHT_VIEWS
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Follows `x` back through `ops`. Returns the tensor before them, and the ops in order."""
    steps: list[Tensor] = []
    while x.op in ops:
        steps.insert(0, x)
        x = x.operands[0]
    return x, tuple(steps)


def replayed(x: Tensor, steps: Sequence[Tensor]) -> Tensor:
    """Applies the ops of `steps`, with their attributes, to another tensor."""
    for step in steps:
        x = apply(step.op, x, **step.attrs)
    return x


def rearranged(x: Tensor, letters: str, wanted: str) -> Tensor:
    """Reorders the axes from `letters` to `wanted`. Axes that are added or dropped have size 1."""
    sizes = dict(zip(letters, x.dims, strict=True))
    kept = "".join(c for c in letters if c in wanted)
    axes = tuple(kept.index(c) for c in wanted if c in kept)
    x = x.with_dims(tuple(map(sizes.__getitem__, kept)))
    x = x if list(axes) == sorted(axes) else apply("transpose", x, axes=axes)
    return x.with_dims(tuple(sizes.get(c, 1) for c in wanted))
