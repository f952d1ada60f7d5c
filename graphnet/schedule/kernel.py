"""A kernel: tensors that are computed together, in one sweep over one index space."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from graphnet.ir import ROWS, Dims, Kind, Loop, Tensor
from graphnet.schedule.views import base_of, buffer_of

# What a kernel holds one element of at a time, so that it need not pass through memory.
STREAMED = (Kind.ELEMENTWISE, Kind.PRODUCT, Kind.GATHER)
# What a kernel adds up in memory, so that it is complete only when the kernel ends.
ACCUMULATED = (Kind.REDUCE, Kind.SPREAD, Kind.SCATTER)
_COLLIDING = ("put", "scatter_rows")
_MOVES = ("copy", "cast", "place")


class Phase(IntEnum):
    PREPARE = 0  # depends on fixed arrays alone, so it runs only when they have changed
    FORWARD = 1
    REVERSE = 2
    UPDATE = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(eq=False)
class Kernel:
    phase: Phase
    shape: Dims  # the index space
    lead: str | None = None  # what the first axis of the index space counts, if it has rows
    loop: Loop | None = None  # It runs in each iteration, with its neighbours that share this.
    tensors: list[Tensor] = field(default_factory=list)  # operands first
    outputs: list[Tensor] = field(default_factory=list)  # those of them that outlive the kernel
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
        """The spec nodes that it works for."""
        return list(dict.fromkeys(tensor.origin for tensor in self.tensors if tensor.origin))

    @property
    def summary(self) -> str:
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
        """Each tensor with each of its operands that comes from memory."""
        own = set(self.tensors)
        for tensor in self.tensors:
            for operand in read_operands(tensor):
                if operand not in own and base_of(operand).kind is not Kind.GENERATED:
                    yield tensor, operand


def read_operands(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.operands[:1] if tensor.op in ("place", "after") else tensor.operands


def index_space(tensor: Tensor) -> Dims:
    """The indices that are swept to compute `tensor`."""
    if tensor.kind not in ACCUMULATED:
        return tensor.shape
    return (ROWS,) * (swept_lead(tensor) is not None) + tensor.operands[0].dims


def swept_lead(tensor: Tensor) -> str | None:
    operands = tensor.operands if tensor.kind in ACCUMULATED else (tensor,)
    return next((operand.lead for operand in operands if operand.lead), None)


def overwrites_carry(tensor: Tensor) -> bool:
    return tensor.loop is not None and "carries" in buffer_of(tensor).attrs


def aligned_operands(tensor: Tensor) -> list[Tensor]:
    """The operands of which `tensor` needs only the element at the present index and iteration."""
    if tensor.kind is Kind.ELEMENTWISE:
        return [x for x in tensor.operands if x.lead == tensor.lead and x.loop is tensor.loop]
    if tensor.kind not in ACCUMULATED or tensor.op in _COLLIDING or overwrites_carry(tensor):
        return []
    source = tensor.operands[0]
    return [source] if source.shape == index_space(tensor) and source.loop is tensor.loop else []
