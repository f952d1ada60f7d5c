"""`fit`: its data, the loop, the stopping rules, checkpoints and waiting passes."""
