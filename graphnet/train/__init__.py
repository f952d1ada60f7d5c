"""Training. Only `Trainer` advances a run, and `Loop` takes it through epochs of data."""
