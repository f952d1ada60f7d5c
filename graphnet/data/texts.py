"""Finds the text in a table or a list, and fills a graph's inputs with its tokens."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphnet.data.arrays import Array, Rows
from graphnet.data.column_types import ColumnTypes
from graphnet.data.tables import Table, is_frame
from graphnet.data.tables.cells import text_of
from graphnet.data.tokenizer import Text, Tokenizer
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.graph.requirements import greatest_size
from graphnet.ir import is_named
from graphnet.ir.ragged import Ragged
from graphnet.spec import DataSpec, Spec
from graphnet.spec.auto import auto_nodes

IDS, MASK, TYPES, POSITIONS = "input_ids", "attention_mask", "token_type_ids", "position_ids"

_FIRST_POSITION = 2  # the number that RoBERTa, MPNet, BART and OPT give a row's first token
_PROSE_WORDS = 3  # A column with so many words in its average cell holds sentences.


@dataclass(frozen=True)
class Texts:
    """A text for each row, or a pair of texts."""

    rows: Sequence[Text]
    table: Table | None = None
    columns: Sequence[str] = ()

    @classmethod
    def in_table(cls, table: Table, columns: Sequence[str]) -> "Texts":
        """Reads one or two columns. A missing cell is an empty text, and NA is a word."""
        if len(columns) not in (1, 2):
            raise DataError(f"the text is one column, or a pair of them; not {list(columns)}.")
        columns = table.require(columns, "That is the model's text. --text names another.")
        cells = [table.text(name).tolist() for name in columns]
        if table.is_text_file:  # DuckDB keeps the spaces and line ends that a small file loses.
            cells = [[text.strip().replace("\r\n", "\n") for text in each] for each in cells]
        return cls(cells[0] if len(cells) == 1 else list(zip(*cells, strict=True)), table, columns)

    @classmethod
    def in_list(cls, x: Any) -> "Texts | None":
        """Reads a list, array or series of strings, or of pairs of them. None for anything else."""
        if not are_texts(x):
            return None
        rows = x.tolist() if isinstance(x, np.ndarray) else list(x)
        rows = [tuple(row) if isinstance(row, list) else row for row in rows]
        rows = [row[0] if isinstance(row, tuple) and len(row) == 1 else row for row in rows]
        is_paired = isinstance(rows[0], tuple)
        for number, row in enumerate(rows):
            parts = row if is_paired and isinstance(row, tuple) else (row,)
            if len(parts) != 1 + is_paired or not all(isinstance(part, str) for part in parts):
                kind = "a pair of strings" if is_paired else "a string"
                raise DataError(f"x holds text, but row {number} is not {kind}: {row!r:.60}.")
        return cls(rows)

    def place(self, row: int) -> str:
        return self.table.place_in(self.columns)((row,)) if self.table else f"row {row}"

    def strings(self, rows: Array) -> Iterator[str]:
        """The texts of these rows, with each half of a pair on its own."""
        for text in map(self.rows.__getitem__, rows.tolist()):
            yield from [text] if isinstance(text, str) else text


def are_texts(x: Any) -> bool:
    """Whether the first row of a list, an array or a series is a string, or starts with one."""
    if type(x) is np.ndarray and x.dtype.kind in "fiub":
        return False
    is_column = hasattr(x, "__array__") and not is_frame(x) and len(getattr(x, "shape", ())) > 0
    if not (isinstance(x, list | tuple) or is_column):
        return False
    first = next(iter(x), None)
    if isinstance(first, np.ndarray):  # It may have no axes, as a masked entry has.
        first = first.flat[:1].tolist()
    return isinstance(first[0] if isinstance(first, list | tuple) and first else first, str)


def takes_tokens(spec: Spec) -> bool:
    """Whether the spec reads a table as text: it names a text column, or takes rows of ids."""
    if (spec.data and spec.data.text) or auto_nodes(spec, "vocabulary"):
        return True
    first, *others = spec.inputs.values()
    is_sequence = first.shape != "auto" and len(first.shape) == 1 and is_named(first.dims)
    return is_sequence and not others and spec.nodes[0].op == "embedding"


def text_columns(table: Table, options: DataSpec, targets: Collection[str]) -> list[str]:
    """The columns of text: `data.text`, or those with sentences, or the only one with words."""
    if options.text_names:
        return table.require(options.text_names)
    unused = set(map(table.find, [*targets, *options.left_out, *options.split_columns]))
    types, names = ColumnTypes(table, options), [n for n in table.names if n not in unused]
    words = [name for name in names if len(names) == 1 or not _is_numeric(types, name)]
    prose = [name for name in words if _mean_words(table, name) >= _PROSE_WORDS]
    varied = [name for name in words if types.feature(name) == "free text"]
    chosen = [name for name in words if name in (*prose, *varied)]
    if len(chosen) in (1, 2) or len(words) == 1:
        return chosen or words
    found = f"It could be any of {chosen or words!s:.200}" if words else "None holds words"
    raise DataError(
        f"the model reads text, but which column of {table.title} is that? {found}. Name one, or "
        "two for a pair, with --text or data.text."
    )


def _is_numeric(types: ColumnTypes, name: str) -> bool:
    try:
        return types.numeric(name) is not None
    except DataError:  # Its numbers or dates are ambiguous, which does not matter here.
        return True


def _mean_words(table: Table, name: str) -> float:
    counts = [len(text_of(cell).split()) for cell in table[name].sample]
    return sum(counts) / max(len(counts) - counts.count(0), 1)


class TokenInputs:
    """Fills a graph's inputs from tokens. A graph that cannot take tokens is refused."""

    def __init__(self, graph: Graph):
        self._graph = graph
        others = [name for name in graph.inputs if name not in (MASK, TYPES, POSITIONS)]
        shapes = {graph.shapes[name] for name in graph.inputs}
        if len(others) != 1 or len(shapes) != 1 or len(min(shapes)) != 1:
            given = ", ".join(f"{name} {list(graph.shapes[name])}" for name in graph.inputs)
            raise DataError(
                'text fills one input of indices with one axis, such as ["time"], and beside it '
                f"{MASK}, {TYPES} or {POSITIONS} of that shape. The model's inputs are: {given}."
            )
        [self.ids], [(self._length,)] = others, shapes

    @property
    def vocabulary(self) -> int | None:
        """How many ids the graph knows, if its inputs show that."""
        return self._graph.index_limits.get(self.ids)

    @cached_property
    def most_tokens(self) -> int | None:
        """The most tokens that the graph takes in a row, or None for no limit."""
        limits = greatest_size(self._length, self._graph.requirements), *self._position_limits()
        return min(filter(None, limits), default=None)

    def _position_limits(self) -> Iterator[int]:
        """The limit of each embedding of positions that the graph counts, as in RoBERTa."""
        graph = self._graph
        for node in (node for node in graph.nodes if node.op == "embedding"):
            [source] = node.inputs
            is_computed = source not in graph.inputs and graph.shapes[source] == (self._length,)
            if is_computed and is_named([self._length]) and _counts_positions(graph, source):
                yield node.options["vocabulary"] - _FIRST_POSITION

    def require_fitting(self, tokenizer: Tokenizer) -> None:
        if self.vocabulary and (size := tokenizer.size) > self.vocabulary:
            raise DataError(
                f"the tokenizer has {size:,} tokens, but the model's embedding has only "
                f"{self.vocabulary:,}. Is it the model's own tokenizer?"
            )

    def filled(self, tokenizer: Tokenizer, texts: Texts) -> tuple[dict[str, Rows], str]:
        """The inputs, and a warning if any text was cut. Rows are padded only to a fixed length."""
        if not texts.rows:
            raise DataError("the data has no rows.")
        ids, type_ids, is_cut = tokenizer.tokens(texts.rows, self.most_tokens)
        for row in np.flatnonzero(ids.lengths == 0)[:1]:
            raise DataError(f"{texts.place(row)}: the text is empty, and so has no tokens.")
        ones = np.ones_like(ids.values)
        filled = {self.ids: ids, MASK: ids.with_values(ones), TYPES: type_ids}
        inputs: dict[str, Rows] = {}
        for name in self._graph.inputs:
            rows: Rows = ids.with_values(ids.positions) if name == POSITIONS else filled[name]
            if not is_named([self._length]):
                padding = tokenizer.padding(self.most_tokens)
                fill = {self.ids: padding.id, TYPES: padding.type_id}.get(name, 0)
                rows = _padded(rows, self._length, fill, padding.is_left)
            inputs[name] = rows
        if not is_cut.any():
            return inputs, ""
        first = int(is_cut.argmax())
        return inputs, (
            f"{is_cut.sum():,} of {len(is_cut):,} texts are longer than the model takes, and are "
            f"cut to {ids.lengths[first]:,} tokens. The first is at {texts.place(first)}."
        )


def _counts_positions(graph: Graph, name: str) -> bool:
    """Whether a node's values are worked out from a running count, with no look-up between."""
    waiting, seen = [name], {name, *graph.inputs}
    while waiting:
        node = graph[waiting.pop()]
        if node.op in ("cumsum", "range"):
            return True
        sources = set() if node.op in ("take", "embedding") else set(node.inputs) - seen
        waiting += sources
        seen |= sources
    return False


def _padded(rows: Ragged, length: int, fill: int, is_left: bool) -> Array:
    if rows.lengths.max() > length:
        raise DataError(f"the model takes {length} tokens, fewer than the tokenizer's own marks.")
    array = np.full((len(rows), length), fill, rows.dtype)
    starts = (length - rows.lengths)[rows.row_numbers] if is_left else 0
    array[rows.row_numbers, starts + rows.positions] = rows.values
    return array
