"""Groups a program's tensors into kernels.

An elementwise op gets no kernel until a reduction, a product, a view or a result needs it. It then
joins the earliest kernel that has the same index space, computes or reads one of its operands, and
runs after everything else that it needs. If there is no such kernel, it starts one.

So fusion stops at a change of shape and after a reduction, and a product always starts a kernel. A
kernel reads only earlier kernels, so there can be no cycle. Nothing fuses into or out of a loop.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import filterfalse

from graphnet.ir import Kind, Loop, Tensor, ancestors
from graphnet.schedule.kernel import (
    STREAMED,
    Kernel,
    Phase,
    aligned_operands,
    index_space,
    overwrites_carry,
    read_operands,
    swept_lead,
)
from graphnet.schedule.views import base_of, buffer_of, fills_memory
from graphnet.transforms.program import Program

_FREE = (Kind.BUFFER, Kind.GENERATED, Kind.VIEW)  # No kernel computes these.
_LEADING = (Kind.PRODUCT, Kind.GATHER, Kind.HOST)  # Each of these starts a kernel.
# A kernel with this many tensors takes no more, since compile time grows faster than its length.
_LONG = 100


def fuse(program: Program, stored: set[Tensor]) -> list[Kernel]:
    """Returns the kernels, phase by phase. `stored` is the result of `must_be_stored`."""
    roots = {
        Phase.PREPARE: list(stored & program.fixed),
        Phase.FORWARD: list(program.forward.values()),
        Phase.REVERSE: [*program.reverse.values(), *program.guards],
        Phase.UPDATE: list(program.updates.values()),
    }
    fuser = _Fuser(program, stored)
    for phase in Phase:
        fuser.add_phase(phase, roots[phase])
    return fuser.kernels


def must_be_stored(program: Program) -> set[Tensor]:
    """The tensors that must be in memory, however the program is grouped into kernels."""
    stored = {*program.results.values(), *program.guards}
    updates = set(program.updates.values())
    for tensor in program.tensors:
        if tensor.kind is not Kind.VIEW:
            stored.update(_unstreamed_operands(tensor))
        if tensor.kind not in STREAMED and tensor not in updates:
            stored.add(tensor)
    return stored


def _streamed_operands(tensor: Tensor) -> list[Tensor]:
    return [operand for operand in aligned_operands(tensor) if operand.kind in STREAMED]


def _unstreamed_operands(tensor: Tensor) -> list[Tensor]:
    streamed = _streamed_operands(tensor)
    return [base_of(operand) for operand in read_operands(tensor) if operand not in streamed]


class _Fuser:
    def __init__(self, program: Program, stored: set[Tensor]) -> None:
        self.kernels: list[Kernel] = []
        # The number of the kernel that computes each tensor, or the last that writes to an `empty`.
        self.home: dict[Tensor, int] = {}
        self._updates = set(program.updates.values())
        self._needed = stored | self._updates
        self._starts: dict[Phase, int] = {}
        # Roughly, the tensors without a kernel that each one depends on.
        self._backlog: dict[Tensor, int] = {}
        self._last_reader: dict[Tensor, int] = {}
        self._attentions: dict[Hashable, int] = {}
        # Of the loops that have no kernels yet.
        self._bodies: defaultdict[Loop, list[Tensor]] = defaultdict(list)
        for tensor in program.tensors:
            if tensor.loop:
                self._bodies[tensor.loop].append(tensor)

    def add_phase(self, phase: Phase, roots: list[Tensor]) -> None:
        self._starts[phase] = len(self.kernels)
        self._add_all(roots, phase)

    def _add_all(self, roots: Iterable[Tensor], phase: Phase) -> None:
        for tensor in ancestors(roots):
            if tensor.loop and tensor.loop in self._bodies:
                self._add_loop(self._bodies.pop(tensor.loop), phase)
            elif not tensor.loop:
                # Only writes to arrays must wait for the guard. Other work for the update, such as
                # clipping's norm, may join a reverse kernel.
                first_phase = phase if tensor in self._updates else min(phase, Phase.REVERSE)
                self._add(tensor, phase, self._starts[first_phase])

    def _add_loop(self, body: list[Tensor], phase: Phase) -> None:
        """Keeps a loop's kernels together, after all that it reads.

        The carries are written last.
        """
        self._add_all((x for tensor in body for x in tensor.operands if not x.loop), phase)
        for stage in (filterfalse(overwrites_carry, body), filter(overwrites_carry, body)):
            earliest = len(self.kernels)
            for tensor in stage:
                self._add(tensor, phase, earliest)

    def _add(self, tensor: Tensor, phase: Phase, earliest: int) -> None:
        if tensor.kind in _FREE or tensor in self.home:
            return
        if tensor.kind is Kind.ATTENTION:
            self._add_attention(tensor, phase)
            return
        waiting = sum(self._backlog.get(x, 0) for x in tensor.operands if x not in self.home)
        self._backlog[tensor] = 1 + waiting
        if tensor in self._needed or waiting >= _LONG or tensor.kind is not Kind.ELEMENTWISE:
            self._place(tensor, phase, earliest)

    def _add_attention(self, part: Tensor, phase: Phase) -> None:
        """One kernel computes all the parts of an attention, and nothing else."""
        identity = part.operands, *(part.attrs[key] for key in ("causal", "scale", "dropout"))
        self.home[part] = self._attentions.setdefault(identity, len(self.kernels))
        if self.home[part] == len(self.kernels):
            self.kernels.append(Kernel(phase, part.shape, part.lead))
        self.kernels[self.home[part]].tensors.append(part)

    def _place(self, root: Tensor, phase: Phase, earliest: int) -> None:
        """Puts `root` in a kernel, along with the elementwise operands that have none yet."""
        tensors = self._with_waiting_operands(root)
        aligned = [operand for tensor in tensors for operand in aligned_operands(tensor)]
        makers = self._homes(x for tensor in tensors for x in _streamed_operands(tensor))
        finished = self._homes(x for tensor in tensors for x in _unstreamed_operands(tensor))
        earliest = max([earliest, *makers, *(kernel + 1 for kernel in finished)])
        options = makers + [self._last_reader[x] for x in aligned if x in self._last_reader]
        alone = Kernel(phase, index_space(root), swept_lead(root), root.loop)
        if root.op == "place" and self.kernels and _can_share(self.kernels[-1], alone):
            options.append(len(self.kernels) - 1)  # Copies into buffers can share loops.
        open_kernels = (n for n in options if len(self.kernels[n].tensors) < _LONG)
        chosen = min((kernel for kernel in open_kernels if kernel >= earliest), default=None)
        if chosen is not None and root.kind is Kind.REDUCE and _is_int8(self.kernels[chosen]):
            # In an int8 product's kernel, a reduction over a row would keep the threads from
            # dividing the weights among them. So it goes into a later kernel.
            for operand in _streamed_operands(root):
                if operand.op == "negate" and operand not in self._needed:
                    # A minimum is -max(-x). Its kernel does the negation too, so that a maximum of
                    # x can share that kernel.
                    operand = next(iter(_streamed_operands(operand)), operand)
                if operand not in self.home:
                    self._place(operand, phase, chosen)
            self._place(root, phase, chosen + 1)
            return
        if chosen is None or root.kind in _LEADING:
            chosen = len(self.kernels)
            self.kernels.append(alone)
        self.kernels[chosen].tensors += tensors
        self.home.update(dict.fromkeys(tensors, chosen))
        buffer = buffer_of(root)
        self.home[buffer] = max(chosen, self.home.get(buffer, 0))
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


def _is_int8(kernel: Kernel) -> bool:
    return any(x.kind is Kind.PRODUCT and x.dtype == "int32" for x in kernel.tensors)


def _can_share(a: Kernel, b: Kernel) -> bool:
    is_alike = (a.shape, a.lead, a.loop) == (b.shape, b.lead, b.loop)
    return is_alike and not (a.calls_host or a.attends)
