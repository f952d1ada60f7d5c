"""A random batch, to compile, profile or compare a model without the user's data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.state.model_state import ModelState


def random_batch(model: ModelState, rows: int) -> Dataset:
    """Data that suits the model, with class numbers for targets where it has classes."""
    rng, graph = np.random.default_rng(model.train.seed), model.graph
    shapes = graph.example_shapes

    def random_input(name: str) -> NDArray[Any]:
        shape = (rows, *shapes[name])
        bounds = graph.index_bounds.get(name, np.inf)
        indices = rng.random(shape) * np.nan_to_num(bounds, posinf=0) // 1
        return np.where(np.isinf(bounds), rng.standard_normal(shape), indices)

    def random_target(task: str, dims: tuple[int, ...]) -> NDArray[Any]:
        if task == "classes":
            return rng.integers(dims[-1], size=(rows, *dims[:-1]))
        shape = (rows, *dims)
        return rng.random(shape) if task == "numbers" else rng.integers(2, size=shape)

    return Dataset(
        {name: random_input(name) for name in graph.inputs},
        {
            name: random_target(target.task, shapes[target.node])
            for name, target in graph.targets.items()
        },
        frozenset(name for name, target in graph.targets.items() if target.task == "classes"),
        sizes={name: np.full(rows, size) for name, size in graph.example_sizes.items()},
    )
