"""`Model.with_head`: reads the new targets, and joins the backbone to a head that suits them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from os import PathLike
from typing import Any

import numpy as np

from graphnet.data import Dataset, Encoding, Source, SourceReader, Split, Table
from graphnet.data.arrays import Array, as_array
from graphnet.data.column_types import ColumnTypes
from graphnet.data.fitting import fit_head
from graphnet.data.sequences import as_ragged, flat_values
from graphnet.data.targets import read_targets, target_rule
from graphnet.data.texts import text_columns
from graphnet.errors import DataError, SpecError
from graphnet.graph import Graph, build_graph, initial_array
from graphnet.ir import Dims, is_named
from graphnet.model.transfer.backbone import Backbone
from graphnet.model.transfer.defaults import training_for, with_rates
from graphnet.model.transfer.images import with_image_size, with_pixel_scaling
from graphnet.runtime import on_host
from graphnet.spec import DataSpec, Spec
from graphnet.state.inference import node_values
from graphnet.state.model_state import ModelState
from graphnet.state.training_data import with_data
from graphnet.train.trainer import Trainer

_SAMPLED_ROWS = 16  # rows, to measure how large the backbone's features are
_FEW_VALUES = 20  # A target with at most so many distinct whole numbers holds classes.


@dataclass(frozen=True)
class Transfer:
    """Makes the model that `Model.with_head` returns. Its fields are that method's options."""

    task: str | None
    freeze: tuple[str, ...]
    lr: float | None
    image_size: int | None
    validation: float | None

    def run(self, trainer: Trainer, data: object, target: object) -> Trainer:
        old, is_trained = trainer.model, trainer.state.step > 0
        old.graph.require_floats("given a new head")
        if old.preprocessor.encoding and old.preprocessor.encoding.series:
            raise SpecError("a forecast cannot get a new head, since its targets are its inputs.")
        if isinstance(data, tuple) and len(data) == 2 and target is None:
            data, target = data
        source = SourceReader(old.spec, ["y"], old.preprocessor.encoding, reads_images=False).open(
            data, target
        )
        if source.y is None and not source.target_names:
            raise DataError("a new head needs targets: name their column, or pass a pair (x, y).")
        backbone = Backbone(self._with_input(old.graph, source, is_trained), is_trained)
        split = Split(float(self.validation), old.train.seed) if self.validation else None

        for_each_position = _has_positions(source, backbone.positions)
        targets = _positions_as_rows(source, backbone.positions) if for_each_position else source
        spec = backbone.with_head(for_each_position)
        train = training_for(old.graph, max(1, round(source.rows * (1 - (self.validation or 0)))))
        spec = spec.replace(data=_data_options(spec, source), train=train)
        spec = with_data(spec, data, None) if isinstance(data, str | PathLike) else spec
        was_regression = is_trained and not any(head.classifies for head in old.heads)
        spec = _with_task(spec, targets, self.task, was_regression)
        inputs = _input_encoding(old.preprocessor.encoding or Encoding(), spec, source)
        graph, encoding = fit_head(spec, targets, split, inputs)

        model = _joined(old, self._for_training(graph, backbone), backbone, encoding)
        model.split = split
        if source.files:
            files = source.files[:: max(1, source.rows // _SAMPLED_ROWS)]
            sample = model.preprocessor.inputs(
                SourceReader(model.spec, (), encoding).pixels_of(files)
            )
        else:
            sample = model.preprocessor.examples(source).take(slice(_SAMPLED_ROWS))
        spec = with_rates(
            model.graph, backbone.head, _feature_sum(model, backbone.head, sample), self.lr
        )
        return Trainer(model.rebuild(Graph(spec)))

    def _with_input(self, graph: Graph, source: Source, is_trained: bool) -> Graph:
        """The graph with the pixel scaling and the image size that the new data needs."""
        is_imported = not is_trained and graph.spec.data and graph.spec.data.crop
        spec = with_pixel_scaling(graph) if source.files and is_imported else graph.spec
        if self.image_size is None:
            return Graph(spec)
        resized = with_image_size(spec, self.image_size)
        try:
            return Graph(resized)
        except SpecError as error:
            raise SpecError(f"the model cannot take images of {self.image_size}: {error}") from None

    def _for_training(self, graph: Graph, backbone: Backbone) -> Graph:
        """The graph with sparse embeddings, and with the frozen nodes in `train.freeze`."""
        spec = graph.spec
        # A batch reads few of a vocabulary's vectors, so only those are updated.
        nodes = [
            node.replace(sparse=True) if node.op == "embedding" else node for node in spec.nodes
        ]
        # No glob freezes the new head.
        new = [node.name for node in graph.nodes[graph.nodes.index(graph[backbone.head]) :]]
        freeze = self.freeze and (*self.freeze, *(f"!{name}" for name in new))
        return build_graph(
            spec.replace(nodes=nodes, train=spec.train.replace(freeze=freeze or None))
        )


def _joined(
    old: ModelState, graph: Graph, backbone: Backbone, encoding: Encoding | None
) -> ModelState:
    """A model of `graph` with the backbone's arrays and masks, and new arrays for the rest."""
    kept = {node.name for node in backbone.nodes}
    names = [n for n, x in graph.arrays.items() if x.node in kept and n in old.graph.arrays]
    for name in names:
        if (was := old.graph.arrays[name].dims) != (dims := graph.arrays[name].dims):
            raise SpecError(
                f"the model cannot take images of another size: {name!r} is {list(was)}, and "
                f"would have to be {list(dims)}."
            )
    weights = {name: old.parameters.weights[name] for name in names}
    for name in graph.arrays.keys() - weights.keys():
        weights[name] = initial_array(graph.arrays[name], old.train.seed)
    model = ModelState(graph, old.backend, {n: on_host(x) for n, x in weights.items()}, encoding)
    masks = old.parameters.read_masks()
    model.parameters.set_masks({name: masks[name] for name in names if name in masks})
    return model


def _feature_sum(model: ModelState, head: str, sample: Dataset) -> float:
    """The mean over `sample` of the sum of the absolute values that the head reads."""
    [source] = model.graph[head].inputs
    values, _ = flat_values(node_values(model, sample, (source,))[source], source)
    return float(abs(values).sum(-1).mean())


def _data_options(spec: Spec, source: Source) -> DataSpec:
    """The old `data` section, without what concerns the old target or columns that are gone."""
    old, table = spec.data or DataSpec(), source.x if isinstance(source.x, Table) else None

    def present(*names: str | None) -> bool:
        return all(name and table and table.find(name) for name in names)

    names = source.target_names
    return old.replace(
        path=None,
        task=None,
        positive=None,
        target=names[0] if len(names) == 1 else names or None,
        text=old.text if present(*old.text_names) else None,
        time=old.time if present(old.time) else None,
        group=old.group if present(old.group) else None,
        ignore=[name for name in old.ignore if present(name) and name not in names] or None,
    )


def _input_encoding(old: Encoding, spec: Spec, source: Source) -> Encoding:
    """The old encoding of the inputs. A text model may find its text in other columns."""
    table = source.x
    if not isinstance(table, Table) or not (old.features or old.tokenizer):
        return old
    changes: dict[str, Any] = {"columns": table.names}
    if old.tokenizer:
        options = spec.data or DataSpec()
        has_old = old.texts and all(map(table.find, old.texts)) and not options.text
        changes["texts"] = (
            old.texts if has_old else tuple(text_columns(table, options, source.target_names))
        )
    else:
        used = {*map(table.find, old.feature_names), *source.target_names}
        changes["left_out"] = {n: "no input of the backbone" for n in table.names if n not in used}
    return old.model_copy(update=changes)


def _sole(y: Any) -> Any:
    return next(iter(y.values())) if isinstance(y, Mapping) and len(y) == 1 else y


def _has_positions(source: Source, positions: Dims) -> bool:
    """Whether there is a target for each position of the features, as in tagging."""
    x, y = source.x, _sole(source.y)
    if not positions or y is None or isinstance(y, Mapping):
        return False
    if isinstance(y, list | tuple) and len({np.shape(row)[:1] for row in y}) > 1:
        return True
    given = np.shape(y)[1 : 1 + len(positions)]
    if not is_named(positions) or len(given) < len(positions):
        return bool(given == positions)
    first = next(iter(x.values())) if isinstance(x, Mapping) else x
    return not isinstance(first, Table) and set(given) <= set(np.shape(first[0]))  # type: ignore[index]


def _positions_as_rows(source: Source, positions: Dims) -> Source:
    y = _sole(source.y)
    values = as_ragged(y, "y").values if isinstance(y, list | tuple) else as_array(y, "y")
    values = values.reshape(-1, *values.shape[len(positions) + (not isinstance(y, list | tuple)) :])
    return replace(source, x=np.empty((len(values), 0)), y=values)


def _with_task(spec: Spec, source: Source, task: str | None, was_regression: bool) -> Spec:
    """Takes some whole numbers, and columns of 0 and 1, for classes, where "auto" would not."""
    options, values = spec.data or DataSpec(), _target_values(spec, source)
    if values is not None and values.dtype.kind in "fiub" and task != "numbers":
        distinct = np.unique(values).astype(np.float64)
        if prod(values.shape[1:]) > 1 and set(distinct) == {0, 1}:
            if (values.sum(-1) != 1).any():  # A row may have any number of the labels.
                units = values.shape[-1]
                nodes = [n.replace(units=units) if n.has_auto_units else n for n in spec.nodes]
                spec = spec.replace(nodes=nodes, loss={"op": "binary_cross_entropy"})
            task = "classes"
        elif prod(values.shape[1:]) == 1 and not (was_regression or (distinct % 1).any()):
            are_codes = distinct[-1] - distinct[0] < len(distinct) <= len(values) / 2
            task = task or ("classes" if are_codes or len(distinct) <= _FEW_VALUES else None)
    return spec.replace(data=options.replace(task=task))


def _target_values(spec: Spec, source: Source) -> Array | None:
    """The targets as an array, or None for a table's labels."""
    if not (isinstance(table := source.x, Table) and source.target_names):
        y = _sole(source.y)
        if isinstance(y, Mapping):
            raise DataError(f"a new head has one target, but y has {list(y)}.")
        return as_array(y, "y")
    types, names = ColumnTypes(table, spec.data or DataSpec()), source.target_names
    rules = [target_rule(types, name, len(names) > 1) for name in names]
    targets = read_targets(table, {"": rules})[0][""]
    return None if targets.labels is not None else targets.values
