"""The thread pool: shared by models and Python threads, asleep when idle, new after a fork."""

import gc
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from graphnet.codegen.llvm.step_loop import FIRST_SLOT
from graphnet.ir import apply
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Backend
from graphnet.runtime.cpu.pool import pool
from graphnet.schedule import build_schedule
from graphnet.transforms import Program

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc or affinity")


def threaded_total(value=1.0, runs=1, factor=2):
    x = apply("input", name="x", dims=(4096,), batched=True)
    schedule = build_schedule(Program({"total": (x * factor).sum()}), "float32")
    executable = Backend(threads=3).build(schedule, {}, 128)
    for _ in range(runs):
        executable.run({"x": np.full((128, 4096), value)}, RuntimeParams(128, 128))
    return float(executable.result("total")) / (factor * 128 * 4096)


def in_child(factor):
    return gc.isenabled(), threaded_total(7, 1, factor)


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "graphnet"]


def test_executables_on_several_python_threads_share_one_pool():
    threaded_total()
    started = len(workers())
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(threaded_total, [1, 2, 3, 4], [20] * 4)) == [1, 2, 3, 4]
    assert len(workers()) == started >= 2


@linux_only
def test_idle_workers_go_to_sleep_and_wake_again():
    def is_asleep(worker):
        status = Path(f"/proc/self/task/{worker.native_id}/stat").read_text()
        return status.rpartition(")")[2].split()[0] == "S"

    threaded_total()
    for _ in range(3000):
        if all(map(is_asleep, workers())):
            break
        time.sleep(0.01)
    assert all(map(is_asleep, workers()))
    assert threaded_total(5) == 5


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_workers_of_its_own():
    threaded_total()
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(threaded_total, [7]).get(timeout=60) == 7


def test_a_caller_that_finds_the_pool_busy_gets_the_same_bits():
    x = apply("input", name="x", dims=(4096,), batched=True)
    schedule = build_schedule(Program({"spread": abs(x - x.mean(0)).sum()}), "float32")
    executable = Backend(threads=3).build(schedule, {}, 128)
    rows = {"x": np.random.default_rng(0).normal(size=(128, 4096))}
    assert executable.plan.threads == 3
    executable.run(rows, RuntimeParams(128, 128))
    shared = executable.result("spread").copy()

    callers = pool()._lines[FIRST_SLOT - 1 :].view(np.int64)[:2]
    clock = pool()._lines["claim"][0]
    executable.result("spread")[...] = 0
    callers += 1  # as if another thread were in the middle of a job
    try:
        executable.run(rows, RuntimeParams(128, 128))
    finally:
        callers -= 1
    assert executable.result("spread") == shared
    assert pool()._lines["claim"][0] == clock


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_others_compile_and_run_can_do_both():
    stop, factors = threading.Event(), count(100)

    def keep_compiling():
        while not stop.is_set():
            threaded_total(runs=3, factor=next(factors))

    with ThreadPoolExecutor(2) as others:
        busy = [others.submit(keep_compiling) for _ in range(2)]
        try:
            for number in range(6):
                time.sleep(0.013 * number)
                with multiprocessing.get_context("fork").Pool(1) as child:
                    assert child.apply_async(in_child, [4.0 + number]).get(60) == (True, 7)
        finally:
            stop.set()
    assert [each.exception() for each in busy] == [None, None]


def test_the_process_ends_cleanly_while_workers_spin():
    script = f"from {__name__} import threaded_total; print(threaded_total())"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout.strip(), ended.stderr) == (0, b"1.0", b"")
