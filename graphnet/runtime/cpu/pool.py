"""The worker threads. A process has one pool, and a caller that finds it busy works alone."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, partial

from graphnet.codegen.cache import key_of
from graphnet.codegen.llvm.module import Module, object_code
from graphnet.codegen.llvm.step_loop import CLOSED, FIRST_SLOT, MAX_THREADS, SLOT, runtime_functions
from graphnet.codegen.llvm.target import host_target
from graphnet.runtime.memory import aligned_zeros
from graphnet.system import Lock, after_fork

# Calls through these release the GIL.
_RunJob = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_Work = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))

_starting = Lock()


class _Pool:
    def __init__(self) -> None:
        target = host_target()
        code = object_code(key_of(("pool", target)), partial(runtime_functions, target), target)
        self._module = Module([code], ["run_job", "work"], target)
        self._lines = aligned_zeros((FIRST_SLOT + MAX_THREADS,), SLOT)
        self.address = self._lines.ctypes.data
        self._run_job = _RunJob(self._module.addresses["run_job"])
        self._reset()
        after_fork(self._reset)
        # Workers run this code and read these lines until the process ends, even during shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def runner(self, job: int, threads: int) -> Callable[[], int]:
        """A function that runs the job at an address, and returns how many steps it completed."""
        run: Callable[[], int] = partial(self._run_job, ctypes.c_void_p(job))

        def with_workers() -> int:
            if self._threads < threads:
                self._start_workers(threads)
            return run()

        return run if threads == 1 else with_workers

    def _start_workers(self, threads: int) -> None:
        with _starting:
            while (number := self._threads) < threads:
                self._lines["lock"][FIRST_SLOT + number] = lock = _new_lock()
                # A worker sleeps by asking for its lock, so the lock starts out taken.
                ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
                work, arguments = _Work(self._module.addresses["work"]), (self.address, number)
                self._threads += 1  # First, so that Ctrl-C cannot give one slot two workers.
                threading.Thread(target=work, args=arguments, name="graphnet", daemon=True).start()

    def _reset(self) -> None:
        """A forked child has none of its parent's threads, nor the job that they were running."""
        self._lines.view("u1")[...] = 0
        self._lines["claim"][FIRST_SLOT:] = CLOSED
        self._threads = 1


_make_pool = cache(_Pool)


def pool() -> _Pool:
    with _starting:
        return _make_pool()
