"""Retraining by distillation. The unpruned model is the teacher, and its cut copy the student."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import log2, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphnet as gn

_TEMPERATURE = 3.0
_TEACHERS_SHARE = 0.9  # of a loss; the rest stays with the labels
_HALVINGS_WITH_DROPOUT = 5
_BLOWN_UP = 2  # times the loss that a cut left
_LEAST_RATE = 0.25  # of the teacher's
_MOST_ANSWERS = 2**28  # numbers that are kept of a teacher's answers


class Retraining:
    def __init__(self, teacher: gn.Model, train: gn.Dataset, teaches: bool):
        self._teacher, self._train = teacher, train
        self._evaluated: gn.Model | None = None
        self._layers: object = None  # of the student that `_evaluated` was made of
        graph = teacher.layers
        self._taught = [
            loss
            for loss in graph.losses
            if teaches
            and loss.op == "cross_entropy"
            and loss.target in graph.targets
            and train.rows * prod(train.longest(graph.shapes[loss.input])) <= _MOST_ANSWERS
        ]

    @cached_property
    def data(self) -> gn.Dataset:
        """The training data, with the teacher's softened answers as further targets."""
        answers = {_answer_key(loss): self._answers(loss.input) for loss in self._taught}
        return self._teacher.input_data(replace(self._train, targets=self._train.targets | answers))

    def student(self, share_left: float) -> gn.Model:
        """A thin network has nothing to spare for dropout, so a deep cut gets less or none."""
        spec, noise = self._teacher.spec, max(1 + log2(share_left) / _HALVINGS_WITH_DROPOUT, 0)
        nodes = [
            node.replace(rate=_rate(node) * noise) if node.op == "dropout" else node
            for node in spec.nodes
        ]
        # The teacher's answers tell of every row, so no fold could judge an ensemble's student.
        nodes = [x.replace(cross_validate=None) if x.op == "ensemble_mean" else x for x in nodes]
        losses = [part for loss in spec.losses for part in self._with_teacher(loss)]
        # No rule may end a round early, and no other optimizer take over.
        train = spec.train.replace(
            optimizer=spec.train.optimizers[0], schedule=None, early_stopping=None, settle=None
        )
        return self._teacher.rebuild(spec.replace(nodes=nodes, loss=losses, train=train))

    def train(
        self, student: gn.Model, data: gn.Dataset, steps: int, sample: gn.Dataset, loss: float
    ) -> gn.Model:
        """If that blows up the `loss` on the sample, it starts over at half the learning rate."""
        start = dict(student.weights)
        while (rate := _learning_rate(student)) > _LEAST_RATE * _learning_rate(self._teacher):
            with suppress(gn.DivergedError):
                student.fit(data, steps=steps, progress=False)
                if student.evaluate(sample, metrics=())["loss"] <= _BLOWN_UP * loss:
                    return student
            student = student.copy(optimizer=student.spec.train.optimizers[0].replace(lr=rate / 2))
            student.set_weights(start)
        student.fit(data, steps=steps, progress=False)
        return student

    def with_original_settings(self, student: gn.Model) -> gn.Model:
        """The student's layers and arrays, under the teacher's settings again."""
        own = self._teacher.spec
        settings = {node.name: node.options for node in own.nodes if node.op == "ensemble_mean"}
        settings |= {node.name: {"rate": _rate(node)} for node in own.nodes if node.op == "dropout"}
        nodes = [node.replace(**settings.get(node.name, {})) for node in student.spec.nodes]
        return student.rebuild(student.spec.replace(nodes=nodes, loss=own.loss, train=own.train))

    def evaluate(self, student: gn.Model, data: gn.Dataset, metrics: list[str]) -> dict[str, float]:
        """The student's metrics under the teacher's losses, compiled once for each shape."""
        layers = student.spec.inputs, student.spec.nodes
        if self._evaluated is None or self._layers != layers:
            self._evaluated, self._layers = self.with_original_settings(student), layers
        self._evaluated.set_masks(student.masks)
        self._evaluated.set_weights(student)
        return self._evaluated.evaluate(data, metrics=metrics)

    def _with_teacher(self, loss: gn.LossSpec) -> list[gn.LossSpec]:
        if loss not in self._taught:
            return [loss]
        keys: dict[str, Any] = {"input": loss.input, "target": _answer_key(loss)}
        keys |= {"weight": loss.weight * _TEACHERS_SHARE, "temperature": _TEMPERATURE}
        labels = loss.replace(weight=loss.weight * (1 - _TEACHERS_SHARE))
        return [labels, gn.LossSpec(op="distillation", **keys)]

    def _answers(self, node: str) -> NDArray[Any] | list[NDArray[Any]]:
        found = self._teacher.predict_proba(self._train)
        found = found[node] if isinstance(found, dict) else found
        return list(map(softened, found)) if isinstance(found, list) else softened(found)


def as_target(head: gn.Head, values: NDArray[Any]) -> NDArray[Any]:
    """The target for which a head's values are the best answer."""
    match head.task:
        case "classes":
            return head.probabilities(values)
        case "binary":
            return head.chance_of(1, values.reshape(-1, *head.dims)).reshape(values.shape)
        case "margin":
            return np.where(values > 0, 1.0, -1.0)
    return values


def softened(probabilities: NDArray[Any], temperature: float = _TEMPERATURE) -> NDArray[Any]:
    powers = probabilities ** (1 / temperature)
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _learning_rate(model: gn.Model) -> float:
    return model.spec.train.optimizers[0].plugin.lr


def _answer_key(loss: gn.LossSpec) -> str:
    return f"(teacher) {loss.input}"


def _rate(dropout: gn.Node) -> float:
    return float(dropout.plugin.model_dump()["rate"])
