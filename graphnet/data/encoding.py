"""What a model remembers about its data, and how a table's columns become inputs."""

from collections.abc import Iterable, Mapping
from math import prod

from pydantic import Field

from graphnet.data.arrays import Array, Place
from graphnet.data.table import Table
from graphnet.errors import DataError
from graphnet.ir import Dims
from graphnet.plugin import Options

Label = int | str


class Encoding(Options):
    """Fitted once, on the training data, and saved with the model."""

    columns: tuple[str, ...] = ()  # all that the training table had, in its order
    features: tuple[str, ...] = ()  # those that fill the inputs
    target: str | None = None
    classes: dict[str, tuple[Label, ...]] = Field(default_factory=dict)  # by target

    def with_columns(self, table: Table, target: str | None, ignore: Iterable[str]) -> "Encoding":
        left_out = {target, *ignore}
        features = tuple(name for name in table.names if name not in left_out)
        return Encoding(columns=table.names, features=features, target=target, classes=self.classes)

    def knowing(self, target: str, classes: tuple[Label, ...]) -> "Encoding":
        return self.model_copy(update={"classes": self.classes | {target: classes}})

    def names_by_position(self, table: Table) -> tuple[str, ...]:
        """What to call the columns of a table that has no header."""
        without_target = tuple(name for name in self.columns if name != self.target)
        for names in (self.columns, without_target, self.features):
            if len(names) == len(table.names):
                return names
        raise DataError(
            f"{table.path} has no header, so its {len(table.names)} columns are matched by "
            f"position; but the model was trained on a table of {len(self.columns)}, "
            f"of which {len(self.features)} are features."
        )

    def encode(self, table: Table, inputs: Mapping[str, Dims]) -> dict[str, tuple[Array, Place]]:
        """The feature columns fill the inputs in order, each input row-major."""
        table.require(self.features)
        needed = sum(map(prod, inputs.values()))
        if len(self.features) != needed:
            shown = ", ".join(self.features[:8]) + (", ..." if len(self.features) > 8 else "")
            raise DataError(
                f"{table.path} has {len(self.features)} feature columns ({shown}), but the model "
                f"takes {needed} numbers a row. Change the input's shape, or leave columns out "
                "with --ignore or data.ignore."
            )
        values = table.numbers(self.features)
        encoded, start = {}, 0
        for name, dims in inputs.items():
            span = slice(start, start + prod(dims))
            array = values[:, span].reshape(len(values), *dims)
            encoded[name] = array, table.place_in(self.features[span], dims)
            start = span.stop
        return encoded
