"""Collects the nodes and arrays of the spec that is being imported."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import isfinite, prod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from graphnet.errors import ModelFileError, ShapeError
from graphnet.graph.sharing import check_size
from graphnet.graph.tracing import forward
from graphnet.ir import Dims, DType, Size, Tensor, apply, is_named
from graphnet.onnx.layout import LayoutBuilder
from graphnet.onnx.views import MIXES_ROWS, Array, Operand, View, compact, size_of
from graphnet.ops.axes import size_from
from graphnet.plugin import Context, Declaration
from graphnet.runtime.memory_limit import require_room
from graphnet.spec import Node
from graphnet.spec.limits import MAX_NODES, TOO_MANY_NODES

MOVES = ("reshape", "flatten", "transpose", "broadcast")
# The size of a batch that the file leaves open. No spec can spell this name.
BATCH_SIZE = Size.named("the batch")

_LARGEST_EXACT = 2**24  # Arrays are floats, and float32 holds whole numbers up to this.


class Origin(NamedTuple):
    """Where in the exported program something comes from."""

    module: str = ""  # as in "encoder.layer.0.output"
    parameter: str = ""  # the name of a weight that it reads

    @property
    def name(self) -> str:
        """What to call a layer: as its weight's owner, or else as the module."""
        return self.parameter.rpartition(".")[0] or self.module


@dataclass
class Entry:
    """A node of the spec. Until it is named, its key is a number such as "#12"."""

    op: str
    inputs: list[str]
    options: dict[str, Any]
    arrays: dict[str, Array]
    dims: Dims
    dtype: DType = "float"
    origin: Origin = field(default_factory=Origin)

    def option(self, name: str) -> Any:
        """The value of one of the op's options, also if it is at its default."""
        return getattr(Node(name=self.op, op=self.op, **self.options).plugin, name)


Entries = dict[str, Entry]


def require_row_fits(dims: Dims) -> None:
    """Refuses a row too large for memory: the importer makes arrays of a row's size."""
    check_size("a row", dims)
    if not is_named(dims):
        require_room(3 * np.intp().itemsize * prod(dims), f"a row of shape {list(dims)}")


def uses_of(entries: Entries) -> Counter[str]:
    """How often each node is read."""
    return Counter(source for entry in entries.values() for source in entry.inputs)


def refuse(reason: str) -> NoReturn:
    raise ModelFileError(reason)


class SpecBuilder(LayoutBuilder):
    """The nodes so far. Its methods take and give views, and add the nodes that those need."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: Entries = {}  # An input is an entry too, under its own name.
        self.origin = Origin()  # of the nodes that are being added
        self.size_limits: set[tuple[str, int]] = (
            set()
        )  # each named size with a limit assumed for it
        self._numbers = count()
        self._scores: set[str] = set()  # products that may become attention scores
        self._known: dict[str, str] = {}  # nodes without arrays, so that equal ones are added once

    def add(
        self,
        op: str,
        *inputs: str,
        arrays: Mapping[str, Array] = {},
        distinct: bool = False,
        **options: Any,
    ) -> str:
        """Adds a node and returns its name. Unless it is `distinct`, an equal one may be reused."""
        key = repr((op, inputs, options))
        if not (arrays or distinct or op == "dropout") and key in self._known:
            return self._known[key]
        if len(self.entries) >= 4 * MAX_NODES:  # Fusion will remove many of them.
            refuse(TOO_MANY_NODES)
        name = next(name for n in self._numbers if (name := f"#{n}") not in self.entries)
        self.entries[name] = self.entry(op, inputs, arrays, options)
        self._known[key] = name
        if op == "matmul" or (op in _KEEP_SCORES and self._scores & set(inputs)):
            self._scores.add(name)
        return name

    def entry(
        self,
        op: str,
        inputs: Sequence[str],
        arrays: Mapping[str, Array],
        options: Mapping[str, Any],
    ) -> Entry:
        """Makes a node, and traces its op for its shape. Default options are left out."""
        node = Node(name=op, op=op, **{key: _spelled(value) for key, value in options.items()})

        def declare(array: Declaration) -> Tensor:
            if (found := arrays[array.name].shape) != array.dims:
                raise ShapeError(f"its {array.name} is {list(found)}, not {list(array.dims)}")
            return apply("array", dims=array.dims)

        sources = map(self.entries.__getitem__, inputs)
        traced = (apply("input", dims=x.dims, dtype=x.dtype, batched=True) for x in sources)
        y = forward(plugin := node.plugin, Context(op, False, declare), *traced)
        require_row_fits(y.dims if op != "parameter" else ())
        changed = plugin.model_dump(mode="json", exclude_defaults=True)
        changed |= {"frozen": True} if node.frozen else {}
        return Entry(op, list(inputs), changed, dict(arrays), y.dims, y.dtype, self.origin)

    def stored(self, name: str) -> View:
        """The view of a node's value just as it is stored."""
        return View.of(name, self.entries[name].dims)

    def layer(self, op: str, x: View, *more: str, **keys: Any) -> View:
        """Applies an op that keeps the number and order of the axes that `isolated` stored."""
        return x.through(self.stored(self.add(op, x.name, *more, **keys)))

    def elementwise(self, op: str, *operands: Operand | float, **keys: Any) -> View:
        """Applies an op to broadcast operands. A Python number takes the type of the others."""
        typed = [x for x in operands[op == "where" :] if isinstance(x, View | np.ndarray)]
        dtype = np.dtype(bool) if op in _GIVE_CONDITIONS else type_of([*typed, operands[-1]][0])
        views = [self.view(x) for x in operands]
        result_view, stored = self._operands_of_one_shape(views)
        numbers = list(map(self.number, stored))
        if op == "less_equal" and numbers[0] == 0 and self._counts_from_zero(stored[1].name):
            # Hugging Face starts its masks from `arange(n) >= 0`, which is always true.
            return self.view(np.array(True)).expanded(result_view.dims)
        if op == "where" and numbers[0] is not None:
            return replace(views[1 if numbers[0] else 2].expanded(result_view.dims), dtype=dtype)
        for x, number in zip(stored, numbers[::-1], strict=True) if op in _NEUTRAL else ():
            if x.dims == result_view.stored and number == _NEUTRAL[op]:
                return replace(result_view, name=x.name, dtype=dtype)
        return replace(
            result_view, name=self.add(op, *(x.name for x in stored), **keys), dtype=dtype
        )

    def _operands_of_one_shape(self, views: Sequence[View]) -> tuple[View, list[View]]:
        """As `aligned`, but with no reshape if the operands broadcast as they are stored."""
        lead = max(views, key=lambda x: (len(x.stored), x.ndim, len(x.factors)))
        for x in views:
            if not (_meets_last_axes(x, lead) or (x.stored, x.axes) == (lead.stored, lead.axes)):
                return self.aligned(views)
        return replace(lead, row_step=0), [self.stored(x.name) for x in views]

    def _counts_from_zero(self, name: str) -> bool:
        entry = self.entries[self.before_moves(name).name]
        return entry.op == "range" and entry.options.keys() == {"stop"}

    def cast(self, x: View, dtype: np.dtype[Any]) -> View:
        wanted = graphnet_type(dtype)
        # A node holds a condition as the float 0 or 1, so bool needs no cast to bool.
        is_ready = self.entries[x.name].dtype == wanted or x.dtype == dtype == np.bool_
        return replace(
            x, name=x.name if is_ready else self.add("cast", x.name, to=wanted), dtype=dtype
        )

    def concat(self, operands: Sequence[Operand], axis: int) -> View:
        result_view, names = self.joined([self.view(x) for x in operands], axis)
        name = self.add("concat", *names, axis=result_view.position(axis) - len(result_view.stored))
        return result_view.through(self.stored(name))

    def range(self, stop: int, start: int = 0, step: int = 1) -> View:
        name = self.add("range", start=start, stop=stop, step=step)
        return replace(self.stored(name), dtype=np.dtype(np.int64))

    def view(self, value: Operand | float, trainable: bool = False) -> View:
        """A value as a view. A constant becomes a number, a range or a parameter node.

        Unless it is `trainable`, it is stored only once along each axis on which it repeats.
        """
        if isinstance(value, View):
            return value
        array = np.asarray(value)
        if not array.size:
            refuse("it works on an empty tensor")
        dtype = type_of(array)
        if trainable:
            slim = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        else:
            slim = compact(array) if array.ndim else array
        values, to = np.squeeze(slim), graphnet_type(dtype)
        if trainable:
            name = self.add("parameter", arrays={"value": values}, shape=values.shape)
        elif not values.ndim:
            name = self.add("constant", value=shortest(values[()]), dtype=to)
        elif array.dtype == object:
            name = self.concat([each[None] for each in values[:, None]], 0).name
        elif to == "int64" and values.ndim == 1 and not np.diff(values, 2).any():
            start, step = int(values[0]), int(values[1] - values[0])
            name = self.range(start + step * len(values), start, step).name
        else:
            if to != "float" and np.abs(values.astype(np.float64)).max() > _LARGEST_EXACT:
                refuse(f"its constant holds whole numbers beyond {_LARGEST_EXACT:,}")
            name = self.add("parameter", arrays={"value": values}, shape=values.shape, frozen=True)
        result = self.cast(replace(self.stored(name), dtype=dtype), dtype)
        return self.reshaped(result, slim.shape).expanded(array.shape)

    def number(self, x: Operand | str) -> Any:
        """The value of all the elements of `x`, if that is one constant number. Else None."""
        if isinstance(x, np.ndarray):
            return shortest(x.flat[0]) if x.size == 1 and x.dtype != object else None
        entry = self.entries[self.before_moves(x if isinstance(x, str) else x.name).name]
        value = entry.options["value"] if entry.op == "constant" else None
        return value if not isinstance(value, str) else _NOT_FINITE.get(value)

    def size(self, x: View) -> int | None:
        """As `number`, for a whole number that may be a named size."""
        entry = self.entries[self.before_moves(x.name).name]
        return size_from(entry.options["value"]) if entry.op == "constant" else None

    def before_moves(self, name: str) -> View:
        """A tensor as a view of the last node before it that did more than move values."""
        entry = self.entries[name]
        if entry.op not in MOVES:
            return self.stored(name)
        x = self.before_moves(entry.inputs[0])
        if entry.op == "transpose":
            return x.transposed(entry.options["axes"])
        if entry.op == "broadcast":
            return x.expanded(entry.dims)
        return x.regrouped(entry.dims) or self.stored(name)

    def operands(self, x: View) -> list[View]:
        """An elementwise node's inputs, each seen as `x` sees the node. Empty if impossible."""
        entry = self.entries[x.name]
        fits = x.stored == entry.dims and all(
            f.size == x.stored[f.place[0]] for f in x.factors if f.is_stored
        )
        if not fits or any(len(self.entries[name].dims) > len(x.stored) for name in entry.inputs):
            return []
        return [x.through(self.before_moves(name).expanded(x.stored)) for name in entry.inputs]

    def add_move(self, op: str, name: str, old: Dims, argument: Dims) -> str:
        entry = self.entries[name]
        if entry.op == "parameter" and op != "broadcast":
            array = getattr(entry.arrays["value"], op)(argument)
            moved = self.add(
                entry.op, arrays={"value": array}, **entry.options | {"shape": array.shape}
            )
            self.entries[moved].origin = entry.origin
            return moved
        is_square = entry.op in ("power", "mul") and len(set(entry.inputs)) == 1
        if is_square and op == "reshape":  # so that a norm of each head is one formula
            source = self._reshape(entry.inputs[0], old, argument)
            return self.add(entry.op, *[source] * len(entry.inputs), **entry.options)
        if op == "transpose":
            return self.add(op, name, axes=argument)
        if op == "reshape" and entry.op in ("reshape", "flatten"):
            return self._reshape(entry.inputs[0], self.entries[entry.inputs[0]].dims, argument)
        if op == "reshape" and len(argument) == 1:
            return self.add("flatten", name)
        # With -1 in place of their number, the channels can still be pruned.
        has_channels = op == "reshape" and argument and argument[-1:] == old[-1:]
        return self.add(op, name, shape=(*argument[:-1], -1) if has_channels else argument)

    def keeps_order(self, name: str) -> bool:
        """Attention is recognised only if its scores stay in the order that their product gave."""
        return name in self._scores

    def repeating(self, view: View, axis: int) -> View:
        """Drops the copies that a constant has for each row, in a file with a fixed batch."""
        slim = view.with_axes(each if any(f.is_stored for f in each) else () for each in view.axes)
        entry = self.entries[self.materialized(slim)]
        if entry.op != "parameter":
            return view
        array = entry.arrays["value"]
        if (array != (first := array.take([0], axis))).any():
            return view
        return self.view(first, trainable="frozen" not in entry.options).expanded(view.dims)

    def may_lose_axes(self, name: str) -> bool:
        return True


_GIVE_CONDITIONS = {"less", "less_equal", "equal", "logical_and", "logical_or", "logical_not"}
_KEEP_SCORES = {"add", "mul", "div", "scale", "where", "clamp"}
_NEUTRAL = {"add": 0, "mul": 1, "logical_and": 1, "logical_or": 0}
_NOT_FINITE = {text: float(text) for text in ("inf", "-inf", "nan")}


def _meets_last_axes(x: View, lead: View) -> bool:
    """Whether `x` is one number, or one for each entry of the last axis that `lead` stores."""
    if x.ndim > lead.ndim or len(x.stored) > 1:
        return False
    pairs = zip(x.widened(lead.ndim).axes, lead.axes, strict=True)
    long = [(own, other) for own, other in pairs if size_of(own) != 1]
    if not x.stored:
        return not long
    last_axes = tuple(View.of("", view.stored).axes[-1:] for view in (x, lead))
    return x.stored == lead.stored[-1:] and long == [(*last_axes[0], *last_axes[1])]


def type_of(value: Operand | float) -> np.dtype[Any]:
    """A value's ONNX type. An array of objects holds named sizes, which are int64."""
    dtype = value.dtype if isinstance(value, View) else np.asarray(value).dtype
    return np.dtype(np.int64) if dtype == np.dtype(object) else dtype


def graphnet_type(dtype: np.dtype[Any]) -> DType:
    """The type that holds `dtype`: the model's own for any float, and int32 for small integers."""
    if dtype.name in ("float16", "bfloat16", "float32", "float64"):
        return "float"
    if dtype.name in ("int8", "uint8", "int16", "uint16", "int32"):
        return "int32"
    if dtype.name not in ("int64", "bool"):
        refuse(f"the type {dtype.name} is not supported")
    return "int64" if dtype.name == "int64" else "bool"


def shortest(number: Any) -> Any:
    """A NumPy number as a Python one. A float32 is shortened: 1e-05, not 9.999999747e-06."""
    if isinstance(number, np.float32):
        return float(str(number))
    if isinstance(number, np.integer | np.bool_):
        return int(number)
    return number if isinstance(number, int | Size) else float(number)


def _spelled(value: Any) -> Any:
    """An option as JSON holds it, with named sizes and infinities as text."""
    if isinstance(value, list | tuple):
        return list(map(_spelled, value))
    if isinstance(value, Size) and value.names & BATCH_SIZE.names:
        refuse(f"it computes with the batch size, so {MIXES_ROWS}")
    is_text = isinstance(value, Size) or (isinstance(value, float) and not isfinite(value))
    return str(value) if is_text else value
