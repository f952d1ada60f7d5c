"""Generates machine code for the CPU through LLVM, and runs it on a pool of threads."""

from graphnet.backends.cores import usable_cores
from graphnet.backends.llvm.native import NativeExecutable, emit_llvm
from graphnet.backends.llvm.runtime import MAX_THREADS

__all__ = ["MAX_THREADS", "NativeExecutable", "emit_llvm", "usable_cores"]
