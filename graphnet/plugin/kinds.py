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
    # Whether its formula is the same at every width, though its choice of primitives is not.
    # Pruning then takes that on trust.
    follows_sizes: ClassVar[bool] = False

    if TYPE_CHECKING:  # Each op names as many inputs as it takes.

        def forward(self, *args: Any, **kwargs: Any) -> Tensor: ...
    else:

        @abstractmethod
        def forward(self, ctx, *inputs):
            """The node's value, from a `Context` and one tensor for each input."""


class Loss(Plugin):
    """What training minimises."""

    kind = "loss"
    reserved_keys = frozenset({"op", "input", "target", "weight"})
    # What the target holds. `forward` always gets it in the prediction's shape: "classes" as
    # probabilities over the last axis, "binary" from 0 to 1, "margin" as -1 or 1.
    # A "penalty" has no target, and `forward` ignores that argument.
    task: ClassVar[Literal["numbers", "classes", "binary", "margin", "penalty"]] = "numbers"
    # Activations that it sees through: reading such a node, it gets the node's input.
    takes_logits_of: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The loss of each row or of each output. Their mean is minimised."""

    def hessian_root(self, prediction: Tensor, target: Tensor, vector: Tensor) -> Tensor | None:
        """R · vector, where R · Rᵀ is the Hessian of `forward(...)` summed over a row.

        None has it derived if `forward` is elementwise. Any other loss on classes then takes the
        Hessian of cross-entropy.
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
        """The weight's next value."""


class Initializer(Plugin):
    """Starting values for an array."""

    kind = "initializer"

    @abstractmethod
    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        """The last axis of `shape` counts outputs; the others, the inputs to each."""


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
    fits_targets: ClassVar[bool] = False  # whether it trains on any that it is given all the same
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
        """What it costs to zero each entry of `weight`. `curvature()` is computed on demand."""


KINDS: list[type[Plugin]] = [Op, Loss, Optimizer, Initializer, Pass, Criterion]
