"""Packs a model into arrays and metadata, for a model file or a pickle, and unpacks it again."""

import json
import zlib
from collections.abc import Callable
from dataclasses import replace
from math import ceil, prod
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict

from graphnet.collector import collector_paused
from graphnet.data import Encoding, Split, migrate_encoding
from graphnet.errors import DataError, ModelFileError, SpecError
from graphnet.graph import Graph
from graphnet.ir import Dims
from graphnet.model.saving.consistency import faults
from graphnet.model.saving.files import Contents
from graphnet.model.saving.provenance import Origin, origins, resolve_plugins
from graphnet.runtime import Backend
from graphnet.runtime.memory_limit import room_for
from graphnet.spec import Spec, parse_spec
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import MASK, Values
from graphnet.state.report import Report
from graphnet.train.train_state import TrainState
from graphnet.train.trainer import Trainer

BackendFor: TypeAlias = Callable[..., Backend]

BEST = "shelf/"  # early stopping's second set of weights, under format 1's name
KEPT = "kept/"  # the values of a masked array that are not masked
MARKED = "(marked)/"  # in a checkpoint: the arrays of the model that a pass is working on


def _optional(model: type[BaseModel]) -> BeforeValidator:
    """Stands for `model | None`, but builds the model's validator only if there is one to read."""
    return BeforeValidator(lambda value: None if value is None else model.model_validate(value))


class State(BaseModel):
    """The part of a saved model that is neither its spec nor an array."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants", defer_build=True)

    dtype: Literal["float32", "float64"]
    plugins: list[Origin]
    counters: TrainState
    encoding: Annotated[Any, _optional(Encoding)]
    split: Split | None
    report: Annotated[Any, _optional(Report)]


def pack(trainer: Trainer, optimizer: bool = True) -> Contents:
    """The model's arrays and metadata. `optimizer=False` leaves out what only resuming needs."""
    model, counters = trainer.model, trainer.state
    values = model.parameters.read_weights()
    if optimizer:
        values |= trainer.read_optimizer_state() | prefixed(BEST, trainer.best_weights)
    else:
        counters = replace(counters.without_best(), optimizer_steps=0, accumulated=0)
    state = State(
        dtype="float32" if model.backend.dtype == np.float32 else "float64",
        plugins=origins(model.spec),
        counters=counters,
        encoding=model.preprocessor.encoding,
        split=model.split,
        report=model.report,
    )
    spec = _without_path(model.spec).to_json()
    stored = _without_pruned(values, model.parameters.read_masks())
    return Contents(stored, {"spec": spec, "state": state.model_dump_json()})


@collector_paused()
def unpack(contents: Contents, source: str, backend_for: BackendFor = Backend) -> Trainer:
    """The inverse of `pack`. `source` names the file in errors.

    `backend_for` makes the backend, and is given the saved float type as `dtype`.
    """
    try:
        spec_text = contents.metadata["spec"].encode()
        state = State.model_validate_json(_current_state(contents.metadata))
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise ModelFileError(f"{source} has metadata that cannot be read: {error}") from error
    spec_text = resolve_plugins(spec_text, state.plugins, source)
    backend = backend_for(dtype=state.dtype)
    try:
        # Prediction needs no pass, and finding the passes takes longer than loading a small model.
        graph = Graph(_without_path(parse_spec(spec_text, checks_passes=False)))
        numbers = sum(prod(array.dims) for array in graph.arrays.values())
        with room_for(2 * numbers * backend.dtype.itemsize, f"the weights of {source}"):
            return _trainer(graph, contents.arrays, state, backend)
    except (SpecError, DataError) as error:
        raise ModelFileError(f"{source} does not hold a valid model: {error}") from error


def _current_state(metadata: dict[str, str]) -> str:
    """The state's JSON, in the current format."""
    if metadata.get("graphnet_format") != "1":
        return metadata["state"]
    state, spec = json.loads(metadata["state"]), json.loads(metadata["spec"])
    if state["encoding"]:
        state["encoding"] = migrate_encoding(state["encoding"], spec.get("data") or {})
    return json.dumps(state)


def _trainer(graph: Graph, stored: Values, state: State, backend: Backend) -> Trainer:
    own = {
        name: x for name, x in stored.items() if name in graph.arrays or not name.startswith(MARKED)
    }
    values, masks = _with_pruned(own, graph)
    for fault in faults(graph, values, state.counters, state.encoding):
        raise DataError(fault)
    model = ModelState(graph, backend, values, state.encoding)
    model.parameters.set_masks(masks)
    model.split, model.report = state.split, state.report
    others = {name: value for name, value in values.items() if name not in graph.arrays}
    optimizer_state = {name: value for name, value in others.items() if not name.startswith(BEST)}
    best_weights = model.parameters.checked(under(BEST, others))
    return Trainer(model, state.counters, optimizer_state, best_weights)


def _without_pruned(values: Values, masks: Values) -> Values:
    """The arrays to store: masks as compressed bits, and of masked arrays the kept values."""
    stored: Values = {MASK + name: _pack_mask(mask) for name, mask in masks.items()}
    for name, value in values.items():
        mask = _mask_for(name, masks)
        if mask is not None and _is_sparse(value, mask):
            stored[KEPT + name] = value[mask]
        else:
            stored[name] = value
    return stored


def _with_pruned(stored: Values, graph: Graph) -> tuple[Values, Values]:
    """The arrays in their full shapes, and the masks."""
    values = dict(stored)
    masks = {
        name: _unpack_mask(name, values.pop(MASK + name), array.dims)
        for name, array in graph.arrays.items()
        if MASK + name in values
    }
    for name, kept in under(KEPT, stored).items():
        if KEPT + name not in graph.arrays:
            del values[KEPT + name]
            values[name] = _scattered(name, kept, _mask_for(name, masks))
    return values, masks


def _mask_for(name: str, masks: Values) -> NDArray[np.bool_] | None:
    """A weight's mask, which also applies to its best copy and its optimizer state."""
    owners = name, name.removeprefix(BEST), name.removeprefix("optimizer/").rpartition(".")[0]
    return next((masks[owner] for owner in owners if owner in masks), None)


def _without_path(spec: Spec) -> Spec:
    """The spec without `data.path`: a model file must not make graphnet read other files."""
    return spec.replace(data=spec.data.replace(path=None)) if spec.data else spec


def prefixed(prefix: str, values: Values) -> Values:
    return {prefix + name: value for name, value in values.items()}


def under(prefix: str, values: Values) -> Values:
    return {
        name.removeprefix(prefix): value
        for name, value in values.items()
        if name.startswith(prefix)
    }


def _pack_mask(mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return np.frombuffer(zlib.compress(np.packbits(mask).tobytes()), np.uint8)


def _unpack_mask(name: str, packed: NDArray[Any], dims: Dims) -> NDArray[np.bool_]:
    size = ceil(prod(dims) / 8)
    try:
        bits = zlib.decompressobj().decompress(packed.tobytes(), size + 1)
    except zlib.error:
        bits = b""
    if len(bits) != size:
        raise DataError(f"the mask of {name!r} does not fit its shape {list(dims)}")
    return (
        np.unpackbits(np.frombuffer(bits, np.uint8), count=prod(dims)).reshape(dims).view(np.bool_)
    )


def _is_sparse(values: NDArray[Any], mask: NDArray[np.bool_]) -> bool:
    """Whether `values[mask]` loses nothing."""
    return values.shape == mask.shape and not values[~mask].any()


def _scattered(name: str, kept: NDArray[Any], mask: NDArray[np.bool_] | None) -> NDArray[Any]:
    if mask is None or kept.shape != (mask.sum(),):
        raise DataError(f"{name!r} has no mask that fits its {kept.size} values")
    values = np.zeros(mask.shape, kept.dtype)
    values[mask] = kept
    return values
