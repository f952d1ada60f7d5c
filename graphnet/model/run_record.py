"""What a checkpoint holds besides the model, and the checks that a resumed run is the same one."""

import hashlib
import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from graphnet.data.sequences import flat_values
from graphnet.data.storage import chunks
from graphnet.errors import DataError, ModelFileError, SpecError
from graphnet.graph import Graph
from graphnet.model.examples import Examples
from graphnet.model.saving.files import Contents
from graphnet.runtime import on_host
from graphnet.spec import PassSpec, Spec
from graphnet.state.model_state import ModelState
from graphnet.train.history import History
from graphnet.train.train_state import run_length
from graphnet.train.trainer import Trainer

_KEY = "run"
_DIGITS = 16  # of a digest, which guards against mistakes only
_NOT_DIGESTED = {"columns", "left_out", "raw_pixels"}  # keys of the encoding
_START_AFRESH = "or start a new run: leave resume out, and save under another name."


class Mark(BaseModel):
    """The last round that a pass has finished."""

    round: int
    notes: Any
    metadata: dict[str, str]  # of the model that it was working on


class RunRecord(BaseModel):
    """The metadata that makes a model file a checkpoint. Its field names are part of the format."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants", defer_build=True)

    recipe: str  # a digest of the spec that the run began with
    data: str
    history: History | None = None
    edits: bool = False  # training has ended, and the passes that waited for that have begun
    mark: Mark | None = None
    keeps_encoding: bool = False  # whether it began in format 1, which fitted encodings otherwise

    @classmethod
    def of_fit(cls, model: ModelState, data: Examples) -> "RunRecord":
        return cls(recipe=_recipe_digest(model.spec), data=_data_digest(model, data))

    @classmethod
    def of_pass(cls, model: ModelState, entry: PassSpec, data: Examples) -> "RunRecord":
        """For `apply`, the recipe is the pass with its options, and the model with its weights."""
        digest = hashlib.sha256(repr((_recipe_digest(model.spec), entry.plugin)).encode())
        for weights in model.parameters.read_weights().values():
            digest.update(weights.tobytes())
        return cls(recipe=digest.hexdigest()[:_DIGITS], data=_data_digest(model, data))

    @classmethod
    def within(cls, contents: Contents, source: str) -> "RunRecord":
        """Reads the record in a model file. `source` names the file in errors."""
        if _KEY not in contents.metadata:
            raise ModelFileError(
                f"{source} is a model, but no checkpoint of a run, so there is nothing to resume. "
                "To train it further, fine-tune it: load it, or give it in place of the spec."
            )
        try:
            record = cls.model_validate_json(contents.metadata[_KEY])
        except ValidationError as error:
            raise ModelFileError(f"{source} has metadata that cannot be read: {error}") from error
        record.keeps_encoding |= _is_format_1(contents)
        return record

    def as_metadata(self) -> dict[str, str]:
        return {_KEY: self.model_dump_json(exclude_defaults=True)}


def require_same_run(
    record: RunRecord, saved: Spec, asked: RunRecord, spec: Spec, source: str
) -> None:
    """Refuses to resume a run with another network or other data.

    `spec` may be the one that the run began with, or the one that its passes have left.
    """
    same_recipe = asked.recipe in (record.recipe, _recipe_digest(saved))
    # Other data also gives other sizes for "auto", and another seed holds out other rows.
    if asked.data != record.data and (same_recipe or saved.inputs != spec.inputs):
        raise _other_data(source)
    if not same_recipe:
        raise SpecError(
            f"cannot resume {source}: {next(_changes(saved, spec))} has changed. Undo that, "
            + _START_AFRESH
        )


def require_same_pass(record: RunRecord, asked: RunRecord, source: str) -> None:
    if asked.recipe != record.recipe:
        raise SpecError(
            f"cannot resume {source}: it holds another model, pass or options. Give the same as "
            f"before, {_START_AFRESH}"
        )
    if asked.data != record.data:
        raise _other_data(source)


def under_settings_of(spec: Spec, trainer: Trainer) -> Trainer:
    """`trainer` at the same point of its run, with the length and the settings that `spec` asks."""
    old, new = trainer.model.train, spec.train
    changed = [
        key
        for key in type(new).model_fields
        if key not in ("epochs", "steps") and getattr(old, key) != getattr(new, key)
    ]
    if changed:
        message = f"the run goes on with another {' and '.join(changed)} than it began with."
        warnings.warn(message, stacklevel=1)
    elif run_length(old) == run_length(new):
        return trainer
    elif new.schedule.name == "cosine":
        warnings.warn(
            "the cosine schedule now spans the new length, so the result will differ from that "
            "of a run that had this length from the start.",
            stacklevel=1,
        )
    state = replace(trainer.state, optimizer=min(trainer.state.optimizer, len(new.optimizers) - 1))
    if getattr(old.early_stopping, "series", None) != getattr(new.early_stopping, "series", None):
        state = state.without_best()  # The best value of one metric says nothing of another.
    return trainer.copy(Graph(trainer.model.spec.replace(train=new)), state)


def _other_data(source: str) -> DataError:
    return DataError(
        f"cannot resume {source}: the data has changed. Give the same rows, target and "
        f"validation data as before, {_START_AFRESH}"
    )


def _recipe(spec: Spec) -> dict[str, object]:
    """The parts of a spec that must not change during a run, each under its name in errors."""
    keys = spec.to_dict()
    return {
        "train.seed": spec.train.seed,
        **{f"the input {name!r}": each for name, each in keys["inputs"].items()},
        **{f"the node {node['name']!r}": node for node in keys["nodes"]},
        "the list of outputs": keys.get("outputs"),
        "the loss": keys.get("loss"),
        "the list of passes": keys.get("passes"),
    }


def _changes(old: Spec, new: Spec) -> Iterator[str]:
    before, after = _recipe(old), _recipe(new)
    return (part for part in after | before if before.get(part) != after.get(part))


def _recipe_digest(spec: Spec) -> str:
    return hashlib.sha256(json.dumps(_recipe(spec), sort_keys=True).encode()).hexdigest()[:_DIGITS]


def _data_digest(model: ModelState, data: Examples) -> str:
    """A digest of the encoded rows and of the encoding."""
    encoding = model.preprocessor.encoding
    text = encoding.model_dump_json(exclude=_NOT_DIGESTED) if encoding else ""
    return _digest(text.encode(), data)


def format_1_digest(contents: Contents, data: Examples) -> str | None:
    """The digest that release 0.1 would have recorded for `data`. None for a newer file."""
    if not _is_format_1(contents):
        return None
    encoding = json.loads(contents.metadata["state"])["encoding"] or {}
    kept = {key: value for key, value in encoding.items() if key not in _NOT_DIGESTED}
    return _digest(to_json(kept) if encoding else b"", data)


def _is_format_1(contents: Contents) -> bool:
    return contents.metadata.get("graphnet_format") == "1"


def _digest(encoding: bytes, data: Examples) -> str:
    digest = hashlib.sha256(encoding)
    for part in filter(None, [data.train, data.validation]):
        for name, given in part.feeds().items():
            array, _ = flat_values(given, name)
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            for rows in chunks(array.shape):
                digest.update(on_host(array[rows]).tobytes())
    return digest.hexdigest()[:_DIGITS]
