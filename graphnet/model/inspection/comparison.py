"""Runs one schedule on each backend, and finds the first kernel on which they differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphnet.data import Dataset
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.model.inspection.preview import main_program
from graphnet.runtime import Backend, KernelDifference, compare_kernels
from graphnet.schedule import build_schedule
from graphnet.text import format_records
from graphnet.train.trainer import Trainer

# The allowed difference, as a share of a kernel's largest value. Long sums round differently when
# they are added in another order.
TOLERANCES = {"float32": 1e-4, "float64": 1e-11}


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `gn.compare`: how far each backend is from the interpreter, by kernel."""

    backends: list[str]  # each is compared with the interpreter
    kernels: list[KernelDifference]
    tolerance: float

    @property
    def agrees(self) -> bool:
        """Whether every difference is small enough to be rounding."""
        return self.first_disagreement is None

    @property
    def first_disagreement(self) -> str | None:
        """A description of the first kernel that differs by more than rounding, or None."""
        for number, (kernel, scale, differences) in enumerate(self.kernels):
            for backend, difference in zip(self.backends, differences, strict=True):
                if difference > self.tolerance * scale:
                    return (
                        f"step {number} ({kernel.phase}, for {', '.join(kernel.nodes)}): {backend} "
                        f"differs from the interpreter by {difference:.3g}, where rounding "
                        f"explains {self.tolerance * scale:.3g}"
                    )
        return None

    def rows(self) -> list[dict[str, Any]]:
        """Returns a record for each kernel, with the largest difference by backend."""
        return [
            {"step": number, "phase": str(kernel.phase), "nodes": kernel.nodes}
            | {"allowed": self.tolerance * scale}
            | dict(zip(self.backends, differences, strict=True))
            for number, (kernel, scale, differences) in enumerate(self.kernels)
        ]

    def __str__(self) -> str:
        verdict = f"The first to disagree is {self.first_disagreement}."
        return f"{format_records(self.rows())}\n{'All steps agree.' if self.agrees else verdict}"

    def __repr__(self) -> str:
        return f"<Comparison: {self.first_disagreement or 'all steps agree'}>"


def compare_backends(trainer: Trainer, batch: Dataset, backends: Sequence[Backend]) -> Comparison:
    model = trainer.model
    compiled, params = main_program(trainer, batch), RuntimeParams(batch.rows, batch.rows)
    if model.graph.losses:  # At a small rate, a wrong update would hide in the weights' rounding.
        params = trainer.next_params(batch.rows, ends_epoch=True)._replace(lr=1.0)
    arrays = model.parameters.read(compiled.arrays)
    schedule = compiled.schedule(batch)
    if any(backend.name != "numpy" for backend in backends):  # The GPU lacks some CPU kernels.
        padded = schedule.binding._replace(packs=False)
        schedule = build_schedule(compiled.program, schedule.dtype, binding=padded)
    kernels = compare_kernels(schedule, backends, arrays, batch.feeds(), params)
    return Comparison(list(map(str, backends)), kernels, TOLERANCES[model.backend.dtype.name])
