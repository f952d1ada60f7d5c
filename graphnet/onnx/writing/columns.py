"""A table's encoding as ONNX operators, with one input for each column."""

from collections.abc import Collection, Mapping
from itertools import accumulate
from math import prod, tau

import numpy as np
import onnx

from graphnet.data import Encoding
from graphnet.data.columns import CYCLES, Category, Date, Measured, Number
from graphnet.data.tables.cells import MISSING, key_of, number_of
from graphnet.ir import Dims
from graphnet.onnx.views import View
from graphnet.onnx.writing.builder import FLOAT, Builder
from graphnet.spec import DataSpec


def encoded_inputs(
    builder: Builder, encoding: Encoding, shapes: Mapping[str, Dims], options: DataSpec | None
) -> dict[str, View]:
    marks = options.missing if options else ()
    parts = []
    for column in encoding.features:
        builder.scope = column.name
        if isinstance(column, Category):
            parts.append(_category(builder, column, marks))
        else:
            parts += _measured(builder, column, marks)
    builder.scope = "encoding"
    row = builder.add("Concat", *parts, axis=1)
    inputs, ends = {}, accumulate(map(prod, shapes.values()))
    for (name, dims), end in zip(shapes.items(), ends, strict=True):
        own = builder.add("Slice", row, [end - prod(dims)], [end], [1]) if len(shapes) > 1 else row
        inputs[name] = View.of(own, (prod(dims),)).reshaped(dims)
    return inputs


def _measured(builder: Builder, column: Measured, marks: Collection[str]) -> list[str]:
    """In float64, as in graphnet: float32 would round a timestamp before its mean is taken off."""
    add = builder.add

    def exact(number: float) -> str:
        return builder.constant(np.array(number, np.float64))

    given = add("Unsqueeze", builder.input(column.name, onnx.TensorProto.DOUBLE, ()), [1])
    absent = add("IsNaN", given)
    for mark in marks if isinstance(column, Number) else ():
        if (number := number_of(mark, ".")) is not None:
            absent = add("Or", absent, add("Equal", given, exact(number)))
    value = add("Where", absent, exact(np.nan if column.fill is None else column.fill), given)
    scaled = add("Div", add("Sub", value, exact(column.mean)), exact(column.std))
    parts = [add("Cast", scaled, to=FLOAT)]
    for cycle in column.cycles if isinstance(column, Date) else ():
        turns = add("Div", add("Mod", value, exact(CYCLES[cycle]), fmod=1), exact(CYCLES[cycle]))
        angle = add("Cast", add("Mul", turns, exact(tau)), to=FLOAT)
        parts += [add("Sin", angle), add("Cos", angle)]
    return [*parts, add("Cast", absent, to=FLOAT)] if column.flag else parts


def _category(builder: Builder, column: Category, marks: Collection[str]) -> str:
    """ONNX only compares text exactly, so the common spellings of each value are listed."""
    missing = MISSING | set(map(key_of, marks))
    words = {*column.values, *column.effects, *missing, *marks, "NaN", "NaT"}
    words |= {f"{key_of(word)}.0" for word in words if word.isdecimal()}
    cases = (str, str.lower, str.upper, str.title, str.capitalize, key_of)
    spellings = sorted({case(word) for word in words for case in cases})
    numbers, rows = column.look_up(spellings, missing)
    number = builder.add(
        "LabelEncoder",
        builder.input(column.name, onnx.TensorProto.STRING, ()),
        domain="ai.onnx.ml",
        keys_strings=spellings,
        values_int64s=numbers.tolist(),
        default_int64=len(rows) - 1,
    )
    return builder.add("Gather", rows, number)
