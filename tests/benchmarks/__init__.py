"""Training speed against PyTorch and JAX. Run `python -m tests.benchmarks --help`."""
