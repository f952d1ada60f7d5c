"""graphnet's speed against its peers'. Run `python -m tests.benchmarks --help`."""
