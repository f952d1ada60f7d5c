"""The kinds of plugin that a spec can name."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from graphnet.ir import Dims, Tensor
from graphnet.plugin.base import Plugin
from graphnet.plugin.context import UpdateContext


class Op(Plugin):
    """A layer. Its shapes, gradient, curvature and machine code all follow from `forward`."""

    kind = "op"
    reserved_keys = frozenset(
        {"name", "op", "inputs", "activation", "init", "frozen", "mask", "share"}
        | {"block", "repeat", "inserted_by", "lr_scale"}
    )
    # The initializer that suits the layer before this op, if this op is an activation.
    suits: ClassVar[str] = "glorot"
    # True if the op computes the same formula at every width, though with other primitives. Unit
    # pruning then does not check that.
    follows_sizes: ClassVar[bool] = False

    if TYPE_CHECKING:  # Each op names as many inputs as it takes.

        def forward(self, *args: Any, **kwargs: Any) -> Tensor:
            """Returns the node's value, given a `Context` and one tensor for each input."""
    else:

        @abstractmethod
        def forward(self, ctx, *inputs):
            """The node's value, from a `Context` and one tensor for each input."""


class Loss(Plugin):
    """What training minimises. A subclass defines `forward`, and the kind of target in `task`."""

    kind = "loss"
    reserved_keys = frozenset({"op", "input", "target", "weight"})
    # What the target holds. `forward` always gets it in the prediction's shape: "classes" as
    # probabilities over the last axis, "binary" from 0 to 1, "margin" as -1 or 1.
    # A "penalty" has no target, and `forward` ignores that argument.
    task: ClassVar[Literal["numbers", "classes", "binary", "margin", "penalty"]] = "numbers"
    # The activations that the loss applies itself. If its node ends in one, it gets the logits.
    takes_logits_of: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Returns the loss of each row or of each output. Training minimises their mean."""

    def hessian_root(self, prediction: Tensor, target: Tensor, vector: Tensor) -> Tensor | None:
        """Returns R · vector, where R · Rᵀ is the Hessian of a row's summed loss.

        With None, graphnet derives it, which is possible if `forward` is elementwise.
        """
        return None


class Optimizer(Plugin):
    """An update rule. Penalties, clipping, decay and masks are applied around it."""

    kind = "optimizer"
    reserved_keys = frozenset({"name", "schedule"})

    lr: float = Field(0.001, ge=0, description="The learning rate.")
    weight_decay: float = Field(0.0, ge=0, description="Multiplies weights by 1 − lr · this.")
    l1: float = Field(0.0, ge=0, description="Adds this · Σ|w| to the loss.")
    l2: float = Field(0.0, ge=0, description="Adds this · Σw² to the loss.")

    @abstractmethod
    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        """Returns the next value of one weight array, given its gradient."""


class Initializer(Plugin):
    """Starting values for an array."""

    kind = "initializer"

    @abstractmethod
    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        """Returns starting values of `shape`, drawn from `rng`.

        The last axis of `shape` counts the outputs, and the others count the inputs to each.
        """


class Pass(Plugin):
    """A rewrite. It defines a method for each stage at which it acts:

    - `edit_graph(graph)` changes the layer graph in place, before anything is compiled;
    - `edit_gradients(gradients, weights)` returns new gradients, as tensors by array name;
    - `prepare_model(model, data)` returns the model that training is to start from;
    - `edit_model(model, data)` returns a new model once training has ended.

    Each stage is a protocol in the package that runs it.
    """

    kind = "pass"
    reserved_keys = frozenset({"pass"})
    stages: ClassVar = ("edit_graph", "edit_gradients", "prepare_model", "edit_model")
    needs_targets: ClassVar[bool] = True  # If not, `apply` takes an array of inputs alone.
    fits_targets: ClassVar[bool] = False  # whether it still trains on targets that it is given
    outcome: ClassVar[str] = "edited"  # what the commands call its result, as in NAME.unedited

    nodes: tuple[str, ...] | None = Field(None, description="Names or globs to narrow it to.")

    @classmethod
    def missing_methods(cls) -> list[str]:
        has_stage = any(hasattr(cls, stage) for stage in cls.stages)
        return [] if has_stage else [" or ".join(cls.stages)]


class Criterion(Plugin):
    """A way to rank weights for pruning."""

    kind = "criterion"

    @abstractmethod
    def saliency(
        self,
        weight: NDArray[Any],
        curvature: Callable[[], NDArray[Any]],
        rng: "np.random.Generator",
    ) -> NDArray[Any]:
        """Returns the cost of zeroing each entry of `weight`, in its shape.

        `curvature()` computes the Gauss-Newton diagonal for this array when it is called.
        """


KINDS: list[type[Plugin]] = [Op, Loss, Optimizer, Initializer, Pass, Criterion]
