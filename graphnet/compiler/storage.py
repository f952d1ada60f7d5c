"""Decides which values go to memory, which are computed again, and where arrays are written."""

from collections import defaultdict

from graphnet.compiler.program import Program
from graphnet.compiler.step import STREAMED, Phase, Step, aligned_operands
from graphnet.compiler.views import base_of, fills_memory
from graphnet.ir import Tensor, apply, attributed_to

# A trip through memory costs about as much as this many simple instructions.
_RECOMPUTE_LIMIT = 8
_CHEAP = {"copy", "negate", "abs", "add", "subtract", "multiply", "maximum", "where"}
_CHEAP |= {"less", "less_equal", "equal"}


def assign_storage(program: Program, steps: list[Step], whole: set[Tensor]) -> list[Step]:
    _store_or_recompute(steps, set(whole))
    return steps + _assign_writes(program, steps)


def _store_or_recompute(steps: list[Step], stored: set[Tensor]) -> None:
    """A value that a later step needs is recomputed if it is cheap and reads at most one buffer.

    Batch norm, ReLU and dropout thus keep nothing for the reverse pass but the layer's output.
    """
    home = {tensor: step for step in steps for tensor in step.tensors}
    borrowers: defaultdict[Tensor, list[Step]] = defaultdict(list)
    for step in steps:
        for tensor in step.tensors:
            for operand in aligned_operands(tensor):
                if operand.kind in STREAMED and home[operand] is not step:
                    borrowers[operand].append(step)

    for tensor in sorted(borrowers.keys() - stored, key=lambda tensor: tensor.serial):
        if (recipe := _recipe(tensor, stored)) is None:
            stored.add(tensor)
            continue
        for step in borrowers[tensor]:
            step.tensors += recipe

    for step in steps:
        step.tensors = sorted(set(step.tensors), key=lambda tensor: tensor.serial)
        step.stores = [x for x in step.tensors if x in stored and home[x] is step]


def _recipe(tensor: Tensor, stored: set[Tensor]) -> list[Tensor] | None:
    """The tensors to compute again, or None if storing is cheaper."""
    recipe, buffers, unvisited = [], set(), [tensor]
    while unvisited:
        part = unvisited.pop()
        if part in stored or part.kind not in STREAMED:
            if part.shape == tensor.shape and fills_memory(part):
                buffers.add(part)
        elif part not in recipe:
            recipe.append(part)
            unvisited += part.operands
            if part.op not in _CHEAP or len(recipe) > _RECOMPUTE_LIMIT:
                return None
    return recipe if len(buffers) <= 1 else None


def _assign_writes(program: Program, steps: list[Step]) -> list[Step]:
    """Writes each array where its new value is made, unless the old is still needed.

    Returns the steps that copy the remaining values into place at the end.
    """
    home = {tensor: number for number, step in enumerate(steps) for tensor in step.tensors}
    free_from: dict[str, int] = {}
    for number, step in enumerate(steps):
        for tensor, operand in step.loads():
            if (base := base_of(operand)).op == "array":
                in_step = operand is base and operand in aligned_operands(tensor)
                name = base.attrs["name"]
                free_from[name] = max(free_from.get(name, 0), number if in_step else number + 1)

    late = []
    for name, value in program.updates.items():
        step = steps[home[value]]
        if home[value] >= free_from.get(name, 0):
            step.writes[name] = value
            continue
        step.stores.append(value)
        with attributed_to(value.origin):
            copy = apply("copy", value)
        late.append(Step(Phase.UPDATE, copy.shape, [copy], [], {name: copy}))
    return late
