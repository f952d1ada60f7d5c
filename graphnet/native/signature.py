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
from graphnet.data.encoding import Feature
from graphnet.data.images import channel_axis
from graphnet.errors import ModelFileError, suggest
from graphnet.graph import Graph
from graphnet.graph.requirements import MAX_LENGTH, greatest_size
from graphnet.ir import Dims, Size
from graphnet.ir.sizes import size_names
from graphnet.state.heads import Head
from graphnet.state.model_state import ModelState

USUAL_LIMIT = 1024  # of a named size that the model itself does not limit

_CELLS = {
    "number": "NAN if missing",
    "boolean": "1 or 0; NAN if missing",
    "date": "days since 1970, in UTC; NAN if missing",
    "time": "seconds; NAN if missing",
    "category": "UTF-8; NULL or empty if missing",
}
_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}


class Status(IntEnum):
    """The results of `NAME_predict`."""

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
    meaning: str  # for the header; it holds none of the user's text


class SizeRange(NamedTuple):
    """The values that calls may give a named size."""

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
        self.inputs = [self._column(rule) for rule in self.columns] or [
            self._input(graph, name) for name in graph.inputs
        ]
        # With no loss, nothing says that an output scores classes.
        classifiers = {x.node: x for x in model.heads if x.classifies and graph.losses}
        self.outputs = [self._output(graph, x, classifiers.get(x)) for x in graph.outputs]
        self.sizes = self._size_ranges(graph, sizes, max_sizes)
        self.classes = {node: model.classes(head) for node, head in classifiers.items()}
        self.targets = {head.node: head.target for head in reversed(model.heads)}

    def _column(self, rule: Feature) -> Parameter:
        dtype = np.dtype(object if isinstance(rule, Category) else np.float64)
        return Parameter(rule.name, self._identifier("in", rule.name), dtype, (), _CELLS[rule.kind])

    def _input(self, graph: Graph, name: str) -> Parameter:
        is_whole = name in graph.index_limits or graph.inputs[name].dtype != "float"
        dtype = np.dtype(np.int64 if is_whole else np.float32)
        meaning = "in the columns' own units" if self.encoding.series else _meaning(graph, name)
        return Parameter(name, self._identifier("in", name), dtype, graph.shapes[name], meaning)

    def _output(self, graph: Graph, name: str, classifier: Head | None) -> Parameter:
        dtype, dims = np.dtype(np.float32), graph.shapes[name]
        meaning = classifier.kind_of_scores if classifier else ""
        return Parameter(name, self._identifier("out", name), dtype, dims, meaning)

    def _identifier(self, prefix: str, name: str) -> str:
        """A new one. The prefix avoids keywords and macros, and a number avoids earlier names."""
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
        greatest = {name: limits[name] or USUAL_LIMIT for name in names} | dict(most) | dict(fixed)
        return [
            SizeRange(x, self._identifier("n", x), int(fixed.get(x, 1)), int(greatest[x]))
            for x in names
        ]


def _c_word(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", plain))


def _meaning(graph: Graph, name: str) -> str:
    """What a caller must know of an input, beyond its shape."""
    given, dims = graph.inputs[name], graph.shapes[name]
    if name in graph.index_limits:
        return f"indices below {graph.index_limits[name]}"
    parts = []
    if (axis := channel_axis(dims)) is not None:
        crop = graph.spec.data and graph.spec.data.crop
        order = "first" if axis == 0 else "last"
        parts.append(f"{_COLOURS[dims[axis]]}, channels {order}; image files give 0 to 255")
        parts += [f"graphnet crops them to their central {crop:.1%}"] if crop else []
    if given.divide or given.mean or given.std:
        parts.append("the library applies the model's divide, mean and std")
    return "; ".join(parts)
