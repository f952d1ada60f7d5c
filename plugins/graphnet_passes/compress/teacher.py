"""The original model as a teacher. It answers rows just before the student learns from them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

import graphnet as gn
from graphnet_passes.compress.augmentation import augmented, longer_first
from graphnet_passes.compress.hints import hint_nodes
from graphnet_passes.compress.student import Student, for_training
from graphnet_passes.obd.retraining import as_target, softened
from graphnet_passes.statistics import Array, end_to_end

_TEMPERATURE = 3.0
# Of all hints together, each as its 1 − R². Their gradient is far less noisy than that of classes,
# so beside those they count for much.
_HINT_WEIGHT, _HINT_WEIGHT_FOR_CLASSES = 1.0, 60.0
_AUGMENTED = 0.5, 0.75  # the share of the rows, in the first pass through the data and later
_MOST_NUMBERS = 2**25  # in the targets of the rows that are answered at once
_COMMON_ROWS = 0.98  # the least share that is taught, by length
_FIRST_ROWS = 64
_CALIBRATION_ROWS = 128


def taught_nodes(model: gn.Model) -> dict[str, gn.Head | None]:
    """The heads, and any output that does not follow from one."""
    graph = model.layers
    heads: dict[str, gn.Head | None] = {head.node: head for head in model.heads}
    following = set(heads)
    for node in graph.nodes:
        if not following.isdisjoint(node.inputs):
            following.add(node.name)
    return heads | dict.fromkeys(name for name in graph.outputs if name not in following)


class Teacher:
    """`taught` counts the rows that it has answered, and is its place in the data."""

    def __init__(self, model: gn.Model, train: gn.Dataset):
        self._model = self._answering = model
        self._graph, self._outputs = model.layers, taught_nodes(model)
        self._hints = [name for name in hint_nodes(self._graph) if name not in self._outputs]
        self._nodes = [*self._outputs, *self._hints]
        weights = np.ones(train.rows) if train.row_weights is None else train.row_weights
        self._seed = model.spec.train.seed
        order = np.random.default_rng(self._seed).permutation(np.flatnonzero(weights))
        # Each power of 2 that the longest row reaches is compiled apart, into memory of its own.
        # So the rarest long rows are left out, and every lesson has one of the longest that stay.
        lengths = np.max([np.ones(train.rows), *train.sizes.values()], axis=0)[order]
        capacity = 2 ** np.ceil(np.log2(np.quantile(lengths, _COMMON_ROWS, method="higher")))
        self._order = order[lengths <= capacity]
        self._long_rows = order[(capacity / 2 < lengths) & (lengths <= capacity)]
        self._train = gn.Dataset(train.inputs, row_weights=train.row_weights, sizes=train.sizes)
        self.rows, self.taught = len(self._order), 0
        first = self.real_rows(_FIRST_ROWS)
        values = model.activations(first, self._nodes)
        self._variances = {
            name: float(end_to_end(each).var(0).mean()) or 1.0 for name, each in values.items()
        }
        size = sum(prod(first.longest(self._graph.shapes[name])) for name in self._nodes)
        self.most_rows = max(_MOST_NUMBERS // size, 1)  # to ask `lessons` for

    def real_rows(self, count: int) -> gn.Dataset:
        """The same random rows each time, without targets."""
        return self._train.take(self._order[:count])

    def answer_in_int8(self) -> None:
        """That is several times as fast, and its errors are far below a student's."""
        with suppress(gn.SpecError):  # It has no weight that is large enough.
            self._answering = self._model.apply(
                "quantize", self.real_rows(_CALIBRATION_ROWS), progress=False
            )

    def student(self) -> Student:
        """An uncut student, whose losses are those of the outputs."""
        losses = []
        for name, head in self._outputs.items():
            keys = _loss_of(head)[0]
            if keys["op"] == "mse":  # The loss is then about 1 − R², whatever the output's scale.
                keys["weight"] = 1 / self._variances[name]
            losses.append(gn.LossSpec(input=name, target=_target_of(name), **keys))
        channels = {name: list(range(self._graph.shapes[name][-1])) for name in self._hints}
        return Student(for_training(self._model, losses), channels)

    def hint_losses(self, student: Student) -> list[gn.LossSpec]:
        """They are added only for retraining, since a loss fixes the width of its node."""
        classifies = any(head and head.classifies for head in self._outputs.values())
        weight = _HINT_WEIGHT_FOR_CLASSES if classifies else _HINT_WEIGHT
        weight /= max(len(student.channels), 1)
        return [
            gn.LossSpec(op="mse", input=x, target=_target_of(x), weight=weight / self._variances[x])
            for x in student.channels
        ]

    def lessons(self, count: int, channels: Mapping[str, list[int]] | None = None) -> gn.Dataset:
        """The next rows, real and augmented, with its outputs as targets, and these hints."""
        data = self._next_rows(count)
        values = self._answering.activations(data, self._nodes)
        forms = {name: _loss_of(head)[1] for name, head in self._outputs.items()}
        for name, kept in (channels or {}).items():
            is_whole = len(kept) == self._graph.shapes[name][-1]
            forms[name] = np.asarray if is_whole else partial(np.take, indices=kept, axis=-1)
        targets = {_target_of(name): _mapped(form, values[name]) for name, form in forms.items()}
        return self._model.input_data(replace(data, targets=targets))

    def _next_rows(self, count: int) -> gn.Dataset:
        seed = [self._seed, self.taught]
        rng = np.random.default_rng([*seed, 1])
        rows = self._order.take(self.taught + np.arange(count), mode="wrap")
        if len(self._long_rows) < self.rows:
            rows[0] = rng.choice(self._long_rows)
        chosen = np.flatnonzero(rng.random(count) < _AUGMENTED[self.taught >= self.rows])
        self.taught += count
        if not len(chosen):
            return self._train.take(rows)
        partners = rng.choice(self._order, len(chosen))
        rows[chosen], partners = longer_first(self._train, rows[chosen], partners)
        data = self._train.take(rows)
        mixed = augmented(self._graph, data.take(chosen), self._train.take(partners), seed)
        inputs: dict[str, Any] = {}
        for name, real in data.inputs.items():
            inputs[name] = real if isinstance(real, np.ndarray) else list(real)
            for place, row in zip(chosen, mixed[name], strict=True):
                inputs[name][place] = row
        return self._model.input_data(replace(data, inputs=inputs))


def _loss_of(head: gn.Head | None) -> tuple[dict[str, Any], Callable[[Array], Array]]:
    """The keys of the student's loss, and what makes its target of the teacher's values."""
    if head and head.task == "classes":
        keys = {"op": "distillation", "temperature": _TEMPERATURE}
        return keys, lambda values: softened(head.probabilities(values), _TEMPERATURE)
    if head and head.task == "binary":
        return {"op": "binary_cross_entropy"}, partial(as_target, head)
    return {"op": "mse"}, np.asarray


def _mapped(form: Callable[[Array], Array], rows: Array | list[Array]) -> Any:
    return list(map(form, rows)) if isinstance(rows, list) else form(rows)


def _target_of(node: str) -> str:
    return f"(teacher) {node}"
