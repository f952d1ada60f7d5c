"""Writes a spec from Python, one call for each node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from numbers import Real
from typing import Any, Literal

from graphnet.errors import SpecError
from graphnet.plugin import Op, lookup, registered
from graphnet.spec.nodes import Input, Node
from graphnet.spec.spec import Spec


class UnknownOp(SpecError, AttributeError):
    """Also an AttributeError, so that `hasattr`, `copy` and `pickle` work on a builder."""


@dataclass(frozen=True)
class Value:
    """An input or a node of a `Builder`. Arithmetic on it adds a node."""

    name: str
    builder: Builder = field(repr=False)

    __array_ufunc__ = None  # NumPy's numbers then leave `number * value` to `__rmul__`.

    def __add__(self, other: Value | float) -> Value:
        if isinstance(other, Real):
            return self._scaled(1, other)
        return self.builder.node("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        if isinstance(other, Real):
            return self._scaled(1, -other)
        return self.builder.node("sub", self, other)

    def __mul__(self, other: Value | float) -> Value:
        if isinstance(other, Real):
            return self._scaled(other, 0)
        return self.builder.node("mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        if isinstance(other, Real):
            return self._scaled(1 / float(other), 0)
        return self.builder.node("div", self, other)

    def __matmul__(self, other: Value) -> Value:
        return self.builder.node("matmul", self, other)

    def __neg__(self) -> Value:
        return self._scaled(-1, 0)

    def __rsub__(self, other: float) -> Value:
        return self._scaled(-1, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def _scaled(self, factor: object, shift: object) -> Value:
        if shift == 0:
            return self.builder.node("scale", self, factor=factor)
        return self.builder.node("scale", self, factor=factor, shift=shift)


class Builder:
    """Makes a `Spec`. Every registered op is a method, which takes its inputs and its options.

    >>> net = Builder()
    >>> hidden = net.dense(net.input("x", [784]), units=300, activation="relu")
    >>> logits = net.dense(hidden, units=10)
    >>> spec = net.spec(loss="cross_entropy")
    """

    def __init__(self, name: str | None = None):
        self._name = name
        self._inputs: dict[str, Input] = {}
        self._nodes: dict[str, Node] = {}

    def input(self, name: str, shape: Sequence[int | str] | Literal["auto"], **keys: Any) -> Value:
        """Adds an input, and returns it as a value for other nodes to read.

        `shape` is that of one row, and `keys` are `dtype`, `divide`, `mean` and `std`.
        """
        self._require_free(name)
        keys["shape"] = shape
        self._inputs[name] = Input(**keys)
        return Value(name, self)

    def node(self, op: str, /, *inputs: object, name: str | None = None, **keys: Any) -> Value:
        """Adds and returns a node that reads `inputs`. `keys` are its options and other keys.

        `net.dense(x, units=3)` is short for `net.node("dense", x, units=3)`. With no `name`, the
        nodes of an op are numbered: `dense1`, `dense2`.
        """
        for given in inputs:
            if not isinstance(given, Value):
                raise SpecError(
                    f"an input of {op!r} must come from this builder, not be {given!r}. "
                    "Give options by name, as in net.dense(x, units=10)."
                )
        if name is None:
            name = next(each for n in count(1) if self._is_free(each := f"{op}{n}"))
        self._require_free(name)
        wiring = {"inputs": inputs} if inputs else {}
        self._nodes[name] = Node(name=name, op=op, **self._with_names(wiring | keys))
        return Value(name, self)

    def spec(self, **keys: Any) -> Spec:
        """Returns the spec of all that was added. `keys` are others, such as `loss` and `train`.

        A value may stand wherever a node's name does, and a loss may be given by its name alone.
        """
        if isinstance(loss := keys.get("loss"), str) and loss != "auto":
            keys["loss"] = {"op": loss}
        if isinstance(keys.get("outputs"), Value):
            keys["outputs"] = [keys["outputs"]]
        title = {} if self._name is None else {"name": self._name}
        return Spec(inputs=self._inputs, nodes=self._chained(), **title | self._with_names(keys))

    def __getattr__(self, op: str) -> Callable[..., Value]:
        try:
            lookup(Op, op)
        except SpecError as error:
            raise UnknownOp(str(error)) from None
        return partial(self.node, op)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *registered(Op)]

    def _chained(self) -> tuple[Node, ...]:
        """The nodes as people write them: one that reads the node before it does not say so."""
        before, nodes = tuple(self._inputs) if len(self._inputs) == 1 else (), []
        for node in self._nodes.values():
            nodes.append(node.replace(inputs=None) if node.inputs == before else node)
            before = (node.name,)
        return tuple(nodes)

    def _with_names(self, item: Any) -> Any:
        """`item`, with the name of each value in its place."""
        if isinstance(item, Value):
            if item.builder is not self:
                raise SpecError(f"{item.name!r} belongs to another builder.")
            return item.name
        if isinstance(item, Mapping):
            return {key: self._with_names(each) for key, each in item.items()}
        return [self._with_names(each) for each in item] if isinstance(item, list | tuple) else item

    def _is_free(self, name: str) -> bool:
        return name not in self._inputs and name not in self._nodes

    def _require_free(self, name: str) -> None:
        if not self._is_free(name):
            raise SpecError(f"there is already an input or a node named {name!r}.")
