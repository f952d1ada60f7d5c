"""A table's encoding as ONNX operators, with one input for each column."""

from collections.abc import Mapping
from itertools import accumulate
from math import prod, tau

import numpy as np
import onnx

from graphnet.data import Encoding
from graphnet.data.categories import Category
from graphnet.data.numeric import NumericRule
from graphnet.ir import Dims
from graphnet.onnx.views import View
from graphnet.onnx.writing.builder import FLOAT, OnnxBuilder


def encoded_inputs(
    builder: OnnxBuilder, encoding: Encoding, shapes: Mapping[str, Dims]
) -> dict[str, View]:
    """Adds an input for each column, and returns the graph's inputs as encoded from those."""
    parts = []
    for column in encoding.features:
        builder.scope = column.name
        if isinstance(column, Category):
            parts.append(_category(builder, column))
        else:
            parts += _numeric(builder, column)
    builder.scope = "encoding"
    row = builder.add("Concat", *parts, axis=1)
    inputs, ends = {}, accumulate(map(prod, shapes.values()))
    for (name, dims), end in zip(shapes.items(), ends, strict=True):
        own = builder.add("Slice", row, [end - prod(dims)], [end], [1]) if len(shapes) > 1 else row
        inputs[name] = builder.reshaped(View.of(own, (prod(dims),)), dims)
    return inputs


def _numeric(builder: OnnxBuilder, column: NumericRule) -> list[str]:
    """Encodes a numeric column in float64: float32 would round a timestamp before it is centred."""
    add = builder.add

    def exact(number: float) -> str:
        return builder.constant(np.array(number, np.float64))

    given = add("Unsqueeze", builder.input(column.name, onnx.TensorProto.DOUBLE, ()), [1])
    absent = add("IsNaN", given)
    for mark in sorted(set(column.marks)):
        absent = add("Or", absent, add("Equal", given, exact(mark)))
    value = add("Where", absent, exact(np.nan if column.fill is None else column.fill), given)
    is_bounded = (column.low, column.high) != (None, None)
    clipped = add("Clip", value, *map(exact, column.bounds)) if is_bounded else value
    scaled = add("Div", add("Sub", clipped, exact(column.mean)), exact(column.std))
    parts = [add("Cast", scaled, to=FLOAT)]
    for period in map(exact, column.periods):
        turns = add("Div", add("Mod", value, period, fmod=1), period)
        angle = add("Cast", add("Mul", turns, exact(tau)), to=FLOAT)
        parts += [add("Sin", angle), add("Cos", angle)]
    return [*parts, add("Cast", absent, to=FLOAT)] if column.flag else parts


def _category(builder: OnnxBuilder, column: Category) -> str:
    rows, spellings = column.rows(column.effects), column.listed_spellings()
    number = builder.add(
        "LabelEncoder",
        builder.input(column.name, onnx.TensorProto.STRING, ()),
        domain="ai.onnx.ml",
        keys_strings=list(spellings),
        values_int64s=list(spellings.values()),
        default_int64=len(rows) - 1,
    )
    return builder.add("Gather", rows, number)
