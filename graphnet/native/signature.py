"""What a library's functions take and return, under names that are safe in C."""

import re
import unicodedata
from collections.abc import Mapping
from enum import IntEnum
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from graphnet.data import Encoding
from graphnet.data.categories import Category
from graphnet.errors import ModelFileError, suggest
from graphnet.graph import Graph
from graphnet.graph.requirements import MAX_LENGTH, greatest_size
from graphnet.ir import Dims, Size
from graphnet.ir.sizes import size_names
from graphnet.state.model_state import ModelState

USUAL_LIMIT = 1024  # of a named size that the model itself does not limit
TEXT = np.dtype(object)


class Status(IntEnum):
    OK = 0
    BAD_SIZE = 1
    BAD_INDEX = 2
    BAD_VALUE = 3
    NULL_POINTER = 4
    UNSUPPORTED_PROCESSOR = 5


class Parameter(NamedTuple):
    """An array with an entry of the shape `dims` for each row."""

    name: str  # the user's
    identifier: str
    dtype: np.dtype[Any]
    dims: Dims


class SizeRange(NamedTuple):
    name: str
    identifier: str
    least: int
    greatest: int

    @property
    def is_fixed(self) -> bool:
        return self.least == self.greatest


class Signature:
    """`NAME_predict` takes the inputs, the outputs, the rows, the sizes and a workspace."""

    def __init__(
        self, model: ModelState, stem: str, sizes: Mapping[str, int], max_sizes: Mapping[str, int]
    ):
        graph, self._taken = model.graph, set[str]()
        self.name = re.sub(r"^(?![A-Za-z])_?", "model_", _c_word(stem)).rstrip("_")
        self.encoding = model.preprocessor.encoding or Encoding()
        self.columns = self.encoding.features if self.encoding.changes_inputs else ()
        self.inputs = [
            self._parameter("in", x.name, TEXT if isinstance(x, Category) else np.float64, ())
            for x in self.columns
        ] or [self._parameter("in", x, _type_of(graph, x), graph.shapes[x]) for x in graph.inputs]
        self.outputs = [
            self._parameter("out", name, np.float32, graph.shapes[name]) for name in graph.outputs
        ]
        self.sizes = self._size_ranges(graph, sizes, max_sizes)
        self.classes = {head.node: model.classes(head) for head in model.heads if head.classifies}
        self.targets = {head.node: head.target for head in reversed(model.heads)}

    def _parameter(self, prefix: str, name: str, dtype: Any, dims: Dims) -> Parameter:
        return Parameter(name, self._identifier(prefix, name), np.dtype(dtype), dims)

    def _identifier(self, prefix: str, name: str) -> str:
        """The prefix keeps it apart from keywords and macros, and a number from its like."""
        stem = identifier = f"{prefix}_{_c_word(name)}".rstrip("_")
        number = 1
        while identifier in self._taken:
            identifier = f"{stem}_{(number := number + 1)}"
        self._taken.add(identifier)
        return identifier

    def _size_ranges(
        self, graph: Graph, fixed: Mapping[str, int], most: Mapping[str, int]
    ) -> list[SizeRange]:
        """In the order in which the inputs name them."""
        axes = (size for name in graph.inputs for size in graph.shapes[name])
        names = list(dict.fromkeys(name for size in axes for name in size_names([size])))
        limits = {name: greatest_size(Size.named(name), graph.requirements) for name in names}
        for name, value in [*fixed.items(), *most.items()]:
            if name not in limits:
                raise ModelFileError(f"the model has no size {name!r}. {suggest(name, names)}")
            limit = limits[name] or MAX_LENGTH
            if not (isinstance(value, Integral) and 1 <= value <= limit):
                raise ModelFileError(f"{name} must be from 1 to {limit:,}, not {value!r}.")
        for each in graph.requirements:
            if each.size.names <= fixed.keys() and not each.is_met(fixed):
                raise ModelFileError(f"node {each.node!r} needs {each.need}. Choose other sizes.")
        greatest = {name: limit or USUAL_LIMIT for name, limit in limits.items()} | {
            **most,
            **fixed,
        }
        return [
            SizeRange(
                name, self._identifier("n", name), int(fixed.get(name, 1)), int(greatest[name])
            )
            for name in names
        ]


def _c_word(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", plain))


def _type_of(graph: Graph, name: str) -> type[np.number]:
    dtype = graph.inputs[name].dtype
    is_whole = name in graph.index_limits or dtype in ("int32", "int64", "bool")
    return np.int64 if is_whole else np.float32
