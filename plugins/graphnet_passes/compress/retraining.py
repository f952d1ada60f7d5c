"""Retrains a student toward the teacher, at a rate that follows the clock."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from math import prod

import numpy as np

import graphnet as gn
from graphnet_passes.compress.clock import Clock
from graphnet_passes.compress.student import Student
from graphnet_passes.compress.teacher import Teacher

# Adam's rate, as a share of the size of a layer's weights, is the first over a typical width.
_RATE_BY_WIDTH, _MOST_RATE = 1.3, 0.008
_MOST_SCALE = 5  # between one layer's rate and the typical
_WARMUP = 0.05  # of the time
_STEPS_AT_ONE_RATE = 2
_CHECKED_ROWS = 256
# A small model ends before its time, once it has had the most that any of these three asks for.
_EPOCHS, _LEAST_STEPS, _WEIGHTS_A_ROW = 20, 2000, 10


class Retraining:
    """`rows_at_once` is how many rows the teacher answers before the student learns from them."""

    def __init__(self, original: gn.Model, teacher: Teacher, clock: Clock, rows_at_once: int):
        self._teacher, self._clock, self._rows_at_once = teacher, clock, rows_at_once
        arrays = original.layers.arrays
        widths = [arrays[use.array].dims[-1] for use in original.weight_uses]
        self._rate = min(_RATE_BY_WIDTH / float(np.median(widths or [1])), _MOST_RATE)

    def run(
        self,
        student: Student,
        until: float,
        on_the_way: Callable[[Callable[[], Student]], object] = lambda present: None,
    ) -> Student:
        """Trains until the clock has spent `until`. `on_the_way` can ask for the present student.

        If that makes the student worse, it stays as it was, and later runs take a lower rate.
        """
        clock, teacher, spec = self._clock, self._teacher, student.model.spec
        if clock.spent >= until:
            return student
        clock.announce("retraining")
        typical, scales = _weight_sizes(student.model)
        nodes = [node.replace(lr_scale=scales.get(node.name)) for node in spec.nodes]
        train = spec.train.replace(optimizer={"name": "adam", "lr": self._rate * typical})
        losses = [*student.model.layers.losses, *teacher.hint_losses(student)]
        clip = gn.PassSpec.of("clip")  # A few doubtful rows have most of a classifier's gradient.
        keys = {"nodes": nodes, "loss": losses, "train": train, "passes": [*spec.passes, clip]}
        model = student.model.rebuild(spec.replace(**keys))

        def present() -> Student:
            return student._replace(model=model.rebuild(spec))

        checked = teacher.lessons(min(_CHECKED_ROWS, self._rows_at_once), student.channels)
        before = model.evaluate(checked, metrics=())["loss"]
        schedule = _Schedule(clock, until, self._most_steps(model))
        model.scale_learning_rate(0)
        with suppress(gn.DivergedError):
            while schedule.progress < 1:
                lessons = teacher.lessons(self._rows_at_once, student.channels)
                callbacks = [gn.Every(_STEPS_AT_ONE_RATE, schedule.advance)]
                model.fit(lessons, epochs=1, callbacks=callbacks, progress=False)
                clock.announce(f"retraining, step {model.train_state.run_steps:,}")
                on_the_way(present)
            if model.evaluate(checked, metrics=())["loss"] <= before:
                return present()
        self._rate /= 4
        return student

    def _most_steps(self, model: gn.Model) -> float:
        weights = sum(prod(array.dims) for array in model.layers.trained_arrays.values())
        rows = max(_EPOCHS * self._teacher.rows, weights / _WEIGHTS_A_ROW)
        return max(rows / model.spec.train.batch_size, _LEAST_STEPS)


def _weight_sizes(model: gn.Model) -> tuple[float, dict[str, float]]:
    """The typical root mean square of a layer's weights, and each layer's as a multiple of it.

    Adam's steps have one size everywhere, but a folded batch norm scales a layer many times over.
    """
    weights, arrays, squares = model.weights, model.layers.arrays, defaultdict(list)
    for name in {use.array for use in model.weight_uses}:
        squares[arrays[name].node].append(np.square(weights[name]).mean())
    sizes = {node: float(np.sqrt(np.mean(sorted(each)))) for node, each in squares.items()}
    typical = float(np.median(list(sizes.values()) or [0])) or 1.0
    bounds = 1 / _MOST_SCALE, _MOST_SCALE
    return typical, {node: float(np.clip(size / typical, *bounds)) for node, size in sizes.items()}


class _Schedule:
    """The rate rises, and then falls evenly to 0 at the deadline or the last step.

    No count of steps is planned ahead, so a machine that slows down still ends on a low rate.
    """

    def __init__(self, clock: Clock, until: float, most_steps: float):
        self._clock, self._until, self._most_steps = clock, until, most_steps
        self._start: float | None = None  # when the step had been compiled
        self._steps, self.progress = 0, 0.0

    def advance(self, model: gn.Model, history: gn.History) -> bool:
        """Sets the rate for the next steps. Says whether to stop."""
        now = self._clock.spent
        self._start = now if self._start is None else self._start
        self._steps += _STEPS_AT_ONE_RATE
        by_time = (now - self._start) / (self._until - self._start) if now < self._until else 1
        self.progress = min(max(by_time, self._steps / self._most_steps), 1)
        rising, falling = self.progress / _WARMUP, (1 - self.progress) / (1 - _WARMUP)
        model.scale_learning_rate(min(rising, falling))
        return self.progress == 1
