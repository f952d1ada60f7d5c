"""Retraining by distillation. The unpruned model is the teacher, and its cut copy the student."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

import graphnet as gn
from graphnet_passes.obd.recipe import Recipe
from graphnet_passes.statistics import Array

_TEMPERATURE = 2.0
_MOST_ANSWERS = 2**28  # numbers that are kept of a teacher's answers
_RETRIES, _RETRY_RATE = 4, 1 / 3


class Retraining:
    """Makes the student, trains it for a round, and gives it the teacher's settings back."""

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

    def student(self, recipe: Recipe, sample: gn.Dataset) -> gn.Model:
        """The teacher's twin, with the losses, dropout and optimizer of retraining."""
        spec = self._teacher.spec
        nodes = [
            node.replace(rate=_rate(node) * recipe.dropout_scale) if node.op == "dropout" else node
            for node in spec.nodes
        ]
        # The teacher's answers tell of every row, so no fold could judge an ensemble's student.
        nodes = [x.replace(cross_validate=None) if x.op == "ensemble_mean" else x for x in nodes]
        losses = [part for loss in spec.losses for part in self._with_teacher(loss, recipe)]
        own = spec.train.optimizers[0].plugin  # Its penalties are part of the user's objective.
        l1 = own.l1 + (recipe.l1 and recipe.l1 * self._nat(recipe, sample))
        adam = {"lr": recipe.rate, "weight_decay": recipe.weight_decay, "l1": l1, "l2": own.l2}
        train = spec.train.replace(
            optimizer={"name": "adam", **adam},
            schedule={"name": "cosine"},
            batch_size=recipe.batch_size,
            accumulate=None,
            early_stopping=None,
            settle=None,
        )
        student = self._teacher.rebuild(spec.replace(nodes=nodes, loss=losses, train=train))
        if rate := recipe.added_dropout:
            student = student.apply("dropout", rate=rate)
        return student

    def train(
        self, student: gn.Model, data: gn.Dataset, steps: int, sample: gn.Dataset, loss: float
    ) -> gn.Model:
        """One cosine of `steps`. `loss` is the student's on the sample, right after the cut.

        If training blows that up, it starts over at a lower rate, which later rounds keep.
        """
        # A cosine starts over at its end, so equally long rounds share their machine code.
        if student.spec.train.steps != steps:
            student = student.copy(steps=steps)
        start, optimizer = student.weights, student.spec.train.optimizers[0]
        # The L1 penalty is expected to cost some of the loss.
        penalty = optimizer.plugin.l1 * sum(float(abs(start[x]).sum()) for x in student.prunable)
        for _ in range(_RETRIES):
            with suppress(gn.DivergedError):
                student.fit(data, steps=steps, progress=False)
                if student.evaluate(sample, metrics=())["loss"] <= loss + abs(loss) + penalty:
                    return student
            optimizer = optimizer.replace(lr=optimizer.plugin.lr * _RETRY_RATE)
            train = student.spec.train.replace(optimizer=optimizer)
            student = student.rebuild(student.spec.replace(train=train), start)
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

    def _nat(self, recipe: Recipe, sample: gn.Dataset) -> float:
        """How much loss one nat of likelihood is. An error counts in units of the teacher's."""
        if recipe.classifies:
            return sum(loss.weight for loss in self._teacher.spec.losses)
        return 2 * abs(self._teacher.evaluate(sample, metrics=())["loss"])

    def _with_teacher(self, loss: gn.LossSpec, recipe: Recipe) -> list[gn.LossSpec]:
        if loss not in self._taught:
            return [loss]
        keys: dict[str, Any] = {"input": loss.input, "target": _answer_key(loss)}
        keys |= {"weight": loss.weight * recipe.teachers_share, "temperature": _TEMPERATURE}
        labels = loss.replace(weight=loss.weight * (1 - recipe.teachers_share))
        return [labels, gn.LossSpec(op="distillation", **keys)]

    def _answers(self, node: str) -> Array | list[Array]:
        found = self._teacher.predict_proba(self._train)
        found = found[node] if isinstance(found, dict) else found
        return list(map(softened, found)) if isinstance(found, list) else softened(found)


def as_target(head: gn.Head, values: Array) -> Array:
    """The target for which a head's values are the best answer."""
    match head.task:
        case "classes":
            return head.probabilities(values)
        case "binary":
            return head.chance_of(1, values.reshape(-1, *head.dims)).reshape(values.shape)
        case "margin":
            return np.where(values > 0, 1.0, -1.0)
    return values


def softened(probabilities: Array, temperature: float = _TEMPERATURE) -> Array:
    """The softmax of the logits over the temperature."""
    powers = probabilities ** (1 / temperature)
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _answer_key(loss: gn.LossSpec) -> str:
    return f"(teacher) {loss.input}"


def _rate(dropout: gn.Node) -> float:
    return float(dropout.plugin.model_dump()["rate"])
