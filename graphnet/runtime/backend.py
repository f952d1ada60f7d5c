"""`Backend`, which says where, how and in what precision schedules run."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from graphnet.codegen.llvm.target import host_target
from graphnet.errors import BackendError, suggest
from graphnet.ir import Array
from graphnet.runtime import gpu
from graphnet.runtime.cpu import MAX_THREADS, NativeExecutable
from graphnet.runtime.executable import Executable, Interpreter
from graphnet.runtime.memory import Memory, aligned_zeros
from graphnet.runtime.prepared import Prepared
from graphnet.runtime.ranks import ALONE, Ranks
from graphnet.schedule import Schedule
from graphnet.system import own_cores

_NAMES = ["numpy", "cupy"]
_FLOAT_TYPES = ("float32", "float64", np.float32, np.float64)


@dataclass(frozen=True, init=False)
class Backend:
    """Where and how a model runs. `model.backend` is one, and `gn.compare` takes a list of them.

    - `name` is "numpy" for the CPU, or "cupy" for an NVIDIA GPU.
    - `jit` chooses generated code, and False the interpreter.
    - `dtype` is the model's float type, "float32" or "float64".
    - `threads` is the most CPU threads to use. By default there is one for each usable core.
    - `tf32` lets cuBLAS round the factors of a product to 10 bits.
    - `comm` is an mpi4py communicator, whose ranks then share each batch.
    - `precision="bfloat16"` lets products round their factors, where that is faster.

    A choice that is not valid, or that this machine cannot run, raises a `BackendError`.
    """

    name: str
    jit: bool
    dtype: np.dtype[Any]
    threads: int
    tf32: bool
    ranks: Ranks
    precision: str  # "bfloat16" if products may round their factors to that, or else the dtype

    def __init__(
        self,
        name: str = "numpy",
        jit: bool = True,
        dtype: DTypeLike = "float32",
        threads: int | None = None,
        tf32: bool = False,
        comm: object = None,
        precision: str | None = None,
    ):
        ranks = ranks_of(comm)
        if name not in _NAMES:
            raise BackendError(f"unknown backend {name!r}. {suggest(str(name), _NAMES)}")
        if dtype not in _FLOAT_TYPES:
            raise BackendError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
        if threads is None:
            threads = min(own_cores(), MAX_THREADS)
        if not (isinstance(threads, int | np.integer) and 1 <= threads <= MAX_THREADS):
            raise BackendError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
        if tf32 and not (name == "cupy" and jit and np.dtype(dtype) == np.float32):
            raise BackendError("tf32 needs backend='cupy', jit=True and dtype='float32'")
        if precision not in (None, np.dtype(dtype).name, "bfloat16"):
            advice = ' For int8, use model.apply("quantize", x).' * (precision == "int8")
            raise BackendError(
                f"precision must be '{np.dtype(dtype)}' or 'bfloat16', not {precision!r}.{advice}"
            )
        if precision == "bfloat16" and np.dtype(dtype) != np.float32:
            raise BackendError("precision='bfloat16' needs dtype='float32'")
        uses_bfloat16 = (
            precision == "bfloat16" and jit and (name == "cupy" or host_target().gains_by_bfloat16)
        )
        if name == "cupy":
            gpu.load_cupy()  # A missing GPU is then reported now, and not at the first step.
            ranks.take_gpu()
        vars(self).update(  # A frozen dataclass refuses plain assignments.
            name=name,
            jit=bool(jit),
            dtype=np.dtype(dtype),
            threads=int(threads),
            tf32=bool(tf32),
            ranks=ranks,
            precision="bfloat16" if uses_bfloat16 else np.dtype(dtype).name,
        )

    def __str__(self) -> str:
        rounding = ", bfloat16" * (self.precision == "bfloat16")
        return f"{self.name} ({'generated code' if self.jit else 'interpreter'}{rounding})"

    def with_precision(self, precision: str) -> "Backend":
        """The same backend, but for the precision of its products."""
        return Backend(
            self.name, self.jit, self.dtype, self.threads, self.tf32, self.ranks, precision
        )

    @property
    def is_native(self) -> bool:
        """Whether it runs generated machine code on the CPU."""
        return self.jit and self.name == "numpy"

    def allocate(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
        """Copies `values` to a new array on this backend, by default of the model's float type.

        Executables keep its address, so change it only in place.
        """
        dtype = self.dtype if dtype is None else dtype
        if self.name == "cupy":
            with gpu.device_memory():
                return gpu.load_cupy().asarray(np.asarray(values, dtype, order="C"))
        array = aligned_zeros(np.shape(values), dtype)
        array[...] = values
        return array

    def to_numpy(self, array: Array) -> NDArray[Any]:
        """Copies one of this backend's arrays to a new NumPy array."""
        return np.array(array) if self.name == "numpy" else gpu.on_host(array)

    def build(
        self,
        schedule: Schedule,
        arrays: Mapping[str, Array],
        capacity: int,
        prepared: Prepared | None = None,
    ) -> Executable:
        """Binds a schedule to `arrays`, and returns an executable for up to `capacity` rows.

        Executables that get the same `prepared` share their plans and packed weights.
        """
        if not (schedule.shares_rows and self.ranks.size > 1):
            return self._build(schedule, arrays, capacity, prepared)
        from graphnet.runtime.mpi import MpiRanks, SharedExecutable

        assert isinstance(self.ranks, MpiRanks)
        own = self._build(schedule, arrays, ceil(capacity / self.ranks.size), prepared)
        return SharedExecutable(own, self.ranks)

    def _build(
        self,
        schedule: Schedule,
        arrays: Mapping[str, Array],
        capacity: int,
        prepared: Prepared | None,
    ) -> Executable:
        if self.name == "numpy":
            memory = Memory(schedule, arrays, capacity, np, prepared)
            if self.jit:
                return NativeExecutable(schedule, memory, self.threads)
            return Interpreter(schedule, memory)
        from graphnet.runtime.cuda.executable import CudaExecutable, DeviceInterpreter

        with gpu.device_memory():
            memory = Memory(schedule, arrays, capacity, gpu.load_cupy(), prepared)
            if self.jit:
                return CudaExecutable(schedule, memory, self.tf32)
            return DeviceInterpreter(schedule, memory)


def ranks_of(comm: object) -> Ranks:
    """The ranks of `comm`, which is an mpi4py communicator, a `backend.ranks` or None."""
    if comm is None or isinstance(comm, Ranks):
        return comm or ALONE
    from graphnet.runtime.mpi import ranks_of_communicator

    return ranks_of_communicator(comm)


def available_backends(dtype: DTypeLike = "float32", threads: int | None = None) -> list[Backend]:
    """Every way to run a schedule on this machine, the interpreter first."""
    names = [name for name in _NAMES if name != "cupy" or gpu.is_usable()]
    return [Backend(name, jit, dtype, threads) for name in names for jit in (False, True)]


def capacity_for(rows: int, batch_size: int) -> int:
    """The number of rows to plan for. Many batch sizes give the same, and share a compilation."""
    if rows <= 1:
        return 1
    if batch_size // 4 < rows <= batch_size + 1:  # A lone last row may join a full batch.
        return max(rows, batch_size)
    return 1 << ((rows - 1).bit_length() + 1) // 2 * 2  # the next power of 4
