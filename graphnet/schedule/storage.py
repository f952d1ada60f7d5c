"""Decides which values go to memory, which are computed again, and where arrays are written."""

from collections import defaultdict

from graphnet.ir import Kind, Tensor, apply, attributed_to
from graphnet.schedule.kernel import STREAMED, Kernel, Phase, aligned_operands
from graphnet.schedule.views import base_of, fills_memory
from graphnet.transforms.program import Program

# A trip through memory costs about as much as this many simple instructions.
_RECOMPUTE_LIMIT = 8
_CHEAP = {"copy", "negate", "abs", "add", "subtract", "multiply", "maximum", "where", "cast"}
_CHEAP |= {"less", "less_equal", "equal", "logical_and", "logical_or"}


def assign_storage(program: Program, kernels: list[Kernel], whole: set[Tensor]) -> list[Kernel]:
    _store_or_recompute(kernels, whole)
    return kernels + _assign_writes(program, kernels)


def _store_or_recompute(kernels: list[Kernel], whole: set[Tensor]) -> None:
    """A value that a later kernel needs is recomputed if it is cheap and reads at most one buffer.

    Batch norm, ReLU and dropout thus keep nothing for the reverse pass but the layer's output.
    """
    stored = set(whole)
    home = {tensor: kernel for kernel in kernels for tensor in kernel.tensors}
    borrowers: defaultdict[Tensor, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        for tensor in kernel.tensors:
            for operand in aligned_operands(tensor):
                if operand.kind in STREAMED and home[operand] is not kernel:
                    borrowers[operand].append(kernel)

    for tensor in sorted(borrowers.keys() - stored, key=lambda tensor: tensor.serial):
        if (recipe := _recipe(tensor, stored)) is None:
            stored.add(tensor)
            continue
        for kernel in borrowers[tensor]:
            kernel.tensors += recipe

    for kernel in kernels:
        kernel.tensors = sorted(set(kernel.tensors), key=lambda tensor: tensor.serial)
    for (maker, reader), values in _handed_over(kernels, home, stored - whole).items():
        early, results = _functions_of(values, reader, stored)
        if len(results) < len(values):
            reader.tensors = [x for x in reader.tensors if x not in early]
            maker.tensors = sorted({*maker.tensors, *early}, key=lambda tensor: tensor.serial)
            home |= dict.fromkeys(results, maker)
            stored = stored - values | results
    for kernel in kernels:
        kernel.outputs = [x for x in kernel.tensors if x in stored and home[x] is kernel]


def _handed_over(
    kernels: list[Kernel], home: dict[Tensor, Kernel], optional: set[Tensor]
) -> dict[tuple[Kernel, Kernel], set[Tensor]]:
    """Where a forward kernel stores several values that only one reverse kernel reads."""
    readers: defaultdict[Tensor, set[Kernel]] = defaultdict(set)
    for kernel in kernels:
        for operand in (x for tensor in kernel.tensors for x in tensor.operands if x in optional):
            if home[operand] is not kernel:
                readers[operand].add(kernel)
    found = defaultdict(set)
    for value, (reader, *others) in readers.items():
        if (home[value].phase, reader.phase) == (Phase.FORWARD, Phase.REVERSE) and not others:
            found[home[value], reader].add(value)
    return {pair: values for pair, values in found.items() if len(values) > 1 and not pair[1].loop}


def _functions_of(
    values: set[Tensor], kernel: Kernel, stored: set[Tensor]
) -> tuple[set[Tensor], set[Tensor]]:
    """What `kernel` computes from `values` alone, and which of all these it needs for more.

    The forward kernel can store those instead: GELU then keeps its slope, and not x and Φ(x).
    """
    early: set[Tensor] = set()
    for tensor in kernel.tensors:
        operands = {x for x in tensor.operands if base_of(x).op != "constant"}
        is_local = tensor.kind is Kind.ELEMENTWISE and tensor not in stored
        if is_local and operands and operands <= values | early:
            early.add(tensor)
    rest = (tensor for tensor in kernel.tensors if tensor not in early)
    return early, {x for tensor in rest for x in tensor.operands} & (values | early)


def _recipe(tensor: Tensor, stored: set[Tensor]) -> list[Tensor] | None:
    """The tensors to compute again, or None if storing is cheaper."""
    recipe, buffers, unvisited, cost = [], set(), [tensor], 0
    while unvisited:
        part = unvisited.pop()
        if part in stored or part.kind not in STREAMED:
            if part.shape == tensor.shape and fills_memory(part):
                buffers.add(part)
        elif part not in recipe:
            recipe.append(part)
            unvisited += part.operands
            cost += part.op != "cast"
            if part.op not in _CHEAP or cost > _RECOMPUTE_LIMIT:
                return None
    return recipe if len(buffers) <= 1 else None


def _assign_writes(program: Program, kernels: list[Kernel]) -> list[Kernel]:
    """Writes each array where its new value is made, unless the old is still needed.

    Returns the kernels that copy the remaining values into place at the end.
    """
    home = {tensor: number for number, kernel in enumerate(kernels) for tensor in kernel.tensors}
    free_from: dict[str, int] = {}
    for number, kernel in enumerate(kernels):
        for tensor, operand in kernel.loads():
            if (base := base_of(operand)).op == "array":
                in_kernel = operand is base and operand in aligned_operands(tensor)
                name = base.attrs["name"]
                free_from[name] = max(free_from.get(name, 0), number if in_kernel else number + 1)

    late = []
    for name, value in program.updates.items():
        kernel = kernels[home[value]]
        if home[value] >= free_from.get(name, 0):
            kernel.writes[name] = value
            continue
        assert value.op != "put", "all that reads a table comes before the values for it"
        kernel.outputs.append(value)
        with attributed_to(value.origin):
            copy = apply("copy", value)
        late.append(Kernel(Phase.UPDATE, copy.shape, tensors=[copy], writes={name: copy}))
    return late
