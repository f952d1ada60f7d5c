"""A kernel of a schedule: tensors that one kernel computes in one sweep over one index space."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from graphnet.ir import ROWS, Dims, Kind, Tensor
from graphnet.schedule.views import base_of

# What a kernel holds one element of at a time, so that it need not pass through memory.
STREAMED = (Kind.ELEMENTWISE, Kind.PRODUCT, Kind.GATHER)
# What a kernel adds up in memory, so that it is complete only when the kernel ends.
ACCUMULATED = (Kind.REDUCE, Kind.SPREAD, Kind.SCATTER)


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
    tensors: list[Tensor] = field(default_factory=list)  # operands first
    stores: list[Tensor] = field(default_factory=list)  # those of them that outlive the kernel
    writes: dict[str, Tensor] = field(default_factory=dict)  # arrays overwritten in place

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
        ops = dict.fromkeys(tensor.op for tensor in self.tensors if tensor.op != "copy")
        return " ".join(ops) or "copy"

    @property
    def batched(self) -> bool:
        return self.shape[:1] == (ROWS,)

    @property
    def calls_host(self) -> bool:
        return self.tensors[0].kind is Kind.HOST

    @property
    def all_reduces(self) -> bool:
        return self.tensors[0].op == "all_reduce"

    def loads(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each tensor with each of its operands that comes from memory."""
        own = set(self.tensors)
        for tensor in self.tensors:
            for operand in tensor.operands:
                if operand not in own and base_of(operand).kind is not Kind.GENERATED:
                    yield tensor, operand


def index_space(tensor: Tensor) -> Dims:
    """The indices that are swept to compute `tensor`."""
    if tensor.kind not in ACCUMULATED:
        return tensor.shape
    batched = any(operand.batched for operand in tensor.operands)
    return (ROWS,) * batched + tensor.operands[0].dims


def aligned_operands(tensor: Tensor) -> list[Tensor]:
    """The operands of which `tensor` needs only the element at the present index."""
    if tensor.kind is Kind.ELEMENTWISE:
        return [operand for operand in tensor.operands if operand.batched == tensor.batched]
    is_aligned = tensor.kind in ACCUMULATED and tensor.operands[0].shape == index_space(tensor)
    return [tensor.operands[0]] if is_aligned else []
