"""Generates the code that every model shares: the step loop, and the thread pool that runs it.

A job is a run of steps and a table of kernel calls, cut into rounds at its barriers. Each round has
one share for each thread. A thread claims its own share. If another thread is late, because it was
asleep or lost its core, it then steals that thread's share too. Shares are fixed, so no result
depends on who ran them, and a caller that finds the pool busy can run every share itself.

Arm may reorder memory accesses that x86 does not. So plain memory passes between threads in only
three ways, each a release that an acquire reads: a job through its slots' claims, a round's results
through the clock, and the pool through `is_busy`. Every write to the clock is an addition, so a
thread that sees a new round has acquired all the shares of the last one.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphnet.codegen.llvm.code import BOOL, I32, I64, POINTER, VOID, Function, Type, Value
from graphnet.codegen.llvm.target import Target
from graphnet.system import YIELD_FUNCTION

MAX_THREADS = 256
_LINE = 128  # bytes in Apple's cache line, and in the pair of lines that x86 fetches together


def _words(*names: str, size: int = 0) -> np.dtype[np.void]:
    formats = [np.int64] * len(names)
    return np.dtype({"names": names, "formats": formats, "itemsize": size or 8 * len(names)})


CALL = _words("kernel", "first_argument", "team")
JOB = _words(
    *("calls", "rounds", "round_count", "steps", "step_words", "step_count", "completed"),
    *("arguments", "argument_count", "scratch", "scratch_bytes", "threads", "pool"),
)
# A pool is a row of cache lines: the clock, the present job, the callers, and each thread's slot.
SLOT = _words("claim", "lock", size=_LINE)
FIRST_SLOT = 3
_PRESENT = _words("job", "threads", "start", "end", size=_LINE)
_CALLERS = _words("count", "is_busy", size=_LINE)

# The clock's high bits count rounds, and are never reset. Each finished share adds to the low bits,
# and the last share of a round carries into the high ones.
_SHARE_BITS = MAX_THREADS.bit_length()
# A slot's claim holds the number of the round whose share is free to take, or one of these.
CLOSED, _ASLEEP, _TAKEN = -1, -2, -3

# These count iterations of the waiting loop. Until the thread yields, each takes tens of
# nanoseconds.
_UNTIL_STEALING = 32
_UNTIL_YIELDING = 4096
_UNTIL_SLEEPING = 5120
_FOREVER = 2**62


def runtime_functions(target: Target) -> dict[str, Function]:
    return {
        "share": _share(),
        "poll": _poll(target),
        "run_job": _run_job(target),
        "work": _work(target),
    }


def _share() -> Function:
    """`share(job, thread, count)` runs a share of round `count`, and returns whether to go on."""
    code = Function(BOOL, POINTER, I64, I64)
    job, thread, count = code.parameters

    def word(name: str, type: Type = I64) -> Value:
        return _field(job, JOB, name).load(type)

    step_number = count // word("round_count")
    step = word("steps", POINTER).at(I64, step_number * word("step_words"))
    bounds = word("rounds", POINTER).at(I64, count % word("round_count"))
    calls, arguments = word("calls", POINTER), word("arguments", POINTER)
    arguments = arguments.at(I64, thread * word("argument_count"))
    scratch = word("scratch", POINTER).at(Type("i8"), thread * word("scratch_bytes"))
    goes_on = code.variable(code.constant(BOOL, True))
    with code.loop(bounds.load(I64), bounds.at(I64, 1).load(I64)) as each:
        call = _record(calls, CALL, code.integer(each.index))
        with code.when(thread < _field(call, CALL, "team").load(I64)):
            kernel = _field(call, CALL, "kernel").load(POINTER)
            table = arguments.at(I64, _field(call, CALL, "first_argument").load(I64))
            with code.when(code.call(BOOL, kernel, table, step, thread, scratch) ^ 1):
                _field(job, JOB, "completed").store(step_number)
                goes_on.store(code.constant(BOOL, False))
        each.stop_if(goes_on.load(BOOL) ^ 1)
    code.finish(goes_on.load(BOOL))
    return code


def _poll(target: Target) -> Function:
    """`poll(pool, thread, idle)` runs the shares that it can claim.

    `idle` counts the polls in a row that found none, and the new count is returned.
    """
    code = Function(I64, POINTER, I64, I64)
    pool, thread, idle = code.parameters
    present, still_idle = _record(pool, _PRESENT, code.integer(1)), code.variable(idle + 1)
    now = _load_shared(pool) >> _SHARE_BITS
    steals = (idle >= _UNTIL_STEALING) & (idle % _UNTIL_STEALING).equals(0)
    threads = _load_shared(_field(present, _PRESENT, "threads"))
    steals &= thread < threads
    with code.loop(steals.select(0, thread), steals.select(threads, thread + 1)) as slot:
        claim = _claim(pool, code.integer(slot.index))
        with code.when(_load_shared(claim).equals(now)), code.when(_swap(claim, now, _TAKEN)):
            # The job lasts while a share is taken, and may be freed as soon as the clock moves.
            job = _field(present, _PRESENT, "job").load(POINTER)
            start, team = (
                _field(present, _PRESENT, name).load(I64) for name in ("start", "threads")
            )
            end = _field(present, _PRESENT, "end")
            with code.when(
                code.call(BOOL, "share", job, code.integer(slot.index), now - start) ^ 1
            ):
                _store_shared(end, now + 1)
            _store_shared(claim, (now + 1 < _load_shared(end)).select(now + 1, CLOSED))
            tick = code.integer(slot.index).equals(0).select(2**_SHARE_BITS + 1 - team, 1)
            code.emit(I64, f"atomicrmw add {pool}, {tick} acq_rel")
            still_idle.store(code.integer(0))
    with code.when(still_idle.load(I64) > 0):
        if target.is_x86:
            code.call(VOID, "llvm.x86.sse2.pause")
        else:
            code.call(VOID, "llvm.aarch64.isb", code.constant(I32, 15))
        with code.when(idle >= _UNTIL_YIELDING):
            code.call(I32, YIELD_FUNCTION)
    code.finish(still_idle.load(I64))
    return code


def _run_job(target: Target) -> Function:
    """`run_job(job)` runs a job as its first thread, and returns how many steps it completed."""
    code = Function(I64, POINTER)
    [job] = code.parameters
    steps, rounds, threads = (
        _field(job, JOB, name).load(I64) for name in ("step_count", "round_count", "threads")
    )
    completed, pool = _field(job, JOB, "completed"), _field(job, JOB, "pool").load(POINTER)
    callers = _record(pool, _CALLERS, code.integer(2))
    count, is_busy = (_field(callers, _CALLERS, name) for name in ("count", "is_busy"))
    completed.store(steps)
    is_alone, wants_pool = code.variable(code.constant(BOOL, True)), (threads > 1) & (steps > 0)
    with flushing_subnormals(code, target):
        with code.when(wants_pool):
            # Where other callers fill half the cores, the workers would only crowd them.
            has_room = code.emit(I64, f"atomicrmw add {count}, i64 1 acq_rel") * 2 < threads
            with code.when(has_room), code.when(_swap(is_busy, 0, 1)):
                _run_on_pool(pool, job, threads, steps * rounds)
                _store_shared(is_busy, code.integer(0))
                is_alone.store(code.constant(BOOL, False))
        with code.when(is_alone.load(BOOL)), code.loop(0, steps * rounds) as round_:
            with code.loop(0, threads) as thread:
                code.call(BOOL, "share", job, *map(code.integer, (thread.index, round_.index)))
            round_.stop_if(completed.load(I64) < steps)
        with code.when(wants_pool):
            code.emit(I64, f"atomicrmw sub {count}, i64 1 acq_rel")
    code.finish(completed.load(I64))
    return code


def _run_on_pool(pool: Value, job: Value, threads: Value, rounds: Value) -> None:
    code, end = pool.code, _post(pool, job, threads, rounds)
    with code.loop(0, _FOREVER, carried=[code.integer(0)]) as iteration:
        iteration.carried = [code.call(I64, "poll", pool, code.integer(0), *iteration.carried)]
        iteration.stop_if(_load_shared(pool) >> _SHARE_BITS >= _load_shared(end))


def _post(pool: Value, job: Value, threads: Value, rounds: Value) -> Value:
    """Opens the slots and wakes their threads. Returns the address of the job's end round."""
    code = pool.code
    present, now = _record(pool, _PRESENT, code.integer(1)), _load_shared(pool) >> _SHARE_BITS
    _field(present, _PRESENT, "job").store(job)
    for name, value in (("threads", threads), ("start", now), ("end", now + rounds)):
        _store_shared(_field(present, _PRESENT, name), value)
    with code.loop(0, threads) as slot:
        claim = _claim(pool, code.integer(slot.index))
        with code.when(code.emit(I64, f"atomicrmw xchg {claim}, {now} acq_rel").equals(_ASLEEP)):
            code.call(VOID, "PyThread_release_lock", _field(claim, SLOT, "lock").load(POINTER))
    return _field(present, _PRESENT, "end")


def _work(target: Target) -> Function:
    """`work(pool, thread)` is a worker's endless loop. When idle, it sleeps on a Python lock."""
    code = Function(I64, POINTER, I64)
    pool, thread = code.parameters
    claim = _claim(pool, thread)
    with (
        flushing_subnormals(code, target),
        code.loop(0, _FOREVER, carried=[code.integer(0)]) as iteration,
    ):
        idle = code.call(I64, "poll", pool, thread, *iteration.carried)
        with code.when(idle >= _UNTIL_SLEEPING), code.when(_swap(claim, CLOSED, _ASLEEP)):
            lock = _field(claim, SLOT, "lock").load(POINTER)
            code.call(I32, "PyThread_acquire_lock", lock, code.constant(I32, 1))
        iteration.carried = [(idle >= _UNTIL_SLEEPING).select(_UNTIL_YIELDING, idle)]
    code.finish(code.integer(0))
    return code


@contextmanager
def flushing_subnormals(code: Function, target: Target) -> Iterator[None]:
    """Makes the code in the block treat subnormal numbers as zero.

    Arithmetic on them is very slow, and an optimizer's moments for a dead unit decay into them.
    """
    if target.is_x86:
        before, during = (code.variable(code.constant(I32, 0)) for _ in range(2))
        code.call(VOID, "llvm.x86.sse.stmxcsr", before)
        during.store(before.load(I32) | 0x8040)  # flush to zero, and read subnormals as zero
        code.call(VOID, "llvm.x86.sse.ldmxcsr", during)
        yield
        code.call(VOID, "llvm.x86.sse.ldmxcsr", before)
    elif target.is_arm:
        before = code.call(I64, "llvm.aarch64.get.fpcr")
        code.call(VOID, "llvm.aarch64.set.fpcr", before | 1 << 24)
        yield
        code.call(VOID, "llvm.aarch64.set.fpcr", before)
    else:  # WebAssembly has no such mode.
        yield


def _record(table: Value, layout: np.dtype[np.void], number: Value) -> Value:
    return table.at(I64, number * (layout.itemsize // 8))


def _field(record: Value, layout: np.dtype[np.void], name: str) -> Value:
    return record.at(I64, list(layout.names or ()).index(name))


def _claim(pool: Value, thread: Value) -> Value:
    return _record(pool, SLOT, thread + FIRST_SLOT)


def _load_shared(word: Value) -> Value:
    return word.code.emit(I64, f"load atomic i64, {word} acquire, align 8")


def _store_shared(word: Value, value: Value) -> None:
    word.code.do(f"store atomic {value}, {word} release, align 8")


def _swap(word: Value, old: Value | int, new: int) -> Value:
    """An atomic compare-and-swap. Returns whether `word` held `old`, and so now holds `new`."""
    code = word.code
    swap = f"cmpxchg {word}, {code.integer(old)}, i64 {new} acq_rel acquire"
    return code.emit(BOOL, f"extractvalue {code.emit(Type('{ i64, i1 }'), swap)}, 1")
