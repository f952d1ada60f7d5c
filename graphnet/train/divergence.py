"""Explains a step whose guard failed because something was not finite."""

from graphnet.data import Dataset
from graphnet.errors import DataError, DivergedError
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import first_non_finite
from graphnet.schedule import Phase
from graphnet.state.programs import CompiledProgram


def diverged(
    compiled: CompiledProgram, batch: Dataset, params: RuntimeParams, step: int
) -> DivergedError:
    """Replays the batch to find the node at fault. `step` counts the updates before it."""
    origin = first_non_finite(compiled.schedule(batch), compiled.arrays, batch.feeds(), params)
    if origin is None:  # Near overflow, generated code and the replay may round differently.
        finding = "the loss or a gradient is not finite"
    elif origin.source:
        finding = f"{origin.node!r} reads {origin.source!r}, which is not finite"
    else:
        what = "value" if origin.phase is Phase.FORWARD else "gradient"
        finding = f"the first {what} that is not finite comes from {origin.node!r}"
    return DivergedError(
        f"training diverged at step {step + 1}: {finding}. "
        f"That step changed nothing. {_remedy(batch, step, params.lr)}"
    )


def _remedy(batch: Dataset, step: int, lr: float) -> str:
    try:
        batch.check_finite()
    except DataError as error:
        return f"Mend the batch: {error}"
    if not step:
        return (
            "No update has been made yet, so the learning rate is not the cause. Look at that "
            "node's init, and at what it reads: a root, a logarithm or a quotient may need a "
            "small constant added, and large inputs need divide, mean and std."
        )
    return (
        f"Try a learning rate below {lr:.3g}, the clip pass, or scaling the inputs with "
        "divide, mean and std."
    )
