"""What the loop needs of a level: weights, units or features."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol, Self, TypeAlias

import graphnet as gn
from graphnet_passes.statistics import Values

# By node or input: units or features, as the unpruned model numbers or names them.
Survivors: TypeAlias = dict[str, list[int] | list[str]]


class Method(Enum):
    """What a criterion's saliencies are."""

    ORDER = auto()  # scores that only give an order, such as |w|
    DAMAGE = auto()  # rises in loss: h · w² / 2
    SURGEON = auto()  # rises in loss after a refit, which the level works out

    @property
    def is_loss(self) -> bool:
        return self is not Method.ORDER


class Cut(NamedTuple):
    """What a cut leaves."""

    model: gn.Model
    level: "Level"  # as it stands after the cut
    rise: float | None  # in the loss, as predicted; None unless the saliencies are rises in loss


class Ranking(Protocol):
    """An order of what one model still has."""

    def cut(self, keep: int, trial: bool = False) -> Cut:
        """A model with the `keep` most salient, or the fewest that connect inputs to outputs.

        A trial cut is not refitted, so only its size is right. A real cut may change the model.
        """

    def scores(self) -> dict[str, dict[str, float]]:
        """By node or input, the saliency of each of the `survivors`, under its number or name."""


class Level(Protocol):
    """What kind of thing is removed. It is immutable, and JSON can hold it for a checkpoint."""

    @classmethod
    def of(cls, model: gn.Model, nodes: Sequence[str] | None, goal: str) -> Self:
        """Before the first cut. Raises a SpecError that says why, if nothing can be removed."""

    def present(self, model: gn.Model) -> dict[str, int]:
        """How many removable weights, units or features each array, node or input has left."""

    def rank(
        self, model: gn.Model, saliency: Values, sample: gn.Dataset | None, method: Method
    ) -> Ranking:
        """Orders what is left. `saliency` has an entry for each array of `model.prunable`."""

    def narrow(self, data: gn.Dataset) -> gn.Dataset:
        """Data that the unpruned model takes, as the pruned one takes it."""

    def survivors(self) -> Survivors:
        """What is left. Empty for weights, which the masks list."""

    def blocked(self) -> dict[str, str]:
        """By node or input, why it could lose nothing."""
