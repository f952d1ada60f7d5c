"""`InferenceModel`: the methods that run a model and leave it unchanged."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable
from typing import Any

from numpy.typing import ArrayLike, NDArray

from graphnet.data import Dataset
from graphnet.errors import SpecError, suggest
from graphnet.ir.ragged import as_given
from graphnet.model.base import ModelBase, read_examples
from graphnet.model.inspection import explanation, health, preview
from graphnet.model.inspection.costs import Costs
from graphnet.model.inspection.kronecker import KroneckerFactors, kronecker_factors
from graphnet.model.inspection.moments import InputMoments, input_moments
from graphnet.schedule import Schedule
from graphnet.state import inference
from graphnet.state.answers import Answer, answers, class_answers
from graphnet.state.dummy_batch import random_batch
from graphnet.state.parameters import Values
from graphnet.state.predictor import Predictor
from graphnet.train import evaluation
from graphnet.train.evaluation import Metrics
from graphnet.train.trainer import Trainer
from graphnet.transforms.input_moments import WeightUse, weight_uses


class InferenceModel(ModelBase):
    """The part of `Model` that predicts, evaluates and inspects."""

    def __init__(self, trainer: Trainer):
        super().__init__(trainer)
        self._predictor = Predictor(trainer.model)

    # Prediction and evaluation

    def predict(self, x: object) -> Any:
        """Returns the output for each row of `x`, in inference mode and in the target's units.

        Several outputs give a dict by name. An output that keeps an axis in which the rows differ
        is a list of arrays. For classes, see `predict_label` and `predict_proba`.
        """
        predictor = self._predictor
        if (state := predictor.model) is self._trainer.model and state.backend.name == "numpy":
            # This is the general case below, written out: its calls would slow a small model by a
            # tenth.
            return state.parameters.lock.read(predictor.predict, x)
        predictor = self._current_predictor()
        return self._read(predictor.model, predictor.predict, x)

    def forecast(self, x: object) -> dict[str, NDArray[Any]]:
        """Returns the steps that follow the last rows of the table `x`, as a dict of columns.

        The columns are the series, if there are several; the time, if its steps are even; the
        number of the step, from 1; and each target. The model must have been trained with
        `data.window`.
        """
        windows, columns = self._state.preprocessor.last_windows(x)
        names = self.encoding.target_names if self.encoding else []
        values = self.predict(windows)
        values = values[self.heads[0].node] if isinstance(values, dict) else values
        return columns | dict(zip(names, values.reshape(-1, len(names)).T, strict=True))

    def predict_proba(self, x: object) -> Any:
        """Returns the probabilities for `x` as [rows, classes], in the order of `classes`."""
        return _sole(
            {node: each.by_row(each.probabilities) for node, each in self._class_answers(x).items()}
        )

    def predict_label(self, x: object, threshold: float | None = None) -> Any:
        """Returns the likeliest class of each row of `x`, as the label that it had in training.

        With two classes, `threshold` is the least probability at which the positive one is given.
        """
        found = self._class_answers(x)
        return _sole({node: each.by_row(each.labels(threshold)) for node, each in found.items()})

    def answers(self, data: Dataset) -> list[Answer]:
        """Returns for each head its values, probabilities and labels, and any truth in `data`."""
        state = self._state
        return self._read(state, answers, state, state.preprocessor.inputs(data), state.heads)

    def evaluate(
        self,
        x: object,
        y: object = None,
        row_weights: ArrayLike | None = None,
        *,
        metrics: Collection[str] | None = None,
    ) -> Metrics:
        """Returns the mean loss without penalties, and each output's metrics, by name.

        `x`, `y` and `row_weights` are as for `fit`, and `metrics` narrows the result to those
        named. A metric that is undefined on this data is left out. The result's `undefined` says
        why, and so does a warning, unless `metrics` is given.
        """
        state = self._state
        data = read_examples(state, x, y, row_weights, "test")
        names = [metrics] if isinstance(metrics, str) else metrics
        wanted = evaluation.ALL_METRICS if names is None else names
        found = self._read(state, evaluation.evaluate, state, data, wanted)
        if found.undefined and metrics is None:
            warnings.warn(found.explain_undefined(), stacklevel=2)
        return found

    def baseline(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> Metrics:
        """Returns the metrics of always predicting this data's commonest class, or its mean."""
        state = self._state
        data = read_examples(state, x, y, row_weights, "test")
        return self._read(state, evaluation.baseline, state, data)

    # Inspection

    def activations(
        self, x: object, nodes: Iterable[str], before_activation: bool = False
    ) -> Values:
        """Returns the values of any `nodes` or inputs for `x`, by name, in inference mode.

        With `before_activation`, a node's value is taken before its `activation` is applied.
        """
        state, names = self._state, (nodes,) if isinstance(nodes, str) else tuple(nodes)
        for name in set(names) - state.graph.shapes.keys():
            raise SpecError(f"there is no node {name!r}. {suggest(name, state.graph.shapes)}")
        data = state.preprocessor.inputs(x)
        values = self._read(state, inference.node_values, state, data, names, before_activation)
        return {name: as_given(rows) for name, rows in values.items()}

    def input_gradients(self, x: object, output: object = None) -> Any:
        """Returns for each row the gradient of one output value with respect to the input.

        `output` is a class, an index, a node's name, or a pair of a name and either. With no class
        or index, the value is the score of each row's likeliest class, or else the sum of the
        outputs. It runs in inference mode. Several inputs give a dict.
        """
        state = self._state
        data = state.preprocessor.inputs(x)
        return _sole(self._read(state, explanation.input_gradients, state, data, output))

    def importance(
        self,
        x: object,
        y: object = None,
        row_weights: ArrayLike | None = None,
        *,
        repeats: int = 5,
        max_rows: int = 10_000,
    ) -> dict[str | int, float]:
        """Returns for each column, in order, the rise in loss when its values are shuffled.

        Each is the mean of `repeats` shuffles, on a sample of at most `max_rows` rows. A text model
        gives the rise for each of the 200 commonest tokens, when others take its place.
        """
        state = self._state
        data = read_examples(state, x, y, row_weights, "test")
        return self._read(state, explanation.importance, state, data, repeats, max_rows)

    def gradients(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> tuple[float, Values]:
        """Returns the next step's loss on this batch, and its unclipped gradients by array name.

        The model does not change.
        """
        with self._lock:
            return preview.gradients(self._trainer, self.dataset(x, y, row_weights))

    def gradient_norms(self, x: object, y: object = None) -> dict[str, float]:
        """Returns for each node the norm of its arrays' gradient, on a sample of the rows."""
        with self._lock:
            sample = health.sample(self._state, self.dataset(x, y))
            return health.gradient_norms(self._trainer, sample)

    def trace(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> dict[str, preview.NodeTrace]:
        """Returns each node's value and gradient in a step on this batch, without updating."""
        with self._lock:
            return preview.trace(self._trainer, self.dataset(x, y, row_weights))

    def diagnose(self, x: object, y: object = None) -> list[str]:
        """Returns a message for each layer with dead ReLUs, saturation or a vanishing gradient."""
        with self._lock:
            return health.diagnose(self._state, self.dataset(x, y))

    def input_moments(self, x: object, arrays: Collection[str] | None = None) -> list[InputMoments]:
        """Returns statistics of the inputs that `arrays`, or all weights, are multiplied by.

        There is one record for each product. Compiled code sums them over `x` a chunk at a time, in
        inference mode and without padding.
        """
        state = self._state
        return self._read(state, input_moments, state, state.preprocessor.inputs(x), arrays)

    def kronecker_factors(
        self, data: Dataset, arrays: Collection[str], by_gradient: bool = True
    ) -> list[KroneckerFactors]:
        """For each product outside loops that reads one of `arrays`: its Gauss-Newton factors.

        They are those of the mean loss, in inference mode, and ranks share the rows. Without
        `by_gradient` only the inputs are measured, each with its row's weight.
        """
        self._state.graph.require_floats("differentiated")
        with self._lock:
            return kronecker_factors(self._state, self.dataset(data), arrays, by_gradient)

    @property
    def weight_uses(self) -> list[WeightUse]:
        """The matrix products of `predict` that read an array, in whatever op they are."""
        return weight_uses(self._state.graph)[0]

    @property
    def tables(self) -> list[str]:
        """The names of the arrays in which `predict` looks up entries, as `embedding` does."""
        return weight_uses(self._state.graph)[1]

    def curvature(
        self,
        x: object,
        y: object = None,
        row_weights: ArrayLike | None = None,
        *,
        sampled: bool = False,
    ) -> Values:
        """Returns the Gauss-Newton diagonal of the mean loss by array name, in inference mode.

        With `sampled` it is an unbiased estimate, which takes one reverse pass and not one for each
        output.
        """
        self._state.graph.require_floats("differentiated")
        with self._lock:
            return inference.curvature(self._state, self.dataset(x, y, row_weights), sampled)

    @property
    def schedule(self) -> Schedule:
        """The kernels of a training step, in order. With no loss, those of `predict`."""
        with self._lock:
            batch = random_batch(self._state, 1)
            return preview.main_program(self._trainer, batch).schedule(batch)

    @property
    def gpu_schedule(self) -> Schedule:
        """The `schedule` that the model would have on a GPU."""
        with self._lock:
            batch = random_batch(self._state, 1)
            return preview.main_program(self._trainer, batch).gpu_schedule(batch)

    @property
    def costs(self) -> Costs:
        """The model's number of `parameters`, its `flops` for one row, and its file's `bytes`."""
        return Costs(self._trainer)

    def _class_answers(self, x: object) -> dict[str, Answer]:
        state = (predictor := self._current_predictor()).model
        return self._read(state, class_answers, predictor, state.preprocessor.inputs(x))

    def _current_predictor(self) -> Predictor:
        if (predictor := self._predictor).model is not self._trainer.model:
            predictor = self._predictor = Predictor(self._trainer.model)
        return predictor


def _sole(values: Values) -> NDArray[Any] | Values:
    """The only value of a dict, or else the dict."""
    return values.popitem()[1] if len(values) == 1 else values
