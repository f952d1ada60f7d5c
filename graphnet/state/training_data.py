"""Opens the data that a model is to train on, and learns its encoding and "auto" sizes from it."""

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
    """Reads data once, and returns a `Source` for `gn.compile` and a model's methods to share.

    `x` and `y` are as for `Model.fit`. `spec` says how to read a file, and which columns are
    targets.
    """
    if isinstance(x, Source):
        return x
    if auto_keys(spec):
        targets = ["y"] if spec.loss and not reconstructed_input(spec) else []
    else:
        targets = list(build_graph(spec).targets)
    return SourceReader(spec, targets).open(x, y)


def with_data(spec: Spec, data: object, target: str | Sequence[str] | None) -> Spec:
    """The spec with the path of `data`, if that is a file or folder, and with `target`."""
    changes: dict[str, object] = {"target": target} if target else {}
    if isinstance(data, str | PathLike):
        changes["path"] = Path(data).absolute()
    return spec.replace(data=(spec.data or DataSpec()).replace(**changes)) if changes else spec


def graph_for(
    spec: Spec, data: object, split: Split | None, tokenizer: Tokenizer | None
) -> tuple[Graph, Encoding | None]:
    """Builds the graph, and fits an encoding to `data` if the graph needs one.

    With no `data`, the spec's own data is read, but only if an "auto" needs it.
    """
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
    """Gives a model a tokenizer.

    One that it has cannot be replaced, as its weights depend on it.
    """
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
    """Encodes the data for training.

    An untrained model first fits its encoding, to the rows that `split` leaves for training.
    """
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
    """Whether the weights still have their random initial values, and so suit any encoding."""
    weights = model.parameters.read_weights()
    starts = model.graph.initial_values(model.train.seed)
    return _starts_at_random(model.graph) and all(
        np.array_equal(weights[name], start.astype(weights[name].dtype))
        for name, start in starts.items()
    )
