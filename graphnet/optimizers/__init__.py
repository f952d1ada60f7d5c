"""The built-in optimizers. The registry imports each module when it needs it."""
