"""The whole of a spec."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr

from graphnet.plugin import Count, Loss, Pass, Plugin, lookup
from graphnet.spec.base import Entry, Name, Section
from graphnet.spec.messages import shown
from graphnet.spec.nodes import Block, Input, Node
from graphnet.spec.problems import Problem
from graphnet.spec.train import Train


class LossSpec(Entry[Loss]):
    """What training minimises, with its options."""

    plugin_kind = Loss
    plugin_key = "op"

    op: str = Field(description="The name of the loss.")
    input: str = Field(
        default="", description="The node that holds the prediction. By default, the only output."
    )
    target: str = Field(
        default="",
        description="A key of y, or an input or node. By default, the key named as `input`.",
    )
    weight: float = Field(default=1.0, ge=0, description="Its factor in the sum of the losses.")


class PassSpec(Entry[Pass]):
    """A rewrite, with its options."""

    plugin_kind = Pass
    plugin_key = "pass"

    pass_: str = Field(alias="pass")

    @classmethod
    def of(cls, name: str, /, **options: Any) -> Self:
        """Returns the entry for the pass `name`. Python does not allow `pass` as a keyword."""
        return cls(**{"pass": name, **options})

    @property
    def name(self) -> str:
        """The name of the pass."""
        return self.pass_


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'{name!r} is no text encoding, such as "utf-8" or "cp1252"') from None
    return name


class DataSpec(Section):
    """The data to train on when no other is given, and how to read a table."""

    path: Annotated[
        Name | None, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path)
    ] = Field(default=None, description="The training data, relative to the spec's file.")
    target: Name | tuple[Name, ...] | None = Field(
        default=None, description="The column to predict, or a list of them."
    )
    text: Name | Annotated[tuple[Name, ...], Field(min_length=1, max_length=2)] | None = Field(
        default=None,
        description="The column that the tokenizer reads, or a pair. By default it is detected.",
    )
    ignore: tuple[str, ...] = Field(default=(), description="Columns to leave out.")
    time: Name | None = Field(
        default=None, description="A column of dates or numbers: the latest rows are held out."
    )
    group: Name | None = Field(
        default=None,
        description="A column by which rows are held out in whole groups. It is not a feature.",
    )
    window: Count | None = Field(
        default=None, description="To forecast: a row is this many steps of the table."
    )
    horizon: Count | None = Field(
        default=None, description="To forecast: a row's target is this many steps after those."
    )
    task: Literal["classes", "numbers"] | None = Field(
        default=None, description="What the target holds. By default the loss or the data decides."
    )
    positive: str | bool | int | float | None = Field(
        default=None,
        description="Of two classes, the one that precision, recall and a threshold are about. "
        "Left out, the second in order.",
    )
    columns: dict[str, Literal["number", "category", "boolean", "date", "time"]] = Field(
        default_factory=dict, description="The types of columns, in place of those found."
    )
    missing: tuple[str, ...] = Field(
        default=(), description="Further strings that mean a missing value."
    )
    not_missing: tuple[str, ...] = Field(
        default=(), description="Strings, such as NA, that are real values in this table."
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        default=None,
        description='The text encoding, such as "cp1250", where a file leaves it open.',
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark, where a table such as 1,234 leaves it open."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        default=None, description="The order in 01/02/2024, where a table leaves it open."
    )
    crop: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None,
        description="Image files keep their proportions, and this central share of a large one is "
        "used. Left out, they are stretched to the input.",
    )
    image_size: Count | None = Field(
        default=None, description="The side at which image files fill an input with named sizes."
    )

    def _conflicts(self) -> Iterator[Problem]:
        if (self.window is None) != (self.horizon is None):
            yield Problem((), "'window' and 'horizon' go together. Give both, or neither.")

    @property
    def split_columns(self) -> list[str]:
        """The columns `time` and `group`, as far as they are given."""
        return [name for name in (self.time, self.group) if name]

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that are no features, each with the reason."""
        groups = [self.group] if self.group and self.group not in self.columns else []
        return dict.fromkeys(groups, "group") | dict.fromkeys(self.ignore, "ignored")

    @property
    def text_names(self) -> tuple[str, ...]:
        """The columns in `text`, always as a tuple."""
        return (self.text,) if isinstance(self.text, str) else self.text or ()

    @property
    def target_names(self) -> tuple[str, ...]:
        """The columns in `target`, always as a tuple."""
        return (self.target,) if isinstance(self.target, str) else self.target or ()


@dataclass(frozen=True)
class _Source:
    """Where a spec was read. That has no bearing on whether two specs are equal."""

    file: Path | None = field(default=None, compare=False)  # as the user spelt it, for errors
    folder: Path = field(default=Path(), compare=False)


class Spec(Section):
    """A network, and how to train it."""

    misplaced_keys = (*(f"train.{key}" for key in Train.model_fields), "train.optimizer.lr")

    json_schema: str | None = Field(
        default=None, alias="$schema", description="The JSON Schema, which only editors read."
    )
    version: Literal[1] = Field(default=1, description="The version of the spec format.")
    name: str | None = Field(default=None, description="The name shown in messages and pictures.")
    inputs: dict[Name, Input] = Field(min_length=1, description="The network's inputs, by name.")
    blocks: dict[Name, Block] = Field(
        default_factory=dict, description="Reusable sub-graphs, by name."
    )
    nodes: tuple[Node, ...] = Field(min_length=1, description="The layers.")
    outputs: tuple[Name, ...] = Field(
        default=(), description="The result nodes. By default, the node that nothing reads."
    )
    loss: LossSpec | tuple[LossSpec, ...] | Literal["auto"] | None = Field(
        default=None, description='One loss, a list, or "auto". With none, the model only predicts.'
    )
    passes: tuple[PassSpec, ...] = Field(default=(), description="The passes to apply, in order.")
    train: Train = Field(default_factory=Train, description="How to train.")
    data: DataSpec | None = Field(
        default=None, description="The training data, and how to read it."
    )

    _source: _Source = PrivateAttr(_Source())

    @property
    def losses(self) -> tuple[LossSpec, ...]:
        """The losses, always as a tuple. It is empty for none, and for "auto"."""
        if isinstance(self.loss, LossSpec):
            return (self.loss,)
        return self.loss if isinstance(self.loss, tuple) else ()

    @property
    def target_losses(self) -> tuple[LossSpec, ...]:
        """The losses that have a target, which are all but the penalties."""
        return tuple(loss for loss in self.losses if loss.plugin.task != "penalty")

    @property
    def file(self) -> Path | None:
        """The file that the spec was read from, or None."""
        return self._source.file

    @property
    def data_path(self) -> Path | None:
        """The path in `data.path`, taken from the folder of the spec's file, or None."""
        if self.data is None or self.data.path is None:
            return None
        return self._source.folder / self.data.path

    def read_from(self, file: Path) -> Self:
        """Returns a copy that names `file` in errors, and looks for its data beside that file."""
        spec = self.model_copy()
        spec._source = _Source(file, file.absolute().parent)
        return spec

    def replace(self, /, **changes: Any) -> Self:
        spec = super().replace(**changes)
        spec._source = self._source
        return spec

    def to_json(self) -> str:
        """Returns the spec as JSON text, with a line for each node, loss and pass."""
        members = (f"  {_line(key)}: {_lines(value)}" for key, value in self.to_dict().items())
        return "{\n" + ",\n".join(members) + "\n}\n"

    def _repr_svg_(self) -> str | None:
        return lookup(Preview, "svg")().of(self)

    @classmethod
    def _problems(cls, keys: Mapping[str, Any], of_fields: list[Problem]) -> list[Problem]:
        if (version := keys.get("version", 1)) == 1:
            return of_fields
        # The other keys of another version are not ours to judge.
        is_newer = isinstance(version, int) and version > 1
        advice = "Upgrade graphnet." if is_newer else 'Write "version": 1.'
        return [
            Problem(("version",), f"this graphnet reads version 1, not {shown(version)}. {advice}")
        ]


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _lines(value: object) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n    " + ",\n    ".join(map(_line, value)) + "\n  ]"
    return _line(value)


class Preview(Plugin):
    """The picture of a spec that a notebook shows. `graphnet.render` registers it."""

    kind = "preview"

    @abstractmethod
    def of(self, spec: Spec) -> str | None:
        """The picture's text, or None if there is none to show."""
