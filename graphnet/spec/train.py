"""How a network is trained."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, model_validator

from graphnet.plugin import Count, Optimizer
from graphnet.spec.base import Entry, Name, Section, unless_bare_name
from graphnet.spec.problems import Problem

CV_LOSS = "cv_loss"  # in the history: the loss of a cross-validated ensemble

_SCHEDULE_KEYS = {
    "constant": (),
    "step": ("every", "factor"),
    "cosine": ("floor",),
    "plateau": ("patience", "factor", "min_delta"),
}


if TYPE_CHECKING:  # "auto" is filled in before a graph is built, so all that follows sees a number.
    _CountOrAuto = int
else:
    _CountOrAuto = Count | Literal["auto"]


class OptimizerSpec(Entry[Optimizer]):
    """An update rule, with its options."""

    plugin_kind = Optimizer
    plugin_key = "name"

    name: str


class LrSchedule(Section):
    """How the learning rate changes over `epochs`."""

    name: Literal["constant", "step", "cosine", "plateau"] = Field(
        default="constant", description="The kind of schedule."
    )
    warmup: float = Field(default=0.0, ge=0, description="Epochs over which the rate first rises.")
    every: Count = Field(
        default=1, description="For step: the epochs between two drops of the rate."
    )
    factor: float = Field(
        default=0.1, gt=0, le=1, description="For step and plateau: the factor of each drop."
    )
    floor: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="For cosine: the share of the rate that is left at the end.",
    )
    patience: Count = Field(
        default=3, description="For plateau: the epochs without progress before a drop."
    )
    min_delta: float = Field(
        default=1e-4, ge=0, description="For plateau: the least relative fall that is progress."
    )

    @model_validator(mode="before")
    @classmethod
    def _not_a_bare_name(cls, keys: object) -> object:
        return unless_bare_name(keys, "name")

    def _conflicts(self) -> Iterator[Problem]:
        for key in self.given():
            users = [name for name, keys in _SCHEDULE_KEYS.items() if key in keys]
            if users and self.name not in users:
                advice = f"It belongs to {' and '.join(map(repr, users))}."
                yield Problem((key,), f"the schedule {self.name!r} has no {key!r}. {advice}")
        if self.name == "step" and "every" not in self.given():
            yield Problem((), "the key 'every' is missing: the epochs between two cuts.")


class Stall(Section):
    """When the next optimizer of a list takes over."""

    patience: Count = Field(default=3, description="How many epochs may pass without progress.")
    min_delta: float = Field(
        default=1e-3, ge=0, description="The least relative fall that is progress."
    )


class Settle(Section):
    """Stops training when the moving average of the loss settles."""

    window: Count = Field(default=100, description="The steps that are averaged.")
    tolerance: float = Field(
        default=1e-4, ge=0, description="The largest change that counts as no change."
    )


class EarlyStopping(Section):
    """Stops training when a validation metric no longer improves, and restores the best weights."""

    monitor: str = Field(
        default="loss", description='The metric to watch, as `evaluate` names it, or "cv_loss".'
    )
    patience: Count = Field(default=5, description="How many epochs may pass without progress.")
    min_delta: float = Field(default=0.0, ge=0, description="The least change that is progress.")
    average: bool = Field(
        default=False, description="Whether to judge and keep an average of the recent weights."
    )

    @property
    def series(self) -> str:
        """The name that the monitored metric has in the history."""
        return "val_" + self.monitor.removeprefix("val_") if self.needs_validation else CV_LOSS

    @property
    def needs_validation(self) -> bool:
        """Whether it needs validation data, as every monitor but "cv_loss" does."""
        return self.monitor != CV_LOSS


class Train(Section):
    """The optimizer, the batches and when to stop."""

    misplaced_keys = tuple(f"optimizer.{key}" for key in Optimizer.model_fields)

    optimizer: OptimizerSpec | Annotated[tuple[OptimizerSpec, ...], Field(min_length=1)] = Field(
        default_factory=lambda: OptimizerSpec(name="adam"),
        description="One optimizer, or a list in which each takes over when the one before "
        "stalls. By default, adam.",
    )
    batch_size: _CountOrAuto = Field(default=32, description='The rows of one step, or "auto".')
    accumulate: Count = Field(default=1, description="The batches whose gradients make one update.")
    epochs: _CountOrAuto = Field(default=10, description='The length of a run, or "auto".')
    steps: Count | None = Field(
        default=None,
        description="The most updates. Given alone, it removes the default of `epochs`.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**32, description="The seed of starting values, shuffling and dropout."
    )
    shuffle: bool = Field(default=True, description="Whether each epoch has a new order.")
    freeze: tuple[Name, ...] = Field(
        default=(),
        description='Names or globs of nodes that training leaves alone; "!NAME" makes an '
        "exception. Unlike `frozen` ones, they can be pruned.",
    )
    schedule: LrSchedule = Field(
        default_factory=LrSchedule, description="How the learning rate changes."
    )
    stall: Stall = Field(default_factory=Stall, description="When the next optimizer takes over.")
    settle: Settle | None = Field(default=None, description="Stops when the loss has settled.")
    early_stopping: EarlyStopping | None = Field(
        default=None, description="Stops when a validation metric no longer improves."
    )

    @property
    def optimizers(self) -> tuple[OptimizerSpec, ...]:
        """The optimizers in their order, always as a tuple."""
        return self.optimizer if isinstance(self.optimizer, tuple) else (self.optimizer,)

    def with_rate(self, lr: float) -> "Train":
        """Returns a copy whose first optimizer has the rate `lr`. Later ones keep their ratio."""
        first = self.optimizers[0].plugin.lr
        scaled = [x.replace(lr=lr * (x.plugin.lr / first if first else 1)) for x in self.optimizers]
        return self.replace(optimizer=scaled if isinstance(self.optimizer, tuple) else scaled[0])
