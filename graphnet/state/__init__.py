"""A graph with its parameters and its encoding, and the programs that run it in inference mode."""
