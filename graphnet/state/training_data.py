"""Lets a model learn its encoding, and its spec's "auto", from the data that it is to train on."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from graphnet.data import (
    Dataset,
    Encoding,
    Source,
    SourceReader,
    Split,
    Table,
    Tokenizer,
    fit_encoding,
    refit_encoding,
)
from graphnet.data.texts import TokenInputs, are_texts
from graphnet.errors import DataError
from graphnet.graph import Graph, build_graph
from graphnet.spec import DataSpec, Spec
from graphnet.spec.auto import auto_keys, reconstructed_input, with_default_run, with_option
from graphnet.state.model_state import ModelState


def open_data(spec: Spec, x: object, y: object = None) -> Source:
    """Opens data once, for `gn.compile` and the model's methods. `y` is as for `fit`."""
    if isinstance(x, Source):
        return x
    if auto_keys(spec):
        targets = ["y"] if spec.loss and not reconstructed_input(spec) else []
    else:
        targets = list(build_graph(spec).targets)
    return SourceReader(spec, targets).open(x, y)


def with_data(spec: Spec, data: object, target: str | Sequence[str] | None) -> Spec:
    changes: dict[str, object] = {"target": target} if target else {}
    if isinstance(data, str | PathLike):
        changes["path"] = Path(data).absolute()
    return spec.replace(data=(spec.data or DataSpec()).replace(**changes)) if changes else spec


def graph_for(
    spec: Spec, data: object, split: Split | None, tokenizer: Tokenizer | None
) -> tuple[Graph, Encoding | None]:
    """With no `data`, the spec's own is read only if its "auto" needs that."""
    if data is None and tokenizer:
        spec = with_option(spec, "vocabulary", tokenizer.size)
    if data is None and auto_keys(spec):
        data = spec.data_path
    if data is None:
        return build_graph(with_default_run(spec)), None
    if isinstance(data, tuple) and len(data) != 2:
        raise DataError("data must be a file, a folder, a data frame or a pair (x, y).")
    source = open_data(spec, *data) if isinstance(data, tuple) else open_data(spec, data)
    if auto_keys(spec):
        return fit_encoding(spec, source, split, tokenizer=tokenizer)
    graph = build_graph(spec)
    if _needs_encoding(graph, source) and _starts_at_random(graph):
        return fit_encoding(graph.spec, source, split, graph, tokenizer)
    return graph, None


def attach_tokenizer(model: ModelState, tokenizer: Tokenizer | None) -> None:
    """Gives a model its tokenizer. One that it has cannot be swapped: its weights expect that."""
    encoding = model.preprocessor.encoding or Encoding()
    if tokenizer is None:
        return
    if encoding.features:
        raise DataError("the model takes a table's numbers and categories, so no tokenizer.")
    TokenInputs(model.graph).require_fitting(tokenizer)
    if not encoding.tokenizer:
        model.preprocessor.set_encoding(encoding.model_copy(update={"tokenizer": tokenizer}))
    elif not encoding.tokenizer.is_same_as(tokenizer):
        raise DataError("the model already holds another tokenizer, whose ids its weights expect.")


def training_examples(
    model: ModelState,
    x: object,
    y: object,
    row_weights: object,
    split: Split | None,
    is_trained: bool,
) -> Dataset:
    """A model that has learnt nothing yet fits its encoding to the rows that `split` keeps."""
    preprocessor, before = model.preprocessor, model.preprocessor.encoding
    if is_trained or isinstance(x, Dataset):
        return preprocessor.examples(x, y, row_weights)
    source = preprocessor.open(x, y)
    if before and (before.features or before.scales or _has_learned_tokens(before)):
        if split and split != model.split and _is_untouched(model):
            preprocessor.set_encoding(refit_encoding(model.graph, source, split, before))
    elif _needs_encoding(model.graph, source) and not before and _is_untouched(model):
        preprocessor.set_encoding(fit_encoding(model.spec, source, split, model.graph)[1])
    try:
        return preprocessor.examples(source, None, row_weights)
    except BaseException:
        preprocessor.set_encoding(before)
        raise


def _needs_encoding(graph: Graph, source: Source) -> bool:
    return isinstance(source.x, Table) or (bool(graph.index_bounds) and are_texts(source.x))


def _has_learned_tokens(encoding: Encoding) -> bool:
    return bool(encoding.tokenizer and encoding.tokenizer.is_learned)


def _starts_at_random(graph: Graph) -> bool:
    return not any(isinstance(node.init, list) for node in graph.nodes)


def _is_untouched(model: ModelState) -> bool:
    """Whether the weights are still the random start. Any others expect their old encoding."""
    weights = model.parameters.read_weights()
    starts = model.graph.initial_values(model.train.seed)
    return _starts_at_random(model.graph) and all(
        np.array_equal(weights[name], start.astype(weights[name].dtype))
        for name, start in starts.items()
    )
