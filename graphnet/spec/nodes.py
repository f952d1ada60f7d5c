"""What a network is made of: inputs, nodes, and blocks of nodes."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from graphnet.errors import suggest
from graphnet.ir import Dims, DType, Size
from graphnet.plugin import Count, Op
from graphnet.spec.arrays import check_each, check_share, read_init, read_mask
from graphnet.spec.base import Entry, Name, Section, configure, keys_of, plain
from graphnet.spec.placeholders import PLACEHOLDER, has_placeholder
from graphnet.spec.problems import Problem

AUTO_OPTIONS = ("units", "vocabulary", "horizon")  # which a node may leave to the data
# Keys of a layer that a block may also have as parameters.
_LAYER_KEYS = ("activation", "init", "mask", "lr_scale")


def _unless_placeholder(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    return plain(value) if has_placeholder(value) else validate(value)


def _check_activation(activation: str | dict[str, Any] | None) -> Any:
    if activation is not None:
        configure(Op, "op", activation)
    return plain(activation)


def _check_defaults(defaults: dict[str, Any]) -> Any:
    try:
        return json.loads(json.dumps(plain(defaults), allow_nan=False))
    except ValueError:
        raise ValueError("must hold only JSON values, with finite numbers") from None


def _check_size(name: str) -> str:
    if name in ("rows", "auto"):
        raise ValueError(f"{name!r} cannot name a size. A shape leaves out the rows")
    return name


T = TypeVar("T")

# Within a block such a key may be a placeholder. It is checked once that is filled in.
_Deferred = Annotated[T, WrapValidator(_unless_placeholder), PlainSerializer(plain)]
_Activation = Annotated[str | dict[str, Any] | None, AfterValidator(_check_activation)]
_PerChannel = float | tuple[float, ...]
_SizeName = Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_check_size)]
_Size = Annotated[
    Annotated[Count, Tag("number")] | Annotated[_SizeName, Tag("name")],
    Discriminator(
        lambda size: "name" if str(size).isidentifier() and isinstance(size, str) else "number"
    ),
]
# With a mean of more than so many deviations, rounding to float32 would cost several digits.
_LARGE_MEAN = 256


class Input(Section):
    """What one row of data looks like. The network sees (x / divide − mean) / std."""

    shape: tuple[_Size, ...] | Literal["auto"] = Field(
        description="The shape of a row, with channels last. A name is a size that the data gives "
        'at each call. "auto" takes the shape from the training data.'
    )
    dtype: Literal["float", "int32", "int64", "bool"] = Field(
        default="float", description="The type of the values. Integers hold ids exactly."
    )
    divide: _PerChannel | None = Field(
        default=None, description="The input is first divided by this."
    )
    mean: _PerChannel | None = Field(default=None, description="This is subtracted next.")
    std: _PerChannel | None = Field(default=None, description="The result is divided by this.")

    @property
    def dims(self) -> Dims:
        """The shape of one row, with each name as a named size."""
        assert self.shape != "auto"
        return tuple(Size.named(size) if isinstance(size, str) else size for size in self.shape)

    @property
    def storage(self) -> DType:
        """The type in which the data reaches the network: float64 if the mean is very large."""
        means, stds = (x if isinstance(x, tuple) else [x] for x in (self.mean or 0, self.std or 1))
        is_large = max(map(abs, means)) > _LARGE_MEAN * min(map(abs, stds))
        return "float64" if is_large and self.dtype == "float" else self.dtype

    def _conflicts(self) -> Iterator[Problem]:
        channels = self.shape[-1] if self.shape else 0
        for key, value in (("divide", self.divide), ("mean", self.mean), ("std", self.std)):
            if isinstance(value, tuple) and self.shape != "auto" and not 0 < len(value) == channels:
                yield Problem(
                    (key,),
                    f"has {len(value)} numbers, but the last axis of {list(self.shape)} has "
                    f"{channels}. Give one number, or one for each channel.",
                )
            elif key != "mean" and 0 in (value if isinstance(value, tuple) else [value]):
                yield Problem((key,), "cannot divide by 0. Use 1 to leave values as they are.")


class Int8(Section):
    """An array that is stored in int8. Its value is `levels * scale / input_range`."""

    scale_axes: tuple[Annotated[int, Field(ge=0)], ...] = Field(
        default=(), description="The axes along which the scale varies: those of the outputs."
    )
    input: Literal["dynamic", "static"] | None = Field(
        default=None,
        description="How a product finds the range of its other factor, to round that too. Left "
        "out, products stay in floats.",
    )
    input_axis: Annotated[int, Field(ge=0)] | None = Field(
        default=None, description="The axis along which the input's range varies."
    )
    range_of: str | None = Field(
        default=None, description="Another int8 array, whose input's range this one shares."
    )
    signed_input: bool = Field(
        default=True, description="Whether calibration saw negative inputs. Only exports use it."
    )
    output_range: tuple[float, float] | None = Field(
        default=None, description="Of a convolution's result, for runtimes that round that too."
    )


class Node(Entry[Op]):
    """One use of an op or of a block. Its other keys are that op's or block's options."""

    plugin_kind = Op
    plugin_key = "op"

    name: Name = Field(description="A name that no other node or input has.")
    op: str = Field(default="", description="The op that the node computes.")
    block: str = Field(default="", description="The block to use, in place of an op.")
    repeat: _Deferred[Count] = Field(default=1, description="How many times the block is repeated.")
    inputs: tuple[Name, ...] = Field(
        default=(), description="The nodes that it reads. By default, the one before it."
    )
    activation: _Deferred[_Activation] = Field(
        default=None, description="An op to apply to the result."
    )
    init: Annotated[Any, AfterValidator(partial(check_each, read_init))] = Field(
        default=None, description="Starting values for the first trainable array, or by array name."
    )
    frozen: _Deferred[bool] = Field(
        default=False, description="Whether its arrays are never trained."
    )
    lr_scale: _Deferred[Annotated[float, Field(ge=0)]] = Field(
        default=1.0, description="Multiplies the learning rate of its arrays."
    )
    mask: Annotated[Any, AfterValidator(partial(check_each, read_mask))] = Field(
        default=None, description="0 for each connection that is absent, 1 for the others."
    )
    share: Annotated[bool | str | dict[str, Any] | None, AfterValidator(check_share)] = Field(
        default=None,
        description="The node whose arrays it uses. With true, a block's repeats share theirs.",
    )
    int8: dict[str, Int8] | None = Field(
        default=None, description="By name, the arrays that `quantize` has stored in int8."
    )
    inserted_by: str | None = Field(default=None, description="The pass that added this node.")

    if TYPE_CHECKING:

        def __init__(self, /, **keys: Any): ...

    @property
    def activation_plugin(self) -> Op | None:
        """The op that the `activation` key names, with its options, or None."""
        return None if self.activation is None else configure(Op, "op", self.activation)

    @property
    def has_auto_units(self) -> bool:
        """Whether the node leaves its number of units to the data."""
        return self.options.get("units") == "auto"

    @property
    def arguments(self) -> dict[str, Any]:
        """The keys that a block node passes to its block as parameters."""
        return {key: value for key, value in self.given().items() if key not in _OWN_KEYS}

    def _conflicts(self) -> Iterator[Problem]:
        if bool(self.op) == bool(self.block):
            yield Problem((), "needs either an 'op' or a 'block'.")
        elif self.op and self.repeat != 1:
            yield Problem(("repeat",), "only blocks repeat. Put this node in one.")
        elif self.op and isinstance(self.share, bool):
            yield Problem(("share",), "must name the node whose arrays this one uses.")
        elif self.block and isinstance(self.share, dict):
            yield Problem(("share",), "must be true, or name another use of this block.")

    @classmethod
    def _problems(cls, keys: Mapping[str, Any], of_fields: list[Problem]) -> list[Problem]:
        for key in AUTO_OPTIONS:
            if isinstance(keys.get(key), str) and keys[key] == "auto":
                keys = {**keys, key: 1}  # Any number will do to check the other options.
        problems = super()._problems(keys, of_fields) if keys.get("op") else of_fields
        if keys.get("op") == "linear" and "units" in keys:
            problems = [Problem(("op",), "'linear' changes nothing. The layer is called 'dense'.")]
        deferred = {key for key, value in keys.items() if has_placeholder(value)}
        name = keys["name"] if isinstance(keys.get("name"), str) else None
        return [
            problem._replace(node=name)
            for problem in problems
            if problem in of_fields or not _may_be_resolved(problem, deferred)
        ]


_OWN_KEYS = keys_of(Node).keys() - _LAYER_KEYS


def _may_be_resolved(problem: Problem, deferred: set[str]) -> bool:
    """Whether filling in the placeholders of the `deferred` keys may end the problem."""
    if problem.kind == "key":
        return False
    return problem.path[0] in deferred if problem.path else bool(deferred)


class Block(Section):
    """A named sub-graph. In its nodes' options, "$units" stands for the parameter `units`."""

    inputs: tuple[Name, ...] = Field(
        default=("x",), description="The names under which its nodes read the block's inputs."
    )
    params: tuple[Name, ...] = Field(
        default=(), description="The parameters that each use must give."
    )
    defaults: Annotated[dict[str, Any], AfterValidator(_check_defaults)] = Field(
        default={}, description="The optional parameters, with their default values."
    )
    nodes: tuple[Node, ...] = Field(
        min_length=1, description="The block's nodes, which may use other blocks."
    )
    output: Name | None = Field(
        default=None, description="The node that gives the result. By default, the last."
    )

    @property
    def result(self) -> str:
        """The name of the node that gives the block's value."""
        return self.output or self.nodes[-1].name

    def _conflicts(self) -> Iterator[Problem]:
        for key, names in (("params", self.params), ("defaults", self.defaults)):
            for name in names:
                if name in _OWN_KEYS or name == "index":
                    yield Problem((key,), f"{name!r} has its own meaning. Choose another name.")
                elif not PLACEHOLDER.fullmatch(f"${name}"):
                    yield Problem((key,), f"{name!r} must be a word of letters, digits and _.")
        if len(set(self.inputs)) < len(self.inputs):
            yield Problem(("inputs",), "each input needs a name of its own.")
        if self.result not in (names := tuple(node.name for node in self.nodes)):
            advice = suggest(self.result, names)
            yield Problem(("output",), f"the block has no node {self.result!r}. {advice}")
