"""What a model remembers about its data, and how a table's columns become inputs."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import Annotated

import numpy as np
from pydantic import Field

from graphnet.data import storage
from graphnet.data.arrays import Array, Place, shaped
from graphnet.data.categories import Category
from graphnet.data.numeric import Boolean, Date, Number, Time
from graphnet.data.scaling import Scale
from graphnet.data.series import Series
from graphnet.data.tables import Table
from graphnet.data.tables.dates import DAY
from graphnet.data.tokenizer import Tokenizer
from graphnet.errors import DataError, suggest
from graphnet.ir import Dims
from graphnet.plugin import Options

Label = bool | int | float | str
Feature = Annotated[Number | Boolean | Date | Time | Category, Field(discriminator="kind")]
Remarks = dict[tuple[str, str], str]  # by column, and by "missing", "clipped" or "unseen"


class Encoding(Options):
    """How a model turns a table, text and labels into arrays.

    It is fitted once, on the training rows, and saved with the model.
    """

    columns: tuple[str, ...] = ()  # all the columns of the training table, in order
    features: tuple[Feature, ...] = ()  # They fill the inputs in order, each input row-major.
    left_out: dict[str, str] = Field(default_factory=dict)  # by column: the reason
    targets: tuple[Feature, ...] = ()  # the columns to predict, whose rules only parse
    classes: dict[str, tuple[Label, ...]] = Field(default_factory=dict)  # by the graph's target
    # For each target that is standardised: one scale, or one for each position of its last axis.
    scales: dict[str, tuple[Scale, ...]] = Field(default_factory=dict)
    # For each input whose features were pruned: by each earlier width of its last axis, the
    # positions that were kept.
    picks: dict[str, dict[int, tuple[int, ...]]] = Field(default_factory=dict)
    # Whether images lose their alpha and have deep pixels clipped, as a model of format 1 expects.
    raw_pixels: bool = False
    tokenizer: Tokenizer | None = None  # With one, text fills the inputs in place of features.
    texts: tuple[str, ...] = ()  # the column that the tokenizer reads, or a pair
    series: Series | None = None  # With one, windows fill the input in place of features.

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns that are encoded as features, in order."""
        return [column.name for column in self.features]

    @property
    def input_names(self) -> list[str]:
        """The columns that a table must have."""
        return [*self.feature_names, *self.texts, *(self.series.names if self.series else ())]

    @property
    def target_names(self) -> list[str]:
        """The names of the columns to predict."""
        return [column.name for column in self.targets]

    @property
    def target(self) -> str | None:
        """The column to predict, if there is just one."""
        return self.targets[0].name if len(self.targets) == 1 else None

    @property
    def width(self) -> int:
        """The number of values that the features give for one row."""
        return sum(column.width for column in self.features)

    @property
    def changes_inputs(self) -> bool:
        """False if the inputs are the table's numbers as they are, so that an array will do."""
        return not all(
            isinstance(column, Number | Boolean) and not (column.is_scaled or column.flag)
            for column in self.features
        )

    def positions(self, inputs: Mapping[str, Dims]) -> dict[str, tuple[str, range]]:
        """Returns for each column the input that it fills, and its flat positions there.

        `inputs` has the shape of each input, by name.
        """
        if not self.features:
            return {}
        spans, places = iter(zip(self.features, self.spans(), strict=True)), {}
        for name, whole in spans_of(inputs).items():
            for column, span in spans:
                places[column.name] = name, range(span.start - whole.start, span.stop - whole.start)
                if span.stop >= whole.stop:
                    break
        return places

    def without(self, names: Collection[str]) -> "Encoding":
        """Returns a copy without the features `names`. Later tables may hold them or not."""
        for name in set(names) - set(self.feature_names):
            raise DataError(f"there is no feature {name!r}. {suggest(name, self.feature_names)}")
        features = tuple(column for column in self.features if column.name not in names)
        if names and not features:
            raise DataError("a model must keep at least one of its features.")
        left_out = self.left_out | dict.fromkeys(names, "pruned")
        return self.model_copy(update={"features": features, "left_out": left_out})

    def picking(self, name: str, width: int, positions: Sequence[int]) -> "Encoding":
        """Returns a copy in which input `name` keeps only `positions` of arrays `width` wide."""
        wider = {each: at for each, at in self.picks.get(name, {}).items() if each > width}
        picks = self.picks | {name: wider | {width: tuple(positions)}}
        return self.model_copy(update={"picks": picks})

    def picked(self, name: str, array: Array, dims: Dims) -> Array:
        """Drops the pruned features from an `array` for input `name`, whose shape is now `dims`."""
        for width, positions in sorted(self.picks.get(name, {}).items(), reverse=True):
            if prod(array.shape[1:]) == prod(wide := (*dims[:-1], width)):
                array = shaped(array, wide, f"input {name!r}").take(positions, axis=-1)
        return array

    def with_classes(self, target: str, classes: tuple[Label, ...]) -> "Encoding":
        """Returns a copy that has these labels for the graph's `target`."""
        return self.model_copy(update={"classes": self.classes | {target: classes}})

    def in_units(self, target: str, values: Array) -> Array:
        """Returns standardised `values` of the graph's `target` in the target's own units."""
        if target not in self.scales:
            return values
        means, stds = self.moments(target)
        return np.asarray(values * stds + means)

    def moments(self, target: str) -> Array:
        """Returns a standardised target's means and its standard deviations, as two rows."""
        return np.array([(scale.mean, scale.std) for scale in self.scales[target]]).T

    def example_table(self, rows: int) -> dict[str, Array]:
        """Returns `rows` made-up rows that the model accepts, as a dict of typed columns."""
        return {rule.name: np.resize(_usual_cells(rule), rows) for rule in self.features}

    def names_by_position(self, table: Table) -> list[str]:
        """Returns the names for the columns of a table that has no header."""
        used = {*self.input_names, *self.target_names}
        others = set(self.columns) - set(() if self.series else self.target_names)
        for kept in (set(self.columns), others, set(self.input_names), used):
            if len(names := [name for name in self.columns if name in kept]) == len(table.names):
                return names
        raise DataError(
            f"{table.title} has no header, so its {len(table.names)} columns are matched by "
            f"position; but the model was trained on a table of {len(self.columns)}, "
            f"of which {len(self.input_names)} are features."
        )

    def require_width(self, table: Table, needed: int) -> None:
        """Raises a `DataError` unless the features give the `needed` number of values."""
        if self.width != needed:
            names = self.feature_names
            shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
            raise DataError(
                f"{table.title} has {len(names)} feature columns ({shown}), which give "
                f'{self.width} numbers a row, but the model takes {needed}. Write "shape": "auto" '
                "for the input, or leave columns out with --ignore or data.ignore."
            )

    def encode(
        self, table: Table, inputs: Mapping[str, Dims], is_training: bool = False
    ) -> tuple[dict[str, tuple[Array, Place]], Remarks]:
        """Encodes `table` for inputs of these shapes. Training rows get cross-fitted effects.

        Returns each input's array with a function that names its cells, and remarks on unusual
        cells.
        """
        table.require(self.feature_names, "The model needs each column that it has learnt from.")
        self.require_width(table, sum(map(prod, inputs.values())))
        readings = [column.read(table, is_training) for column in self.features]
        values, spans = storage.allocate((table.rows, self.width), self.dtype), self.spans()
        with np.errstate(over="ignore"):  # The caller refuses what is not finite.
            for rows in storage.chunks(values.shape):
                for reading, span in zip(readings, spans, strict=True):
                    reading.write(rows, values[rows, span])
        owners = [column.name for column in self.features for _ in range(column.width)]
        encoded = {
            name: (
                values[:, span].reshape(table.rows, *inputs[name]),
                table.place_in(owners[span], inputs[name]),
            )
            for name, span in spans_of(inputs).items()
        }
        named = zip(self.feature_names, readings, strict=True)
        return encoded, {
            (name, k): text for name, each in named for k, text in each.remarks.items()
        }

    @property
    def dtype(self) -> type[np.floating]:
        """The type of the encoded values. Unchanged numbers stay float64, as in an array."""
        return np.float32 if self.changes_inputs else np.float64

    def spans(self) -> list[slice]:
        """Returns each feature's positions in a row of all the inputs."""
        return list(spans_of({each.name: (each.width,) for each in self.features}).values())


def spans_of(shapes: Mapping[str, Dims]) -> dict[str, slice]:
    """Where each shape lies if they are all flattened and laid end to end."""
    ends = zip(shapes.items(), accumulate(map(prod, shapes.values())), strict=True)
    return {name: slice(end - prod(dims), end) for (name, dims), end in ends}


def _usual_cells(rule: Feature) -> Array:
    if isinstance(rule, Category):
        return np.array(rule.known or [""], object)
    if isinstance(rule, Date):
        return np.array([round(rule.mean * DAY)], "datetime64[s]")
    if isinstance(rule, Time):
        return np.array([round(rule.mean * 1e6)], "timedelta64[us]")
    return np.array([False, True] if isinstance(rule, Boolean) else [rule.mean])
