"""Generates the code that every model shares: the step loop, the barrier and the workers' wait.

A job is a table of kernel calls and a run of frames. Each thread walks the whole table once for
each frame, so a training step, or a thousand, is one native call.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphnet.backends.llvm.code import BOOL, I32, I64, POINTER, VOID, Function, Loop, Type, Value
from graphnet.backends.llvm.kernel import CACHE_LINE, RECORDS
from graphnet.backends.llvm.target import Target


def _words(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names])


CALL = _words("kernel", "arguments", "team", "waits")
JOB = _words(
    *("calls", "call_count", "frames", "frame_count", "scratch", "scratch_bytes", "threads"),
    *("pool", "arrivals"),
)
# The pool is a row of cache lines. The first counts arrivals at barriers, for ever. Each other
# is a worker's mailbox: a word that is a job's address or one of these, and then a lock.
LINE_WORDS = CACHE_LINE // 8
_EMPTY, _ASLEEP = 0, 1

_SPINS = 256  # before a waiting thread starts to yield its core: a few microseconds
_IDLE_SPINS = 2048  # before a worker goes to sleep: about a millisecond
_FOREVER = 2**62


def runtime_functions(target: Target) -> dict[str, Function]:
    return {"work": _work(target), "lead": _lead(), "serve": _serve(target)}


def _work(target: Target) -> Function:
    """`work(job, thread)` returns how many frames it completed."""
    code = Function(I64, POINTER, I64)
    job, thread = code.parameters
    # Once the last barrier opens the job may be freed, so all of it is read now.
    calls, frames, pool, scratch = (
        _field(job, JOB, name).load(POINTER) for name in ("calls", "frames", "pool", "scratch")
    )
    call_count, frame_count, scratch_bytes, threads, arrivals = (
        _field(job, JOB, name).load(I64)
        for name in ("call_count", "frame_count", "scratch_bytes", "threads", "arrivals")
    )
    scratch = scratch.at(Type("i8"), thread * scratch_bytes)
    awaited, completed = (code.emit(POINTER, "alloca i64") for _ in range(2))
    awaited.store(arrivals)
    completed.store(frame_count)

    def barrier() -> None:
        goal = awaited.load(I64) + threads
        awaited.store(goal)
        code.emit(I64, f"atomicrmw add {pool}, i64 1 acq_rel")
        with _spinning(code, target) as spin:
            spin.stop_if(_load_shared(pool) >= goal)

    with _flushing_subnormals(code, target), code.loop(0, frame_count) as step:
        frame = frames.at(I64, step.index * (RECORDS.itemsize // 8))
        with code.loop(0, call_count) as each:
            call = calls.at(I64, each.index * (CALL.itemsize // 8))
            with code.when(_field(call, CALL, "waits").load(I64) > 0):
                barrier()
            with code.when(thread < _field(call, CALL, "team").load(I64)):
                kernel, table = (
                    _field(call, CALL, n).load(POINTER) for n in ("kernel", "arguments")
                )
                with code.when(code.call(BOOL, kernel, table, frame, thread, scratch) ^ 1):
                    completed.store(code.integer(step.index))
            each.stop_if(completed.load(I64) < frame_count)
        with code.when(threads > 1):
            barrier()
        step.stop_if(completed.load(I64) < frame_count)
    code.finish(completed.load(I64))
    return code


def _lead() -> Function:
    """`lead(job)` posts the job to the workers, and does the first thread's share."""
    code = Function(I64, POINTER)
    [job] = code.parameters
    pool = _field(job, JOB, "pool").load(POINTER)
    _field(job, JOB, "arrivals").store(_load_shared(pool))
    with code.loop(1, _field(job, JOB, "threads").load(I64)) as worker:
        mailbox = pool.at(I64, worker.index * LINE_WORDS)
        before = code.emit(I64, f"atomicrmw xchg {mailbox}, {job.cast('ptrtoint', I64)} acq_rel")
        with code.when(before.equals(_ASLEEP)):
            code.call(VOID, "PyThread_release_lock", mailbox.at(I64, 1).load(POINTER))
    code.finish(code.call(I64, "work", job, code.integer(0)))
    return code


def _serve(target: Target) -> Function:
    """`serve(mailbox, thread)` never returns. It sleeps on one of Python's plain locks."""
    code = Function(I64, POINTER, I64)
    mailbox, thread = code.parameters
    with code.loop(0, _FOREVER):
        with _spinning(code, target) as spin:
            with code.when(code.integer(spin.index) >= _IDLE_SPINS):
                swap = f"cmpxchg {mailbox}, i64 {_EMPTY}, i64 {_ASLEEP} acq_rel acquire"
                outcome = code.emit(Type("{ i64, i1 }"), swap)
                with code.when(code.emit(BOOL, f"extractvalue {outcome}, 1")):
                    lock = mailbox.at(I64, 1).load(POINTER)
                    code.call(I32, "PyThread_acquire_lock", lock, code.constant(I32, 1))
            spin.stop_if(_load_shared(mailbox) > _ASLEEP)
        job = code.emit(I64, f"atomicrmw xchg {mailbox}, i64 {_EMPTY} acq_rel")
        code.call(I64, "work", job.cast("inttoptr", POINTER), thread)
    code.finish(code.integer(0))
    return code


@contextmanager
def _spinning(code: Function, target: Target) -> Iterator[Loop]:
    with code.loop(0, _FOREVER) as spin:
        if target.is_x86:
            code.call(VOID, "llvm.x86.sse2.pause")
        with code.when(code.integer(spin.index) >= _SPINS):
            code.call(I32, "sched_yield")
        yield spin


@contextmanager
def _flushing_subnormals(code: Function, target: Target) -> Iterator[None]:
    """The moments of a dead unit decay into subnormals, on which arithmetic is very slow."""
    if target.is_x86:
        before, during = (code.emit(POINTER, "alloca i32") for _ in range(2))
        code.call(VOID, "llvm.x86.sse.stmxcsr", before)
        during.store(before.load(I32) | 0x8040)  # flush to zero, and read subnormals as zero
        code.call(VOID, "llvm.x86.sse.ldmxcsr", during)
        yield
        code.call(VOID, "llvm.x86.sse.ldmxcsr", before)
    else:
        before = code.call(I64, "llvm.aarch64.get.fpcr")
        code.call(VOID, "llvm.aarch64.set.fpcr", before | 1 << 24)
        yield
        code.call(VOID, "llvm.aarch64.set.fpcr", before)


def _field(record: Value, layout: np.dtype[np.void], name: str) -> Value:
    return record.at(I64, list(layout.names or ()).index(name))


def _load_shared(word: Value) -> Value:
    return word.code.emit(I64, f"load atomic i64, {word} acquire, align 8")
