"""The built-in ops, losses and initializers. The registry imports each module when it needs it."""
