"""The plugins that give a pass a command and pictures.

Their `model` is a `gn.Model`. It is typed as `Any`, since this package cannot import that class.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from graphnet.errors import GraphnetError
from graphnet.plugin.base import Plugin


class Command(Plugin):
    """`graphnet NAME MODEL DATA`, which applies a pass to a saved model and saves the result.

    The docstring is its help. Each option of the pass is a flag, and so is each field of this
    class. Reading the data, checkpoints, safe saving and the printed result come with it.
    """

    kind = "command"
    reserved_keys = frozenset(
        {"model_file", "data", "target", "validation", "time", "group", "out", "force", "resume"}
        | {"row_weights", "checkpoint_every", "backend", "threads", "json", "plugin"}
    )
    applies: ClassVar[str]  # the name of the pass
    logs_progress: ClassVar[bool] = False  # whether the pass shows it without a terminal too

    def outputs(self) -> list[Path]:
        """Returns the files that `finish` writes. They are checked before any work is done."""
        return []

    def finish(self, result: Any, apply: Callable[..., Any]) -> None:
        """Runs once the model `result` is saved.

        `apply(**options)` runs the pass again, on the same model and data, with these options
        in place of the user's.
        """

    @classmethod
    def missing_methods(cls) -> list[str]:
        return [] if hasattr(cls, "applies") else ["applies"]


class View(Plugin):
    """A picture of what a pass has found. Subclass `Chart` or `Overlay`."""

    kind = "view"
    needs: ClassVar[str] = "the report of its pass."  # completes "this picture needs a model with"

    @abstractmethod
    def accepts(self, model: Any) -> bool:
        """Returns whether `model`, usually in its `report`, holds what this view shows."""

    def prepare(self, model: Any, data: Path, target: str | list[str] | None) -> Any:
        """For `graphnet render --data`: returns a model that this view accepts."""
        raise GraphnetError(f"--view {self.registered_as} takes no --data.")

    def caption(self, model: Any) -> str:
        """Returns a sentence to go with the picture in an HTML report."""
        return ""


class Chart(View):
    """A view that is drawn with Matplotlib."""

    formats: ClassVar[tuple[str, ...]] = ("svg", "png", "pdf")
    is_default: ClassVar[bool] = False  # whether `gn.plot` prefers it when no view is named

    @abstractmethod
    def draw(self, figure: Any, models: Sequence[Any]) -> None:
        """Draws on an empty `matplotlib.figure.Figure`. All of `models` are accepted."""


class Annotation(NamedTuple):
    """What an `Overlay` puts on one node."""

    notes: Sequence[str] = ()
    heat: float = 0.0  # from 0 to 1: the depth of the node's colour
    histogram: Sequence[int] = ()
    ticks: tuple[str, str] = ("", "")  # under the two ends of the histogram


class Overlay(View):
    """A view that annotates the layer graph."""

    @abstractmethod
    def annotate(self, model: Any) -> Mapping[str, Annotation]:
        """Returns an annotation for each node of interest. The others are drawn in grey."""
