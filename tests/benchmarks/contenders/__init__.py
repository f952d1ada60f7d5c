"""Who races. A library is imported only in the process that runs it."""

import pkgutil
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

Weights = dict[str, np.ndarray]
Epoch = Callable[[], Sequence]


class Trainer(Protocol):
    def __init__(self, spec: dict, weights: Weights):
        """Build the spec's network, starting from the weights that graphnet gives it."""

    def epoch(self, x: np.ndarray, y: np.ndarray) -> Epoch:
        """Convert batches to the library's own arrays, so that doing so is not timed.

        The function returned takes a step on each batch, waits for the last, and gives the losses.
        """


CONTENDERS = {
    "step": "with_graphnet:Step",
    "fit": "with_graphnet:Fit",
    "torch": "with_torch:Eager",
    "torch-compile": "with_torch:Compiled",
    "jax": "with_jax:Jit",
    "jax-scan": "with_jax:Scan",
}

# A scan, like `fit`, stays out of Python for a whole epoch, which a single step cannot do.
RIVALS = {
    "step": ["torch", "torch-compile", "jax"],
    "fit": ["torch", "torch-compile", "jax", "jax-scan"],
}


def load(contender: str) -> type[Trainer]:
    return pkgutil.resolve_name(f"{__name__}.{CONTENDERS[contender]}")
