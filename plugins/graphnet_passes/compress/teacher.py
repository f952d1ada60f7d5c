"""The original model as a teacher: its answers, its student, and training against the clock."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np

import graphnet as gn
from graphnet_passes.compress.clock import Clock
from graphnet_passes.obd.retraining import as_target, softened
from graphnet_passes.statistics import Array, end_to_end

_TEMPERATURE = 3.0
_MOST_ANSWERS = 2**28  # numbers that are kept
_FIRST_ROWS = 64
_LARGE_TABLE = 2**20  # numbers; to update more would take longer than the rest of a step
_BATCH = 32
_RATE_BY_WIDTH, _MOST_RATE = 0.07, 3e-3  # Adam's rate is the first over a typical layer's width.
_WARMUP = 0.05  # of the steps
_TIMED_STEPS = 6
_CHECKED_ROWS = 256
_SECONDS_A_REPORT = 1.0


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
    def __init__(self, model: gn.Model, train: gn.Dataset, clock: Clock):
        self._model, self._clock, self._nodes = model, clock, taught_nodes(model)
        weights = np.ones(train.rows) if train.row_weights is None else train.row_weights
        self._order = np.random.default_rng(model.spec.train.seed).permutation(
            np.flatnonzero(weights)
        )
        self._train = train
        self._answers = model.activations(train.take(self._order[:_FIRST_ROWS]), self._nodes)
        arrays = model.layers.arrays
        widths = [arrays[use.array].dims[-1] for use in model.weight_uses]
        self._rate = min(_RATE_BY_WIDTH / float(np.median(widths or [1])), _MOST_RATE)

    def lessons(self, least: int, until: float) -> gn.Dataset:
        """Training rows in random order, with its answers as their targets.

        It answers `least` rows, and more until the clock has spent `until`.
        """
        shapes = self._model.layers.shapes
        size = sum(prod(self._train.longest(shapes[node])) for node in self._nodes)
        order, pieces, done = self._order[: max(_MOST_ANSWERS // size, 1)], [], 0
        while done < len(order) and (done < least or self._clock.spent < until):
            self._clock.announce(f"running the original, {done:,} rows so far")
            rows = order[done : done + max(_FIRST_ROWS, done // 8)]
            pieces.append(self._model.activations(self._train.take(rows), self._nodes))
            done += len(rows)
        data, targets = self._train.take(order[:done]), dict[str, Any]()
        for node, head in self._nodes.items():
            form, parts = _lesson(head)[1], [piece[node] for piece in pieces]
            if isinstance(parts[0], list):
                targets[_key(node)] = [form(row) for part in parts for row in part]
            else:
                targets[_key(node)] = form(np.concatenate(parts))
        data = replace(data, targets=targets, labels=frozenset(), unseen=0.0, folds=None)
        return self._model.input_data(data)

    def student(self) -> gn.Model:
        """A copy that learns only from the teacher, without dropout."""
        spec, losses = self._model.spec, []
        for node, head in self._nodes.items():
            keys = _lesson(head)[0]
            if keys["op"] == "mse":  # The loss is then about 1 − R², whatever the output's scale.
                keys["weight"] = 1 / (float(end_to_end(self._answers[node]).var(0).mean()) or 1)
            losses.append(gn.LossSpec(input=node, target=_key(node), **keys))
        nodes = [node.replace(**self._for_student(node)) for node in spec.nodes]
        train = gn.Train(batch_size=_BATCH, seed=spec.train.seed)
        return self._model.rebuild(spec.replace(nodes=nodes, loss=losses, train=train))

    def graduate(self, student: gn.Model) -> gn.Model:
        """The student's layers and arrays, under the teacher's settings again."""
        own, graph = self._model.spec, self._model.layers

        def restored(node: gn.Node) -> gn.Node:
            if node.name not in graph or (old := graph[node.name]).op != node.op:
                return node
            settings = {"frozen": old.frozen, "lr_scale": old.lr_scale, **old.options}
            settings.pop("cross_validate", None)  # The student has seen the rows of every fold.
            return node.replace(**{key: settings.get(key) for key in self._for_student(old)})

        nodes = list(map(restored, student.spec.nodes))
        return student.rebuild(student.spec.replace(nodes=nodes, loss=own.loss, train=own.train))

    def distil(
        self,
        student: gn.Model,
        lessons: gn.Dataset,
        until: float,
        epochs: float,
        on_the_way: Callable[[gn.Model], object] = lambda student: None,
    ) -> gn.Model:
        """Trains for `epochs`, or as many steps as end when the clock has spent `until`.

        If that makes the student worse, it stays as it was, and later calls take a lower rate.
        """
        clock, epoch_steps = self._clock, ceil(lessons.rows / _BATCH)
        if clock.spent >= until:
            return student
        clock.announce("retraining")
        checked = lessons.take(slice(_CHECKED_ROWS))
        before = student.evaluate(checked, metrics=())["loss"]
        with suppress(gn.DivergedError):
            seconds = self._seconds_a_step(student, lessons)
            steps = int(min((until - clock.spent) / seconds, epochs * epoch_steps))
            if steps < 1:
                return student

            def report(model: gn.Model, history: gn.History) -> bool:
                clock.announce(f"retraining, step {model.train_state.run_steps:,} of {steps:,}")
                on_the_way(model)
                return clock.spent >= until

            schedule = {"name": "cosine", "warmup": _WARMUP * steps / epoch_steps}
            trained = student.copy(steps=steps, schedule=schedule, optimizer=self._optimizer)
            every = gn.Every(ceil(_SECONDS_A_REPORT / seconds), report)
            trained.fit(lessons, steps=steps, callbacks=[every], progress=False)
            if trained.evaluate(checked, metrics=())["loss"] <= before:
                return trained
        self._rate /= 4
        return student

    @property
    def _optimizer(self) -> dict[str, Any]:
        return {"name": "adam", "lr": self._rate}

    def _seconds_a_step(self, student: gn.Model, lessons: gn.Dataset) -> float:
        times: list[float] = []
        every = gn.Every(1, lambda model, history: times.append(self._clock.spent))
        twin = student.copy(optimizer=self._optimizer)
        twin.fit(lessons, steps=_TIMED_STEPS, callbacks=[every], progress=False)
        return max(float(np.median(np.diff(times))), 1e-6)

    def _for_student(self, node: gn.Node) -> dict[str, Any]:
        keys: dict[str, Any] = {"frozen": False, "lr_scale": None}
        match node.op:
            case "dropout":
                keys["rate"] = 0
            case "attention":
                keys["dropout"] = None
            case "ensemble_mean":  # The teacher's answers tell of every row, so no fold can judge.
                keys["cross_validate"] = None
            case "embedding":
                keys["frozen"] = node.options["vocabulary"] * node.options["units"] > _LARGE_TABLE
        return keys


def _lesson(head: gn.Head | None) -> tuple[dict[str, Any], Callable[[Array], Array]]:
    """The keys of the student's loss, and what makes its target of the teacher's values."""
    if head and head.task == "classes":
        keys = {"op": "distillation", "temperature": _TEMPERATURE}
        return keys, lambda values: softened(head.probabilities(values), _TEMPERATURE)
    if head and head.task == "binary":
        return {"op": "binary_cross_entropy"}, partial(as_target, head)
    return {"op": "mse"}, np.asarray


def _key(node: str) -> str:
    return f"(teacher) {node}"
