"""Groups a program's tensors into kernels.

Elementwise work waits until something needs it whole: a reduction, a product, a view or a
result. Then it joins the earliest kernel that sweeps the same index space, makes or reads one of
its operands, and comes after all else that it needs. If there is none, it starts a kernel.

So fusion stops at a change of shape and after a reduction, and a product only ever leads a kernel.
A kernel reads only earlier kernels, so there can be no cycle.
"""

from collections.abc import Iterable

from graphnet.ir import Kind, Tensor, ancestors
from graphnet.schedule.kernel import STREAMED, Kernel, Phase, aligned_operands, index_space
from graphnet.schedule.views import base_of, fills_memory
from graphnet.transforms.program import Program

_FREE = (Kind.BUFFER, Kind.GENERATED, Kind.VIEW)  # no kernel computes these
_LEADING = (Kind.PRODUCT, Kind.GATHER, Kind.HOST)
_LONG = 100  # tensors; the time to compile a kernel grows faster than its length


def fuse(program: Program, whole: set[Tensor]) -> list[Kernel]:
    updates = set(program.updates.values())
    roots = {
        Phase.PREPARE: list(whole & program.fixed),
        Phase.FORWARD: list(program.forward.values()),
        Phase.REVERSE: [*program.reverse.values(), *program.guards],
        Phase.UPDATE: list(updates),
    }
    fuser = _Fuser()
    starts: dict[Phase, int] = {}
    backlog: dict[Tensor, int] = {}  # about how many tensors wait along with one
    for phase in Phase:
        starts[phase] = len(fuser.kernels)
        for tensor in ancestors(roots[phase]):
            if tensor.kind in _FREE or tensor in fuser.home:
                continue
            backlog[tensor] = 1 + sum(
                backlog.get(x, 0) for x in tensor.operands if x not in fuser.home
            )
            is_needed = tensor in whole or tensor in updates or backlog[tensor] > _LONG
            if is_needed or tensor.kind is not Kind.ELEMENTWISE:
                # Only writes must follow the guard: a norm is taken as its gradient is made.
                first_phase = phase if tensor in updates else min(phase, Phase.REVERSE)
                fuser.place(tensor, phase, starts[first_phase])
    return fuser.kernels


def needed_whole(program: Program) -> set[Tensor]:
    """The tensors that must be in memory however the program is grouped."""
    whole = {*program.results.values(), *program.guards}
    for tensor in program.tensors:
        if tensor.kind is not Kind.VIEW:
            whole.update(_unstreamed_operands(tensor))
        if tensor.kind not in STREAMED:
            whole.add(tensor)
    return whole


def _streamed_operands(tensor: Tensor) -> list[Tensor]:
    return [operand for operand in aligned_operands(tensor) if operand.kind in STREAMED]


def _unstreamed_operands(tensor: Tensor) -> list[Tensor]:
    streamed = _streamed_operands(tensor)
    return [base_of(operand) for operand in tensor.operands if operand not in streamed]


class _Fuser:
    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        self.home: dict[Tensor, int] = {}
        self._last_reader: dict[Tensor, int] = {}

    def place(self, root: Tensor, phase: Phase, earliest: int) -> None:
        """Gives `root`, and the elementwise work that waits for it, a kernel."""
        tensors = self._with_waiting_operands(root)
        aligned = [operand for tensor in tensors for operand in aligned_operands(tensor)]
        makers = self._homes(x for tensor in tensors for x in _streamed_operands(tensor))
        finished = self._homes(x for tensor in tensors for x in _unstreamed_operands(tensor))
        earliest = max([earliest, *makers, *(kernel + 1 for kernel in finished)])
        readers = [self._last_reader[x] for x in aligned if x in self._last_reader]
        open_kernels = (n for n in makers + readers if len(self.kernels[n].tensors) < _LONG)
        chosen = min((kernel for kernel in open_kernels if kernel >= earliest), default=None)
        if chosen is None or root.kind in _LEADING:
            chosen = len(self.kernels)
            self.kernels.append(Kernel(phase, index_space(root)))
        self.kernels[chosen].tensors += tensors
        self.home.update(dict.fromkeys(tensors, chosen))
        self._last_reader.update(dict.fromkeys(filter(fills_memory, aligned), chosen))

    def _homes(self, tensors: Iterable[Tensor]) -> list[int]:
        return [self.home[tensor] for tensor in tensors if tensor in self.home]

    def _with_waiting_operands(self, root: Tensor) -> list[Tensor]:
        found, unvisited = {root}, [root]
        while unvisited:
            for operand in _streamed_operands(unvisited.pop()):
                if operand not in self.home and operand not in found:
                    found.add(operand)
                    unvisited.append(operand)
        return sorted(found, key=lambda tensor: tensor.serial)
