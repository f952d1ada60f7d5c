"""Runs a model's programs: one step, or a data set in inference mode."""
