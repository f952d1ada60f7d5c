"""A kernel: tensors that are computed together, in one sweep over one index space."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from graphnet.ir import ROWS, Dims, Kind, Loop, Tensor
from graphnet.schedule.views import base_of, buffer_of

# A kernel computes these one element at a time, so they need not pass through memory.
STREAMED = (Kind.ELEMENTWISE, Kind.PRODUCT, Kind.GATHER)
# A kernel accumulates these in memory, so they are complete only when it ends.
ACCUMULATED = (Kind.REDUCE, Kind.SPREAD, Kind.SCATTER)
_COLLIDING = ("put", "scatter_rows")  # Different rows of these may write to one element.
_MOVES = ("copy", "cast", "place")


class Phase(IntEnum):
    """The parts of a schedule, in the order in which they run."""

    PREPARE = 0  # This depends on fixed arrays alone, so it runs only when they change.
    FORWARD = 1
    REVERSE = 2
    UPDATE = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(eq=False)
class Kernel:
    """One fused group of tensors. A code generator makes one loop nest of it."""

    phase: Phase
    shape: Dims  # the index space
    lead: str | None = None  # what the first axis of the index space counts, if it has rows
    loop: Loop | None = None  # the scan in each iteration of which it runs
    tensors: list[Tensor] = field(default_factory=list)  # operands first
    outputs: list[Tensor] = field(default_factory=list)  # the tensors that it stores
    writes: dict[str, Tensor] = field(default_factory=dict)  # arrays overwritten in place

    @property
    def stores(self) -> list[Tensor]:
        """The buffers that it writes. Other kernels may write other parts of an `empty`."""
        return list(dict.fromkeys(map(buffer_of, self.outputs)))

    @property
    def reads(self) -> list[Tensor]:
        """The buffers that it reads: inputs, arrays and what earlier kernels stored."""
        return list(dict.fromkeys(base_of(operand) for _, operand in self.loads()))

    @property
    def nodes(self) -> list[str]:
        """The spec nodes that its tensors belong to."""
        return list(dict.fromkeys(tensor.origin for tensor in self.tensors if tensor.origin))

    @property
    def summary(self) -> str:
        """The names of its ops, for tables of kernels."""
        ops = dict.fromkeys(tensor.op for tensor in self.tensors if tensor.op not in _MOVES)
        return " ".join(ops) or "copy"

    @property
    def batched(self) -> bool:
        return self.shape[:1] == (ROWS,)

    @property
    def calls_host(self) -> bool:
        return self.tensors[0].kind is Kind.HOST

    @property
    def attends(self) -> bool:
        return self.tensors[0].kind is Kind.ATTENTION

    @property
    def is_serial(self) -> bool:
        """Whether one thread must run it, since several rows may write to one place."""
        return any(x.op in _COLLIDING for x in self.outputs)

    @property
    def all_reduces(self) -> bool:
        return self.tensors[0].op == "all_reduce"

    def loads(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields a tensor and its operand, for each operand that comes from memory."""
        own = set(self.tensors)
        for tensor in self.tensors:
            for operand in read_operands(tensor):
                if operand not in own and base_of(operand).kind is not Kind.GENERATED:
                    yield tensor, operand


def read_operands(tensor: Tensor) -> tuple[Tensor, ...]:
    """The operands whose values are read, without those that only fix the order of writes."""
    return tensor.operands[:1] if tensor.op in ("place", "after") else tensor.operands


def index_space(tensor: Tensor) -> Dims:
    """The shape that a kernel loops over to compute `tensor`."""
    if tensor.kind not in ACCUMULATED:
        return tensor.shape
    return (ROWS,) * (swept_lead(tensor) is not None) + tensor.operands[0].dims


def swept_lead(tensor: Tensor) -> str | None:
    """What the first axis of that index space counts, if it has rows."""
    operands = tensor.operands if tensor.kind in ACCUMULATED else (tensor,)
    return next((operand.lead for operand in operands if operand.lead), None)


def overwrites_carry(tensor: Tensor) -> bool:
    """Whether it writes a carry's next value, which must wait until the old one has been read."""
    return tensor.loop is not None and "carries" in buffer_of(tensor).attrs


def aligned_operands(tensor: Tensor) -> list[Tensor]:
    """The operands that `tensor` reads only at its own index and iteration. Those can fuse."""
    if tensor.kind is Kind.ELEMENTWISE:
        return [x for x in tensor.operands if x.lead == tensor.lead and x.loop is tensor.loop]
    if tensor.kind not in ACCUMULATED or tensor.op in _COLLIDING or overwrites_carry(tensor):
        return []
    source = tensor.operands[0]
    return [source] if source.shape == index_space(tensor) and source.loop is tensor.loop else []
