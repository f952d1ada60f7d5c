"""Generates code for a schedule's loop nests: LLVM IR for the CPU, and CUDA C for the GPU."""
