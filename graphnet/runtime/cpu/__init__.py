"""Generates machine code for the CPU through LLVM, and runs it on a pool of threads."""

from graphnet.codegen.llvm.step_loop import MAX_THREADS
from graphnet.runtime.cpu.native import NativeExecutable, emit_llvm

__all__ = ["MAX_THREADS", "NativeExecutable", "emit_llvm"]
