"""An op from outside graphnet, for the drawn networks. `--plugin` can load this file."""

import graphnet as gn


@gn.register("softsign_gate")
class SoftsignGate(gn.Op):
    """x · (1 + x / (1 + |x|))."""

    def forward(self, ctx, x):
        return x * (1 + x / (1 + abs(x)))
