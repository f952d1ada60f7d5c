"""graphnet as scikit-learn estimators. Needs the extra `sklearn`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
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


class _GraphNet(BaseEstimator):  # type: ignore[misc]
    """The template `tabular`, or any spec. A parameter that is None keeps the spec's value.

    A data frame goes through graphnet's own encoding, so it may hold text, dates and gaps. An
    array must hold finite numbers, which are standardised unless the spec gives their shape.
    `dtype` follows an array's, and is float32 for a frame.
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

    def _fit(self, X: Any, y: Array, task: str) -> Self:
        x = self._checked(X, reset=True)
        check_consistent_length(x, y)
        spec = self._spec()
        spec = spec.replace(data=(spec.data or DataSpec()).replace(task=task))
        if not is_frame(x):
            spec = _standardising(spec, x)
        share = self.validation or (0.1 if spec.train.early_stopping else None)
        where = {name: getattr(self, name) for name in ("backend", "jit", "threads")}
        where["dtype"] = self.dtype or (np.float32 if is_frame(x) else x.dtype)
        try:
            self.model_ = api.compile(spec, data=(x, y), validation=share, **where)
            self.history_ = self.model_.fit(x, y, validation=share, progress=False)
        except DataError as error:  # scikit-learn's convention
            raise ValueError(str(error)) from error
        return self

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
            sizes = enumerate(np.ravel(self.hidden_layer_sizes).tolist(), start=1)
            hidden = [spec.nodes[0].replace(name=f"h{at}", units=units) for at, units in sizes]
            spec = spec.replace(nodes=[*hidden, spec.nodes[-1]])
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
    __doc__ = _GraphNet.__doc__

    def fit(self, X: Any, y: ArrayLike) -> Self:
        labels = column_or_1d(_checked_y(self, y, dtype=None), warn=True)
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, so there is nothing to tell apart.")
        return self._fit(X, numbers, "classes")

    def predict_proba(self, X: Any) -> Array:
        x = self._inputs(X)
        return np.asarray(self.model_.predict_proba(x), np.float64)

    def predict(self, X: Any) -> Array:
        numbers = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[numbers])


class GraphNetRegressor(RegressorMixin, _GraphNet):  # type: ignore[misc]
    __doc__ = _GraphNet.__doc__

    def fit(self, X: Any, y: ArrayLike) -> Self:
        numbers = _checked_y(self, y, dtype=np.float64)
        self._target_shape = numbers.shape[1:]
        return self._fit(X, numbers, "numbers")

    def predict(self, X: Any) -> Array:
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
    return np.asarray(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"))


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
