"""Decides which values are stored, which are recomputed, and where arrays are written."""

from collections import defaultdict

from graphnet.ir import Kind, Tensor, apply, attributed_to
from graphnet.schedule.kernel import STREAMED, Kernel, Phase, aligned_operands
from graphnet.schedule.views import base_of, fills_memory
from graphnet.transforms.program import Program

# A trip through memory costs about as much as this many simple instructions.
_RECOMPUTE_LIMIT = 8
_CHEAP = {"copy", "negate", "abs", "add", "subtract", "multiply", "maximum", "where", "cast"}
_CHEAP |= {"less", "less_equal", "equal", "logical_and", "logical_or", "multiply_add"}


def assign_storage(program: Program, kernels: list[Kernel], required: set[Tensor]) -> list[Kernel]:
    """Fills in the kernels' outputs and writes. Returns them, and any final copies."""
    _store_or_recompute(kernels, required)
    return kernels + _assign_writes(program, kernels)


def _store_or_recompute(kernels: list[Kernel], required: set[Tensor]) -> None:
    """A value that a later kernel needs is recomputed if it is cheap and reads at most one buffer.

    Batch norm, ReLU and dropout thus keep nothing for the reverse pass but the layer's output.
    """
    stored = set(required)
    home = {tensor: kernel for kernel in kernels for tensor in kernel.tensors}
    other_readers: defaultdict[Tensor, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        for tensor in kernel.tensors:
            for operand in aligned_operands(tensor):
                if operand.kind in STREAMED and home[operand] is not kernel:
                    other_readers[operand].append(kernel)

    for tensor in sorted(other_readers.keys() - stored, key=lambda tensor: tensor.serial):
        if (recomputed := _to_recompute(tensor, stored)) is None:
            stored.add(tensor)
            continue
        for kernel in other_readers[tensor]:
            kernel.tensors += recomputed

    for kernel in kernels:
        kernel.tensors = sorted(set(kernel.tensors), key=lambda tensor: tensor.serial)
    for (maker, reader), values in _saved_for_reverse(kernels, home, stored - required).items():
        early, results = _functions_of(values, reader, stored)
        if len(results) < len(values):
            reader.tensors = [x for x in reader.tensors if x not in early]
            maker.tensors = sorted({*maker.tensors, *early}, key=lambda tensor: tensor.serial)
            home |= dict.fromkeys(results, maker)
            stored = stored - values | results
    for kernel in kernels:
        kernel.outputs = [x for x in kernel.tensors if x in stored and home[x] is kernel]


def _saved_for_reverse(
    kernels: list[Kernel], home: dict[Tensor, Kernel], optional: set[Tensor]
) -> dict[tuple[Kernel, Kernel], set[Tensor]]:
    """The groups of values that one forward kernel stores and only one reverse kernel reads."""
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
    """The tensors that `kernel` computes from `values` alone, and those that the rest of it reads.

    The forward kernel can store the latter instead. GELU then keeps its slope, and not x and Φ(x).
    """
    early: set[Tensor] = set()
    for tensor in kernel.tensors:
        operands = {x for x in tensor.operands if base_of(x).op != "constant"}
        is_local = tensor.kind is Kind.ELEMENTWISE and tensor not in stored
        if is_local and operands and operands <= values | early:
            early.add(tensor)
    rest = (tensor for tensor in kernel.tensors if tensor not in early)
    return early, {x for tensor in rest for x in tensor.operands} & (values | early)


def _to_recompute(tensor: Tensor, stored: set[Tensor]) -> list[Tensor] | None:
    """The tensors to compute again, or None if storing is cheaper."""
    recomputed, buffers, unvisited, cost = [], set(), [tensor], 0
    while unvisited:
        part = unvisited.pop()
        if part in stored or part.kind not in STREAMED:
            if part.shape == tensor.shape and fills_memory(part):
                buffers.add(part)
        elif part not in recomputed:
            recomputed.append(part)
            unvisited += part.operands
            cost += part.op != "cast"
            if part.op not in _CHEAP or cost > _RECOMPUTE_LIMIT:
                return None
    return recomputed if len(buffers) <= 1 else None


def _assign_writes(program: Program, kernels: list[Kernel]) -> list[Kernel]:
    """Overwrites each array in the kernel that computes its new value, if the old one is dead.

    Returns the kernels that copy the remaining new values into place at the end.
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
