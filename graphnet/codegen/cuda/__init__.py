"""Generates CUDA C."""
