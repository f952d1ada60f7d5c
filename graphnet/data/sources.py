"""Opens whatever holds data: a file, a folder or a data frame."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from graphnet.data import images
from graphnet.data.arrays import Array, as_array
from graphnet.data.encoding import Encoding
from graphnet.data.idx import IDX_NAME, Part, read_idx
from graphnet.data.npz import read_npy, read_npz
from graphnet.data.tables import Table, is_frame, is_records
from graphnet.data.texts import are_texts, takes_tokens
from graphnet.errors import DataError
from graphnet.ir.ragged import Ragged
from graphnet.spec import DataSpec, Spec


@dataclass
class Source:
    """Data that has been opened but not encoded. It can be used many times, and is read once.

    `gn.open_data` and `model.open_data` make one.
    """

    x: object  # a Table, an array or a dict of arrays
    y: object = None  # an array or a dict of arrays
    has_classes: bool = False  # whether the format implies classes, as a folder of images does
    files: list[Path] = field(default_factory=list)  # each row's file, if the rows are images
    remarks: dict[str, str] | None = None  # if a dict, it gets each column's warnings instead
    target_names: tuple[str, ...] = ()  # the columns of `x` that take the place of `y`
    text_names: tuple[str, ...] = ()  # the columns of text, if not those the model knows

    @property
    def has_targets(self) -> bool:
        """Whether the data holds targets, in `y` or in columns of `x`."""
        return self.y is not None or bool(self.target_names)

    @property
    def rows(self) -> int:
        """The number of rows."""
        x = next(iter(self.x.values())) if isinstance(self.x, Mapping) else self.x
        if isinstance(x, list | tuple | Ragged):  # The rows may differ in length.
            return len(x)
        return x.rows if isinstance(x, Table) else len(as_array(x, "x", may_stay_on_gpu=True))


@dataclass(frozen=True)
class SourceReader:
    """Opens data in the way that a spec and its encoding ask for."""

    spec: Spec
    targets: Collection[str]  # the graph's targets, or none if only inputs are wanted
    encoding: Encoding | None = None
    reads_images: bool = True  # Otherwise a folder gives only its files and their labels.

    def open(self, x: object, y: object = None, part: Part = "train") -> Source:
        """Opens `x`, and `y` with it. `part` picks among the files of a folder or an archive."""
        if isinstance(x, Source):
            return x
        if isinstance(x, str | PathLike):
            if isinstance(x, str) and self._reads_text and not os.path.exists(x):  # noqa: PTH110
                raise DataError(f"there is no file {x!r:.200}. For one text, put it in a list.")
            with _reading(x) as path:
                return self._open_path(path, y, part)
        is_array = hasattr(x, "__array__") and not is_frame(x)
        if self._forecasts and is_array and (steps := as_array(x, "x")).ndim < 3:
            x = steps if steps.dtype.names else steps.reshape(len(steps), -1)
            return self._open_table(x, y)
        has_fields = isinstance(x, np.ndarray) and x.dtype.names
        if is_frame(x) or is_records(x) or has_fields or self._is_dict_of_columns(x, y):
            return self._open_table(x, y)
        return Source(x, y)

    @property
    def _stated_target(self) -> str | tuple[str, ...] | None:
        return self.spec.data.target if self.spec.data and self.targets else None

    @property
    def _forecasts(self) -> bool:
        return bool(self.spec.data and self.spec.data.window)

    @property
    def _reads_text(self) -> bool:
        return bool(self.encoding and self.encoding.tokenizer) or takes_tokens(self.spec)

    def _is_dict_of_columns(self, x: object, y: object) -> bool:
        """Whether a dict holds a table's columns, and not an array for each input."""
        if not isinstance(x, Mapping):
            return False
        if any(isinstance(v, str) or are_texts(v) for v in x.values()) and self._reads_text:
            return True
        if self._forecasts:
            return not all(name in self.spec.inputs and np.ndim(x[name]) == 3 for name in x)
        features = self.encoding.feature_names if self.encoding else []
        if x.keys() == self.spec.inputs.keys():  # A lone column may be named like the input.
            return bool(self.encoding and self.encoding.changes_inputs) and list(x) == features
        return bool(features or self._stated_target or _are_names(y, x))

    def _open_path(self, path: Path, y: object, part: Part) -> Source:
        if re.search(f"{IDX_NAME}$", path.name) and not path.is_dir():
            raise DataError(f"{path} is one file of an IDX set. Give its folder.")
        if path.suffix.lower() == ".npy":
            return self._open_npy(path, self._stated_target if y is None else y)
        if not (y is None or _are_names(y, None)):
            raise DataError(f"{path} holds the targets too, so y can only be a name in it.")
        if path.suffix.lower() == ".npz":
            return self._open_npz(path, _listed(y), part)
        folder, files = images.find_images(path, part)
        if not (files or path.is_dir()):
            return self._open_table(path, y)
        if y:
            raise DataError(f"{path} holds images or IDX files: it has no column {y!r}.")
        if not files or any(path.glob("*idx*")):
            pixels = read_idx(path, part, "images")
            labels = read_idx(path, part, "labels") if self.targets else None
            return Source(pixels[..., None] if pixels.ndim == 3 else pixels, labels, True)
        pixels = self.pixels_of(files) if self.reads_images else np.empty((len(files), 0))
        return Source(pixels, self._folder_labels(folder, files), True, files)

    def pixels_of(self, files: list[Path]) -> Array:
        """Reads image files into the shape of the first input."""
        name, first = next(iter(self.spec.inputs.items()))
        dims, options = None if first.shape == "auto" else first.dims, self.spec.data or DataSpec()
        if dims and self.encoding and name in self.encoding.picks:
            dims = (*dims[:-1], max(self.encoding.picks[name]))  # with the pruned channels
        is_raw = bool(self.encoding and self.encoding.raw_pixels)
        return images.read_images(files, dims, is_raw, options.crop, options.image_size)

    def _folder_labels(self, folder: Path, files: list[Path]) -> Array | None:
        """Folders named 0 to 9 give class numbers, as the labels of other files do."""
        if not self.targets:
            return None
        labels = images.labels_of(folder, files)
        are_numbers = all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in set(labels))
        return labels.astype(int) if are_numbers else labels

    def _open_npz(self, path: Path, names: tuple[str, ...], part: Part) -> Source:
        x = read_npz(path, self.spec.inputs, part, usual="x")
        if not self.targets:
            return Source(x)
        y = read_npz(path, names or self.targets, part, usual="" if names else "y")
        return Source(x, y.popitem()[1] if len(y) == 1 else y)

    def _open_npy(self, path: Path, y: object) -> Source:
        """Opens an array, as a table if the model or a named target asks for one."""
        x = read_npy(path)
        if isinstance(y, str | PathLike) and str(y).lower().endswith(".npy"):
            y = read_npy(Path(y))
        is_table = _are_names(y, ()) or bool(self.encoding and self.encoding.features)
        if self._forecasts and x.ndim < 3:
            return self.open(x, y)
        if x.dtype.names or (is_table and x.ndim == 2):
            return self._open_table(x, y)
        if self.targets and (y is None or isinstance(y, str)):
            raise DataError(
                f"{path} holds no targets. Name the .npy file that does, with --target."
            )
        return Source(x, y)

    def _open_table(self, source: Any, y: object) -> Source:
        options = self.spec.data or DataSpec()
        fitted = self.encoding if self.encoding and self.encoding.input_names else None
        if y is None and self.targets:
            y = (fitted and tuple(fitted.target_names)) or options.target
            names = _listed(y)
        else:
            header = getattr(source, "column_names", getattr(source, "columns", source))
            header = source[0] if is_records(source) else header
            names = (
                _listed(y) if _are_names(y, None if isinstance(source, Path) else header) else ()
            )
        expected = fitted.input_names if fitted else names or _listed(options.target)
        table = Table(source, expected, options.encoding)
        if fitted and not table.has_header:
            table.rename(fitted.names_by_position(table))
        if self.targets and y is None and not self._forecasts:
            raise DataError(
                f"name the column of {table.title} to predict, with --target, data.target or y. "
                f"Its first column is {table.names[0]!r} and its last is {table.names[-1]!r}."
            )
        return (
            Source(table, target_names=tuple(table.require(names))) if names else Source(table, y)
        )


def _are_names(y: object, header: Any) -> bool:
    """Whether `y` names columns. Beside data in memory, a list of text may be labels instead."""
    if not (isinstance(y, list | tuple) and y and all(isinstance(name, str) for name in y)):
        return isinstance(y, str)
    if header is None or isinstance(header, np.ndarray):
        return header is None
    return len(set(y)) == len(y) and any(name in header for name in y)


def _listed(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


@contextmanager
def _reading(path: str | PathLike[str]) -> Iterator[Path]:
    try:
        yield Path(path)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}.") from error
