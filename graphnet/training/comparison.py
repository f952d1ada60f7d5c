"""Runs one schedule on each backend, and finds the first step on which they part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.backends import Backend, StepDifference, compare_steps
from graphnet.data import Dataset
from graphnet.ir.frame import Frame
from graphnet.training.core import Core
from graphnet.training.programs import Compiled
from graphnet.training.report import format_records
from graphnet.training.steps import next_frame

# Of a step's largest value: room for the rounding of long sums that are added in another order.
TOLERANCES = {"float32": 1e-4, "float64": 1e-11}


@dataclass(frozen=True, repr=False)
class Comparison:
    backends: list[str]  # each is compared with the interpreter
    steps: list[StepDifference]
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.first_disagreement is None

    @property
    def first_disagreement(self) -> str | None:
        for number, (step, scale, differences) in enumerate(self.steps):
            for backend, difference in zip(self.backends, differences, strict=True):
                if difference > self.tolerance * scale:
                    return (
                        f"step {number} ({step.phase}, for {', '.join(step.nodes)}): {backend} "
                        f"differs from the interpreter by {difference:.3g}, where rounding "
                        f"explains {self.tolerance * scale:.3g}"
                    )
        return None

    def rows(self) -> list[dict[str, Any]]:
        """One record a step, with the largest difference under each backend's name."""
        return [
            {"step": number, "phase": str(step.phase), "nodes": step.nodes}
            | {"allowed": self.tolerance * scale}
            | dict(zip(self.backends, differences, strict=True))
            for number, (step, scale, differences) in enumerate(self.steps)
        ]

    def __str__(self) -> str:
        verdict = f"The first to disagree is {self.first_disagreement}."
        return f"{format_records(self.rows())}\n{'All steps agree.' if self.agrees else verdict}"

    def __repr__(self) -> str:
        return f"<Comparison: {self.first_disagreement or 'all steps agree'}>"


def compare_backends(core: Core, batch: Dataset, backends: Sequence[Backend]) -> Comparison:
    compiled, frame = main_program(core, batch), Frame(batch.rows, batch.rows)
    if core.graph.losses:  # At a small rate, a wrong update would hide in the weights' rounding.
        frame = next_frame(core, batch.rows)._replace(lr=1.0)
    arrays = core.arrays.read(compiled.arrays)
    steps = compare_steps(compiled.schedule, backends, arrays, batch.feeds(), frame)
    return Comparison(list(map(str, backends)), steps, TOLERANCES[core.backend.dtype.name])


def main_program(core: Core, batch: Dataset) -> Compiled:
    """The training step; with no loss, prediction."""
    if core.graph.losses:
        return core.programs.with_loss("training", batch)
    return core.programs.prediction(core.outputs)


def random_batch(core: Core, rows: int) -> Dataset:
    """Data that suits the model, with class numbers for targets where it has classes."""
    rng, graph = np.random.default_rng(core.train.seed), core.graph

    def random_input(name: str) -> NDArray[Any]:
        shape = (rows, *graph.shapes[name])
        bounds = graph.index_bounds.get(name, np.inf)
        indices = rng.random(shape) * np.nan_to_num(bounds, posinf=0) // 1
        return np.where(np.isinf(bounds), rng.standard_normal(shape), indices)

    def random_target(task: str, dims: tuple[int, ...]) -> NDArray[Any]:
        if task == "classes":
            return rng.integers(dims[-1], size=(rows, *dims[:-1]))
        return (
            rng.random((rows, *dims)) if task == "numbers" else rng.integers(2, size=(rows, *dims))
        )

    return Dataset(
        {name: random_input(name) for name in graph.inputs},
        {name: random_target(target.task, target.dims) for name, target in graph.targets.items()},
        frozenset(name for name, target in graph.targets.items() if target.task == "classes"),
    )
