"""The flags of `train` for fine-tuning: --new-head, --freeze and --lr."""

from math import prod
from typing import Any, Literal

import graphnet as gn
from graphnet.cli.data_summary import target_sentence
from graphnet.cli.display import note
from graphnet.cli.holdout import USUAL_SHARE, DataFiles, with_data_keys
from graphnet.cli.options import named

_LARGE = 10**6  # parameters; Adam's usual rate undoes what a larger pretrained model has learnt


def with_new_head(
    model: gn.Model,
    files: DataFiles,
    data_keys: dict[str, Any],
    task: Literal["classes", "numbers"] | None,
    freeze: tuple[str, ...],
    lr: float | None,
    image_size: int | None,
) -> gn.Model:
    if (spec := with_data_keys(model.spec, **data_keys)) != model.spec:
        model = model.rebuild(spec)
    share = USUAL_SHARE if files.validation is None else files.validation
    model = model.with_head(
        files.data,
        named(files.target),
        task=task,
        freeze=freeze,
        lr=lr,
        image_size=image_size,
        validation=share if isinstance(share, float) else None,
    )
    note(target_sentence(model, model.encoding or gn.Encoding(), is_chosen=not task))
    return model


def with_training_flags(
    model: gn.Model, freeze: tuple[str, ...] | None, lr: float | None
) -> gn.Model:
    """A large model that was imported states no optimizer, and gets a rate for fine-tuning."""
    is_imported = not model.train_state.step and "optimizer" not in model.spec.train.given()
    if lr is None and is_imported and model.costs.parameters > _LARGE:
        lr = model.fine_tuning_rate
    spec = with_train_keys(model.spec, freeze, lr)
    return model if spec == model.spec else model.rebuild(spec)


def with_train_keys(spec: gn.Spec, freeze: tuple[str, ...] | None, lr: float | None) -> gn.Spec:
    train = spec.train if freeze is None else spec.train.replace(freeze=freeze or None)
    train = train if lr is None else train.with_rate(lr)
    return spec if train is spec.train else spec.replace(train=train)


def show_frozen(model: gn.Model) -> None:
    if model.spec.train.freeze:
        graph = model.layers
        trained = sum(prod(array.dims) for array in graph.trained_arrays.values())
        every = sum(prod(array.dims) for array in graph.arrays.values() if array.trainable)
        note(f"{trained:,} of its {every:,} parameters are trained; the others are frozen.")
