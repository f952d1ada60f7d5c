"""A third party's plugins. After `pip install ./plugins/example`, any spec can name them."""

from pydantic import Field

import graphnet as gn


@gn.register("snake")
class Snake(gn.Op):
    """x + sin²(a · x) / a, with a learned frequency a for each channel: for periodic signals."""

    frequency: float = Field(1.0, gt=0, description="Where each frequency starts.")

    def forward(self, ctx: gn.Context, x: gn.Tensor) -> gn.Tensor:
        a = ctx.param("frequency", x.shape[-1:], self.frequency)
        wave = gn.math.sin(a * x)
        return x + wave * wave * (1 / a)


@gn.register("centralize")
class Centralize(gn.Pass):
    """Takes the mean off the gradients of the weights that feed each unit."""

    def edit_gradients(
        self, gradients: dict[str, gn.Tensor], weights: dict[str, gn.Tensor]
    ) -> dict[str, gn.Tensor]:
        return {
            name: g - g.mean(range(g.ndim - 1)) if g.ndim > 1 else g
            for name, g in gradients.items()
        }
