"""Runs the GPU's Plan, as one CUDA graph a step. Only the cupy backend imports this."""
