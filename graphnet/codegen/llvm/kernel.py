"""What all kernels have in common: their signature, and their share of the work."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from graphnet.codegen.llvm.code import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Integer,
    Type,
    Value,
)
from graphnet.codegen.llvm.target import Target
from graphnet.schedule.plan import STEP_RECORD, STEP_WORDS

CACHE_LINE = 64

_TYPES = {"float32": F32, "float64": F64}
_TYPES |= {f"int{bits}": Type(f"i{bits}") for bits in (8, 32, 64)}
_TYPES |= {f"uint{bits}": Type(f"i{bits}", unsigned=True) for bits in (8, 16, 32)}
_TYPES |= {"bool": _TYPES["uint8"], "bfloat16": _TYPES["uint16"]}


class Setting(NamedTuple):
    """All that a kernel's code depends on, besides its description."""

    target: Target
    itemsize: int
    team: int  # the threads that run it

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.itemsize

    def shares_evenly(self, rows: int) -> bool:
        """Whether whole rows give each thread about the same work."""
        return rows % self.team == 0 or rows >= 4 * self.team

    def padded(self, elements: int) -> int:
        """Rounds a size up to whole cache lines, so that two threads never write to one line."""
        return elements + -elements % (CACHE_LINE // self.itemsize)

    def staggered(self, elements: int) -> int:
        """Rounds a size up to an odd number of cache lines, so that blocks use different sets."""
        line = CACHE_LINE // self.itemsize
        return (self.padded(elements) // line | 1) * line


class KernelBuilder(Function):
    """`bool kernel(arguments, step, thread, scratch)`, which returns whether the step goes on.

    `scratch` is memory that only this thread uses.
    """

    def __init__(self, setting: Setting):
        super().__init__(BOOL, POINTER, POINTER, I64, POINTER)
        self._arguments, self._step, thread, self._scratch = self.parameters
        self.setting = setting
        self._scratch_used = 0
        self.thread: Integer = thread if setting.team > 1 else 0
        self.real = F32 if setting.itemsize == 4 else F64

    def type_of(self, dtype: str) -> Type:
        """The type in memory of a nest's `dtype`. There, a bool is a byte."""
        return self.real if dtype == "float" else _TYPES[dtype]

    def argument(self, number: int) -> Value:
        """The address of an entry of the argument table."""
        return self._arguments.at(I64, number)

    def scratch_parts(self, sizes: Sequence[int]) -> list[Value]:
        """Reserves parts of the scratch memory. The sizes count the model's floats."""
        padded = map(self.setting.padded, sizes)
        *starts, self._scratch_used = accumulate(padded, initial=self._scratch_used)
        return [self._scratch.at(self.real, start) for start in starts]

    def field(self, name: str) -> Value:
        """The address of a field of the step's record."""
        return self._step.at(I64, list(STEP_RECORD.names or ()).index(name))

    def runtime(self, name: str) -> Value:
        return self.field(name).load(F64 if STEP_RECORD[name].kind == "f" else I64)

    def share(
        self, total: Integer, part: Integer, parts: int, unit: int = 1
    ) -> tuple[Integer, Integer]:
        """The bounds of one of `parts` even shares of `total`, cut at multiples of `unit`."""
        if parts == 1:
            return 0, total
        units = (total + (unit - 1)) // unit
        start, stop = ((units * (part + end) + (parts - 1)) // parts * unit for end in (0, 1))
        return (start, stop) if unit == 1 else (self.least(start, total), self.least(stop, total))

    def rows(self, lead: str = "rows") -> Value:
        """Loads a run-time count: "rows", or by its number one that follows the step's record."""
        if lead == "rows":
            return self.runtime(lead)
        return self._step.at(I64, STEP_WORDS + int(lead)).load(I64)

    def call_kernel(self, kernel: Value, arguments: Value) -> None:
        """Runs another kernel on this thread, in the same step."""
        self.call(BOOL, kernel, arguments, *self.parameters[1:])

    def own_rows(self, lead: str = "rows") -> tuple[Integer, Integer]:
        """The range of rows that this thread handles.

        It is the same in every kernel, so rows stay in one core's cache and need no barrier.
        """
        return self.share(self.rows(lead), self.thread, self.setting.team)

    def prefetch(self, start: Value, size: int, for_writing: bool = False) -> None:
        """Prefetches `size` bytes from `start`, which need not be a valid address."""
        locality, is_data = (3 if for_writing else 2), 1  # 2 is the second-level cache.
        flags = [self.constant(I32, flag) for flag in (for_writing, locality, is_data)]
        step = size if size <= 8 * CACHE_LINE else CACHE_LINE
        with self.loop(0, size, step) as each:
            for line in range(0, step, CACHE_LINE):
                self.call(VOID, "llvm.prefetch.p0", start.at(Type("i8"), each.index + line), *flags)

    def done(self) -> "KernelBuilder":
        self.finish(self.constant(BOOL, True))
        return self
