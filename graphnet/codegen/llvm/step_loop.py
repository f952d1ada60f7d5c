"""Generates the code that every model shares: the step loop, and how threads take turns at it.

A job is a run of frames and a table of kernel calls, cut into rounds at its barriers. Each round
has one share for each thread. A thread claims its own share; then, if another is late, because it
was asleep or lost its core, it takes that one's too. Shares are fixed, so no result depends on who
ran them, and a busy machine slows a job down by little more than the cores that it withholds.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphnet.codegen.llvm.code import BOOL, I32, I64, POINTER, VOID, Function, Type, Value
from graphnet.codegen.llvm.kernel import CACHE_LINE, RECORDS
from graphnet.codegen.llvm.target import Target

MAX_THREADS = 256


def _words(*names: str, size: int = 0) -> np.dtype[np.void]:
    formats = [np.int64] * len(names)
    return np.dtype({"names": names, "formats": formats, "itemsize": size or 8 * len(names)})


CALL = _words("kernel", "first_argument", "team")
JOB = _words(
    *("calls", "rounds", "round_count", "frames", "frame_count", "completed"),
    *("arguments", "argument_count", "scratch", "scratch_bytes", "threads", "pool"),
)
# A pool is a row of cache lines: the clock, the board, and a seat for each thread.
SEAT = _words("claim", "lock", size=CACHE_LINE)
FIRST_SEAT = 2
_BOARD = _words("job", "threads", "start", "end", size=CACHE_LINE)

# The clock's high bits count rounds, for ever. A round's shares add up to one carry into them.
_SHARE_BITS = MAX_THREADS.bit_length()
# A claim is the round for which that seat's share is free, or one of these.
CLOSED, _ASLEEP, _TAKEN = -1, -2, -3

# In turns of the waiting loop, each of some tens of nanoseconds until it starts to yield its core.
_UNTIL_HELPING = 32
_UNTIL_YIELDING = 4096
_UNTIL_SLEEPING = 5120
_FOREVER = 2**62


def runtime_functions(target: Target) -> dict[str, Function]:
    return {
        "share": _share(),
        "attend": _attend(target),
        "lead": _lead(target),
        "serve": _serve(target),
    }


def _share() -> Function:
    """`share(job, thread, count)` runs a share of the job's count-th round. False ends the job."""
    code = Function(BOOL, POINTER, I64, I64)
    job, thread, count = code.parameters

    def word(name: str, type: Type = I64) -> Value:
        return _field(job, JOB, name).load(type)

    frame_number = count // word("round_count")
    frame = _record(word("frames", POINTER), RECORDS, frame_number)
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
            with code.when(code.call(BOOL, kernel, table, frame, thread, scratch) ^ 1):
                _field(job, JOB, "completed").store(frame_number)
                goes_on.store(code.constant(BOOL, False))
        each.stop_if(goes_on.load(BOOL) ^ 1)
    code.finish(goes_on.load(BOOL))
    return code


def _attend(target: Target) -> Function:
    """`attend(pool, thread, idle)` is one turn of a thread's waiting. It returns the new `idle`."""
    code = Function(I64, POINTER, I64, I64)
    pool, thread, idle = code.parameters
    board, still_idle = _record(pool, _BOARD, code.integer(1)), code.variable(idle + 1)
    now = _load_shared(pool) >> _SHARE_BITS
    helps = (idle >= _UNTIL_HELPING) & (idle % _UNTIL_HELPING).equals(0)
    threads = _load_shared(_field(board, _BOARD, "threads"))
    helps &= thread < threads
    with code.loop(helps.select(0, thread), helps.select(threads, thread + 1)) as seat:
        claim = _claim(pool, code.integer(seat.index))
        with code.when(_load_shared(claim).equals(now)), code.when(_swap(claim, now, _TAKEN)):
            # The job lasts while a share is taken, and may be freed as soon as the clock moves.
            job = _field(board, _BOARD, "job").load(POINTER)
            start, team = (_field(board, _BOARD, name).load(I64) for name in ("start", "threads"))
            end = _field(board, _BOARD, "end")
            with code.when(
                code.call(BOOL, "share", job, code.integer(seat.index), now - start) ^ 1
            ):
                _store_shared(end, now + 1)
            _store_shared(claim, (now + 1 < _load_shared(end)).select(now + 1, CLOSED))
            tick = code.integer(seat.index).equals(0).select(2**_SHARE_BITS + 1 - team, 1)
            code.emit(I64, f"atomicrmw add {pool}, {tick} acq_rel")
            still_idle.store(code.integer(0))
    with code.when(still_idle.load(I64) > 0):
        if target.is_x86:
            code.call(VOID, "llvm.x86.sse2.pause")
        else:
            code.call(VOID, "llvm.aarch64.isb", code.constant(I32, 15))
        with code.when(idle >= _UNTIL_YIELDING):
            code.call(I32, "sched_yield")
    code.finish(still_idle.load(I64))
    return code


def _lead(target: Target) -> Function:
    """`lead(job)` runs a job as its first thread, and returns how many frames it completed."""
    code = Function(I64, POINTER)
    [job] = code.parameters
    frames, rounds, threads = (
        _field(job, JOB, name).load(I64) for name in ("frame_count", "round_count", "threads")
    )
    _field(job, JOB, "completed").store(frames)
    with _flushing_subnormals(code, target):
        with code.when(threads.equals(1)), code.loop(0, frames * rounds) as each:
            count = code.integer(each.index)
            each.stop_if(code.call(BOOL, "share", job, code.integer(0), count) ^ 1)
        with code.when((threads > 1) & (frames > 0)):
            pool = _field(job, JOB, "pool").load(POINTER)
            end = _post(pool, job, threads, frames * rounds)
            with code.loop(0, _FOREVER, carried=[code.integer(0)]) as turn:
                turn.carried = [code.call(I64, "attend", pool, code.integer(0), *turn.carried)]
                turn.stop_if(_load_shared(pool) >> _SHARE_BITS >= _load_shared(end))
    code.finish(_field(job, JOB, "completed").load(I64))
    return code


def _post(pool: Value, job: Value, threads: Value, rounds: Value) -> Value:
    """Opens the seats and wakes their threads. Returns where the round at which it ends is kept."""
    code = pool.code
    board, now = _record(pool, _BOARD, code.integer(1)), _load_shared(pool) >> _SHARE_BITS
    _field(board, _BOARD, "job").store(job)
    for name, value in (("threads", threads), ("start", now), ("end", now + rounds)):
        _store_shared(_field(board, _BOARD, name), value)
    with code.loop(0, threads) as seat:
        claim = _claim(pool, code.integer(seat.index))
        with code.when(code.emit(I64, f"atomicrmw xchg {claim}, {now} acq_rel").equals(_ASLEEP)):
            code.call(VOID, "PyThread_release_lock", _field(claim, SEAT, "lock").load(POINTER))
    return _field(board, _BOARD, "end")


def _serve(target: Target) -> Function:
    """`serve(pool, thread)` never returns. It sleeps on one of Python's plain locks."""
    code = Function(I64, POINTER, I64)
    pool, thread = code.parameters
    claim = _claim(pool, thread)
    with (
        _flushing_subnormals(code, target),
        code.loop(0, _FOREVER, carried=[code.integer(0)]) as turn,
    ):
        idle = code.call(I64, "attend", pool, thread, *turn.carried)
        with code.when(idle >= _UNTIL_SLEEPING), code.when(_swap(claim, CLOSED, _ASLEEP)):
            lock = _field(claim, SEAT, "lock").load(POINTER)
            code.call(I32, "PyThread_acquire_lock", lock, code.constant(I32, 1))
        turn.carried = [(idle >= _UNTIL_SLEEPING).select(_UNTIL_YIELDING, idle)]
    code.finish(code.integer(0))
    return code


@contextmanager
def _flushing_subnormals(code: Function, target: Target) -> Iterator[None]:
    """The moments of a dead unit decay into subnormals, on which arithmetic is very slow."""
    if target.is_x86:
        before, during = (code.variable(code.constant(I32, 0)) for _ in range(2))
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


def _record(table: Value, layout: np.dtype[np.void], number: Value) -> Value:
    return table.at(I64, number * (layout.itemsize // 8))


def _field(record: Value, layout: np.dtype[np.void], name: str) -> Value:
    return record.at(I64, list(layout.names or ()).index(name))


def _claim(pool: Value, thread: Value) -> Value:
    return _record(pool, SEAT, thread + FIRST_SEAT)


def _load_shared(word: Value) -> Value:
    return word.code.emit(I64, f"load atomic i64, {word} acquire, align 8")


def _store_shared(word: Value, value: Value) -> None:
    word.code.do(f"store atomic {value}, {word} release, align 8")


def _swap(word: Value, old: Value | int, new: int) -> Value:
    """Whether `word` held `old`, and so now holds `new`."""
    code = word.code
    swap = f"cmpxchg {word}, {code.integer(old)}, i64 {new} acq_rel acquire"
    return code.emit(BOOL, f"extractvalue {code.emit(Type('{ i64, i1 }'), swap)}, 1")
