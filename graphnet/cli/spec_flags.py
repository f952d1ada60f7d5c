"""The flags that replace keys of a spec, and how they apply to a saved model."""

from dataclasses import dataclass
from typing import Literal

import graphnet as gn

# Adam's usual rate makes a pretrained model of more parameters than this forget what it learned.
_LARGE = 10**6


@dataclass(frozen=True, kw_only=True)
class SpecFlags:
    """What the flags of `train` say about the spec. None leaves a key as it is."""

    ignore: tuple[str, ...]
    text: list[str] | None
    task: Literal["classes", "numbers"] | None
    positive: str | None
    time: str | None
    group: str | None
    window: int | None
    horizon: int | None
    freeze: tuple[str, ...] | None
    lr: float | None
    epochs: int | None
    seed: int | None

    def applied_to_spec(self, spec: gn.Spec) -> gn.Spec:
        spec = with_data_keys(spec, task=self.task)
        return self._with_run_keys(_with_tuning_keys(spec, self.freeze, self.lr))

    def applied_to_model(self, model: gn.Model, has_new_head: bool) -> gn.Model:
        """A model with the same weights, at the start of a new run."""
        if used := [name for name in self.ignore if name in model.features]:
            raise gn.DataError(f"cannot ignore {used[0]!r}: the model was trained on that column.")
        spec = model.spec
        if not has_new_head:  # `with_head` has applied --freeze and --lr already.
            needs_rate = self.lr is None and _is_large_import(model)
            lr = model.fine_tuning_rate if needs_rate else self.lr
            spec = _with_tuning_keys(spec, self.freeze, lr)
        return rebuilt(model, self._with_run_keys(spec))

    def _with_run_keys(self, spec: gn.Spec) -> gn.Spec:
        if (self.window or self.horizon) and not gn.auto_keys(spec):
            raise gn.SpecError('--window and --horizon are for a spec whose sizes are "auto".')
        if self.epochs is not None:
            spec = spec.replace(train=spec.train.replace(epochs=self.epochs, steps=None))
        if self.seed is not None:
            spec = spec.replace(train=spec.train.replace(seed=self.seed))
        ignored = tuple(dict.fromkeys([*(spec.data.ignore if spec.data else ()), *self.ignore]))
        return with_data_keys(
            spec,
            ignore=ignored or None,
            text=self.text,
            positive=self.positive,
            time=self.time,
            group=self.group,
            window=self.window,
            horizon=self.horizon,
        )


def with_data_keys(spec: gn.Spec, **flags: object) -> gn.Spec:
    """The flags that were given replace keys of the spec's `data`."""
    given = {key: value for key, value in flags.items() if value is not None}
    return spec.replace(data=(spec.data or gn.DataSpec()).replace(**given)) if given else spec


def rebuilt(model: gn.Model, spec: gn.Spec) -> gn.Model:
    """The model under `spec`. Its saved split is dropped if other columns now decide the split."""
    result = model.rebuild(spec)
    old, new = (each.data or gn.DataSpec() for each in (model.spec, spec))
    if (old.time, old.group) != (new.time, new.group):
        result.validation_split = None
    return result


def _with_tuning_keys(spec: gn.Spec, freeze: tuple[str, ...] | None, lr: float | None) -> gn.Spec:
    train = spec.train if freeze is None else spec.train.replace(freeze=freeze or None)
    train = train if lr is None else train.with_rate(lr)
    return spec if train is spec.train else spec.replace(train=train)


def _is_large_import(model: gn.Model) -> bool:
    """An imported model has made no step, and states no optimizer."""
    is_imported = not model.train_state.step and "optimizer" not in model.spec.train.given()
    return is_imported and model.costs.parameters > _LARGE
