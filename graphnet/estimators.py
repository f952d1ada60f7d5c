"""graphnet as scikit-learn estimators. Needs the extra `sklearn`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import (
        Tags,
        _safe_indexing,
        check_array,
        check_consistent_length,
        check_random_state,
    )
    from sklearn.utils.class_weight import compute_sample_weight
    from sklearn.utils.multiclass import check_classification_targets, is_multilabel
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    error.add_note("The estimators need an extra: pip install 'graphnet-compiler[sklearn]'")
    raise

from graphnet.data.arrays import Array
from graphnet.data.tables import is_frame
from graphnet.errors import DataError
from graphnet.model import api
from graphnet.spec import DataSpec, Spec, SpecLike, load_spec
from graphnet.spec.auto import auto_keys
from graphnet.templates import template

__all__ = ["GraphNetClassifier", "GraphNetRegressor"]

_MOST_MERGED = 2**24  # values of X, up to which equal rows are looked for
_LEAST_DISTINCT_SHARE = 0.25  # of the rows


class _GraphNet(BaseEstimator):  # type: ignore[misc]
    """Trains the template `tabular`, or any spec, as a scikit-learn estimator.

    A data frame goes through graphnet's own encoding, so it may hold text, dates and missing
    values. An array must hold finite numbers, which are standardised unless the spec gives their
    shape. After `fit`, `model_` is the `gn.Model` and `history_` its history.

    Args:
        spec: The network. By default, the template `tabular`.
        hidden_layer_sizes: The widths of the template's hidden layers.
        learning_rate, weight_decay, dropout, epochs, batch_size: None keeps the spec's value.
        validation: The share of the rows to hold out.
        random_state: The seed. None keeps the spec's.
        backend, jit, threads: As for `gn.compile`.
        dtype: The float type. By default that of an array, and float32 for a frame.
    """

    def __init__(
        self,
        spec: SpecLike | None = None,
        *,
        hidden_layer_sizes: Sequence[int] | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        validation: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        backend: str = "numpy",
        jit: bool = True,
        dtype: str | None = None,
        threads: int | None = None,
    ):
        self.spec = spec
        self.hidden_layer_sizes = hidden_layer_sizes
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.validation = validation
        self.random_state = random_state
        self.backend = backend
        self.jit = jit
        self.dtype = dtype
        self.threads = threads

    def _fit(self, X: Any, y: Array, sample_weight: ArrayLike | None, spec: Spec) -> Self:
        x = self._checked(X, reset=True)
        check_consistent_length(x, y)
        weights = _checked_weights(sample_weight, len(y))
        if not weights.all():
            x, y, weights = (_safe_indexing(each, weights > 0) for each in (x, y, weights))
        weights = weights * (by_class := self._class_weights(y, weights))
        if not is_frame(x) and spec.train.shuffle:
            x, y, weights = _merged(x, y, weights)
        row_weights = None if np.ptp(weights) == 0 else weights / weights.mean()
        if not is_frame(x):
            spec = _standardising(spec, x)
        rule = spec.train.early_stopping
        share = self.validation or (0.1 if rule and rule.needs_validation else None)
        where = {name: getattr(self, name) for name in ("backend", "jit", "threads")}
        where["dtype"] = self.dtype or (np.float32 if is_frame(x) else x.dtype)
        try:
            self.model_ = api.compile(spec, data=(x, y), validation=share, **where)
            self.history_ = self.model_.fit(
                x, y, row_weights=row_weights, validation=share, progress=False
            )
        except DataError as error:  # scikit-learn's convention
            raise ValueError(str(error)) from error
        if sample_weight is None and (by_class == 1).all():
            self.model_._trainer.forget_row_weights()  # They only counted the merged rows.
        return self

    def _class_weights(self, y: Array, weights: Array) -> Array:
        """The factor on each row's weight."""
        return np.ones(len(y))

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        x, encoding = self._checked(X, reset=False), self.model_.encoding
        if not (encoding and encoding.columns):
            return check_array(x) if is_frame(x) else x
        return x if is_frame(x) else dict(zip(encoding.columns, x.T, strict=True))

    def _checked(self, X: Any, reset: bool) -> Any:
        if is_frame(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32])

    def _spec(self) -> Spec:
        spec = template("tabular") if self.spec is None else load_spec(self.spec)
        if self.hidden_layer_sizes is not None:
            if self.spec is not None:
                raise ValueError("hidden_layer_sizes is for the default network, not for a spec.")
            spec = _with_hidden_layers(spec, np.ravel(self.hidden_layer_sizes).tolist())
        if self.dropout is not None:
            others = [entry for entry in spec.passes if entry.name != "dropout"]
            spec = spec.replace(passes=[{"pass": "dropout", "rate": self.dropout}, *others])
        rates = _given(lr=self.learning_rate, weight_decay=self.weight_decay)
        changes = _given(epochs=self.epochs, batch_size=self.batch_size, seed=self._seed())
        if self.epochs is not None:
            changes["steps"] = None
        optimizers = [optimizer.replace(**rates) for optimizer in spec.train.optimizers]
        return spec.replace(train=spec.train.replace(optimizer=optimizers, **changes))

    def _seed(self) -> int | None:
        if self.random_state is None:
            return None
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))


class GraphNetClassifier(ClassifierMixin, _GraphNet):  # type: ignore[misc]
    """Predicts a class, or several labels if `y` is a matrix of 0 and 1.

    `class_weight` is "balanced" or a dict by label, and multiplies `sample_weight`. For several
    labels it may be a list of such dicts. The other parameters are those of `GraphNetRegressor`.
    """

    def __init__(
        self,
        spec: SpecLike | None = None,
        *,
        hidden_layer_sizes: Sequence[int] | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        validation: float | None = None,
        class_weight: object = None,
        random_state: int | np.random.RandomState | None = None,
        backend: str = "numpy",
        jit: bool = True,
        dtype: str | None = None,
        threads: int | None = None,
    ):
        super().__init__(
            spec,
            hidden_layer_sizes=hidden_layer_sizes,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            dropout=dropout,
            epochs=epochs,
            batch_size=batch_size,
            validation=validation,
            random_state=random_state,
            backend=backend,
            jit=jit,
            dtype=dtype,
            threads=threads,
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains a new model on the rows `X` and the labels `y`, and returns the estimator."""
        labels, spec = _checked_y(self, y, dtype=None), self._spec()
        check_classification_targets(labels)
        self._indicator_type = labels.dtype if is_multilabel(labels) else None
        if self._indicator_type is not None:
            self.classes_ = np.arange(labels.shape[1])
            spec = _for_labels(spec, labels.shape[1])
            return self._fit(X, (labels > 0).astype(np.float64), sample_weight, spec)
        self.classes_, numbers = np.unique(column_or_1d(labels, warn=True), return_inverse=True)
        self._trained = np.unique(numbers[_checked_weights(sample_weight, len(numbers)) > 0])
        if len(self._trained) < 2:
            raise ValueError("y holds only one class, so there is nothing to tell apart.")
        # A class whose rows all have the weight 0 gets no output, and the probability 0.
        numbers = np.searchsorted(self._trained, numbers)
        return self._fit(X, numbers, sample_weight, _for_task(spec, "classes"))

    def predict_proba(self, X: Any) -> Array:
        """Returns [rows, classes] in the order of `classes_`, or each label's probability."""
        x = self._inputs(X)
        found = np.asarray(self.model_.predict_proba(x), np.float64)
        if self._indicator_type is not None:
            return found
        probabilities = np.zeros((len(found), len(self.classes_)))
        probabilities[:, self._trained] = found
        return probabilities

    def predict(self, X: Any) -> Array:
        """Returns each row's likeliest class, or for several labels a matrix of 0 and 1."""
        probabilities = self.predict_proba(X)
        if self._indicator_type is not None:
            return (probabilities > 0.5).astype(self._indicator_type)
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _class_weights(self, y: Array, weights: Array) -> Array:
        if self.class_weight is None:
            return super()._class_weights(y, weights)
        if self._indicator_type is not None:
            return np.asarray(compute_sample_weight(self.class_weight, y.astype(int)))
        if self.class_weight == "balanced":  # The classes' sizes count the rows' weights.
            return np.asarray(1 / np.bincount(y, weights)[y])
        return np.asarray(compute_sample_weight(self.class_weight, self.classes_[self._trained][y]))


class GraphNetRegressor(RegressorMixin, _GraphNet):  # type: ignore[misc]
    __doc__ = _GraphNet.__doc__

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains a new model on the rows `X` and the numbers `y`, and returns the estimator."""
        numbers = _checked_y(self, y, dtype=np.float64)
        self._target_shape = numbers.shape[1:]
        return self._fit(X, numbers, sample_weight, _for_task(self._spec(), "numbers"))

    def predict(self, X: Any) -> Array:
        """Returns the predictions for `X`, with each row shaped as in the `y` of `fit`."""
        x = self._inputs(X)
        return np.asarray(self.model_.predict(x), np.float64).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _checked_y(estimator: _GraphNet, y: ArrayLike | None, dtype: type | None) -> Array:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    y = check_array(y, accept_sparse=True, ensure_2d=False, dtype=dtype, input_name="y")
    return np.asarray(y.toarray() if hasattr(y, "toarray") else y)


def _checked_weights(sample_weight: ArrayLike | None, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} rows.")
    if (weights < 0).any() or not weights.any():
        raise ValueError("sample_weight must not be negative, and not all weights may be zero.")
    return np.asarray(weights)


def _merged(x: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Merges equal rows into one with the sum of their weights, and sorts the rows by value.

    So a weight of 2 trains exactly as a repeated row does, and no row is both trained on and held
    out. Data with few distinct rows stays as it is, since merging would leave too few steps.
    """
    if x.size > _MOST_MERGED:
        return x, y, weights
    table = np.ascontiguousarray(np.column_stack([x, y]))
    rows = table.view(np.dtype((np.void, table.strides[0]))).ravel()
    _, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
    is_plain = len(firsts) == len(x) and np.ptp(weights) == 0
    if is_plain or len(firsts) < _LEAST_DISTINCT_SHARE * len(x):
        return x, y, weights
    return x[firsts], y[firsts], np.bincount(places, weights)


def _for_task(spec: Spec, task: str) -> Spec:
    return spec.replace(data=(spec.data or DataSpec()).replace(task=task))


def _for_labels(spec: Spec, count: int) -> Spec:
    """The spec with a yes-or-no output for each label, in place of "auto"."""
    nodes = [node.replace(units=count) if node.has_auto_units else node for node in spec.nodes]
    loss = {"op": "binary_cross_entropy"} if spec.loss == "auto" else spec.loss
    return spec.replace(nodes=nodes, loss=loss)


def _with_hidden_layers(spec: Spec, sizes: list[int]) -> Spec:
    """The template with these widths in each member, in place of its layers h1, h2 and so on."""
    first, *_, last = (at for at, node in enumerate(spec.nodes) if node.activation)
    layer = spec.nodes[first]
    hidden = [layer.replace(name=f"h{at}", units=units) for at, units in enumerate(sizes, 1)]
    return spec.replace(nodes=[*spec.nodes[:first], *hidden, *spec.nodes[last + 1 :]])


def _standardising(spec: Spec, x: Array) -> Spec:
    """Puts the columns' means and deviations in an "auto" input that states none."""
    name, first = next(iter(spec.inputs.items()))
    if ("inputs", name, "shape") not in auto_keys(spec) or len(first.given()) > 1:
        return spec
    std = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0, dtype=np.float64), 1.0)
    scaled = first.replace(mean=x.mean(axis=0, dtype=np.float64).tolist(), std=std.tolist())
    return spec.replace(inputs=spec.inputs | {name: scaled})


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
