"""Reads a graph's inputs: their types, the batch, and the sizes that the file leaves open."""

import keyword
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphnet.errors import SpecError, suggest
from graphnet.ir import Size
from graphnet.ir.sizes import typical, value_of
from graphnet.onnx.graphs import names_read
from graphnet.onnx.reading.arithmetic import combined
from graphnet.onnx.reading.builder import (
    BATCH_SIZE,
    Entry,
    SpecBuilder,
    graphnet_type,
    refuse,
    require_row_fits,
)
from graphnet.onnx.reading.translator import error_context, needed_nodes
from graphnet.onnx.views import BATCH, Factor, View
from graphnet.spec import Input

Scaling: TypeAlias = Mapping[str, Any]  # divide, mean and std, in that order

_MADE_UP = re.compile(r"s\d+|unk_+\d+|.*_1")


class Inputs:
    """A file's inputs. The first axis of each is the batch.

    A file that fixes the batch at 1 is run on each row alone, so it may do anything with that axis.
    """

    def __init__(
        self,
        graph: onnx.GraphProto,
        weights: Collection[str],
        sizes: Mapping[str, int],
        scaling: Scaling,
    ):
        read = names_read(needed_nodes(graph)) | {output.name for output in graph.output}
        given = [x for x in graph.input if x.name in read and x.name not in weights]
        self._scaling, self._types, self.specs = scaling, {}, dict[str, Input]()
        self._shapes: dict[str, list[int | str]] = {}
        for each in given:
            with error_context(f"the input {each.name!r}"):
                self._types[each.name], self._shapes[each.name] = _type_and_shape(each)
        if scaling and len(given) > 1:
            raise SpecError(
                f"divide, mean and std need a model with one input, not {list(self._shapes)}."
            )
        self._fix(sizes)
        batches = {shape[0] for shape in self._shapes.values()}
        numbers = {size for size in batches if isinstance(size, int)}
        if len(numbers) > 1:
            refuse(f"its inputs start with axes of {sorted(numbers)}, so those are no batch")
        self.batch: int = min(numbers, default=BATCH_SIZE)
        for name, shape in self._shapes.items():
            if not (batches - numbers).isdisjoint(shape[1:]):
                refuse(f"the input {name!r} has the size of the batch on a later axis")

    @property
    def names(self) -> list[str]:
        """The named sizes, apart from the batch."""
        sizes = (size for shape in self._shapes.values() for size in shape[1:])
        return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))

    def unify(self, a: int, b: int) -> bool:
        """Tries to make two sizes equal, by fixing one name or merging two. Says if it could."""
        first, second = (size.names if isinstance(size, Size) else set() for size in (a, b))
        if len(names := (first | second) - BATCH_SIZE.names) == 1:
            return self._solve(names.pop(), a - b)
        pair = [name for name in self.names if name in first ^ second]
        if len(pair) != 2 or len(first - second) != 1:
            return False
        same = {name: Size.named(pair[0] if name in pair else name) for name in first | second}
        if value_of(a, same) != value_of(b, same):
            return False
        self._replace({pair[1]: pair[0]})
        return True

    def _solve(self, name: str, difference: int) -> bool:
        """Fixes `name` where `difference` is 0, as when an exporter has written in a length."""

        def at(number: int) -> int:
            return int(value_of(difference, dict.fromkeys(BATCH_SIZE.names, 3) | {name: number}))

        number = at(0) // (at(0) - at(1) or 1)
        if number < 2 or at(number) or not at(number + 1) or not at(number - 1):
            return False
        warnings.warn(
            f"the file works only where {name!r} is {number}, so it is fixed.", stacklevel=7
        )
        self._replace({name: number})
        return True

    def add_to(self, builder: SpecBuilder) -> dict[str, View]:
        """Adds the inputs to `builder`, and returns their values by name."""
        values = {}
        for name, (_, *shape) in self._shapes.items():
            dtype = "float" if self._scaling else graphnet_type(self._types[name])
            spec = Input(shape=tuple(shape)).replace(dtype=None if dtype == "float" else dtype)
            with error_context(f"the input {name!r}"):
                require_row_fits(spec.dims)
            held_as = "float" if dtype == "bool" else dtype
            builder.entries[name] = Entry("input", [], {}, {}, spec.dims, held_as)
            rows = () if self.batch == 1 else (Factor(self.batch, BATCH),)
            x = replace(builder.stored(name), dtype=self._types[name])
            values[name], self.specs[name] = self._scaled(
                builder, x.with_axes([rows, *x.axes]), spec
            )
        return values

    def _scaled(self, builder: SpecBuilder, x: View, spec: Input) -> tuple[View, Input]:
        """Applies the scaling: by the input's own keys for channels last, and else by nodes."""
        lengths, dims = {np.size(value) for value in self._scaling.values()} - {1}, spec.dims
        if len(dims) < 2 or not lengths == {dims[0]} != {dims[-1]}:
            return x, spec.replace(**self._scaling)
        Input(shape=dims[:1], **self._scaling)  # checks the numbers
        for key, value in self._scaling.items():
            numbers = np.reshape(value, (-1, *[1] * (len(dims) - 1))).astype(np.float64)
            x = combined(builder, "sub" if key == "mean" else "div", x, numbers)
        return x, spec

    def _fix(self, sizes: Mapping[str, int]) -> None:
        """Puts the user's numbers in place of named sizes, and "time" in place of made-up names."""
        known = dict.fromkeys(
            n for shape in self._shapes.values() for n in shape if isinstance(n, str)
        )
        # A sequence's length, which an exporter calls s70 or unk__3, becomes "time".
        lengths = (shape[1] for shape in self._shapes.values() if len(shape) in (2, 3))
        made_up = dict.fromkeys(n for n in lengths if isinstance(n, str) and _MADE_UP.fullmatch(n))
        free = (name for n in count(1) if (name := f"time{n}" if n > 1 else "time") not in known)
        better = dict(zip(made_up, free, strict=False))
        known |= dict.fromkeys(better.values())
        for name, size in sizes.items():
            if _spellable(name) not in known:
                advice = suggest(name, known) if known else "It names none."
                raise SpecError(f"the file's inputs have no size {name!r}. {advice}")
            if (
                not isinstance(size, int | np.integer)
                or isinstance(size, bool)
                or typical(size) < 1
            ):
                raise SpecError(f"the size {name!r} must be a whole number from 1, not {size!r}.")
        numbers = {_spellable(name): int(size) for name, size in sizes.items()}
        for change in numbers, better, numbers:
            self._replace(change)

    def _replace(self, sizes: Mapping[Any, int | str]) -> None:
        self._shapes = {
            name: [sizes.get(n, n) for n in shape] for name, shape in self._shapes.items()
        }


def _type_and_shape(given: onnx.ValueInfoProto) -> tuple[np.dtype[Any], list[int | str]]:
    tensor = given.type.tensor_type
    if not tensor.shape.dim:
        refuse("it must be a tensor with the batch as its first axis")
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    graphnet_type(dtype)
    if any(dim.HasField("dim_value") and dim.dim_value == 0 for dim in tensor.shape.dim):
        refuse("it is empty")
    return dtype, [
        int(dim.dim_value)
        if dim.dim_value > 0
        else _spellable(dim.dim_param.strip("?") or f"{given.name}_{at}")
        for at, dim in enumerate(tensor.shape.dim)
    ]


def _spellable(name: str) -> str:
    """A size's name as a word that a spec allows. A file may use any text."""
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    is_free = (
        word.isidentifier()
        and not keyword.iskeyword(word)
        and word not in ("rows", "auto", "inf", "nan")
    )
    return word if is_free else f"size_{word}"
