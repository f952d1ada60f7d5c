"""Runs the CPU's Plan on a pool of threads."""

from graphnet.codegen.llvm.step_loop import MAX_THREADS
from graphnet.runtime.cpu.native import NativeExecutable

__all__ = ["MAX_THREADS", "NativeExecutable"]
